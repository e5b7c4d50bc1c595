"""Reads what a user declares: operands such as `pos:i32[T,K] in -1..R`, attributes and constraints."""

import ast
import contextlib
import keyword
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.contracts import formula
from tilewright.contracts.case import Attribute
from tilewright.contracts.dtypes import FORMATS, dtype_name
from tilewright.contracts.errors import UsageError
from tilewright.contracts.ranges import Range

RESERVED = frozenset({"dtype", "form", "target", "target_shared_bytes", "target_warp", "values", "seed"})
_OPERAND = re.compile(
    r"\s*(?P<name>[A-Za-z_]\w*)\s*(?::\s*(?P<dtype>[\w.]+))?\s*\[(?P<shape>[^\]]*)\]"
    r"(?:\s*in\s+(?P<low>\S*?)\.\.(?P<closed>=?)(?P<high>\S*)(?:\s+or\s+(?P<marker>-?\d{1,19}))?)?"
    r"(?:\s+(?P<order>distinct|sorted))?(?P<in_place>\s+in[ _-]?place)?\s*"
)
_EXAMPLES = "'x[M,N]', 'scale:f32[M]', 'pos:i32[T,K] in -1..R' or 'cache[R,N] in place'"


@dataclass(frozen=True)
class Declared:
    name: str
    # Empty for a scalar, which a kernel gets as one element.
    axes: tuple[str, ...]
    dtype: str | None = None
    # Formulas for an integer, of which `high` is excluded. Numbers for a float, and there either may be missing.
    low: str = ""
    high: str = ""
    # One more value that it may take, such as -100 for a target to ignore.
    marker: int | None = None
    order: str = ""
    in_place: bool = False

    @property
    def shape(self) -> tuple[str, ...]:
        return self.axes or ("1",)

    @property
    def is_float(self) -> bool:
        return self.dtype is None or FORMATS[self.dtype].is_float

    @property
    def formulas(self) -> tuple[str, ...]:
        return self.axes + (() if self.is_float or not self.low else (self.low, self.high))

    @property
    def meaning(self) -> str:
        if self.is_float:
            return ", ".join([f"at least {self.low}"] * bool(self.low) + [f"at most {self.high}"] * bool(self.high))
        words = [f"from {self.low} up to but not including {self.high}"] * bool(self.low)
        words += [f"or {self.marker}"] * (self.marker is not None)
        return ", ".join(words + [self.order + " unless negative" * (self.order == "distinct")] * bool(self.order))

    def __str__(self) -> str:
        words = [f"{self.name}{':' + self.dtype if self.dtype else ''}[{','.join(self.axes)}]"]
        words += [f"in {self.low}..{self.high}"] * bool(self.low or self.high)
        words += [f"or {self.marker}"] * (self.marker is not None)
        return " ".join(filter(None, [*words, self.order, "in place" * self.in_place]))


def operand(text: str) -> Declared:
    found = _OPERAND.fullmatch(text)
    if not found or keyword.iskeyword(found["name"]):
        raise UsageError(f"Cannot read the operand {text!r}. Write it as {_EXAMPLES}.")
    dtype = dtype_name(found["dtype"]) if found["dtype"] else None
    low, high = found["low"] or "", found["high"] or ""
    whole = dtype is not None and not FORMATS[dtype].is_float
    if whole and (low or high):
        low, high = (
            _formula(low or "0"),
            _formula(f"{high}+1" if found["closed"] else high or str(FORMATS[str(dtype)].largest)),
        )
    elif not all(map(_is_number, filter(None, (low, high)))) or found["marker"] or found["order"]:
        raise UsageError(
            f"{text!r} is a float, whose range is two numbers, as in 0..1. For indices, give a dtype: pos:i32[T]."
        )
    if found["order"] and not low:
        raise UsageError(f"{text!r} needs a range before `{found['order']}`, as in 'slot:i32[T] in 0..R distinct'.")
    # Commas inside `ceildiv(N,128)` do not part axes.
    axes = (
        tuple(map(_formula, re.split(r",(?![^(]*\))", found["shape"].strip().removesuffix(","))))
        if found["shape"].strip()
        else ()
    )
    marker = int(found["marker"]) if found["marker"] else None
    return Declared(found["name"], axes, dtype, low, high, marker, found["order"] or "", bool(found["in_place"]))


def _is_number(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return math.isfinite(float(text))
    return False


def _formula(text: str) -> str:
    text = re.sub(r"\b(\d+)([A-Za-z])", r"\1*\2", re.sub(r"/+", "//", text.replace(" ", "")))
    formula.evaluate(text, dict.fromkeys(formula.names(text), 3))
    return text


def dimensions(operands: Iterable[Declared], attributes: Iterable[str]) -> list[str]:
    named = [name for each in operands for text in each.formulas for name in formula.names(text)]
    return [name for name in dict.fromkeys(named) if name not in attributes]


def attribute(text: str) -> tuple[str, tuple[Attribute, ...]]:
    """Reads `eps=1e-5,1e-6`."""
    name, _, given = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or not given:
        raise UsageError(f"Cannot read the attribute {text!r}. Write it as eps=1e-5 or causal=true,false.")
    return name, tuple(_literal(each.strip()) for each in given.split(","))


def _literal(text: str) -> Attribute:
    with contextlib.suppress(ValueError, SyntaxError):
        if isinstance(
            value := ast.literal_eval({"true": "True", "false": "False"}.get(text, text)), bool | int | float | str
        ):
            return value
    return text


_LIMITS: dict[type[ast.cmpop], Any] = {
    ast.GtE: lambda size: {"min": size},
    ast.Gt: lambda size: {"min": size + 1},
    ast.LtE: lambda size: {"max": size},
    ast.Lt: lambda size: {"max": size - 1},
    ast.Eq: lambda size: [size],
}


def ranges_and_rules(dims: Sequence[str], constraints: Iterable[str]) -> tuple[dict[str, Range], list[str]]:
    """A constraint on one dimension alone becomes its range, which shapes are drawn from directly."""
    ranges, rules = dict.fromkeys(dims, Range(min=1)), []
    for text in constraints:
        formula.names(text)
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Compare(ast.Name(name), [op], [ast.Constant(int(size))]) if name in dims and type(op) in _LIMITS:
                ranges[name] &= Range.model_validate(_LIMITS[type(op)](size))
            case ast.Compare(
                ast.BinOp(ast.Name(name), ast.Mod(), ast.Constant(int(step))), [ast.Eq()], [ast.Constant(0)]
            ) if name in dims and step:
                ranges[name] &= Range(multiple_of=step)
            case ast.Compare(ast.Name(name), [ast.In()], [ast.Tuple(sizes) | ast.List(sizes) | ast.Set(sizes)]) if (
                name in dims
            ):
                ranges[name] &= Range(values=tuple(formula.evaluate(ast.unparse(each), {}) for each in sizes))
            case _:
                rules.append(text)
    return ranges, rules
