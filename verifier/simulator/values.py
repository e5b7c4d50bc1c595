"""What an expression evaluates to, for every block, thread and loop iteration at once.

An array has `RANK` axes: blocks, threads, four for parallel loops or a tile's sides, and a vector's lanes. It has
length 1 on each axis that it does not vary along. An integer that varies along none is a Python `int`.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

RANK = 7
BLOCK, THREAD, FIRST_LANE, VECTOR = 0, 1, 2, 6

# True, False, or an array that says which lanes take part.
Mask = Any
Steps = dict[int, tuple[int, int]]


def on_axis(values: np.ndarray, axis: int) -> np.ndarray:
    return values.reshape([-1 if each == axis else 1 for each in range(RANK)])


@cache
def _counting(axis: int, extent: int) -> np.ndarray:
    return on_axis(np.arange(extent), axis)


class Affine:
    """An integer `base + Σ step × position` over some axes. Kept in this form, an index becomes a strided view."""

    __slots__ = ("base", "steps")

    def __init__(self, base: Any, steps: Steps) -> None:
        self.base, self.steps = base, steps

    @staticmethod
    def counting(axis: int, extent: int) -> Affine | int:
        return Affine(0, {axis: (1, extent)}) if extent > 1 else 0

    @staticmethod
    def of(value: Any) -> Affine:
        if type(value) is Affine:
            return value
        return Affine(value.astype(np.int64, copy=False) if getattr(value, "ndim", 0) else int(value), {})

    def plus(self, other: Any, times: int = 1) -> Affine:
        if type(other) is int:
            return Affine(self.base + other * times, self.steps)
        other = Affine.of(other)
        steps = dict(self.steps) if other.steps else self.steps
        for axis, (step, extent) in other.steps.items():
            steps[axis] = (steps.get(axis, (0, 0))[0] + step * times, extent)
        return Affine(self.base + (other.base if times == 1 else other.base * times), steps)

    def folded(self, axes: Any) -> Affine:
        """The same numbers, with these axes written out in the base."""
        base, steps = self.base, {}
        for axis, (step, extent) in self.steps.items():
            if axis in axes:
                base = base + _counting(axis, extent) * step
            else:
                steps[axis] = (step, extent)
        return Affine(base, steps)

    @property
    def shape(self) -> tuple[int, ...]:
        extents = getattr(self.base, "shape", (1,) * RANK)
        return tuple(self.steps[axis][1] if axis in self.steps else extent for axis, extent in enumerate(extents))

    def array(self) -> Any:
        return self.folded(self.steps).base

    def reach(self) -> tuple[int, int]:
        """The least and the most that the steps add."""
        low = high = 0
        for step, extent in self.steps.values():
            low, high = (low + step * (extent - 1), high) if step < 0 else (low, high + step * (extent - 1))
        return low, high

    def bounds(self) -> tuple[int, int]:
        low, high = self.reach()
        if type(self.base) is int:
            return self.base + low, self.base + high
        return int(self.base.min()) + low, int(self.base.max()) + high


class Tainted:
    """Values of which some came from memory that nothing wrote. `origin` is 0 elsewhere, and there names the read."""

    __slots__ = ("data", "origin")

    def __init__(self, data: Any, origin: np.ndarray) -> None:
        self.data, self.origin = data, origin


def split(value: Any) -> tuple[Any, np.ndarray | None]:
    return (value.data, value.origin) if type(value) is Tainted else (value, None)


def joined(data: Any, origin: np.ndarray | None) -> Any:
    return data if origin is None else Tainted(data, origin)


def either_origin(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return second if first is None else first if second is None else np.maximum(first, second)


def rearranged(value: Any, move: Any) -> Any:
    """Applies one rearrangement of elements to a value and to its taint."""
    data, origin = split(value)
    data = ranked(data)
    if origin is None:
        return move(data)
    data, origin = np.broadcast_arrays(data, origin)
    return Tainted(move(data), move(origin))


def ranked(data: Any) -> np.ndarray:
    array = np.asarray(data.array() if type(data) is Affine else data)
    return array if array.ndim else array.reshape((1,) * RANK)


def varies(value: Any, axis: int) -> bool:
    if type(value) is Tainted:
        return varies(value.data, axis) or varies(value.origin, axis)
    if type(value) is Affine:
        return axis in value.steps or varies(value.base, axis)
    return type(value) is np.ndarray and value.ndim == RANK and value.shape[axis] > 1


def varying_axes(array: Any) -> list[int]:
    return [axis for axis, extent in enumerate(array.shape) if extent > 1] if type(array) is np.ndarray else []


def simplest(mask: Mask) -> Mask:
    if type(mask) is bool:
        return mask
    count = np.count_nonzero(mask)
    return False if count == 0 else True if count == mask.size else mask


def both(first: Mask, second: Mask) -> Mask:
    if first is True or second is False:
        return second
    return first if second is True or first is False else simplest(first & second)


def negated(mask: Mask) -> Mask:
    return not mask if type(mask) is bool else ~mask


def one_or_other(first: Mask, second: Mask) -> Mask:
    return negated(both(negated(first), negated(second)))


def first_where(values: Any, mask: Mask) -> Any:
    """The value in the first lane that `mask` holds."""
    if type(values) is int:
        return values
    values, mask = np.broadcast_arrays(ranked(values), mask)
    return values[np.unravel_index(mask.argmax(), mask.shape)].item()
