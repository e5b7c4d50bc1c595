"""What lasts longer than a statement: the state of a whole run, and of one batch of blocks."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Function, Launch, Place, Statement, Var
from tilewright.verifier.simulator.memory import WRITTEN, Pointer, Storage
from tilewright.verifier.simulator.races import Clocks, Shadow
from tilewright.verifier.simulator.values import BLOCK, THREAD, Affine, on_axis

if TYPE_CHECKING:
    from tilewright.verifier.simulator.frame import Frame

_MOST_ORIGINS = 255 - WRITTEN


@dataclass(frozen=True)
class Origin:
    """Where a taint began, and the finding that it makes if it reaches an output."""

    code: str
    what: str
    place: Place | None


@dataclass
class Work:
    """What the blocks that ran did. `steps` counts statements as the simulator met them, a batch at a time."""

    blocks: int = 0
    steps: int = 0
    global_bytes: int = 0
    matrix_flops: int = 0

    @property
    def cost(self) -> float:
        """Roughly seconds on one core, but counted, so that budgets come out the same on every machine."""
        return self.steps * 2e-4 + self.global_bytes * 3e-9 + self.matrix_flops * 5e-11


class OverBudget(Exception):
    def __init__(self, cost: float, place: Place | None) -> None:
        self.cost, self.place = cost, place


@dataclass
class Run:
    function: Function
    seconds: float = math.inf
    # A loop that never ends keeps one batch of blocks running, and is caught sooner by this.
    batch_seconds: float = math.inf
    # In the units of `Work.cost`. The run stops as soon as it is plain that it would cost more.
    budget: float = math.inf
    warp: int = 32
    # Off under the pass option that removes TileLang's guards on element accesses.
    guards: bool = True
    # Whether products may be Hopper's `wgmma`, whose sums of float8 keep only 14 bits.
    has_wgmma: bool = False
    # Whether matrix units read float32 as TF32.
    has_tf32: bool = True
    barriers_order_global: bool = True
    # Also taints padding and overflow, to say where a wrong element came from.
    explain: bool = False
    say: Callable[[str], None] | None = None
    after_statement: Callable[[Frame, Statement], None] | None = None
    # Picks the blocks of a launch to run, by their flat ids. By default all run.
    choose_blocks: Callable[[Launch], np.ndarray] | None = None
    # Finds the memory behind an address that a kernel was given as a number.
    memory_at: Callable[[int], Pointer | None] | None = None
    # Whether blocks may order themselves with atomics. Otherwise a kernel that relies on that is refused.
    follows_signals: bool = False
    signals: dict[Any, np.ndarray] = field(default_factory=dict)
    # How many atomic operations have changed global memory, where blocks signal.
    atomics: int = 0
    work: Work = field(default_factory=Work)
    # Faults that depend on which thread the compiler gives each iteration to. Only compiled code can settle them.
    suspicions: list[Fault] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    last_store: dict[Storage, Place | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Of the processor, so that a busy machine does not change a verdict.
        self._started = self._batch_started = time.thread_time()
        self.begin_launch(0, None)

    def begin_launch(self, blocks: int, place: Place | None) -> None:
        self._blocks, self._launched_at, self._before = blocks, place, replace(self.work)

    def begin_batch(self, place: Place | None) -> None:
        self.check_time(place)
        self._batch_started = time.thread_time()

    def check_time(self, place: Place | None) -> None:
        now = time.thread_time()
        for started, limit in ((self._started, self.seconds), (self._batch_started, self.batch_seconds)):
            if now - started > limit:
                message = f"The simulation was still running after {limit:g} s. Look for a loop that never ends, "
                raise Fault("timeout", message + "or spread long serial loops over threads.", place)
        # The blocks that have not started are taken to cost what those that have did so far.
        cost, started = self.work.cost, self.work.blocks - self._before.blocks
        expected = cost + (cost - self._before.cost) * max(self._blocks / started - 1, 0) if started else cost
        if expected > self.budget:
            raise OverBudget(expected, self._launched_at or place)

    def mark(self, code: str, what: str, place: Place | None) -> np.uint8:
        """The number that stands for an origin in a taint."""
        origin = Origin(code, what, place)
        if origin not in self.origins and len(self.origins) < _MOST_ORIGINS:
            self.origins.append(origin)
        return np.uint8(WRITTEN + 1 + (self.origins.index(origin) if origin in self.origins else 0))

    def origin(self, mark: int) -> Origin:
        return self.origins[mark - WRITTEN - 1]


class Batch:
    """Blocks of one launch that run in lockstep."""

    def __init__(self, run: Run, launch: Launch | None, ids: np.ndarray, grid: tuple[int, ...], threads: int) -> None:
        self.run, self.launch, self.grid, self.threads = run, launch, grid, threads
        self.size = len(ids)
        self.ids = on_axis(ids, BLOCK)
        self.thread_ids = on_axis(np.arange(threads), THREAD)
        self.block_row = Affine.counting(BLOCK, self.size)
        self.thread_row = Affine.of(Affine.counting(THREAD, threads)).plus(self.block_row, threads)
        # For global memory that the launch writes; shared by all its batches.
        self.global_shadows: dict[Storage, Shadow] = {}
        self.shadows: dict[Storage, Shadow] = {}
        self.clocks: Clocks | None = None
        # Where blocks signal to each other, and so run alone: how much of each other block came before this one.
        self.heard: np.ndarray | None = None
        # In traced code: the number of the running statement, and of the first after the last possible barrier.
        self.statement = self.barrier = 0
        # On Ascend: which Vector core is running, from 1, and the last statement of the Cube core's.
        self.core = self.cube_statement = 0
        # Barriers and meeting points, by whatever names them.
        self.sync: dict[Any, Any] = {}
        # Counts whatever could let a waiting role go on, so that a round without any is a deadlock.
        self.events = 0
        self.live = np.ones(threads, bool)
        # The batches that hold the other blocks of these blocks' clusters, by rank.
        self.cluster: list[Batch] = [self]
        # The clusters of the launch that are still to run.
        self.unstarted: deque[list[np.ndarray]] = deque()
        self.env: dict[Var, Any] = {}
        # Addresses, and values of expressions, that stay the same as long as the batch runs.
        self.addresses: dict[Any, Any] = {}
        self.constants: dict[Any, Any] = {}

    def coordinates(self, block: int) -> tuple[int, ...]:
        return tuple(block // math.prod(self.grid[:axis]) % size for axis, size in enumerate(self.grid))
