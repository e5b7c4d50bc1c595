"""Tile operations inside `T.SimdVF` that TileLang's AscendC backend turns into the wrong vector instructions.

Each rule follows `src/ascend/transform/ascend_simdvf_lower_parallel.cc`, which lowers them without these checks.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import Axis, Call, Const, Launch, Parallel, Section, Statement, Store, Var
from tilewright.verifier.ir.rewrite import bodies_of
from tilewright.verifier.ir.walk import calls, definitions, expanded, find, is_const
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.ascend.names import BLOCK_BITS, SIMD, memory_of

Defined = dict[Var, Any]
_USE_THREADS = " Use T.SimtVF, or T.simd operations."


def check_lowering(launch: Launch) -> None:
    defined = definitions(launch)
    for section in (each for each in find(launch, Section) if each.kind == SIMD):
        for statement, call in calls(section):
            if message := _TILE_RULES.get(call.op, lambda call: None)(call):
                raise Fault("miscompiled", f"In a SimdVF, TileLang {message}.{_USE_THREADS}", statement.place)
        for loop in find(section, Parallel):
            for fault in _in_parallel(loop, defined):
                raise fault


def _reduction(call: Call) -> str | None:
    source, target, kind, axis = call.args[:4]
    if kind.value not in ("sum", "max"):
        return f"takes the maximum where `{kind.value}` is asked for"
    if source.dtype != target.dtype:
        return "does not convert the result of a reduction"
    shape = source.buffer.static_shape or ()
    if axis.value == 0 and len(set(shape)) > 1:
        return "swaps the two extents of a reduction along axis 0, which is right only for a square tile"
    return None


def _copy(call: Call) -> str | None:
    converts = call.args[0].dtype != call.args[1].dtype
    return "stores a converting copy's results in every other element" if converts else None


_TILE_RULES: dict[str, Callable[[Call], str | None]] = {"tl.tileop.reduce": _reduction, "tl.tileop.copy": _copy}


def _in_parallel(loop: Parallel, defined: Defined) -> Iterator[Fault]:
    used = touches(loop)
    stores = [touch for touch in used if touch.writes]
    if (
        not stores
        or not all(isinstance(each, Store) for each in loop.body)
        or any(memory_of(t.buffer) != "UB" for t in used)
    ):
        message = "In a SimdVF, T.Parallel is modelled only around plain assignments between UB tiles."
        yield Fault("unsupported", message + _USE_THREADS, loop.place)
        return
    lanes = next((axis for axis in loop.axes[::-1] if _stride(stores[0], axis, defined) == 1), loop.axes[-1])
    for touch in used:
        if mistake := _misread(touch, loop, lanes, stores[0], defined):
            yield Fault("miscompiled", f"In a SimdVF, TileLang {mistake}.{_USE_THREADS}", touch.statement.place)


def _misread(touch: Touch, loop: Parallel, lanes: Axis, first: Touch, defined: Defined) -> str | None:
    name, stride = touch.buffer.name, _stride(touch, lanes, defined)
    if not all(is_const(axis.start, 0) for axis in loop.axes):
        return "starts every T.Parallel at 0"
    if stride not in ((1,) if touch.writes else (0, 1)):
        return f"moves neighbouring elements of `{name}`, whatever the index says"
    if touch.buffer.dtype != first.buffer.dtype:
        return f"reads the bits of `{name}` as {first.buffer.dtype}"
    if stride and _offset(touch) * numbers.bits(touch.buffer.dtype) % BLOCK_BITS:
        return f"moves whole registers of `{name}` from an address that is no multiple of 32 bytes"
    return None


def _flat(touch: Touch, of_index: Callable[[Any], int | None]) -> int | None:
    total = 0
    for size, index in zip(touch.buffer.static_shape or (), touch.starts, strict=False):
        if (part := of_index(index)) is None:
            return None
        total = total * size + part
    return total


def _stride(touch: Touch, axis: Axis, defined: Defined) -> int | None:
    """How many elements a step along the axis moves; None if that is no constant."""

    def slope(node: Any) -> int | None:
        if axis.var not in expanded(node, defined):
            return 0
        if isinstance(node, Var):
            return 1 if node is axis.var else slope(defined[node])
        slopes = [slope(arg) for arg in getattr(node, "args", ())]
        op, known = getattr(node, "op", ""), [each for each in slopes if each is not None]
        if len(known) < len(slopes) or op not in ("Add", "Sub", "Mul", "Cast"):
            return None
        if op == "Mul":
            return next((arg.value * sum(known) for arg in node.args if isinstance(arg, Const)), None)
        return known[0] - known[1] if op == "Sub" else sum(known)

    return _flat(touch, slope)


def _offset(touch: Touch) -> int:
    """The constant part of its place in the tile, together with what one step of each outer index adds."""

    def constant(node: Any) -> int:
        if isinstance(node, Call) and node.op in ("Add", "Sub"):
            return constant(node.args[0]) + constant(node.args[1]) * (1 if node.op == "Add" else -1)
        return node.value if isinstance(node, Const) else 0

    shape = touch.buffer.static_shape or (0,)
    by_rows = len(shape) > 1 and shape[-2] > 1 and not isinstance(touch.starts[-2], Const)
    misfit = shape[-1] * numbers.bits(touch.buffer.dtype) % BLOCK_BITS
    return shape[-1] if by_rows and misfit else _flat(touch, constant) or 0


def unfenced(launch: Launch) -> Iterator[Fault]:
    """TileLang puts no barrier between a SimdVF's tile operations. The simulator follows those of `T.simd` itself."""
    for section in (each for each in find(launch, Section) if each.kind == SIMD):
        stored: dict[Var, bool] = {}
        for statement in _in_order(section):
            if any(call.op == "tl.simd.mem_bar" for call in find(statement, Call)):
                stored.clear()
            for touch in (touch for touch in touches(statement) if memory_of(touch.buffer) == "UB"):
                loads = touch.reads and not _is_overwritten(touch)
                if loads and touch.buffer.data in stored and not (_by_hand(touch) and stored[touch.buffer.data]):
                    message = (
                        f"This SimdVF loads `{touch.buffer.name}` after storing to it, and only a barrier orders the "
                        "two. Put T.simd.mem_bar('VST_VLD') between them, or begin another SimdVF."
                    )
                    yield Fault("missing-wait", message, touch.statement.place)
            for touch in (touch for touch in touches(statement) if touch.writes):
                stored[touch.buffer.data] = _by_hand(touch) and stored.get(touch.buffer.data, True)


def _by_hand(touch: Touch) -> bool:
    return touch.call is not None and not touch.call.op.startswith("tl.tileop.")


def _is_overwritten(touch: Touch) -> bool:
    return bool(touch.call and touch.call.op == "tl.tileop.reduce" and touch.writes and touch.call.args[4].value)


def _in_order(root: Statement) -> Iterator[Statement]:
    for statement in bodies_of(root):
        yield from _in_order(statement) if bodies_of(statement) else (statement,)
