"""Finds which of a call's fixed sizes could be others, by calling it on tensors that hold no data."""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# A tensor's place, and one of its axes.
Axis = tuple[int, int]
Sizes = Sequence[Sequence[int]]
_STEPS = (1, 2, 4, 8, 16, 32, 64)
_MOST_TIED = 6


@dataclass(frozen=True)
class FreeSize:
    """Axes that must stay equal."""

    axes: tuple[Axis, ...]
    size: int
    step: int
    least: int


class ChannelChecks(TorchDispatchMode):
    """What PyTorch checks of a convolution only when its tensors hold data."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.ops.aten.convolution.default:
            given, weight, bias, *_, transposed, _, groups = args
            wanted = weight.shape[0] if transposed else weight.shape[1] * groups
            if given.shape[1] != wanted or len(weight) % groups or (bias is not None and len(bias) != result.shape[1]):
                raise RuntimeError("The channels of a convolution do not match.")
        return result


def resized(sizes: Sizes, changes: Mapping[tuple[Axis, ...], int]) -> list[list[int]]:
    new = {axis: size for axes, size in changes.items() for axis in axes}
    return [[new.get((place, axis), size) for axis, size in enumerate(each)] for place, each in enumerate(sizes)]


def free_sizes(sizes: Sizes, fixed: Collection[Axis], runs: Callable[[Sizes], bool]) -> list[FreeSize]:
    """Each is the fewest axes that can change together."""
    left = [(place, axis) for place, each in enumerate(sizes) for axis, size in enumerate(each) if size > 1]
    left, found = [axis for axis in left if axis not in fixed], []
    while left:
        first = left.pop(0)
        size = sizes[first[0]][first[1]]
        equal = [other for other in left if sizes[other[0]][other[1]] == size][:_MOST_TIED]
        groups = ((first, *rest) for count in range(len(equal) + 1) for rest in itertools.combinations(equal, count))
        if axes := next((group for group in groups if runs(resized(sizes, {group: 2 * size}))), None):
            # One that can only be multiplied, as the filters of a depthwise convolution, would be another problem.
            if (free := _with_limits(sizes, axes, size, runs)).step < size:
                found.append(free)
            left = [axis for axis in left if axis not in axes]
    # A statistic may need two values, which either of several sizes can give it.
    for place in reversed(range(len(found))):
        if runs(resized(sizes, {each.axes: each.least for each in found})):
            break
        each = found[place]
        found[place] = FreeSize(each.axes, each.size, each.step, each.least + each.step)
    return found


def _with_limits(sizes: Sizes, axes: tuple[Axis, ...], size: int, runs: Callable[[Sizes], bool]) -> FreeSize:
    def runs_at(other: int) -> bool:
        return runs(resized(sizes, {axes: other}))

    step = next((each for each in _STEPS if size % each == 0 and runs_at(size + each)), size)
    candidates = range(step, size + 1, step)
    least = step if runs_at(step) else candidates[bisect_left(candidates, True, key=runs_at)]
    return FreeSize(axes, size, step, least)
