"""Thread barriers and mbarriers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.simulator import races
from tilewright.verifier.simulator.addresses import pointer_value
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.pending import Pending
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import Affine, both, first_where, negated, ranked, simplest

_WARPGROUP = 4


def _running_per_block(frame: Frame) -> np.ndarray:
    """Which threads run, for each block in which any does."""
    mask = ranked(frame.mask)
    by_block = np.broadcast_to(mask.reshape(*mask.shape[:2], -1).any(-1), (len(mask), frame.batch.threads))
    return by_block[by_block.any(1)]


def synchronise(frame: Frame) -> None:
    """Orders all that the running threads did before against all that they do next."""
    if clocks := frame.batch.clocks:
        clocks.acquire(frame.warps(), clocks.release(frame.warps()))


@dataclass
class _ThreadBarrier:
    arrived: int = 0
    clock: Any = 0
    passed: int = 0
    released: Any = 0


def _arrive(frame: Frame, key: Any, holder: Any = None, orders: bool = True) -> _ThreadBarrier:
    barrier = (holder or frame.batch).sync.setdefault(key, _ThreadBarrier())
    barrier.arrived += len(frame.warps()) * frame.run.warp
    if frame.batch.clocks and orders:
        barrier.clock = np.maximum(barrier.clock, frame.batch.clocks.release(frame.warps()))
    frame.batch.events += 1
    return barrier


def _pass_if_full(frame: Frame, barrier: _ThreadBarrier, expected: int) -> int:
    if barrier.arrived >= expected:
        barrier.arrived, barrier.released, barrier.passed = 0, barrier.clock, barrier.passed + 1
        frame.batch.events += 1
    return barrier.passed


def _wait_at(frame: Frame, barrier: _ThreadBarrier, expected: Any, what: str) -> Iterator[str]:
    passed = barrier.passed
    while _pass_if_full(frame, barrier, expected()) == passed:
        yield what
    if frame.batch.clocks:
        frame.batch.clocks.acquire(frame.warps(), barrier.released)
    frame.batch.barrier = frame.batch.statement + 1


def meet_warpgroups(frame: Frame) -> Iterator[str]:
    """A wgmma is the work of four warps. Where they run as several roles, it is done only when it is for all."""
    groups, counts = np.unique(frame.warps() // _WARPGROUP, return_counts=True)
    for group in groups[counts < _WARPGROUP].tolist():
        size = _WARPGROUP * frame.run.warp
        with frame.under(both(frame.mask, simplest(frame.batch.thread_ids // size == group))):
            yield from _wait_at(frame, _arrive(frame, ("warpgroup", group)), lambda n=size: n, "its warpgroup")


def _live_threads(frame: Frame) -> int:
    live = np.logical_or.reduceat(frame.batch.live, np.arange(0, frame.batch.threads, frame.run.warp))
    return int(live.sum()) * frame.run.warp


@operation("tirx.tvm_storage_sync", kind="waits")
def _thread_barrier(frame: Frame, call: Call) -> Iterator[str]:
    scope, *named = call.args
    if scope.value == "warp":
        return
    if scope.value == "cluster":
        yield from _cluster_barrier(frame, call)
        return
    number = frame.number(named[0]) if named else 0
    if len(named) > 1:
        count = frame.number(named[1])
        yield from _wait_at(frame, _arrive(frame, number), lambda: count, f"{count} threads at barrier {number}")
        return
    _refuse_divergence(frame)
    if frame.role is True or not frame.compiled:
        # Around traced code the compiler cuts a plain barrier down to the warps that reach it.
        yield from _among_those_here(frame, call)
    else:
        yield from _wait_at(frame, _arrive(frame, number), lambda: _live_threads(frame), "the whole block's barrier")


def _among_those_here(frame: Frame, call: Call) -> Iterator[str]:
    with frame.under(frame.reaching):
        expected = len(frame.warps()) * frame.run.warp
    return _wait_at(frame, _arrive(frame, call), lambda: expected, "the other threads at this barrier")


def _refuse_divergence(frame: Frame) -> None:
    gone = frame.left.get("return", False)
    with frame.under(negated(both(negated(frame.mask), negated(gone)))):
        here = _running_per_block(frame)
    warps = np.arange(0, frame.batch.threads, frame.run.warp)
    split_warp = (np.logical_or.reduceat(here, warps, 1) != np.logical_and.reduceat(here, warps, 1)).any()
    if split_warp or (frame.compiled and (here < ranked(frame.role).ravel()).any()):
        reached = int(here.sum(1).min())
        message = f"{reached} of the block's {frame.batch.threads} threads reach a barrier that needs them all. "
        raise frame.fault("divergent-barrier", message + "Move it out of branches and loops that differ by thread.")


@operation("tl.named_barrier_arrive", kind="signals")
def _named_arrive(frame: Frame, call: Call) -> None:
    number, count = map(frame.number, call.args)
    _pass_if_full(frame, _arrive(frame, number), count)


@operation("tl.cluster_sync", "tl.cluster_wait", kind="waits")
def _cluster_barrier(frame: Frame, call: Call) -> Iterator[str]:
    cluster = frame.batch.cluster
    if call.op != "tl.cluster_wait":
        _cluster_arrive(frame, call)
    barrier = cluster[0].sync.setdefault("cluster", _ThreadBarrier())
    while _pass_if_full(frame, barrier, sum(int(batch.live.sum()) for batch in cluster)) < frame.cluster_arrivals:
        yield "the other blocks of the cluster"
    synchronise(frame)
    if frame.batch.clocks:
        frame.batch.clocks.acquire(frame.warps(), barrier.released)


@operation("tl.cluster_arrive", "tl.cluster_arrive_relaxed", kind="signals")
def _cluster_arrive(frame: Frame, call: Call) -> None:
    frame.cluster_arrivals += 1
    _arrive(frame, "cluster", frame.batch.cluster[0], orders=not call.op.endswith("relaxed"))


@operation("tl.block_rank_in_cluster")
def _rank(frame: Frame, call: Call) -> int:
    return frame.rank


@operation("tl.sync_grid", kind="together")
def _grid_barrier(frame: Frame, call: Call) -> None:
    """The whole grid is one batch here, so nothing is left to wait for."""
    if frame.mask is not True:
        raise frame.fault("divergent-barrier", "Only some blocks or threads reach T.sync_grid().")
    synchronise(frame)
    for storage in frame.batch.global_shadows:
        frame.batch.global_shadows[storage] = races.Shadow(storage)


@dataclass
class MBarrier:
    name: str
    number: int
    count: int | None
    arrived: int = 0
    bytes_expected: int = 0
    phase: int = 0
    # What completes with the present phase, and what has completed without anyone having waited for it yet.
    pending: list[Pending] = field(default_factory=list)
    landed: list[tuple[int, Pending]] = field(default_factory=list)
    clock: Any = 0
    released: Any = 0

    def advance(self, frame: Frame, arrivals: int = 0, more_bytes: int = 0) -> None:
        if self.count is None:
            raise frame.fault("uninitialised-read", f"The barrier {self.name} is used before it is initialised.")
        frame.batch.events += 1
        self.arrived += arrivals
        self.bytes_expected += more_bytes
        while self.arrived >= max(self.count, 1) and self.bytes_expected == 0:
            self.landed += [(self.phase, each) for each in self.pending]
            self.arrived, self.phase, self.pending = self.arrived - max(self.count, 1), self.phase + 1, []
            self.released = self.clock


def barrier_at(frame: Frame, expression: Any, rank: int | None = None) -> MBarrier:
    pointer = pointer_value(frame, expression)
    index = first_where(pointer.bits, frame.mask) // 64
    if both(frame.mask, simplest(Affine.of(pointer.bits).array() != index * 64)) is not False:
        raise frame.fault("unsupported", "Threads of one role name different mbarriers at once, which is not modelled.")
    if not 0 <= index < pointer.storage.bits // 64:
        raise frame.fault("out-of-bounds", f"There is no barrier {index} in `{pointer.storage.name}`.")
    data = next(var for var, value in frame.batch.env.items() if getattr(value, "storage", None) is pointer.storage)
    sync = (frame if rank is None else frame.in_block(rank)).batch.sync
    if (data, index) not in sync:
        counts = frame.facts.barrier_counts.get(data)
        count = None if counts is None else int(getattr(counts[index], "value", counts[index]))
        number = sum(isinstance(each, MBarrier) for each in sync.values())
        sync[data, index] = MBarrier(f"`{pointer.storage.name}[{index}]`", number, count)
    return sync[data, index]


def _signal(frame: Frame, barrier: MBarrier, more_bytes: int = 0) -> None:
    if clocks := frame.batch.clocks:
        barrier.clock = np.maximum(barrier.clock, clocks.release(frame.warps()))
    arrivals = int(frame.threads().sum())
    barrier.advance(frame, arrivals, more_bytes * arrivals)


@operation("tirx.ptx_init_barrier_thread_count", kind="signals")
def _initialise(frame: Frame, call: Call) -> None:
    barrier_at(frame, call.args[0]).count = frame.number(call.args[1])


@operation("tirx.ptx_arrive_barrier", "tl.ptx_arrive_cluster_barrier", kind="signals")
def _barrier_arrive(frame: Frame, call: Call) -> None:
    _signal(frame, barrier_at(frame, call.args[0], frame.number(call.args[1]) if call.args[1:] else None))


@operation("tirx.ptx_arrive_barrier_expect_tx", kind="signals")
def _arrive_expecting(frame: Frame, call: Call) -> None:
    _signal(frame, barrier_at(frame, call.args[0]), frame.number(call.args[1]))


@operation("tl.mbarrier_expect_tx", kind="signals")
def _expect(frame: Frame, call: Call) -> None:
    barrier_at(frame, call.args[0]).advance(frame, 0, frame.number(call.args[1]) * int(frame.threads().sum()))


@operation("tl.ptx_cp_async_barrier_noinc", "tirx.ptx_cp_async_barrier", kind="signals")
def _arrive_after_copies(frame: Frame, call: Call) -> None:
    barrier = barrier_at(frame, call.args[0])
    barrier.pending += frame.queues["cp.async"].unfinished()
    if call.op.endswith("noinc"):
        _signal(frame, barrier)


def commit_tensor_memory(frame: Frame, expression: Any, both_blocks: bool) -> None:
    """One arrival, once every tcgen05 operation issued so far is done."""
    for rank in (frame.rank & ~1, frame.rank | 1) if both_blocks else (None,):
        barrier = barrier_at(frame, expression, rank)
        barrier.pending += frame.queues["tcgen05"].unfinished()
        barrier.advance(frame, 1)


@operation("tl.tcgen05_mma_arrive", kind="together")
def _tensor_memory_arrive(frame: Frame, call: Call) -> None:
    commit_tensor_memory(frame, call.args[0], "use_2cta" in call.options)


@operation("tl.mbarrier_wait_parity", kind="waits")
def _barrier_wait(frame: Frame, call: Call) -> Iterator[str]:
    barrier, parity, clocks = barrier_at(frame, call.args[0]), frame.number(call.args[1]) & 1, frame.batch.clocks
    while barrier.phase & 1 == parity:
        state = f"{barrier.arrived} of {barrier.count} arrivals"
        state += f", {barrier.bytes_expected} bytes outstanding" if barrier.bytes_expected else ""
        yield f"phase {barrier.phase} of {barrier.name} ({state})"
    for phase, pending in barrier.landed:
        pending.complete(races.stamp(frame.batch.ids, phase, clocks.barrier_actor(barrier.number)) if clocks else None)
    barrier.landed = []
    if clocks:
        clocks.acquire_phase(frame.warps(), barrier.released, barrier.number, barrier.phase)
