"""Finds the blocks that a part of the outputs depends on, from bounds on every block's addresses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.verifier.ir.effects import Touch, own_touches, touches
from tilewright.verifier.ir.nodes import (
    Axis,
    Bind,
    Body,
    Buffer,
    Function,
    If,
    Launch,
    Loop,
    Parallel,
    Section,
    Var,
    While,
)
from tilewright.verifier.ir.walk import find, is_const
from tilewright.verifier.simulator.intervals import UNKNOWN, Interval, interval

# The first and last index along each axis.
Box = tuple[tuple[float, float], ...]
# Arrays here have an axis for z, y and x of the grid, and one for the turns of a loop that walks over tiles.
_MOST_TURNS = 1 << 22
_MOST_BOXES = 64


@dataclass
class _Reach:
    touch: Touch
    bounds: list[Interval]
    possible: Any

    def meets(self, box: Box) -> Any:
        result = self.possible
        for (low, high), (first, last) in zip(self.bounds, box, strict=True):
            result = result & (low <= last) & (high >= first)
        return result


class Footprints:
    def __init__(self, function: Function, sizes: Mapping[Var, Interval]) -> None:
        self.launches = find(function, Launch)
        owners = [*(param for param in function.params if isinstance(param, Buffer)), *function.buffers]
        self._owners = {buffer.data: buffer for buffer in owners}
        known = dict(sizes)
        for statement in function.body:
            if isinstance(statement, Bind):
                known[statement.var] = interval(statement.value, known)
        # Launches in a loop or a branch of the host's may run in any order, any number of times.
        self.in_sequence = all(launch in function.body for launch in self.launches)
        self.grids: dict[Launch, tuple[int, ...]] = {}
        self._reaches: dict[Launch, list[_Reach]] = {}
        for launch in self.launches if self.in_sequence else ():
            self._trace(launch, dict(known))

    def _trace(self, launch: Launch, known: dict[Var, Interval]) -> None:
        grid = [int(max(interval(axis.extent, known)[1], 0)) for axis in launch.grid]
        self.grids[launch] = (*[1] * (3 - len(grid)), *grid[::-1])
        for place, (axis, extent) in enumerate(zip(launch.grid, grid, strict=True)):
            numbers = np.arange(extent, dtype=float).reshape([-1 if each == 2 - place else 1 for each in range(4)])
            known[axis.var] = (numbers, numbers)
        for axis in launch.threads:
            known[axis.var] = _span(axis, known)
        room = _MOST_TURNS // max(int(np.prod(grid)), 1)
        self._reaches[launch] = list(self._walk(launch.body, known, np.ones((1,) * 4, bool), room))

    def _walk(self, body: Body, known: dict[Var, Interval], possible: Any, room: int) -> Iterator[_Reach]:
        for statement in body:
            for touch in own_touches(statement):
                if touch.buffer.scope == "global" and touch.buffer.data in self._owners:
                    yield _Reach(touch, self._bounds(touch, known), possible)
            match statement:
                case Bind(var=var, value=value):
                    known[var] = interval(value, known)
                case If(condition=condition):
                    low, high = interval(condition, known)
                    yield from self._walk(statement.then, known, possible & ((high != 0) | (low != 0)), room)
                    yield from self._walk(statement.otherwise, known, possible & (low <= 0) & (high >= 0), room)
                case Loop(axis=axis):
                    start, (_, most) = interval(axis.start, known), interval(axis.extent, known)
                    writes = any(touch.writes and touch.buffer.scope == "global" for touch in touches(statement))
                    if writes and 1 < np.max(most) <= room:
                        turns = np.arange(int(np.max(most)), dtype=float).reshape(1, 1, 1, -1)
                        known[axis.var] = (start[0] + turns, start[1] + turns)
                        yield from self._walk(statement.body, known, possible & (turns < most), 0)
                    else:
                        known[axis.var] = _span(axis, known)
                        yield from self._walk(statement.body, known, possible & (most > 0), room)
                case Parallel(axes=axes) | Section(threads=axes):
                    known |= {axis.var: _span(axis, known) for axis in axes}
                    yield from self._walk(statement.body, known, possible, room)
                case While():
                    yield from self._walk(statement.body, known, possible, room)

    def _bounds(self, touch: Touch, known: dict[Var, Interval]) -> list[Interval]:
        owner = self._owners[touch.buffer.data]
        if touch.buffer is not owner:
            return [UNKNOWN] * len(owner.shape)
        # In a copy, the tile decides how much moves.
        others = [side.extents for side in getattr(touch.call, "args", ())[:2] if hasattr(side, "extents")]
        pairs = [[extent for extent in extents if not is_const(extent, 1)] for extents in others]
        bounds, place = [], 0
        for start, extent in zip(touch.starts, touch.extents, strict=True):
            (low, high), most = interval(start, known), interval(extent, known)[1]
            if not is_const(extent, 1):
                for extents in pairs:
                    most = np.maximum(most, interval(extents[place], known)[1]) if place < len(extents) else most
                place += 1
            # A negative index may count from the end.
            bounds.append((low, np.where(high < 0, np.inf, high + most - 1)))
        return bounds

    def may_write(self, buffer: Buffer, point: Sequence[int]) -> bool:
        box = tuple((at, at) for at in point)
        reaches = (reach for each in self._reaches.values() for reach in each)
        return any(r.touch.writes and r.touch.buffer.data is buffer.data and r.meets(box).any() for r in reaches)

    def blocks_for(self, wanted: Mapping[Var, list[Box]]) -> dict[Launch, np.ndarray]:
        """The flat ids of the blocks that may write the wanted boxes, or anything that those blocks read."""
        needed, chosen = {data: list(boxes) for data, boxes in wanted.items()}, {}
        written = {reach.touch.buffer.data for each in self._reaches.values() for reach in each if reach.touch.writes}
        for launch in reversed(self.launches):
            picked = np.zeros((*self.grids[launch], 1), bool)
            for reach in (reach for reach in self._reaches[launch] if reach.touch.writes):
                for box in needed.get(reach.touch.buffer.data, ()):
                    picked |= reach.meets(box).any(-1, keepdims=True)
            chosen[launch] = np.flatnonzero(picked)
            for reach in self._reaches[launch]:
                if reach.touch.reads and reach.touch.buffer.data in written:
                    needed.setdefault(reach.touch.buffer.data, []).extend(_boxes(reach, picked))
        return chosen

    def read_by(self, chosen: Mapping[Launch, np.ndarray]) -> Iterator[tuple[Var, Box]]:
        """What these blocks may read, which whatever ran before the function must have left there."""
        for launch, ids in chosen.items():
            picked = np.zeros((*self.grids[launch], 1), bool)
            picked.flat[ids] = True
            for reach in (reach for reach in self._reaches[launch] if reach.touch.reads):
                yield from ((reach.touch.buffer.data, box) for box in _boxes(reach, picked))


def _span(axis: Axis, known: Mapping[Var, Interval]) -> Interval:
    start, extent = interval(axis.start, known), interval(axis.extent, known)
    return start[0], start[1] + extent[1] - 1


def _boxes(reach: _Reach, picked: np.ndarray) -> list[Box]:
    """What the picked blocks reach, merged into a few boxes that hold at least that."""
    chosen, *ends = np.broadcast_arrays(picked & reach.possible, *(end for pair in reach.bounds for end in pair))
    if not chosen.any():
        return []
    rows = np.unique(np.stack([end[chosen] for end in ends], 1), axis=0)
    # A box across a jump in a leading index, as from one head to another, would hold everything between the two.
    first_change = (rows[1:] != rows[:-1]).argmax(1)
    jumps = 1 + np.argsort(first_change, kind="stable")[:_MOST_BOXES]
    evenly = np.arange(_MOST_BOXES) * len(rows) // _MOST_BOXES
    groups = np.split(rows, np.union1d(jumps, evenly[evenly > 0]))
    return [tuple(zip(group[:, ::2].min(0), group[:, 1::2].max(0), strict=True)) for group in groups]
