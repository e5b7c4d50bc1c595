"""Integer formulas over dimensions, such as `2*N` or `Hq % Hkv == 0`. They are data, so they are never `eval`ed."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tilewright.contracts.errors import UsageError

MOST_CHARACTERS = 2000
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
FUNCTIONS: dict[str, Callable[..., int]] = {"ceildiv": lambda a, b: -(-a // b), "min": min, "max": max}


class NoValue(UsageError):
    """A formula is sound, but has no value at these sizes, as when it divides by one that is 0."""


@cache
def _parse(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"The formula {text[:40]!r}… is over {MOST_CHARACTERS} characters long. Shorten it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        raise UsageError(f"{text!r} is not a formula. Write one such as '2*N' or 'Sq <= Skv'.") from error


@cache
def names(text: str) -> tuple[str, ...]:
    found = (node.id for node in ast.walk(_parse(text)) if isinstance(node, ast.Name))
    return tuple(dict.fromkeys(name for name in found if name not in FUNCTIONS))


def evaluate(text: str, known: Mapping[str, Any]) -> Any:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | str()):
                return node.value
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BoolOp(op, parts):
                return (all if isinstance(op, ast.And) else any)(map(value, parts))
            case ast.Call(ast.Name(id=name), [first, second], []) if name in FUNCTIONS:
                return FUNCTIONS[name](value(first), value(second))
            case ast.Name(id=name) if name in known:
                return known[name]
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                if str not in map(type, sides := (value(left), value(right))):
                    return _OPERATORS[type(op)](*sides)
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.IfExp(test, then, otherwise):
                return value(then if value(test) else otherwise)
        raise UsageError(
            f"Cannot read {ast.unparse(node)!r} in the formula {text!r}. "
            f"Use whole numbers, + - * // %, ceildiv, min, max, comparisons, and the names {', '.join(known)}."
        )

    try:
        return value(_parse(text))
    except (ArithmeticError, TypeError, RecursionError) as error:
        given = ", ".join(f"{name}={known[name]}" for name in names(text) if name in known)
        raise NoValue(f"The formula {text!r} has no value{given and ' at '}{given}: {error}. Change it.") from None
