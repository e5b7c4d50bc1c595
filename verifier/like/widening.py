"""Rewrites a kernel to compute in float64, with noise at each place where it rounds or sums."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import own_touches, touches
from tilewright.verifier.ir.nodes import (
    Axis,
    Body,
    Buffer,
    Call,
    Const,
    Evaluate,
    Function,
    Launch,
    Load,
    Loop,
    Parallel,
    Region,
    Statement,
    Store,
    Var,
    While,
    split_dtype,
)
from tilewright.verifier.ir.rewrite import bodies_of, substituted, with_bodies
from tilewright.verifier.ir.walk import calls, definitions, expanded, find
from tilewright.verifier.like.noise import MOVE, MOVE_TILE, RESTORE_TILE, TIP, format_of
from tilewright.verifier.simulator.ops.scalars import FUNCTIONS

_CHOOSING = {"Min", "Max", "tl.min2", "tl.max2", "tl.min_nan", "tl.max_nan", "tirx.fabs", "tirx.copysign"}
_COMPARING = {"LT", "LE", "GT", "GE"}
_STEPPING = {"tirx.floor", "tirx.ceil", "tirx.trunc", "tirx.round", "tirx.nearbyint", "tl.round_ties_away_from_zero"}
_NEAR_ONE = ("tanh", "erf", "sin", "cos", "log", "log2", "log10", "log1p")
# A port may scale their argument first, as for `exp2`.
_SCALING = ("exp", "exp2", "exp10", "sigmoid", "pow", *_NEAR_ONE)
# The place of the value that each adds to a sum.
_ADDING = {"tl.warp_reduce_sum": 0, "tl.atomic_add_elem_op": 1, "tl.atomic_add_ret_elem_op": 1, "tl.reducer_update": 1}
# Operations that move or multiply a fixed number of bytes.
_BY_BYTES = ("ptx_", "mma", "ldg32", "ldg64", "ldg128", "ldg256", "stg", "lds", "sts", "pack_b", "byte_offset", "gemm_")


def is_float(dtype: str) -> bool:
    return "float" in dtype


def _is_narrow(dtype: str) -> bool:
    form = format_of(split_dtype(dtype)[0])
    return form is not None and form.is_float and form.bytes < 4


def _wide(dtype: str) -> str:
    lanes = split_dtype(dtype)[1]
    return "float64" + f"x{lanes}" * (lanes > 1) if is_float(dtype) else dtype


def widened(function: Function) -> Function:
    """Raises a `Fault` if the kernel relies on how many bytes its floats take."""
    _check(function)
    noisy = _Noise(function)
    body = noisy.around_tiles(substituted(noisy.in_sums(function.body, ()), noisy.in_expression))
    retype = _Retyping()
    params, buffers = (tuple(map(retype, each)) for each in (function.params, function.buffers))
    return replace(function, params=params, buffers=buffers, body=substituted(body, retype), analyses={})


def _check(function: Function) -> None:
    advice = "so it cannot be run in float64. Name a plainer kernel, or a PyTorch function, as the reference."
    seen: dict[Var, set[str]] = defaultdict(set)
    for touch in touches(function):
        seen[touch.buffer.data].add(touch.buffer.dtype)
        if len(dtypes := seen[touch.buffer.data]) > 1 and any(map(is_float, dtypes)):
            message = f"`{touch.buffer.name}` is seen as both {' and '.join(sorted(dtypes))}, {advice}"
            raise Fault("unsupported", message, touch.statement.place)
    for statement, call in calls(function):
        name = call.op.rpartition(".")[2]
        if any(part in name for part in _BY_BYTES) and not name.endswith("_gemm") and "barrier" not in name:
            raise Fault("unsupported", f"`{call.op}` works on a fixed number of bytes, {advice}", statement.place)


class _Noise:
    def __init__(self, function: Function) -> None:
        self._sites, self._defined = itertools.count(1), definitions(function)

    def _settings(self, kind: str, dtype: str) -> tuple[Const, ...]:
        return Const(kind, "text"), Const(next(self._sites), "int32"), Const(split_dtype(dtype)[0], "text")

    def _moved(self, value: Any, kind: str, dtype: str | None = None) -> Any:
        if not is_float(value.dtype):
            return value
        return Call(MOVE, (value, *self._settings(kind, dtype or value.dtype)), value.dtype)

    def _used(self, value: Any) -> Any:
        return self._moved(value, "held") if _is_narrow(value.dtype) else value

    def in_expression(self, call: Any) -> Any:
        if not isinstance(call, Call) or call.op in _CHOOSING:
            return call
        if call.op == "tirx.reinterpret":
            (source,) = call.args
            return replace(call, args=(self._moved(source, "step"),), options={"declared": source.dtype})
        if call.op in _ADDING:
            return self._with_term(call, _ADDING[call.op])
        if call.op not in FUNCTIONS and call.op != "Cast" and not call.op.startswith("tl.ieee_"):
            return call
        args, name = tuple(map(self._used, call.args)), call.op.rpartition(".")[2].lstrip("_")
        if call.op in _COMPARING and is_float(args[0].dtype):
            left, right = args
            return replace(call, args=(Call(TIP, (left, right), left.dtype), right))
        if call.op in _STEPPING or (call.op == "Cast" and not is_float(call.dtype)):
            return replace(call, args=(self._moved(args[0], "step"),))
        if call.op == "Cast":
            return replace(call, args=args)
        args = tuple(self._moved(each, "computed") for each in args) if name in _SCALING else args
        return self._moved(replace(call, args=args), "near one" if name in _NEAR_ONE else "computed")

    def _with_term(self, call: Call, place: int, dtype: str | None = None) -> Call:
        term = self._moved(self._used(call.args[place]), "term", dtype)
        return replace(call, args=(*call.args[:place], term, *call.args[place + 1 :]))

    def in_sums(self, body: Body, loops: tuple[Statement, ...]) -> Body:
        return tuple(self._in_sum(statement, loops) for statement in body)

    def _in_sum(self, statement: Statement, loops: tuple[Statement, ...]) -> Statement:
        if not isinstance(statement, Store):
            inside = (*loops, statement) if isinstance(statement, Loop | Parallel | While) else loops
            return with_bodies(statement, lambda body: self.in_sums(body, inside))
        value, data = statement.value, statement.buffer.data
        if not isinstance(value, Call) or value.op not in ("Add", "Sub", "tirx.fma", "tl.fma"):
            return statement
        own = [any(isinstance(n, Load) and n.buffer.data is data for n in self._nodes(each)) for each in value.args]
        if all(own) or not any(own) or not any(self._carries(loop, statement) for loop in loops):
            return statement
        return replace(statement, value=self._with_term(value, own.index(False), statement.buffer.dtype))

    def _nodes(self, expression: Any) -> Iterator[Any]:
        return expanded(expression, self._defined)

    def _carries(self, loop: Statement, store: Store) -> bool:
        """Whether a loop comes back to the same element, and nothing in it starts that element afresh."""
        axes: tuple[Axis, ...] = (loop.axis,) if isinstance(loop, Loop) else getattr(loop, "axes", ())
        if axes and {axis.var for axis in axes} <= set(self._nodes(store.indices)):
            return False
        for statement in find(bodies_of(loop), Statement):
            own = [touch for touch in own_touches(statement) if touch.buffer.data is store.buffer.data]
            if own and not any(touch.reads for touch in own):
                return False
        return True

    def around_tiles(self, body: Body) -> Body:
        found: list[Statement] = []
        for statement in body:
            call = statement.value if isinstance(statement, Evaluate) else None
            moves = [
                Evaluate(statement.place, Call(MOVE_TILE, (region.buffer.data, *self._settings(kind, dtype)), "void"))
                for region, kind, dtype in (self._tile_moves(call) if isinstance(call, Call) else ())
                if isinstance(region, Region) and is_float(region.dtype)
            ]
            restore = [Evaluate(statement.place, Call(RESTORE_TILE, (), "void"))] * bool(moves)
            found += [*moves, with_bodies(statement, self.around_tiles), *restore]
        return tuple(found)

    def _tile_moves(self, call: Call) -> Iterator[tuple[Any, str, str]]:
        name = call.op.removeprefix("tl.tileop.")
        if name == call.op or len(call.args) < 2:
            return
        product = name.endswith("gemm")
        source, target = call.args[0], call.args[2 if product else 1]
        sums = product or name in ("cumsum", "atomicadd") or (name == "reduce" and "sum" in call.args[2].value)
        for operand in call.args[: 1 + product]:
            dtype = getattr(operand, "dtype", "")
            if isinstance(operand, Region) and _is_narrow(dtype) and (sums or dtype != target.dtype):
                yield operand, "held", dtype
            elif product and dtype == "float32":
                yield operand, "tf32", dtype
        if sums:
            yield source, "term", target.dtype


class _Retyping:
    """Gives each node its float64 twin. What reads or makes a float's bits still gets the declared type."""

    def __init__(self) -> None:
        self._twins: dict[Any, Any] = {}

    def __call__(self, node: Any) -> Any:
        if isinstance(node, Launch):
            return replace(node, buffers=tuple(map(self, node.buffers)))
        if isinstance(node, Store):
            return replace(node, buffer=self(node.buffer))
        if isinstance(node, Load | Region):
            return replace(node, buffer=self(node.buffer), dtype=_wide(node.dtype))
        if isinstance(node, Call) and node.op == "tirx.reinterpret":
            return self._on_bits(node)
        if not isinstance(node, Buffer | Var | Const | Call) or not is_float(node.dtype):
            return node
        if node not in self._twins:
            self._twins[node] = replace(node, dtype=_wide(node.dtype))
        return self._twins[node]

    def _on_bits(self, call: Call) -> Call:
        (source,) = call.args
        if is_float(source.dtype):
            source = Call("Cast", (source,), call.options["declared"])
        bits = Call(call.op, (source,), call.dtype)
        return Call("Cast", (bits,), _wide(call.dtype)) if is_float(call.dtype) else bits
