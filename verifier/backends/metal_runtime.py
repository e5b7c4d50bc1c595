"""Runs in the device's process: calls Metal kernels through PyTorch. This has never met a Mac."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from tilewright.verifier.backends.packages import Package

# TileLang gives each scalar 8 bytes of one structure, which follows the tensors.
_SCALARS = {"int32": "i4x", "uint32": "I4x", "float32": "f4x", "int64": "q"}


def load(path: str) -> Callable[..., Any]:
    package = Package(path)
    library = torch.mps.compile_shader(package.code.decode())

    def call(*given: torch.Tensor) -> None:
        tensors, calls = package.calls(given)
        for each in calls:
            scalars = b"".join(struct.pack(_SCALARS[dtype], value) for value, dtype in each.scalars)
            arguments = [
                *(tensors[place] for place in each.tensors),
                *[_uploaded(scalars, given[0].device)] * bool(scalars),
            ]
            threads = [blocks * size for blocks, size in zip(each.grid, each.threads, strict=True)]
            getattr(library, each.name)(*arguments, threads=threads, group_size=list(each.threads))

    return call


@cache
def _uploaded(data: bytes, device: torch.device) -> torch.Tensor:
    return torch.tensor(list(data), dtype=torch.uint8, device=device)
