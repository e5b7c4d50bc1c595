"""Finds races from a record of who last touched each element, whatever values the lucky order gave.

A stamp packs who and when: the block, the epoch, and the actor (a thread, or an iteration of a parallel loop). Two
accesses conflict when one changes the element and nothing orders them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilewright.verifier.simulator.memory import Access, Storage
from tilewright.verifier.simulator.values import Affine, Mask, first_where, ranked, simplest

_ACTOR_BITS, _EPOCH_BITS, _BLOCK_BITS = 18, 22, 22
_CORE_SHIFT = _BLOCK_BITS - 2
# Set when several actors stored the same value. Then none of them can tell whose it reads.
_SHARED = 1 << 62

# Given earlier stamps and the present ones, says which pairs nothing orders.
Unordered = Callable[[np.ndarray, np.ndarray], np.ndarray]


def stamp(block: Any, epoch: Any, actor: Any) -> Affine:
    when = (block % (1 << _BLOCK_BITS) << _EPOCH_BITS | epoch % ((1 << _EPOCH_BITS) - 1) + 1) << _ACTOR_BITS
    actor = Affine.of(actor)
    return Affine.of(when).plus(actor if actor.bounds()[1] < 1 << _ACTOR_BITS else actor.array() % (1 << _ACTOR_BITS))


def block_of(stamps: Any) -> Any:
    return stamps >> _ACTOR_BITS + _EPOCH_BITS & (1 << _BLOCK_BITS) - 1


def epoch_of(stamps: Any) -> Any:
    return (stamps >> _ACTOR_BITS & (1 << _EPOCH_BITS) - 1) - 1


def actor_of(stamps: Any) -> Any:
    return stamps & (1 << _ACTOR_BITS) - 1


class Conflict(Exception):
    def __init__(self, access: Access, lanes: Mask, earlier: np.ndarray, later: np.ndarray, how: str) -> None:
        self.storage, self.how = access.storage, how
        self.bit = first_where(access.offsets(), lanes) * access.width
        self.earlier, self.later = first_where(earlier, lanes), first_where(later, lanes)


def _clashes(earlier: np.ndarray, now: np.ndarray, order: Unordered, valid: Mask) -> Mask:
    if not earlier.any():
        return False
    return simplest(order(earlier, now) & (earlier != 0) & valid)


class Shadow:
    """The last writer of each element of a storage, and two of its readers and atomic updaters."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._planes: dict[str, list[np.ndarray]] = {}
        # While stores only ever move on to higher addresses nothing can conflict, and their stamps can wait.
        self._unstamped: list[tuple[Access, Affine]] = []
        self._frontier = 0

    def _catch_up(self, who: Affine) -> np.ndarray:
        for access, earlier in self._unstamped:
            access.in_granules().scatter(self._planes_for("wrote", 1)[0], ranked(earlier))
        self._unstamped = []
        return ranked(who)

    def _each(
        self, access: Access, now: np.ndarray, order: Unordered, *kinds: str
    ) -> list[tuple[str, np.ndarray, Mask]]:
        found = []
        for kind in kinds:
            for plane in self._planes.get(kind, ()):
                earlier = access.in_granules().gather(plane)
                if (lanes := _clashes(earlier, now, order, access.valid)) is not False:
                    found.append((kind, earlier, lanes))
        return found

    def _planes_for(self, kind: str, count: int) -> list[np.ndarray]:
        if kind not in self._planes:
            self._planes[kind] = [self._storage.plane(np.int64) for _ in range(count)]
        return self._planes[kind]

    def observe(self, access: Access, who: Affine, order: Unordered, kind: str) -> None:
        """A read, or an atomic update. Neither conflicts with others of its kind."""
        access, now = access.spread(who.shape), self._catch_up(who)
        others = ("wrote", "updated") if kind == "read" else ("wrote", "read")
        for other, earlier, lanes in self._each(access, now, order, *others):
            if kind == "read" and (lanes := simplest(lanes & (earlier < _SHARED))) is False:
                continue
            raise Conflict(access, lanes, earlier, now, f"{'reads' if kind == 'read' else 'updates'} what {{}} {other}")
        # Keeping two different actors means that a writer who is one of them still meets the other.
        last, other_plane = self._planes_for(kind, 2)
        chosen = np.broadcast_to(access.valid, access.shape)
        places, stamps = access.in_granules().offsets()[chosen], np.broadcast_to(now, access.shape)[chosen]
        before = last[places]
        last[places] = stamps
        kept = np.broadcast_to(_clashes(before, last[places], order, True), places.shape)
        other_plane[places[kept]] = before[kept]
        lost = last[places] != stamps
        other_plane[places[lost]] = stamps[lost]

    def write(self, access: Access, who: Affine, order: Unordered, raw: np.ndarray) -> None:
        """Makes the store, since only what memory holds before and after tells a harmless repeat from a conflict."""
        access = access.spread(who.shape)
        if not self._planes and access.at.steps and access.surely_distinct():
            low, high = (end * access.width for end in access.at.bounds())
            if low >= self._frontier:
                self._unstamped.append((access, who))
                self._frontier = high + access.width
                access.write_bits(raw)
                return
        now = self._catch_up(who)
        repeated: Mask = False
        for other, earlier, lanes in self._each(access, now, order, "wrote", "read", "updated"):
            harmful = lanes if other == "updated" else simplest(lanes & (access.read_bits() != raw))
            if harmful is not False:
                raise Conflict(access, harmful, earlier, now, f"overwrites what {{}} {other}")
            repeated = repeated | lanes if other == "wrote" else repeated
        (plane,), marks = self._planes_for("wrote", 1), access.in_granules()
        access.write_bits(raw)
        marks.scatter(plane, now)
        if not access.surely_distinct():
            winners = marks.gather(plane)
            if (overwritten := simplest((winners != now) & access.valid)) is not False:
                if (harmful := simplest(overwritten & (access.read_bits() != raw))) is not False:
                    raise Conflict(access, harmful, winners, now, "and {} store different values")
                repeated = repeated | overwritten
        if repeated is not False:
            plane[marks.offsets()[np.broadcast_to(repeated, access.shape)]] |= _SHARED

    def restamp(self, access: Access, who: Affine) -> None:
        """An asynchronous write counts as made when it completes."""
        now = self._catch_up(who)
        access.spread(who.shape).in_granules().scatter(self._planes_for("wrote", 1)[0], now)


def across_blocks(within: Unordered, heard: np.ndarray | None) -> Unordered:
    """Extends the order inside a block. `heard` says how much of each other block came before this one."""
    if heard is None:
        return lambda earlier, now: (block_of(earlier) != block_of(now)) | within(earlier, now)
    return lambda earlier, now: np.where(
        block_of(earlier) != block_of(now), epoch_of(earlier) >= heard[block_of(earlier)], within(earlier, now)
    )


def on_core(block: Any, core: int) -> Any:
    """An Ascend grid is small, which leaves room beside a block's number for that of its Vector core."""
    return block | core << _CORE_SHIFT if core else block


def core_of(block: Any) -> Any:
    return block >> _CORE_SHIFT


def across_cores(order: Unordered, cube_statement: int) -> Unordered:
    """The scheduler orders each Vector core against the Cube core, and the two against each other only through it."""

    def unordered(earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
        them, me = block_of(earlier), block_of(now)
        peers = (core_of(them) > 0) & (core_of(me) > 0) & (epoch_of(earlier) >= cube_statement)
        return np.where((them != me) & ((them ^ me) % (1 << _CORE_SHIFT) == 0), peers, order(earlier, now))

    return unordered


def since(barrier: int) -> Unordered:
    """The order of traced code, where each statement is an epoch: what came before the last barrier is done."""
    return lambda earlier, now: (epoch_of(earlier) >= barrier) & (actor_of(earlier) != actor_of(now))


class Clocks:
    """The order of compiled code: a vector clock for each warp, which barriers merge."""

    def __init__(self, threads: int, barriers: int, warp: int, rank: int = 0, blocks: int = 1) -> None:
        self._warp = warp
        self.warps = -(-threads // warp)
        # Each block of a cluster has its own stretch of actors, so that their clocks can be merged.
        self._first = rank * (self.warps + barriers)
        # seen[w, a] is the first epoch of actor a that warp w is not yet ordered after; for itself, its own epoch.
        self.seen = np.zeros((self.warps, blocks * (self.warps + barriers)), np.int64)

    def epoch_of(self, threads: np.ndarray) -> np.ndarray:
        return self.seen.diagonal(self._first)[threads // self._warp]

    def barrier_actor(self, barrier: int) -> int:
        """Asynchronous writes that complete on an mbarrier are its doing, and no thread's."""
        return (self.warps + barrier) * self._warp

    def release(self, warps: np.ndarray) -> np.ndarray:
        """Ends the warps' epochs, and returns all that they are ordered after."""
        self.seen[warps, self._first + warps] += 1
        return self.seen[warps].max(0)

    def acquire(self, warps: np.ndarray, clock: np.ndarray) -> None:
        self.seen[warps] = np.maximum(self.seen[warps], clock)

    def acquire_phase(self, warps: np.ndarray, clock: Any, barrier: int, phase: int) -> None:
        """Orders the warps after an mbarrier's arrivals, and after the writes that completed on it."""
        clock = np.zeros_like(self.seen[0]) + clock
        clock[self._first + self.warps + barrier] = phase
        self.acquire(warps, clock)

    @contextmanager
    def lent_to(self, visitor: Clocks, warps: np.ndarray) -> Iterator[None]:
        """While another block's warps write here, their order counts, and not that of this block's namesakes."""
        own = self.seen[warps]
        self.seen[warps] = visitor.seen[warps]
        try:
            yield
        finally:
            self.seen[warps] = own

    def unordered(self, earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
        them, me = actor_of(earlier), actor_of(now)
        unseen = epoch_of(earlier) >= self.seen[me // self._warp % self.warps, self._first + them // self._warp]
        return unseen & (them != me)
