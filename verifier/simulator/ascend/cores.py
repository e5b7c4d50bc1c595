"""Writes out what each of a block's two Vector cores does.

A block with work for both kinds of core has one Cube core and two Vector cores. Both Vector cores run all the vector
code, each with a UB of its own; here the second runs each statement straight after the first.
"""

from dataclasses import replace
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import own_touches, touches
from tilewright.verifier.ir.nodes import (
    Axis,
    Bind,
    Body,
    Buffer,
    Call,
    Const,
    Evaluate,
    Expr,
    If,
    Launch,
    Loop,
    Region,
    Section,
    Statement,
    Store,
    Var,
    While,
)
from tilewright.verifier.ir.rewrite import bodies_of, substituted, with_bodies
from tilewright.verifier.ir.walk import find, own_nodes
from tilewright.verifier.simulator.ascend.names import (
    COPY,
    CUBE_MEMORIES,
    VECTOR_CORE,
    memory_of,
    path_of,
    setting,
)

_LEAVES = ("tirx.break_loop", "tl.loop_break", "tirx.continue_loop")
_FIXPIPE = ("L0C", "UB")
_SPLIT_PATHS = (_FIXPIPE, ("GM", "UB"), ("UB", "GM"), ("UB", "L1"))


def on_each_core(launch: Launch) -> Launch:
    index: Axis | None = launch.options.get("cthread")
    duals = [call for call in find(launch, Call) if call.op == COPY and "dual_dst_ctl" in call.options]
    memories = {memory_of(touch.buffer) for touch in touches(launch)}
    mixed = memories & set(CUBE_MEMORIES) and ("UB" in memories or find(launch, Section))
    if not (index or duals or mixed):
        return launch
    own = _private(launch, index)
    # The compiler routes a plain copy from L0C to each core only where it has a reason to tell the cores apart.
    told_apart = bool(index) or any(path_of(call) != _FIXPIPE for call in duals)
    halved = {call.args[1].buffer.data for call in duals if path_of(call) == _FIXPIPE}
    routed = own - halved if told_apart else set()
    count = index.extent.value if index and isinstance(index.extent, Const) else 2
    cores = [_Core(number, own, index, routed) for number in range(count)]

    def dealt(body: Body) -> Body:
        result: list[Statement] = []
        for statement in body:
            if _is_each_cores(statement, own):
                _refuse_cube_work(statement)
                result += [core.version_of(statement) for core in cores]
            else:
                result.append(with_bodies(statement, dealt))
        return tuple(result)

    body = dealt(launch.body)
    twins = (core.change(buffer) for core in cores[1:] for buffer in launch.buffers if buffer.data in own)
    return replace(launch, body=body, buffers=(*launch.buffers, *twins))


def _private(launch: Launch, index: Axis | None) -> set[Var]:
    """The memory and the names that each Vector core has for itself."""
    own = {buffer.data for buffer in launch.buffers if memory_of(buffer) == "UB"} | ({index.var} if index else set())
    registers = {buffer.data for buffer in launch.buffers if memory_of(buffer) == "registers"}
    known = -1
    while known < len(own):
        known = len(own)
        for statement in (each for each in find(launch, Statement)[1:] if _is_each_cores(each, own)):
            own |= {bind.var for bind in find(statement, Bind)} | {axis.var for axis in find(statement, Axis)}
            own |= {touch.buffer.data for touch in touches(statement) if touch.writes} & registers
    return own


def _is_each_cores(statement: Statement, own: set[Var]) -> bool:
    if isinstance(statement, Section) or (isinstance(statement, Store) and statement.buffer.scope == "global"):
        return True
    if any(getattr(getattr(node, "buffer", None), "data", node) in own for node in _parts(statement)):
        return True
    return isinstance(statement, Loop | While) and any(_left_by_one(each, own) for each in bodies_of(statement))


def _parts(statement: Statement) -> list[Any]:
    named = [statement.var] if isinstance(statement, Bind) else []
    return [*named, *(node for node in own_nodes(statement) if type(node) is not tuple)]


def _left_by_one(statement: Statement, own: set[Var], apart: bool = False) -> bool:
    """Whether it may take one core out of the loop around it, and not the other."""
    if isinstance(statement, Evaluate):
        return apart and getattr(statement.value, "op", "") in _LEAVES
    if not isinstance(statement, If):
        return False
    return any(_left_by_one(each, own, apart or _is_each_cores(statement, own)) for each in bodies_of(statement))


def _refuse_cube_work(statement: Statement) -> None:
    for inner in () if isinstance(statement, Section) else find(statement, Statement):
        memories = {memory_of(touch.buffer) for touch in own_touches(inner)}
        if memories & set(CUBE_MEMORIES) and not (isinstance(inner, Evaluate) and _reaches_ub(inner.value)):
            message = "Cube work that depends on a Vector core's index, or on a value from its UB, is not modelled. "
            raise Fault("unsupported", message + "Read such values from global memory.", inner.place)


def _reaches_ub(value: Expr) -> bool:
    return isinstance(value, Call) and value.op == COPY and "UB" in path_of(value)


class _Core:
    def __init__(self, number: int, own: set[Var], index: Axis | None, routed: set[Var]) -> None:
        self._number, self._own, self._routed = Const(number, "int32"), own, routed
        self._mine: dict[Any, Any] = {index.var: self._number} if index else {}

    def version_of(self, statement: Statement) -> Statement:
        body = substituted(substituted(statement, self._share), self.change)
        return Section(statement.place, VECTOR_CORE, (), (), (body,), self._number.value)

    def change(self, node: Any) -> Any:
        if isinstance(node, Var | Buffer) and node not in self._mine and self._number.value:
            if isinstance(node, Var) and node in self._own:
                self._mine[node] = Var(node.name, node.dtype)
            elif isinstance(node, Buffer) and node.data in self._own:
                self._mine[node] = replace(node, data=self.change(node.data))
        return self._mine.get(node, node) if isinstance(node, Var | Buffer) else node

    def _share(self, node: Any) -> Any:
        """This core's part of a copy that spans both."""
        if not (isinstance(node, Evaluate) and isinstance(copy := node.value, Call) and copy.op == COPY):
            return node
        if "dual_dst_ctl" in copy.options:
            return replace(node, value=self._half(copy, node))
        if path_of(copy) != _FIXPIPE:
            return node
        default = self._number if copy.args[1].buffer.data in self._routed else Const(0, "int32")
        chosen = copy.options.get("sub_blockid", default)
        chosen = Const(chosen, "int32") if isinstance(chosen, int) else chosen
        return If(node.place, Call("EQ", (chosen, self._number), "bool"), (node,), ())

    def _half(self, copy: Call, statement: Statement) -> Call:
        if path_of(copy) not in _SPLIT_PATHS:
            message = "T.dual_copy goes from L0C or GM to UB, or from UB to GM or L1; this goes from {} to {}."
            raise Fault("lowering-error", message.format(*path_of(copy)), statement.place)
        sides, at = list(copy.args[:2]), int(path_of(copy)[0] == "UB")
        whole, part = sides[at], sides[1 - at]
        axis = -1 if len(whole.extents) == 1 else setting(copy, "dual_dst_ctl") - 3
        options = {name: value for name, value in copy.options.items() if name not in ("dual_dst_ctl", "double")}
        half = part.extents[axis]
        if path_of(copy) == _FIXPIPE:
            # The hardware halves the source, whatever the target's extents say.
            half, options["rows_in_l0c"] = _halved(whole.extents[axis]), whole.extents[-2]
            sides[1] = replace(part, extents=(*part.extents[:-2], *_with(whole.extents[-2:], axis, half)))
        offset = Call("Mul", (self._number, half), half.dtype)
        start = Call("Add", (whole.starts[axis], offset), whole.starts[axis].dtype)
        sides[at] = Region(
            whole.buffer, _with(whole.starts, axis, start), _with(whole.extents, axis, half), whole.dtype
        )
        return replace(copy, args=tuple(sides), options=options)


def _halved(extent: Expr) -> Expr:
    if isinstance(extent, Const):
        return Const(extent.value // 2, extent.dtype)
    return Call("FloorDiv", (extent, Const(2, extent.dtype)), extent.dtype)


def _with(items: tuple[Expr, ...], axis: int, item: Expr) -> tuple[Expr, ...]:
    return tuple(item if place == axis % len(items) else old for place, old in enumerate(items))
