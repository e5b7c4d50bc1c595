"""The part of a buffer that an engine moves or multiplies. Its extents may differ from block to block."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Load, Region
from tilewright.verifier.ir.walk import is_const
from tilewright.verifier.simulator.addresses import Address, locate, offset_from, pointer_of, pointer_to
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Pointer
from tilewright.verifier.simulator.values import VECTOR, Affine, Mask, both, first_where, ranked, simplest


def count_of(frame: Frame, expression: Any, use: str = "a tile's size") -> Any:
    """An `int` if the running blocks agree on it, and otherwise an array."""
    value = frame.clean(frame.evaluate(expression), use)
    return value if type(value) is int else settled(frame, ranked(value).astype(np.int64))


def settled(frame: Frame, counts: Any) -> Any:
    if np.ndim(counts) == 0:
        return int(counts)
    first = first_where(counts, frame.mask)
    return counts if anywhere(frame, counts != first) else first


def anywhere(frame: Frame, condition: Any) -> bool:
    return both(frame.mask, as_mask(condition)) is not False


def as_mask(condition: Any) -> Mask:
    return simplest(condition) if np.ndim(condition) else bool(condition)


def rounded_up(count: Any, unit: int) -> Any:
    return -(-count // unit) * unit


def long_axes(region: Region) -> list[int]:
    return [axis for axis, extent in enumerate(region.extents) if not is_const(extent, 1)]


def matrix_axes(region: Region) -> list[int]:
    """The rows and the columns that a transfer of one matrix takes a region to have, after a batch if it has one."""
    long, last = long_axes(region), len(region.extents) - 1
    if len(long) == 2:
        return long
    return [last - 2, last - 1, last] if len(long) > 2 else [min([last - 1, *long]), last]


class Box:
    """A region, and those of its axes that a value has as its last ones."""

    def __init__(self, frame: Frame, region: Region, axes: Sequence[int], layout: Call | None = None) -> None:
        self.frame, self.region, self.axes, self.name = frame, region, axes, region.buffer.name
        self.layout = layout
        self.extents = [count_of(frame, region.extents[axis]) for axis in axes]

    def room(self) -> list[Any]:
        """Along every axis of the buffer, how far it is from the start to the end."""
        frame, result = self.frame, []
        for start, size in zip(self.region.starts, self.region.buffer.shape, strict=True):
            first, end = count_of(frame, start, f"an index into `{self.name}`"), count_of(frame, size)
            result.append(-first if frame.facts.always_negative(start) else end - first)
        return result

    def address(self, lanes: "Lanes") -> Address:
        positions: list[Any] = [0] * len(self.region.starts)
        for axis, position in zip(self.axes, lanes.positions, strict=True):
            positions[axis] = position
        frame, region = self.frame, self.region
        address = locate(frame, region.buffer, region.starts, positions, clipped=True)
        if self.layout is None:
            return address
        names, place = self.layout.args
        for name, start, position in zip(names, region.starts, positions, strict=True):
            frame.env[name] = ranked(Affine.of(position).plus(frame.evaluate(start))).astype(np.int32)
        with frame.under(both(frame.mask, address.inside)):
            moved = offset_from(frame, pointer_of(frame, region.buffer), frame.evaluate(place), address.dtype)
        return replace(moved, inside=both(moved.inside, address.inside))

    def start(self) -> Pointer:
        return pointer_to(self.frame, Load(self.region.buffer, self.region.starts, self.region.dtype))

    def strides(self) -> list[Any]:
        buffer = self.region.buffer
        sizes = [count_of(self.frame, size) for size in buffer.shape]
        given = [count_of(self.frame, stride) for stride in buffer.strides]
        return [given[axis] if given else reduce(np.multiply, sizes[axis + 1 :], 1) for axis in self.axes]


class Lanes:
    """Enough lanes, along the last axes of a value, for the largest of the running blocks' extents."""

    def __init__(self, frame: Frame, extents: Sequence[Any]) -> None:
        self._most = [n if type(n) is int else int(np.where(frame.mask, n, 0).max()) for n in extents]
        first = VECTOR + 1 - len(extents)
        if first < frame.next_axis:
            raise frame.fault("unsupported", "A transfer along so many axes is not modelled.")
        self.positions = [Affine.counting(first + place, most) for place, most in enumerate(self._most)]
        self.empty = min(self._most, default=1) <= 0

    def below(self, counts: Sequence[Any]) -> Mask:
        mask: Mask = True
        for position, most, count in zip(self.positions, self._most, counts, strict=True):
            if type(count) is not int or count < most:
                mask = both(mask, simplest(ranked(position) < count))
        return mask

    def numbers(self) -> Affine:
        """Each lane's place in row-major order."""
        number = Affine(0, {})
        for position, most in zip(self.positions, self._most, strict=True):
            number = Affine.of(position).plus(number, most)
        return number


def remember(frame: Frame, key: Any, value: Any) -> None:
    """Sets a piece of the running blocks' state, such as a mode register. It starts as 0."""
    frame.batch.sync[key] = value if frame.mask is True else np.where(frame.mask, value, recalled(frame, key))


def recalled(frame: Frame, key: Any) -> Any:
    return frame.batch.sync.get(key, 0)
