"""What can be known about a launch before it runs."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import (
    Axis,
    Buffer,
    Call,
    Const,
    Evaluate,
    Function,
    If,
    Launch,
    Load,
    Loop,
    Parallel,
    Section,
    Statement,
    Store,
    Var,
    While,
)
from tilewright.verifier.ir.walk import definitions, expanded, find, is_const, own_nodes
from tilewright.verifier.simulator import numbers, registers
from tilewright.verifier.simulator.intervals import Interval, interval
from tilewright.verifier.simulator.table import Kind, extern_name, lookup

_SIGNALS_BETWEEN_BLOCKS = ("tl.atomic_load_elem_op", "tl.atomic_add_ret_elem_op", "tl.atomic_store_elem_op")
_READING_ATOMICS = ("tl.atomic_load_elem_op", *(f"tl.atomic_{kind}_ret_elem_op" for kind in ("add", "max", "min")))
_ARITHMETIC = {"Add", "Sub", "Mul", "FloorDiv", "FloorMod", "Cast", "LT", "LE", "GT", "GE", "EQ", "NE", "Ramp"}
_THREAD_QUERIES = ("tl.get_lane_idx", "tl.get_warp_idx", "tl.get_warp_idx_sync", "tl.get_warp_group_idx")
_PER_THREAD = ("shfl", "warp", "rng_")


@dataclass(frozen=True)
class Step:
    """One statement that is not control flow."""

    kind: Kind
    stores_shared: tuple[Var, ...]
    # Whether the compiler may put a barrier next to it.
    may_synchronise: bool
    touches_block_memory: bool


@dataclass(frozen=True)
class ParallelLoop:
    lanes: tuple[Axis, ...]
    # Iterations that differ only in these store to one element of a fragment, so one thread runs them in turn.
    serial: tuple[Axis, ...]
    free: tuple[Var, ...]
    thread_reads: tuple[Var, ...]
    thread_scratch: tuple[Var, ...]
    # Whether it matters which thread runs an iteration.
    needs_threads: bool


class Facts:
    """`launch` is None for the code around the launches."""

    def __init__(self, function: Function, launch: Launch | None) -> None:
        self.function, self.launch = function, launch
        self.root: Any = launch or function
        self.defined = definitions(function)
        self.safe_values = {
            data: getattr(value, "value", value)
            for data, value in (launch.options if launch else {}).get("safe_value_map", {}).items()
        }
        self.barrier_counts = (launch.options if launch else {}).get("barrier_init", {})
        self._independent: dict[Loop, bool] = {}
        self._signs: dict[Any, bool] = {}
        self._by_thread: dict[Any, bool] = {}
        self._sources: dict[Any, tuple[bool, bool]] = {}
        self._waits: dict[Any, bool] = {}
        self._steps: dict[Statement, Step] = {}
        self._parallel: dict[Parallel, ParallelLoop] = {}

    @cached_property
    def touches(self) -> list[Touch]:
        return touches(self.root)

    @cached_property
    def calls(self) -> list[Call]:
        return find(self.root, Call)

    @cached_property
    def signals_between_blocks(self) -> bool:
        return any(call.op in _SIGNALS_BETWEEN_BLOCKS for call in self.calls)

    @cached_property
    def fences(self) -> bool:
        return any((extern_name(call) or "").startswith("__threadfence") for call in self.calls)

    def waits_on_memory(self, root: Any) -> bool:
        """Whether an atomic in it reads global memory, where another block may have left a signal."""
        if root not in self._waits:
            reading = (call for call in find(root, Call) if call.op in _READING_ATOMICS)
            self._waits[root] = any(find(call.args[0], Load)[0].buffer.scope == "global" for call in reading)
        return self._waits[root]

    @cached_property
    def passes_data_between_blocks(self) -> bool:
        """Whether blocks wait for each other, or read what the launch writes having asked an atomic."""
        if not self.waits_on_memory(self.root):
            return False
        plain = (t for t in self.touches if t.reads and t.buffer.scope == "global" and t.effect == "read")
        return any(map(self.waits_on_memory, find(self.root, While))) or any(
            t.buffer.data in self.written for t in plain
        )

    @cached_property
    def blocks_run_alone(self) -> bool:
        """Whether each block may name memory of its own by a number, or take over another's work."""
        return any(
            call.op.startswith("tl.clc_")
            or (call.op == "tirx.reinterpret" and call.dtype == "handle" != call.args[0].dtype)
            for call in self.calls
        )

    @cached_property
    def _narrowest(self) -> dict[Var, int]:
        widths: dict[Var, int] = defaultdict(lambda: 64)
        for touch in self.touches:
            widths[touch.buffer.data] = min(widths[touch.buffer.data], numbers.bits(touch.buffer.dtype))
        return widths

    def granule(self, buffer: Buffer) -> int:
        return min(self._narrowest[buffer.data], numbers.bits(buffer.dtype))

    def each_thread_keeps(self, buffer: Buffer) -> bool:
        """A fragment that only ever meets per-thread statements is a register of every thread."""
        return buffer.scope == "thread" or (buffer.scope == "fragment" and buffer.data not in self._spread)

    @cached_property
    def _spread(self) -> set[Var]:
        in_loops = (touch for loop in find(self.root, Parallel) for touch in touches(loop))
        in_tiles = (touch for touch in self.touches if touch.call and touch.call.op.startswith("tl.tileop."))
        return {touch.buffer.data for touch in (*in_loops, *in_tiles)}

    @cached_property
    def _constant_axes(self) -> set[Var]:
        unrolled = {loop.axis.var for loop in find(self.root, Loop) if loop.expanded}
        return unrolled | {axis.var for axis in find(self.root, Axis) if is_const(axis.extent, 1)}

    def varies(self, index: Any) -> bool:
        """Whether the compiler still sees a variable in an index once it has simplified it."""
        nodes = expanded(index, self.defined)
        return any(isinstance(n, Load) or (isinstance(n, Var) and n not in self._constant_axes) for n in nodes)

    @cached_property
    def ranges(self) -> dict[Var, Interval]:
        """What the compiler can know of each variable: run-time sizes are only known not to be negative."""
        sizes = (size for param in self.function.params if isinstance(param, Buffer) for size in param.shape)
        known: dict[Var, Interval] = {size: (0.0, np.inf) for size in sizes if isinstance(size, Var)}
        for statement in find(self.function, Statement):
            for axis in (node for node in own_nodes(statement) if isinstance(node, Axis)):
                start, extent = interval(axis.start, known), interval(axis.extent, known)
                known[axis.var] = (start[0], start[1] + extent[1] - 1)
            if (var := getattr(statement, "var", None)) is not None:
                known[var] = interval(self.defined[var], known)
        return known

    def always_negative(self, index: Any) -> bool:
        """TileLang counts such an index from the end, as Python does."""
        if index not in self._signs:
            self._signs[index] = bool(interval(index, self.ranges)[1] < 0)
        return self._signs[index]

    def names_threads_only(self, expression: Any) -> bool:
        """Whether a value is fixed by the thread's index alone."""
        if expression not in self._by_thread:
            indices = {axis.var for axis in self.launch.threads} if self.launch else set()
            nodes = list(expanded(expression, self.defined))
            self._by_thread[expression] = not any(
                isinstance(node, Load) or (isinstance(node, Var) and node not in indices) for node in nodes
            ) and not any(getattr(node, "op", "") == "tl.block_rank_in_cluster" for node in nodes)
        return self._by_thread[expression]

    def sources_of(self, expression: Any) -> tuple[bool, bool]:
        """Whether a value is made from the thread's index, and whether from what memory holds."""
        if expression not in self._sources:
            nodes = set(expanded(expression, self.defined))
            by_index = any(axis.var in nodes for axis in (self.launch.threads if self.launch else ()))
            self._sources[expression] = by_index, any(isinstance(node, Load) for node in nodes)
        return self._sources[expression]

    @cached_property
    def unchanging(self) -> frozenset[Call]:
        """Integer arithmetic on the block's and the thread's index alone, of which compiled addresses are full."""
        fixed: set[Any] = {axis.var for axis in (*self.launch.grid, *self.launch.threads)} if self.launch else set()

        def settle(node: Any) -> bool:
            if isinstance(node, Call) and node.op in _ARITHMETIC and node not in fixed and all(map(settle, node.args)):
                fixed.add(node)
            return isinstance(node, Const) or node in fixed

        return frozenset(filter(settle, self.calls))

    def step(self, statement: Statement) -> Step:
        if statement not in self._steps:
            kinds = {found.kind for call in find(statement, Call) if (found := lookup(call))}
            used = touches(statement)
            elementwise = (t for t in used if t.writes and not (t.call and t.call.op.startswith("tl.tileop.")))
            plain = not isinstance(statement, Evaluate) or getattr(statement.value, "op", "").endswith(("copy", "fill"))
            # With no threads, each statement is over before the next begins.
            in_order = self.launch is not None and not self.launch.threads
            order: tuple[Kind, ...] = ("waits", "signals", "together")
            self._steps[statement] = Step(
                "together" if isinstance(statement, Parallel) else next((k for k in order if k in kinds), "each"),
                tuple({touch.buffer.data for touch in elementwise if touch.buffer.scope == "shared"}),
                in_order
                or any(touch.buffer.scope == "shared" for touch in used)
                or (not plain and "together" in kinds),
                any(not self.each_thread_keeps(touch.buffer) for touch in used),
            )
        return self._steps[statement]

    def side_by_side(self, loop: Loop) -> bool:
        if loop not in self._independent:
            self._independent[loop] = registers.independent(loop)
        return self._independent[loop]

    def parallel(self, loop: Parallel) -> ParallelLoop:
        if loop not in self._parallel:
            self._parallel[loop] = self._analyse(loop)
        return self._parallel[loop]

    def _analyse(self, loop: Parallel) -> ParallelLoop:
        used = touches(loop)
        into_fragments = [
            t for t in used if isinstance(t.statement, Store) and t.writes and t.buffer.scope == "fragment"
        ]
        named = [set(expanded(touch.starts, self.defined)) for touch in into_fragments]
        serial = tuple(axis for axis in loop.axes if any(axis.var not in names for names in named))
        private = {touch.buffer.data for touch in used if touch.buffer.scope == "thread"}
        written = {touch.buffer.data for touch in used if touch.writes} & private
        inner = {axis.var for axis in find(loop, Axis)} | set(definitions(loop))
        return ParallelLoop(
            lanes=tuple(axis for axis in loop.axes if axis not in serial),
            serial=serial,
            free=tuple(var for var in find(loop, Var) if var not in inner),
            thread_reads=tuple(private - written),
            thread_scratch=tuple(written),
            needs_threads=not all(map(self._is_scratch, written))
            or any(
                call.op in _THREAD_QUERIES or any(map(call.op.__contains__, _PER_THREAD)) for call in find(loop, Call)
            ),
        )

    def _is_scratch(self, data: Var) -> bool:
        """Whether every parallel loop writes it before reading it, and nothing else reads it."""
        loops = [[touch for touch in touches(loop) if touch.buffer.data is data] for loop in find(self.root, Parallel)]
        inside = {touch.statement for used in loops for touch in used}
        elsewhere = (t for t in self.touches if t.buffer.data is data and t.statement not in inside)
        return not any(used and used[0].reads for used in loops) and not any(touch.reads for touch in elsewhere)

    @cached_property
    def written(self) -> set[Var]:
        return {touch.buffer.data for touch in self.touches if touch.writes}

    @cached_property
    def largest_tile(self) -> int:
        """Elements in the largest value that one block holds at a time."""
        loops = [[axis.extent for axis in loop.axes] for loop in find(self.root, Parallel)]
        loops += [[axis.extent for axis in section.threads] for section in find(self.root, Section)]
        tiles = [touch.extents for touch in self.touches if touch.call and touch.call.op.startswith("tl.tileop.")]
        sizes = [math.prod(n.value if isinstance(n, Const) else 1024 for n in extents) for extents in (*loops, *tiles)]
        return max(sizes, default=1)

    @cached_property
    def barrier_control(self) -> list[Any]:
        """The conditions and loop bounds that decide which barrier operations run, and those operations' arguments."""

        def synchronises(root: Any) -> list[Call]:
            return [call for call in find(root, Call) if _is_explicit_barrier(call)]

        calls = synchronises(self.root)
        # Where a transfer reads from has no bearing on its barrier.
        control: list[Any] = [
            arg
            for call in calls
            for arg in call.args
            if call.op != "tl.tma_load" or (isinstance(arg, Load) and "barrier" in arg.buffer.space)
        ]
        for statement in find(self.root, Statement) if calls else ():
            if isinstance(statement, If | While | Loop) and (synchronises(statement) or _leaves(statement)):
                control.append(statement.axis if isinstance(statement, Loop) else statement.condition)
        return control


def _is_explicit_barrier(call: Call) -> bool:
    found = lookup(call)
    whole_block = call.op == "tl.sync_grid" or (call.op == "tirx.tvm_storage_sync" and len(call.args) == 1)
    return found is not None and found.kind in ("waits", "signals") and not whole_block


def _leaves(statement: Statement) -> bool:
    return any(
        call.op.endswith(("break_loop", "loop_break", "continue_loop", "return")) for call in find(statement, Call)
    )
