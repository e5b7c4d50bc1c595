"""Small mistakes, as rewrites of one syntax node. They know TileLang's vocabulary, and nothing of any one kernel."""

import ast
import copy
from collections.abc import Callable, Iterator
from typing import Any

Rewrites = Iterator[ast.AST]

_SLIGHTLY_LARGER = 1.05
# What people write for "minus infinity" when it has to fit float16.
_MERELY_LARGE = "-1e4"
_ORDERED = (ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.RShift, ast.LShift)
_OTHER_COMPARISON: dict[type, type] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.GtE,
    ast.NotEq: ast.Gt,
}
_OTHER_OPERATOR: dict[type, type] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.RShift: ast.LShift,
    ast.LShift: ast.RShift,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
_CONFUSED = [
    ("max", "min"),
    ("exp", "exp2"),
    ("log", "log2"),
    ("sqrt", "rsqrt"),
    ("sigmoid", "tanh"),
    ("reduce_sum", "reduce_max"),
    ("warp_reduce_sum", "warp_reduce_max"),
    ("shfl_xor", "shfl_down"),
]
_OTHER_FUNCTION = dict(_CONFUSED) | {second: first for first, second in _CONFUSED}
# The flags that are usually left out, each with the value that is not its default.
_UNSPOKEN_FLAGS = {
    "gemm": {"transpose_B": True, "clear_accum": True},
    "reduce_sum": {"clear": False},
    "reduce_max": {"clear": False},
}


def called(node: ast.AST) -> str:
    """`copy` for `T.copy(...)`, and nothing for what is not such a call."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def _but(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _indices(node: ast.AST) -> list[ast.expr]:
    if not isinstance(node, ast.Subscript):
        return []
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _indexed(node: ast.AST, indices: list[Any]) -> ast.AST:
    return _but(node, slice=ast.Tuple(indices) if len(indices) > 1 else indices[0])


def drop_statement(node: ast.AST) -> Rewrites:
    """Only statements that act: without one that binds a name, the kernel would not trace."""
    match node:
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Assign(targets=[ast.Subscript()]):
            yield ast.Pass()


def shift_index(node: ast.AST) -> Rewrites:
    def shifted(index: ast.expr) -> ast.AST:
        if isinstance(index, ast.Slice):
            return _but(index, lower=index.lower and shifted(index.lower), upper=index.upper and shifted(index.upper))
        return ast.BinOp(index, ast.Add(), ast.Constant(1))

    indices = _indices(node)
    for axis, index in enumerate(indices):
        yield _indexed(node, [*indices[:axis], shifted(index), *indices[axis + 1 :]])


def swap_operands(node: ast.AST) -> Rewrites:
    if isinstance(node, ast.BinOp) and isinstance(node.op, _ORDERED):
        yield _but(node, left=node.right, right=node.left)
    if isinstance(node, ast.Call) and called(node) == "gemm":
        yield _but(node, args=[*node.args[1::-1], *node.args[2:]])
    indices = _indices(node)
    for axis in range(len(indices) - 1):
        yield _indexed(node, [*indices[:axis], indices[axis + 1], indices[axis], *indices[axis + 2 :]])


def change_constant(node: ast.AST) -> Rewrites:
    match node:
        case ast.Constant(value=bool()):
            pass
        case ast.Constant(value=int(value)):
            yield from (_parsed(str(value + step)) for step in (1, -1))
        case ast.Constant(value=float(value)):
            yield ast.Constant(value * _SLIGHTLY_LARGER or 1.0)


def finite_infinity(node: ast.AST) -> Rewrites:
    match node:
        case ast.UnaryOp(op=ast.USub(), operand=operand) if called(operand) == "infinity":
            yield from map(_parsed, ("0.0", _MERELY_LARGE))


def narrow_dtype(node: ast.AST) -> Rewrites:
    match node:
        case ast.Constant(value="float32") | ast.Attribute(attr="float32"):
            yield ast.Name("dtype")


def remove_mask(node: ast.AST) -> Rewrites:
    match node:
        case ast.If() | ast.IfExp():
            yield _but(node, test=ast.Constant(True))
        case ast.Call(args=[_, kept, _]) if called(node) in ("if_then_else", "Select"):
            yield kept


def move_comparison(node: ast.AST) -> Rewrites:
    match node:
        case ast.Compare(ops=[op]) if type(op) in _OTHER_COMPARISON:
            yield _but(node, ops=[_OTHER_COMPARISON[type(op)]()])


def remove_atomic(node: ast.AST) -> Rewrites:
    match node:
        case ast.Expr(value=ast.Call(args=[ast.Subscript() as place, amount]) as call) if called(call) == "atomic_add":
            yield ast.AugAssign(place, ast.Add(), amount)


def round_down(node: ast.AST) -> Rewrites:
    match node:
        case ast.Call(args=[size, tile]) if called(node) == "ceildiv":
            yield ast.BinOp(size, ast.FloorDiv(), tile)


def swap_operator(node: ast.AST) -> Rewrites:
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.BoolOp) and type(node.op) in _OTHER_OPERATOR:
        yield _but(node, op=_OTHER_OPERATOR[type(node.op)]())


def swap_function(node: ast.AST) -> Rewrites:
    if isinstance(node, ast.Call) and called(node) in _OTHER_FUNCTION:
        yield _but(node, func=_but(node.func, attr=_OTHER_FUNCTION[called(node)]))


def flip_flag(node: ast.AST) -> Rewrites:
    if not isinstance(node, ast.Call):
        return
    for flag in node.keywords:
        if isinstance(flag.value, ast.Constant) and isinstance(flag.value.value, bool):
            flipped = _but(flag, value=ast.Constant(not flag.value.value))
            yield _but(node, keywords=[flipped if each is flag else each for each in node.keywords])
    for name, value in _UNSPOKEN_FLAGS.get(called(node), {}).items():
        if all(each.arg != name for each in node.keywords):
            yield _but(node, keywords=[*node.keywords, ast.keyword(name, ast.Constant(value))])


OPERATORS: dict[str, Callable[[ast.AST], Rewrites]] = {
    operator.__name__.replace("_", "-"): operator
    for operator in (
        drop_statement,
        shift_index,
        swap_operands,
        change_constant,
        finite_infinity,
        narrow_dtype,
        remove_mask,
        move_comparison,
        remove_atomic,
        round_down,
        swap_operator,
        swap_function,
        flip_flag,
    )
}
