"""Runs a wrapper's steps on a device, with its compiled kernels. None of the wrapper's own Python runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from tilewright.verifier.wrappers.steps import Call, Copy, Step, View


def replayed(steps: Sequence[Step], functions: Sequence[Callable[..., Any]]) -> Callable[..., None]:
    """Takes one tensor for each of the program's allocations."""
    prepared: dict[tuple[int, ...], list[Callable[[], Any]]] = {}

    def call(*memories: torch.Tensor) -> None:
        """The views are made once for the same tensors, since this Python is on the clock."""
        if (key := tuple(map(torch.Tensor.data_ptr, memories))) not in prepared:
            prepared[key] = [_prepared(step, memories, functions) for step in steps]
        for action in prepared[key]:
            action()

    return call


def _prepared(
    step: Step, memories: Sequence[torch.Tensor], functions: Sequence[Callable[..., Any]]
) -> Callable[[], Any]:
    def tensor(view: View, dtype: str | None = None) -> torch.Tensor:
        raw = memories[view.memory].reshape(-1).view(torch.uint8)
        flat = raw[: len(raw) // view.item * view.item].view(getattr(torch, dtype or view.dtype))
        return flat.as_strided(view.sizes, view.strides, flat.storage_offset() + view.offset)

    if isinstance(step, Call):
        return partial(functions[step.kernel], *(tensor(a) if isinstance(a, View) else a for a in step.arguments))
    if isinstance(step, Copy):
        return partial(tensor(step.target).copy_, tensor(step.source))
    return partial(tensor(step.target, f"int{8 * step.target.item}").fill_, step.word)
