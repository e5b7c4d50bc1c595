"""Runs in the sandbox: compiles lowered Metal source with PyTorch, as TileLang itself does."""

from typing import Any

import torch

from tilewright.verifier.backends import lowering


def build(payload: dict[str, Any]) -> lowering.Reply:
    return lowering.build(payload, _compile)


def has_toolchain(payload: dict[str, Any] | None = None) -> bool:
    return torch.backends.mps.is_available()


def _compile(lowered: lowering.Lowered) -> lowering.Reply:
    if not has_toolchain():
        return {"no_toolchain": True}
    torch.mps.compile_shader(source := lowered.artifact.kernel_source)
    return lowered.with_code(source.encode())
