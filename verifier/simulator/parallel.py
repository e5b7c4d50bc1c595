"""Lays a `T.Parallel` loop out over lanes."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Axis, Parallel, Var
from tilewright.verifier.simulator.facts import ParallelLoop
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Pointer, Storage
from tilewright.verifier.simulator.values import BLOCK, THREAD, VECTOR, Affine, Mask, both, on_axis, ranked, simplest


def iterations(frame: Frame, loop: Parallel) -> Iterator[None]:
    """Sets the frame up for the body, and yields each time that the body is to run."""
    facts = frame.facts.parallel(loop)
    before = frame.env, frame.mask, frame.actor, frame.next_axis, frame.in_parallel
    threads, frame.env, frame.in_parallel = frame.mask, dict(frame.env), True
    if before[-1] or (not facts.needs_threads and _drop_threads(frame, facts, threads)):
        frame.mask = threads if before[-1] else frame.any_thread()
        yield from _all_at_once(frame, facts, threads, nested=before[-1])
    else:
        yield from _in_waves(frame, facts)
    frame.env, frame.mask, frame.actor, frame.next_axis, frame.in_parallel = before


def _extent(frame: Frame, axis: Axis) -> tuple[int, Any]:
    """The most iterations in any block, and each block's own if they differ."""
    value = frame.clean(frame.evaluate(axis.extent), "the bound of a loop")
    if type(value) is int:
        return max(value, 0), None
    return max(int(np.where(frame.mask, ranked(value), 0).max()), 0), ranked(value)


def _drop_threads(frame: Frame, facts: ParallelLoop, threads: Mask) -> bool:
    """Rebinds all that the loop reads to what the block's threads agree on. False if they do not."""
    agreed = {var: frame.agreed(frame.env[var], threads) for var in facts.free if var in frame.env}
    agreed |= {data: _common_copy(frame, frame.env[data], threads, strict=True) for data in facts.thread_reads}
    if any(value is None for value in agreed.values()):
        return False
    frame.env |= agreed
    return True


def _common_copy(frame: Frame, pointer: Pointer, threads: Mask, strict: bool, lanes: Any = 0, count: int = 1) -> Any:
    """The first running thread's copy of its registers, as a block's; or `count` of them, one for each of `lanes`."""
    source, batch = pointer.storage, frame.batch
    if source.rows != batch.size * batch.threads or source.scope != "thread":
        return pointer
    row = Affine.of(lanes).plus(Affine.counting(BLOCK, batch.size), count)
    copy = Storage(source.name, "thread", source.bits, source.granule, rows=batch.size * count, row=row, written=True)
    copy.state = None if source.state is None else copy.plane(np.uint8)
    running = np.broadcast_to(ranked(threads).reshape(ranked(threads).shape[:2]), (batch.size, batch.threads))
    for old, new, width in ((source.data, copy.data, 8), (source.state, copy.state, source.granule)):
        if old is None or new is None:
            continue
        rows = old[: source.rows * source.row_bits // width].reshape(batch.size, batch.threads, -1)
        first = rows[np.arange(batch.size), running.argmax(1)][:, None]
        if strict and ((rows != first).any(-1) & running).any():
            return None
        length = copy.row_bits // width
        both_have = min(length, first.shape[-1])  # A single row is not padded.
        new[: copy.rows * length].reshape(batch.size, count, length)[..., :both_have] = first[..., :both_have]
    return Pointer(copy, pointer.bits, pointer.dtype)


def _all_at_once(frame: Frame, facts: ParallelLoop, threads: Mask, nested: bool) -> Iterator[None]:
    room = VECTOR - frame.next_axis
    long = [axis for axis in facts.lanes if getattr(axis.extent, "value", None) != 1]
    lanes = long[len(long) - room :] if len(long) > room else long
    serial = [axis for axis in (*facts.lanes, *facts.serial) if axis not in lanes]
    position, count = Affine.of(frame.actor if nested else 0), 1
    for axis in lanes:
        most, each = _extent(frame, axis)
        if most == 0:
            return
        counter = Affine.counting(frame.next_axis, most)
        frame.env[axis.var] = Affine.of(counter).plus(frame.evaluate(axis.start))
        frame.mask = frame.mask if each is None else both(frame.mask, simplest(ranked(counter) < each))
        position, count, frame.next_axis = Affine.of(counter).plus(position, most), count * most, frame.next_axis + 1
    frame.actor = position
    for data in () if nested else facts.thread_scratch:
        frame.env[data] = _common_copy(frame, frame.env[data], threads, False, position, count)
    yield from _in_turn(frame, serial)


def _in_turn(frame: Frame, axes: list[Axis] | tuple[Axis, ...]) -> Iterator[None]:
    mask, starts = frame.mask, [frame.number(axis.start) for axis in axes]
    for steps in itertools.product(*(range(frame.number(axis.extent, "the bound of this loop")) for axis in axes)):
        frame.run.check_time(frame.place)
        frame.env |= {axis.var: start + step for axis, start, step in zip(axes, starts, steps, strict=True)}
        frame.mask = mask
        yield


def _in_waves(frame: Frame, facts: ParallelLoop) -> Iterator[None]:
    """Deals the iterations to the threads in turn. The compiler may deal otherwise; right code cannot tell."""
    extents = [frame.number(axis.extent, "the bound of this loop") for axis in facts.lanes]
    running, mask = frame.threads(), frame.mask
    rank = on_axis(np.cumsum(running) - 1, THREAD)
    for first in range(0, math.prod(extents), int(running.sum())):
        iteration = rank + first
        values: dict[Var, Any] = {}
        for place, axis in enumerate(facts.lanes):
            values[axis.var] = iteration // math.prod(extents[place + 1 :]) % extents[place] + frame.number(axis.start)
        frame.env |= values
        frame.actor, frame.mask = iteration, both(mask, simplest(iteration < math.prod(extents)))
        yield from _in_turn(frame, facts.serial)
