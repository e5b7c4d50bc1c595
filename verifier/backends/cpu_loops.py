"""Finds the serial loops of a CPU kernel whose iterations are independent, so that the simulator runs them at once.

A CPU kernel is written element by element, and the simulator takes as long for one element as for thousands.
"""

import math
from typing import Any

from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import (
    Axis,
    Bind,
    Body,
    Call,
    Const,
    If,
    Launch,
    Load,
    Loop,
    Parallel,
    Statement,
    Store,
    Var,
    While,
)
from tilewright.verifier.ir.walk import definitions, expanded, find
from tilewright.verifier.simulator.registers import is_pure

_MOST_LANES, _UNKNOWN_EXTENT = 1 << 18, 1024


def widen_loops(launch: Launch) -> None:
    launch.body = _Loops(launch).rewritten(launch.body, 1)


class _Loops:
    def __init__(self, launch: Launch) -> None:
        self.defined, self.touches = definitions(launch.body), touches(launch.body)

    def rewritten(self, body: Body, lanes: int) -> Body:
        """`lanes` is how many iterations of the loops around it already run at once."""
        return tuple(self._statement(each, lanes) for each in body)

    def _statement(self, statement: Statement, lanes: int) -> Statement:
        axes: list[Axis] = []
        inner: Body = (statement,)
        while len(inner) == 1 and isinstance(loop := inner[0], Loop) and self._may_widen(loop, lanes, axes):
            axes, inner = [*axes, loop.axis], loop.body
        if axes:
            return Parallel(statement.place, tuple(axes), self.rewritten(inner, lanes * _count(axes)))
        if isinstance(statement, Loop | While):
            statement.body = self.rewritten(statement.body, lanes)
        elif isinstance(statement, If):
            statement.then, statement.otherwise = (
                self.rewritten(b, lanes) for b in (statement.then, statement.otherwise)
            )
        return statement

    def _may_widen(self, loop: Loop, lanes: int, around: list[Axis]) -> bool:
        axis, used = loop.axis, touches(loop)
        fixed = isinstance(axis.start, Const) and (isinstance(axis.extent, Const) or (lanes == 1 and not around))
        if loop.expanded or not fixed or not 1 < _count([axis]) <= _MOST_LANES // lanes // _count(around):
            return False
        if not all(isinstance(each, Loop | Store | Bind | If) for each in find(loop, Statement)) or not is_pure(loop):
            return False
        written = {touch.buffer.data for touch in used if touch.writes}
        if any(load.buffer.data in written for load in find(axis.extent, Load)):
            return False
        groups = ([touch for touch in used if touch.buffer.data is data] for data in written)
        return all(
            self._kept_apart(loop, mine, written) or (lanes == 1 and self._temporary(loop, mine)) for mine in groups
        )

    def _kept_apart(self, loop: Loop, mine: list[Touch], written: set[Var]) -> bool:
        """Along some axis every use has the same index, and no two iterations share its value."""
        if len({touch.buffer for touch in mine}) > 1:
            return False
        moving = {axis.var for axis in find(loop, Axis)}
        return any(
            len(set(map(self._spelt, indices))) == 1 and self._steps_with(indices[0], loop.axis.var, moving, written)
            for indices in zip(*(touch.starts for touch in mine), strict=True)
        )

    def _temporary(self, loop: Loop, mine: list[Touch]) -> bool:
        """One number that each iteration sets before it uses it, and that nothing else reads."""
        first, body = mine[0], loop.body
        while len(body) == 1 and isinstance(body[0], Loop):
            body = body[0].body
        inside = {touch.statement for touch in mine}
        others = (t for t in self.touches if t.buffer.data is first.buffer.data and t.statement not in inside)
        scalar = first.buffer.scope == "thread" and first.buffer.static_shape == (1,)
        return scalar and not first.reads and first.statement in body and not any(each.reads for each in others)

    def _spelt(self, index: Any) -> Any:
        index = self._resolved(index)
        if isinstance(index, Call):
            return index.op, *map(self._spelt, index.args)
        return index.value if isinstance(index, Const) else index

    def _resolved(self, index: Any) -> Any:
        while isinstance(index, Var) and index in self.defined:
            index = self.defined[index]
        return index

    def _steps_with(self, index: Any, var: Var, moving: set[Var], written: set[Var]) -> bool:
        """Whether it is the variable, times constants and plus what stays the same throughout the loop."""

        def steady(part: Any) -> bool:
            nodes = expanded(part, self.defined)
            return not any(node in moving or (isinstance(node, Load) and node.buffer.data in written) for node in nodes)

        if not isinstance(index := self._resolved(index), Call):
            return index is var
        if index.op not in ("Add", "Sub", "Mul"):
            return False
        return any(
            (isinstance(other, Const) and other.value != 0 if index.op == "Mul" else steady(other))
            and self._steps_with(part, var, moving, written)
            for part, other in (index.args, index.args[::-1])
        )


def _count(axes: list[Axis]) -> int:
    return max(math.prod(getattr(axis.extent, "value", _UNKNOWN_EXTENT) for axis in axes), 1)
