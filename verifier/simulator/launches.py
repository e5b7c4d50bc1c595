"""Runs a launch: cuts its grid into batches, gives each its memory, and takes turns between the roles of a block."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer, Call, Launch, Load, Var, split_dtype
from tilewright.verifier.ir.walk import children, expanded
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.facts import Facts
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Pointer, Storage
from tilewright.verifier.simulator.races import Clocks, Shadow
from tilewright.verifier.simulator.state import Batch
from tilewright.verifier.simulator.statements import ANOTHER_BLOCK, Steps, execute
from tilewright.verifier.simulator.values import THREAD, Affine, Mask, on_axis, ranked

# Elements in a batch's largest value: enough to spread Python's cost, few enough to stay in the cache.
_BATCH_ELEMENTS = 1 << 19
_BATCH_BYTES = 1 << 26
_MOST_BLOCKS = 1 << 26


def grid_of(host: Frame, launch: Launch) -> tuple[int, ...]:
    return tuple(max(host.number(axis.extent, "the size of a grid"), 0) for axis in launch.grid)


def run_launch(host: Frame, launch: Launch, facts: Facts) -> None:
    run, grid = host.run, grid_of(host, launch)
    threads = math.prod(host.number(axis.extent) for axis in launch.threads)
    if math.prod(grid) > _MOST_BLOCKS:
        raise host.fault("timeout", f"A grid of {math.prod(grid)} blocks is beyond the limit of {_MOST_BLOCKS}.")
    ids = run.choose_blocks(launch) if run.choose_blocks else np.arange(math.prod(grid))
    run.begin_launch(len(ids), launch.place)
    pointers = {var: value.storage for var, value in host.env.items() if isinstance(value, Pointer)}
    written = [each for var, each in pointers.items() if not each.read_only and (host.compiled or var in facts.written)]
    shadows = {storage: Shadow(storage) for storage in written}
    unstarted = deque(_batches(host, launch, facts, ids, grid, threads))

    def start() -> list[Frame]:
        run.begin_batch(launch.place)
        batches = [Batch(run, launch, members, grid, threads) for members in unstarted.popleft()]
        for batch in batches:
            batch.global_shadows, batch.cluster, batch.env = shadows, batches, dict(host.env)
            batch.unstarted = unstarted
            batch.heard = np.zeros(math.prod(grid), np.int64) if _signalling(host, facts) else None
            _furnish(host, batch, launch, facts)
            run.work.blocks += batch.size
        return [Frame(batch, facts, role) for batch in batches for role in _roles(batch, facts)]

    while unstarted:
        for batch in _take_turns(start, launch):
            # Breaks the cycles that would keep a finished batch's memory until the next collection.
            batch.cluster, batch.sync = [], {}


def _signalling(host: Frame, facts: Facts) -> bool:
    if not host.run.follows_signals or host.compiled or not facts.passes_data_between_blocks:
        return False
    return not any(call.op == "tl.sync_grid" for call in facts.calls)


def _batches(
    host: Frame, launch: Launch, facts: Facts, ids: np.ndarray, grid: tuple[int, ...], threads: int
) -> Iterator[list[np.ndarray]]:
    """Each item holds a batch for each rank of a cluster."""
    if any(call.op == "tl.sync_grid" for call in facts.calls):
        yield [ids]
        return
    private = sum(_bits(host, b) // 8 * (threads if facts.each_thread_keeps(b) else 1) for b in launch.buffers)
    # Compiled code keeps several stamps for each byte of shared memory.
    weight = private * (24 if host.compiled else 2) + 1
    size = max(1, min(_BATCH_ELEMENTS // max(facts.largest_tile, threads), _BATCH_BYTES // weight))
    size = 1 if facts.blocks_run_alone or _signalling(host, facts) else size
    dims = [int(getattr(n, "value", n)) for n in launch.options.get("cluster_dims", ())][: len(grid)]
    dims += [1] * (len(grid) - len(dims))
    places = np.unravel_index(ids, grid, order="F") if len(ids) else [ids] * len(grid)
    if len(ids) and max(dims) > 1:
        # A sample may name any member of a cluster, and the whole of it runs, from its first block.
        firsts = [place - place % dim for place, dim in zip(places, dims, strict=True)]
        ids = np.unique(np.ravel_multi_index(firsts, grid, order="F"))
        places = np.unravel_index(ids, grid, order="F")
    others = (
        [int(np.ravel_multi_index(at[::-1], grid, order="F")) for at in np.ndindex(*dims[::-1])] if len(ids) else []
    )
    # Blocks share a batch only if they meet the same barriers in the same order.
    steering = set(expanded(tuple(facts.barrier_control), facts.defined))
    by_data = any(isinstance(node, Load) and "barrier" not in node.buffer.space for node in steering)
    key = np.zeros(len(ids), np.int64)
    for axis, place, extent in zip(launch.grid, places, grid, strict=True):
        key = key * extent + place if by_data or axis.var in steering else key
    order = np.argsort(key, kind="stable")
    ids, key = ids[order], key[order]
    for group in np.split(ids, np.flatnonzero(np.diff(key)) + 1):
        for start in range(0, len(group), size):
            yield [group[start : start + size] + offset for offset in others]


def _bits(host: Frame, buffer: Buffer) -> int:
    elements = math.prod(host.number(size, "the size of a buffer") for size in buffer.shape)
    return elements * numbers.bits(buffer.dtype) * split_dtype(buffer.dtype)[1]


def allocate(host: Frame, buffer: Buffer, facts: Facts, **layout: Any) -> Pointer:
    scope = "thread" if facts.each_thread_keeps(buffer) else buffer.scope
    storage = Storage(buffer.name, scope, _bits(host, buffer), facts.granule(buffer), **layout)
    return Pointer(storage, 0, split_dtype(buffer.dtype)[0])


def _furnish(host: Frame, batch: Batch, launch: Launch, facts: Facts) -> None:
    for axis, place in zip(launch.grid, np.unravel_index(batch.ids.ravel(), batch.grid, order="F"), strict=True):
        steps = np.diff(place)
        if batch.size == 1 or (steps == steps[0]).all():
            moves = batch.size > 1 and steps[0] != 0
            batch.env[axis.var] = Affine(int(place[0]), {0: (int(steps[0]), batch.size)}) if moves else int(place[0])
        else:
            batch.env[axis.var] = Affine(on_axis(place, 0), {})
    stride = 1
    for axis in launch.threads:
        extent = host.number(axis.extent)
        whole = Affine.counting(THREAD, extent) if extent in (1, batch.threads) else None
        batch.env[axis.var] = Affine(batch.thread_ids // stride % extent, {}) if whole is None else whole
        stride *= extent
    for buffer in launch.buffers:
        each = facts.each_thread_keeps(buffer)
        rows, row = (batch.size * batch.threads, batch.thread_row) if each else (batch.size, batch.block_row)
        batch.env[buffer.data] = allocate(host, buffer, facts, rows=rows, row=row)
    if host.compiled:
        barriers = sum(_bits(host, buffer) // 64 for buffer in launch.buffers if "barrier" in buffer.space)
        batch.clocks = Clocks(batch.threads, barriers, host.run.warp, batch.cluster.index(batch), len(batch.cluster))


def _roles(batch: Batch, facts: Facts) -> list[Mask]:
    """Groups of warps that take the same way through every branch that holds a barrier."""
    probe, warp = Frame(batch, facts), batch.run.warp
    signs = []
    pending = [node for node in facts.barrier_control if getattr(node, "dtype", "") == "bool"]
    while pending:
        node = pending.pop()
        if facts.names_threads_only(node):
            for var in reversed([each for each in _names(node, facts) if each not in probe.env]):
                probe.env[var] = probe.evaluate(facts.defined[var])
            taken = np.broadcast_to(ranked(probe.evaluate(node)).ravel(), batch.threads)
            signs.append(np.logical_or.reduceat(taken, np.arange(0, batch.threads, warp)))
        elif isinstance(node, Var) and node in facts.defined:
            pending.append(facts.defined[node])
        elif isinstance(node, Call):
            pending += [child for child in children(node) if getattr(child, "dtype", "") == "bool"]
    kinds = np.unique(signs, axis=1, return_inverse=True)[1].ravel() if signs else np.zeros(1, int)
    if not kinds.any():
        return [True]
    by_thread = kinds.repeat(warp)[: batch.threads]
    return [on_axis(by_thread == kind, THREAD) for kind in dict.fromkeys(kinds.tolist())]


def _names(expression: Any, facts: Facts) -> list[Var]:
    """The bound names that an expression needs, each before those that its own definition needs."""
    if isinstance(expression, Var):
        return [expression, *_names(facts.defined[expression], facts)] if expression in facts.defined else []
    return [name for child in children(expression) for name in _names(child, facts)]


def _take_turns(start: Callable[[], list[Frame]], launch: Launch) -> set[Batch]:
    """Each role runs as far ahead as the barriers let it, which is the order that exposes a missing one."""
    running: dict[Frame, Steps] = {frame: execute(frame, launch.body) for frame in start()}
    batches = {frame.batch for frame in running}
    while running:
        events, waits = sum(batch.events for batch in batches), {}
        for frame, steps in list(running.items()):
            if (reason := next(steps, None)) is not None:
                waits[frame] = reason
                continue
            del running[frame]
            frame.batch.live &= ~np.broadcast_to(ranked(frame.role).ravel(), frame.batch.threads)
            frame.batch.events += 1
        if events == sum(batch.events for batch in batches):
            if ANOTHER_BLOCK not in waits.values() or not next(iter(batches)).unstarted:
                raise _deadlock(waits)
            running |= {frame: execute(frame, launch.body) for frame in start()}
            batches |= {frame.batch for frame in running}
    return batches


def _deadlock(waits: dict[Frame, str]) -> Fault:
    parts = []
    for frame, reason in waits.items():
        threads = np.flatnonzero(frame.threads())
        line = f" at line {frame.place.line}" if frame.place else ""
        parts.append(f"threads {threads[0]} to {threads[-1]} wait{line} for {reason}")
    return next(iter(waits)).fault("deadlock", f"No thread can go on: {'; '.join(dict.fromkeys(parts))}.")
