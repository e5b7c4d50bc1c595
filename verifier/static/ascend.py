"""Ascend's own static rules: what must be inside a VF, what fits where, and what TileLang miscompiles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tilewright.contracts.targets import Target
from tilewright.contracts.targets.ascend import SIMT_CONTEXT_BYTES
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import Touch, own_touches
from tilewright.verifier.ir.nodes import Buffer, Call, Const, Launch, Load, Parallel, Section, Statement, split_dtype
from tilewright.verifier.ir.rewrite import bodies_of
from tilewright.verifier.ir.walk import calls, find, is_const, own_nodes
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.ascend.names import (
    COPY,
    CUBE_MEMORIES,
    FRACTAL_ROWS,
    GEMM,
    SCALED_GEMM,
    SIMD,
    SIMT,
    VECTOR_CORE,
    memory_of,
    path_of,
)
from tilewright.verifier.simulator.ascend.transfers import PATHS
from tilewright.verifier.simulator.table import extern_name

# What an objection holds: the code of its finding, and the message.
Objections = Iterator[tuple[str, str]]
_OUTSIDE_A_VF = (COPY, GEMM, SCALED_GEMM, "tl.tileop.copy", "tl.tileop.fill")
_NEED_THREADS = ("tl.atomic_", "tl.warp_reduce", "tl.ballot", "tl.rng_")
_ACCUMULATORS = {"int8": "int32"}


@dataclass(frozen=True)
class Site:
    """A statement, and the VF that it stands in."""

    statement: Statement
    function: Section | None

    @property
    def kind(self) -> str | None:
        return self.function.kind if self.function else None

    @property
    def calls(self) -> list[Call]:
        return [node for node in own_nodes(self.statement) if isinstance(node, Call)]

    @property
    def touches(self) -> list[Touch]:
        return own_touches(self.statement)


def sites(root: Statement, function: Section | None = None) -> Iterator[Site]:
    for statement in bodies_of(root):
        yield Site(statement, function)
        opens = isinstance(statement, Section) and statement.kind != VECTOR_CORE
        yield from sites(statement, statement if opens else function)  # type: ignore[arg-type]


def check_launch(launch: Launch, target: Target) -> None:
    if len(launch.grid) > 1 or "tl.launch_threads" in launch.options:
        message = f"On {target.name}, T.Kernel has one axis and no threads. Import {target.dialect} as T."
        raise Fault("lowering-error", message, launch.place)
    for site in sites(launch):
        for rule in _RULES:
            for code, message in rule(site, target):
                raise Fault(code, message, site.statement.place)
    _check_views(launch)
    _check_one_way_into_l0(launch)
    for buffer in launch.buffers:
        # A sum says nothing yet: the compiler both multiplies tiles by their versions and reuses dead ones.
        check_capacity(launch, target, memory_of(buffer), bytes_of(buffer))


def bytes_of(buffer: Buffer) -> int:
    return math.prod(buffer.static_shape or (0,)) * numbers.bits(buffer.dtype) * split_dtype(buffer.dtype)[1] // 8


def allocated(launch: Launch, memory: str) -> int:
    return sum(bytes_of(buffer) for buffer in launch.buffers if memory_of(buffer) == memory)


def threads_of(section: Section) -> int:
    return math.prod(axis.extent.value for axis in section.threads if isinstance(axis.extent, Const))


def check_capacity(launch: Launch, target: Target, memory: str, used: int) -> None:
    """The finding stands at the largest allocation."""
    has_threads = memory == "UB" and any(section.kind == SIMT for section in find(launch, Section))
    capacities = target.other_memories | {"UB": target.shared_bytes_per_block - SIMT_CONTEXT_BYTES * has_threads}
    if used > capacities.get(memory, used):
        largest = max((each for each in launch.buffers if memory_of(each) == memory), key=bytes_of, default=None)
        message = f"A block takes at least {used} bytes of {memory}, and {target.name} has {capacities[memory]}"
        message += " beside a SimtVF's threads." if has_threads else "."
        message += f" The largest tile is `{largest.name}`, of {bytes_of(largest)}." if largest else ""
        place = (
            largest.place
            if largest and largest.place and launch.place and largest.place.file == launch.place.file
            else None
        )
        raise Fault("target-limit", f"{message} Use smaller tiles or fewer stages.", place or launch.place)


def _check_views(launch: Launch) -> None:
    seen: dict[object, Buffer] = {}
    for touch in (touch for site in sites(launch) for touch in site.touches):
        first = seen.setdefault(touch.buffer.data, touch.buffer)
        differs = (first.static_shape, first.dtype) != (touch.buffer.static_shape, touch.buffer.dtype)
        if differs and memory_of(first) in CUBE_MEMORIES:
            message = (
                f"`{first.name}` is kept in fractals, and a view of it with another shape or dtype is not modelled."
            )
            raise Fault("unsupported", message, touch.statement.place)


def _sections(site: Site, target: Target) -> Objections:
    if isinstance(section := site.statement, Section) and section.kind != VECTOR_CORE:
        threads = threads_of(section)
        if site.function:
            yield "lowering-error", "A VF cannot stand inside another."
        if threads > target.threads_per_block:
            yield (
                "target-limit",
                f"This SimtVF has {threads} threads, and {target.name} allows {target.threads_per_block}.",
            )
        if on_chip := next((buffer for buffer in section.buffers if buffer.scope not in ("thread", "fragment")), None):
            yield "unsupported", f"`{on_chip.name}` is allocated inside a VF, which is modelled only for registers."


def _vector_work(site: Site, target: Target) -> Objections:
    advice = "must be inside `with T.SimtVF(threads=...)` or `with T.SimdVF()`."
    if isinstance(site.statement, Parallel) and not site.function:
        yield "lowering-error", f"T.Parallel {advice}"
    for call in site.calls:
        if call.op.startswith("tl.tileop.") and call.op not in _OUTSIDE_A_VF and not site.function:
            yield "lowering-error", f"T.{call.op.removeprefix('tl.tileop.')} {advice}"
        if call.op.startswith("tl.simd.") and site.kind != SIMD:
            yield "lowering-error", f"T.{call.op.removeprefix('tl.')} must be inside `with T.SimdVF()`."
        if call.op.startswith(_NEED_THREADS) and site.kind != SIMT:
            yield "unsupported", f"`{call.op}` is modelled only inside a SimtVF."
        if (name := extern_name(call)) and not name.startswith("debug_print"):
            yield "unsupported", f"The C function `{name}` is not modelled on {target.name}."


def _memories(site: Site, target: Target) -> Objections:
    for touch in site.touches:
        buffer, memory = touch.buffer, memory_of(touch.buffer)
        operation = touch.call.op if touch.call else ""
        if memory == "GM" and site.kind == SIMD:
            yield "lowering-error", f"A SimdVF cannot reach global memory. Copy `{buffer.name}` to UB before it."
        if memory in CUBE_MEMORIES and site.function:
            yield "lowering-error", f"A VF cannot reach `{buffer.name}`, which is in {memory}. Go through UB."
        by_engine = operation in (COPY, GEMM, SCALED_GEMM) or (memory, operation) == ("L1", "tl.tileop.fill")
        if memory in CUBE_MEMORIES and not by_engine:
            yield "unsupported", f"`{buffer.name}` is in {memory}, where only copies and products are modelled."
        if find((*buffer.shape, *buffer.strides, buffer.offset), Load):
            yield (
                "unsupported",
                f"The shape or the strides of `{buffer.name}` are read from memory, which is not modelled.",
            )
        if memory == "SS":
            yield "unsupported", f"`{buffer.name}` is in the scalar storage that cores share, which is not modelled."
        is_foreign = site.function and buffer.data not in {each.data for each in site.function.buffers}
        if memory == "registers" and is_foreign and buffer.space == "local.var" and touch.writes:
            yield "lowering-error", f"A VF cannot assign to `{buffer.name}`, which was made outside it. Use a UB tile."
        if (
            memory == "registers"
            and buffer.space != "local.var"
            and (is_foreign or (not site.function and buffer.scope == "fragment"))
        ):
            yield (
                "unsupported",
                f"`{buffer.name}` is modelled only inside the one VF that allocates it. Carry it in UB.",
            )


def _copies(site: Site, target: Target) -> Objections:
    for call in (call for call in site.calls if call.op in (COPY, "tl.tileop.copy")):
        path, (source, destination) = path_of(call), (side.dtype for side in call.args[:2])
        if call.op == COPY and path not in PATHS:
            known = ", ".join("{} to {}".format(*each) for each in PATHS if "scales" not in each[1])
            yield "lowering-error", "No engine copies from {} to {}. ".format(*path) + f"These do: {known}."
        into_fractals = path == ("UB", "L1") or "place 1" in call.options  # The compiler adds a VF for it.
        if source != destination and not site.function and path[0] != "L0C" and not into_fractals:
            yield "lowering-error", f"A copy outside a VF cannot turn {source} into {destination}. Convert inside one."


def _products(site: Site, target: Target) -> Objections:
    for call in (call for call in site.calls if call.op in (GEMM, SCALED_GEMM)):
        a, b, c = call.args[:3]
        memories = tuple(memory_of(side.buffer) for side in (a, b, c))
        if memories not in (("L1", "L1", "L0C"), ("L0A", "L0B", "L0C")):
            message = "T.gemm takes A and B from L1, or from L0A and L0B, and C in L0C. Here they are in {}, {} and {}."
            yield "lowering-error", message.format(*memories)
        if c.dtype != _ACCUMULATORS.get(a.dtype, "float32"):
            yield (
                "compile-error",
                f"The Cube core sums {a.dtype} in {_ACCUMULATORS.get(a.dtype, 'float32')}, not {c.dtype}.",
            )
        if a.dtype != b.dtype and not (memories[0] == "L0A" and a.dtype[:6] == b.dtype[:6] == "float8"):
            yield "unsupported", f"A product of {a.dtype} and {b.dtype} is not modelled."
        if a.dtype.startswith("float4") and call.op == GEMM:
            yield "unsupported", "Float4 is modelled only in T.gemm_blockscaled."
        if memories[0] == "L1":
            yield from _from_l1(call)


def _from_l1(call: Call) -> Objections:
    """TileLang's template takes each operand to be a whole tile, of which it may use the first columns."""
    turn_a, turn_b, rows, columns = (each.value for each in call.args[3:7])
    if turn_a or not turn_b:
        yield "lowering-error", "From L1, T.gemm is only A @ Bᵀ. Transpose in T.copy, or go through L0A and L0B."
    if rows % FRACTAL_ROWS or columns % FRACTAL_ROWS:
        yield "compile-error", f"From L1, T.gemm needs rows and columns in multiples of 16, and has {rows}×{columns}."
    for side in call.args[:2]:
        all_rows = is_const(side.extents[-2], getattr(side.buffer.shape[-2], "value", -1))
        if not (all_rows and is_const(side.starts[-1], 0)):
            message = (
                f"TileLang misreads a slice of the L1 tile `{side.buffer.name}`: it drops the offset along K, and "
            )
            yield "miscompiled", message + "takes the slice's rows for the tile's. Copy the slice to L0A or L0B."


def _check_one_way_into_l0(launch: Launch) -> None:
    products = [(statement, call) for statement, call in calls(launch) if call.op in (GEMM, SCALED_GEMM)]
    from_l1 = [statement for statement, call in products if memory_of(call.args[0].buffer) == "L1"]
    if 0 < len(from_l1) < len(products):
        message = "A product from L1 uses L0A and L0B without allocating them, so beside products from L0 tiles it is "
        raise Fault("unsupported", message + "not modelled. Use one form throughout a launch.", from_l1[0].place)


_RULES: tuple[Callable[[Site, Target], Objections], ...] = (_sections, _vector_work, _copies, _products, _memories)
