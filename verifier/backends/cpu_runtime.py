"""Runs in the device's process: calls a kernel that was built for the processor."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tilewright.verifier.backends.packages import KernelCall, Package, Slot
from tilewright.verifier.device.job import load_library

_SCALARS: dict[str, Any] = {"int32": ctypes.c_int32, "int64": ctypes.c_int64, "float32": ctypes.c_float}


def load(path: str) -> Callable[..., Any]:
    if not Path(path).read_bytes().startswith(b"{"):
        return load_library(path)  # LLVM's, which TileLang's own runtime calls.
    package, file = Package(path), Path(Path(path).name).absolute()
    file.write_bytes(package.code)
    library = ctypes.CDLL(str(file))

    prepared: dict[Any, list[Callable[[], int]]] = {}

    def call(*given: Any) -> None:
        """The arguments are converted once for the same tensors, since this Python is on the clock."""
        key = tuple((each.data_ptr(), each.shape) if isinstance(each, torch.Tensor) else each for each in given)
        if key not in prepared:
            tensors, calls = package.calls(given)
            prepared[key] = [partial(library[each.name], *_converted(each, tensors)) for each in calls]
        for function in prepared[key]:
            if code := function():
                raise RuntimeError(f"The kernel returned the error code {code}.")

    return call


def _converted(call: KernelCall, tensors: list[torch.Tensor]) -> list[Any]:
    return [
        ctypes.c_void_p(tensors[value.place].data_ptr()) if isinstance(value, Slot) else _SCALARS[dtype](value)
        for value, dtype in call.arguments
    ]
