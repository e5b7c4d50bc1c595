"""Counts what lowered code does, in one pass and without running it.

Each sample is one block, at one drawn iteration of every loop, so the cost does not depend on the problem's size.
A lane's `weight` is how many executions its sample stands for.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.verifier.ir import nodes as ir
from tilewright.verifier.ir.walk import calls, find
from tilewright.verifier.performance.lanes import (
    LINE_BYTES,
    RULES,
    SECTOR_BYTES,
    UNKNOWN,
    Lanes,
    Memory,
    bank_passes,
    distinct,
    scattered,
)
from tilewright.verifier.performance.registers import live_bytes
from tilewright.verifier.performance.work import BlockWork, Traffic
from tilewright.verifier.simulator.numbers import bits
from tilewright.verifier.simulator.table import extern_name

SAMPLES = 24
# nvcc unrolls a short loop whole and a long one in part, and then issues so many loads before it waits for any.
_UNROLLED_WHOLE, _UNROLLED_IN_PART, _LOADS_AT_ONCE = 32, 4, 16
_SPECIAL = re.compile(r"(tirx|tl)\.(__|ieee_f)?(exp|log|sqrt|rsqrt|rcp|tanh|sin|cos|erf|sigmoid|pow|div)\w*")
_WAITS = ("tirx.tvm_storage_sync", "tl.mbarrier_wait_parity", "tirx.ptx_wait_group", "tirx.tvm_thread_allreduce")
_EXITS = ("tl.loop_break", "tirx.break_loop", "tirx.continue_loop", "tirx.thread_return")
_FREE = re.compile(r"Ramp|Broadcast|Shuffle|tirx\.(reinterpret|type_annotation|likely)|tl\.(infinity|__ldg)")
_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
_DIVISION_INSTRUCTIONS = 8
# Most arithmetic on indices is folded into constants, or moved out of its loop.
_INDEX_INSTRUCTIONS = 0.1


def census(
    function: ir.Function, arguments: Sequence[tuple[Memory, tuple[int, ...]]], warp: int, numbers: Mapping[ir.Var, int]
) -> list[BlockWork]:
    """One for each launch. `arguments` are the tensors, with their sizes; `numbers` are strides and scalars."""
    walker = _Walker(warp)
    walker.env |= {name: Lanes(np.int64(number)) for name, number in numbers.items()}
    for buffer, (memory, sizes) in zip(function.params, arguments, strict=True):
        if isinstance(buffer, ir.Buffer):
            walker.memories[buffer.data] = memory
            named = zip(buffer.shape, sizes, strict=False)
            walker.env |= {name: Lanes(np.int64(size)) for name, size in named if isinstance(name, ir.Var)}
    walker.body(function.body)
    return walker.launches


class _Walker:
    def __init__(self, warp: int) -> None:
        self.warp, self.chance = warp, np.random.default_rng(0)
        self.env: dict[ir.Var, Lanes] = {}
        self.memories: dict[ir.Var, Memory] = {}
        # Each TMA descriptor's tensor, and the bytes of its box.
        self.boxes: dict[ir.Var, tuple[Memory, int]] = {}
        self.launches: list[BlockWork] = []
        self.place: ir.Place | None = None
        self.begin(1, 1)

    def begin(self, blocks: int, threads: int) -> None:
        self.work = BlockWork(blocks, threads)
        self.thread = np.arange(-(-threads // self.warp) * self.warp)[None]
        self.run_with(np.ones((SAMPLES, 1)) * (self.thread < threads))
        self.holders: dict[str, np.ndarray] = {}
        self.waits = np.zeros(self.weight.shape)
        # Loads between two waits are in flight together. This holds the round trips of each such stretch.
        self.trips: dict[tuple[int, bool], float] = {}
        self.stretch, self.together = 0, 1

    def run_with(self, weight: np.ndarray) -> None:
        self.weight = weight
        self.by_warp = weight.reshape(SAMPLES, -1, self.warp).max(-1)
        self.warp_runs = self.by_warp.sum() / SAMPLES

    def draws(self) -> np.ndarray:
        """Spread evenly over 0 to 1, in an order of their own."""
        return (self.chance.permutation(SAMPLES) + self.chance.random(SAMPLES))[:, None] / SAMPLES

    def issue(self, count: float) -> None:
        self.work.instructions += count * self.warp_runs
        self.work.instructions_by_place[self.place] += count * self.warp_runs

    def body(self, statements: ir.Body) -> None:
        for statement in statements:
            if not self.warp_runs:
                return
            self.place = statement.place
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def _launch(self, launch: ir.Launch) -> None:
        grid, threads = ([int(self.value(x.extent).values) for x in axes] for axes in (launch.grid, launch.threads))
        self.begin(math.prod(grid), math.prod(threads))
        for axis, size in zip(launch.grid, grid, strict=True):
            self.env[axis.var] = Lanes((self.draws() * size).astype(np.int64))
        for place, (axis, size) in enumerate(zip(launch.threads, threads, strict=True)):
            self.env[axis.var] = Lanes(self.thread // math.prod(threads[:place]) % size)
        self.memories |= {each.data: Memory(each.name, each.scope) for each in launch.buffers}
        self.body(launch.body)
        work = self.work
        work.barriers, work.live_bytes = self.waits.max(1).mean(), live_bytes(launch)
        work.round_trips = sum(trips for (_, ahead), trips in self.trips.items() if not ahead)
        work.asynchronous_trips = max((trips for (_, ahead), trips in self.trips.items() if ahead), default=0)
        work.holders = {name: int(threads.sum()) for name, threads in self.holders.items()}
        work.elements = {each.name: math.prod(each.static_shape or ()) for each in launch.buffers}
        self.launches.append(work)
        self.begin(1, 1)

    def _bind(self, bind: ir.Bind) -> None:
        if bind.var.dtype != "handle":
            self.env[bind.var] = self.value(bind.value)
        elif bind.value in self.boxes:
            self.boxes[bind.var] = self.boxes[bind.value]
        elif pointer := self.pointer(bind.value):
            # Shared tiles are carved out of one allocation, and keep their names only here.
            memory = pointer[0]
            self.memories[bind.var] = memory if memory.scope == "global" else Memory(bind.var.name, memory.scope)

    def _evaluate(self, statement: ir.Evaluate) -> None:
        self.value(statement.value)

    def _store(self, store: ir.Store) -> None:
        value, buffer = self.value(store.value), store.buffer
        self.element(buffer, store.indices, store.value.dtype, writes=True)
        if buffer.scope != "thread":
            return
        self.holders[buffer.name] = np.logical_or(self.holders.get(buffer.name, False), (self.weight > 0).any(0))
        if buffer.static_shape == (1,):
            before = self.env.get(buffer.data, value)
            self.env[buffer.data] = Lanes(np.where(self.weight > 0, value.values, before.values), value.guessed)

    def _if(self, statement: ir.If) -> None:
        before, condition = self.weight, self.value(statement.condition)
        # A lone branch on data is mostly a guard that holds.
        share = (0.5 if statement.otherwise else 1.0) if condition.guessed else condition.values != 0
        staying = np.zeros_like(before)
        for body, weight in ((statement.then, before * share), (statement.otherwise, before * (1 - share))):
            self.run_with(weight)
            self.body(() if condition.guessed and _only_leaves(body) else body)
            staying += self.weight
        self.run_with(staying)
        if condition.guessed:
            self.forget(statement)

    def _loop(self, loop: ir.Loop) -> None:
        start, extent = self.value(loop.axis.start), self.value(loop.axis.extent)
        extents = np.maximum(np.int64(1) if extent.guessed else extent.values, 0) * (self.weight > 0)
        longest = extents.max(1, keepdims=True)
        iteration = (self.draws() * longest).astype(np.int64)
        self.env[loop.axis.var] = Lanes(start.values + iteration, start.guessed)
        self.work.guessed |= extent.guessed
        short = isinstance(loop.axis.extent, ir.Const) and loop.axis.extent.value <= _UNROLLED_WHOLE
        unrolled = int(longest.max()) if short else min(int(longest.max()), _UNROLLED_IN_PART)
        self.repeat(loop, self.weight * longest * (iteration < extents), unrolled)

    def _while(self, loop: ir.While) -> None:
        self.work.guessed = True
        self.repeat(loop, self.weight, 1)

    def repeat(self, loop: ir.Loop | ir.While, weight: np.ndarray, unrolled: int) -> None:
        before, together = self.weight, self.together
        waits = any(call.op in _WAITS or extern_name(call) == "tl::AllReduce" for _, call in calls(loop))
        self.together, self.stretch = 1 if waits else together * max(unrolled, 1), self.stretch + waits
        self.forget(loop)
        self.run_with(weight)
        self.body(loop.body)
        self.forget(loop)
        self.run_with(before)
        self.together = together

    def forget(self, statement: ir.Statement) -> None:
        """What it stores to a variable is not followed."""
        for data in {store.buffer.data for store in find(statement, ir.Store)} & self.env.keys():
            self.env[data] = self.env[data]._replace(guessed=True)

    def value(self, node: Any) -> Lanes:
        """Counts an expression's work. Only integers have values."""
        match node:
            case ir.Const(value=int()):
                return Lanes(np.int64(node.value))
            case ir.Var():
                return self.env.get(node, UNKNOWN)
            case ir.Load():
                return self.load(node)
            case ir.Call():
                name = extern_name(node) or node.op
                special = next((model for pattern, model in _MODELS if pattern.fullmatch(name)), None)
                return (special(self, node) or UNKNOWN) if special else self.arithmetic(node)
        return UNKNOWN

    def arithmetic(self, call: ir.Call) -> Lanes:
        operands, (dtype, lanes) = [self.value(each) for each in call.args], ir.split_dtype(call.dtype)
        guessed = any(each.guessed for each in operands)
        divides = call.op in _DIVISIONS and not isinstance(call.args[1], ir.Const)
        if divides or _SPECIAL.fullmatch(call.op):
            self.work.special_instructions += lanes * self.warp_runs
            self.issue(lanes * (_DIVISION_INSTRUCTIONS if divides else 2))
        elif not _FREE.fullmatch(call.op):
            self.issue(lanes if guessed else _INDEX_INSTRUCTIONS)
        if call.op not in RULES or not ("int" in dtype or dtype == "bool"):
            return UNKNOWN
        if call.op == "And" and guessed and (known := [each for each in operands if not each.guessed]):
            return known[0]
        return Lanes(np.asarray(RULES[call.op](*(each.values for each in operands)), np.int64), guessed)

    def load(self, load: ir.Load) -> Lanes:
        index, memory = self.element(load.buffer, load.indices, load.dtype, writes=False), self.memory(load.buffer)
        if load.buffer.scope == "thread" and load.buffer.data in self.env:
            return self.env[load.buffer.data]
        if load.dtype not in ("int32", "int64"):
            return UNKNOWN
        # What follows probably needs this index first.
        self.stretch += memory.scope == "global"
        if (contents := memory.contents()) is None:
            return scattered(index)
        return Lanes(contents[np.clip(index.values, 0, contents.size - 1)], index.guessed)

    def memory(self, buffer: ir.Buffer) -> Memory:
        return self.memories.setdefault(buffer.data, Memory(buffer.name, buffer.scope))

    def element(self, buffer: ir.Buffer, indices: tuple[ir.Expr, ...], dtype: str, writes: bool) -> Lanes:
        if buffer.scope == "thread" or buffer.space.endswith("barrier"):
            return Lanes(np.int64(0))
        index, lanes = self.value(indices[-1]), ir.split_dtype(indices[-1].dtype)[1]
        match indices[-1]:
            case ir.Call(op="Ramp", args=(_, ir.Const(value=1), _)):
                lanes = 1
        address = Lanes(index.values * _bits(buffer.dtype) // 8, index.guessed)
        self.access(self.memory(buffer), address, _bits(dtype) // 8 // lanes, writes, times=lanes)
        return index

    def pointer(self, node: Any) -> tuple[Memory, Lanes, int] | None:
        """The memory, the offset in bytes, and the bits of an element."""
        match node:
            case ir.Var() if node in self.memories:
                return self.memories[node], Lanes(np.int64(0)), 8
            case ir.Call(op="tirx.handle_add_byte_offset" | "tirx.reinterpret", args=(start, *_)):
                return self.pointer(start)
            case ir.Call(op="tirx.tvm_access_ptr", args=(element, start, offset, *_)) if base := self.pointer(start):
                memory, index, size = base[0], self.value(offset), _bits(element.dtype)
            case ir.Call(op="tl.access_ptr" | "tirx.address_of", args=(ir.Load() as load, *_)):
                memory, index, size = self.memory(load.buffer), self.value(load.indices[-1]), _bits(load.buffer.dtype)
            case _:
                return None
        return memory, Lanes(index.values * size // 8, index.guessed), size

    def access(
        self, memory: Memory, address: Lanes, width: int, writes: bool, times: int = 1, ahead: bool = False
    ) -> Traffic | None:
        if memory.scope == "thread" or not self.warp_runs:
            return None
        width, warps = max(width, 1), (SAMPLES, -1, self.warp)
        addresses = np.broadcast_to(address.values, self.weight.shape).reshape(warps)
        active = (self.weight > 0).reshape(warps)

        def total(by_warp: np.ndarray) -> float:
            return float((by_warp * self.by_warp).sum()) * times / SAMPLES

        if memory.scope == "shared":
            cost, needed = map(total, bank_passes(addresses, active, width))
            self.work.cache_passes += cost
        else:
            needed = total(distinct(addresses, active, width)) * width
            cost = max(total(distinct(addresses, active, SECTOR_BYTES)) * SECTOR_BYTES, needed)
            self.work.cache_passes += total(distinct(addresses, active, LINE_BYTES))
            if not writes:
                self.note_read(cost, ahead)
        self.issue(times)
        requests = self.warp_runs * times
        traffic = Traffic(memory, writes, self.place, width, requests, needed, cost, address.guessed, ahead)
        self.work.traffic.append(traffic)
        return traffic

    def note_read(self, size: float, ahead: bool) -> None:
        trips = self.weight.max(1).mean() / (self.together if ahead else min(self.together, _LOADS_AT_ONCE))
        self.trips[self.stretch, ahead] = max(self.trips.get((self.stretch, ahead), 0), trips)
        self.work.asynchronous_bytes += size * ahead

    def where(self, conditions: Sequence[Any], action: Callable[[], Any], holds: bool = True) -> Any:
        before = self.weight
        for condition in conditions:
            if not (condition := condition if isinstance(condition, Lanes) else self.value(condition)).guessed:
                self.run_with(self.weight * ((condition.values != 0) == holds))
        result = action()
        self.run_with(before)
        return result

    def choice(self, call: ir.Call) -> Lanes:
        condition = self.value(call.args[0])
        yes = self.where([condition], lambda: self.value(call.args[1]))
        no = self.where([condition], lambda: self.value(call.args[2]), holds=False)
        self.issue(ir.split_dtype(call.dtype)[1])
        values = yes.values if condition.guessed else np.where(condition.values, yes.values, no.values)
        return Lanes(values, condition.guessed or yes.guessed or no.guessed)

    def through(self, node: Any, width: int, writes: bool, ahead: bool = False) -> Traffic | None:
        pointer = self.pointer(node)
        return pointer and self.access(pointer[0], pointer[1], width, writes, ahead=ahead)

    def wide_access(self, call: ir.Call) -> None:
        writes, width = call.op.startswith("tl.st"), int(call.op[len("tl.ldg") :]) // 8
        if writes:
            self.value(call.args[1])
        self.where(call.args[1 + writes :], lambda: self.through(call.args[0], width, writes))

    def asynchronous_copy(self, call: ir.Call) -> None:
        target, source, count, *predicate = call.args
        if pointer := self.pointer(target):
            width = count.value * pointer[2] // 8 if call.op.startswith("tl.") else count.value
            self.access(pointer[0], pointer[1], width, writes=True)
            self.where(predicate, lambda: self.through(source, width, writes=False, ahead=True))

    def matrix_rows(self, call: ir.Call) -> None:
        """Eight lanes name the rows of each matrix."""
        for value in call.args[3:] if (writes := "stmatrix" in call.op) else ():
            self.value(value)
        naming = Lanes(self.thread % self.warp < 8 * call.args[1].value)
        self.where([naming], lambda: self.through(call.args[2], 16, writes))

    def atomic(self, call: ir.Call) -> None:
        lanes = re.search(r"x(\d)", call.op)
        pointer = self.pointer(call.args[0])
        traffic = pointer and self.access(pointer[0], pointer[1], pointer[2] // 8 * int(lanes[1] if lanes else 1), True)
        if traffic and traffic.memory.scope == "global":
            self.work.atomic_sectors += traffic.cost / SECTOR_BYTES

    def describe_box(self, call: ir.Call) -> None:
        if call.args[0].value == "__tvm_tensormap_create_tiled" and (tensor := self.pointer(call.args[4])):
            rank, figures = call.args[3].value, [int(self.value(each).values) for each in call.args[5:]]
            # The first stride is an element's bytes.
            self.boxes[call.args[1]] = tensor[0], math.prod(figures[2 * rank : 3 * rank]) * max(figures[rank], 1)

    def transfer(self, call: ir.Call) -> None:
        writes = "store" in call.op
        if call.args[0] in self.boxes:
            memory, width = self.boxes[call.args[0]]
        elif tensor := self.pointer(call.args[0 if writes else 1]):
            memory, width = tensor[0], int(np.max(self.value(call.args[2 if writes else 3]).values))
        else:
            return
        size = self.weight.sum() / SAMPLES * width
        self.work.traffic.append(Traffic(memory, writes, self.place, width, size / width, size, size, ahead=True))
        if not writes:
            self.note_read(size, ahead=True)

    def product(self, call: ir.Call) -> None:
        texts = " ".join(each.value for each in call.args if isinstance(each, ir.Const) and each.dtype == "text")
        if not (shape := re.search(r"m(\d+)n(\d+)k(\d+)|_(\d+)x(\d+)x(\d+)", texts)):
            return
        rows, columns, depth = (int(each) for each in shape.groups() if each)
        operand_bytes = 1 if re.search(r"e\dm\d|int[48]|\b[su][48]\b|[fb]p?8", texts) else 4 if "tf32" in texts else 2
        flops = rows * columns * depth * operand_bytes * self.warp_runs
        self.issue(1)
        if "wgmma" in call.op:
            self.work.warpgroup_matrix_flops += flops / 4
            read = (columns + rows * call.op.endswith("ss")) * depth * operand_bytes
            self.work.cache_passes += read / LINE_BYTES * self.warp_runs / 4
        else:
            # One thread issues a product in tensor memory for the whole block.
            self.work.warp_matrix_flops += flops

    def wait(self, call: ir.Call) -> None:
        self.waits += self.weight
        self.stretch += 1
        self.issue(1)

    def reduction(self, call: ir.Call) -> None:
        span = re.search(r", (\d+), (\d+)", str(getattr(call.args[0], "value", "")))
        threads, step = map(int, span.groups()) if span else (self.warp, 1)
        offsets = [step << level for level in range((threads // step).bit_length() - 1)]
        # Within a warp a step is a shuffle. Beyond one it goes through shared memory, between two barriers.
        self.waits += self.weight * sum(2 if offset >= self.warp else 0.5 for offset in offsets)
        self.stretch += threads > self.warp
        self.work.cache_passes += len(offsets) * self.warp_runs
        self.issue(sum(6 if offset >= self.warp else 2 for offset in offsets))

    def elect(self, call: ir.Call) -> Lanes:
        return Lanes(self.thread % (-(-call.args[0].value // self.warp) * self.warp or self.thread.size) == 0)

    def position(self, call: ir.Call) -> Lanes:
        return Lanes(
            self.thread % self.warp if "lane" in call.op else self.thread // (self.warp << 2 * ("group" in call.op))
        )

    def allow_registers(self, call: ir.Call) -> None:
        self.work.register_allowance = max(self.work.register_allowance or 0, call.args[0].value)


def _bits(dtype: str) -> int:
    scalar, lanes = ir.split_dtype(dtype)
    return bits(scalar) * lanes


def _only_leaves(body: ir.Body) -> bool:
    return len(body) == 1 and isinstance(body[0], ir.Evaluate) and getattr(body[0].value, "op", "") in _EXITS


_MODELS: list[tuple[re.Pattern[str], Callable[[_Walker, ir.Call], Lanes | None]]] = [
    (re.compile(pattern), model)
    for pattern, model in {
        r"tirx\.if_then_else": _Walker.choice,
        r"tl\.(ld|st)[gs]\d+": _Walker.wide_access,
        r"(tl|tirx)\.ptx_cp_async": _Walker.asynchronous_copy,
        r"tl\.ptx_(ld|st)matrix": _Walker.matrix_rows,
        r"tl\.atomic_\w+_elem_op": _Walker.atomic,
        r"tirx\.tvm_call_packed": _Walker.describe_box,
        r"tl\.tma_(load|load_multicast|store)": _Walker.transfer,
        r"tirx\.ptx_mma|tl\.(ptx_wgmma_[sr]s|ptx_tcgen05_mma\w*|tvm_mfma)": _Walker.product,
        "|".join(map(re.escape, _WAITS)): _Walker.wait,
        r"tl::AllReduce|tl\.warp_reduce_\w+": _Walker.reduction,
        r"tl\.tl_shuffle_elect": _Walker.elect,
        r"tl\.get_(lane|warp|warp_group)_idx(_sync)?": _Walker.position,
        r"tl\.set_max_nreg": _Walker.allow_registers,
        "|".join(map(re.escape, _EXITS)): lambda walker, _: walker.run_with(walker.weight * 0),
        r"tl\.(initialize_\w+_descriptor|increase_descriptor_offset|warpgroup_\w+)": lambda walker, _: walker.issue(1),
    }.items()
]
