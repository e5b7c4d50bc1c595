"""One point of a contract's domain, and one test at it."""

import math
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer
from pydantic.json_schema import SkipJsonSchema

# Strict JSON has no number for these, and a null would not read back.
_IN_JSON = {math.inf: "Infinity", -math.inf: "-Infinity"}


def _from_json(value: Any) -> Any:
    return float(value) if isinstance(value, str) and value in _IN_JSON.values() else value


_Scalar = bool | int | float | str
Attribute = Annotated[
    _Scalar,
    BeforeValidator(_from_json),
    PlainSerializer(lambda value: _IN_JSON.get(value, value), return_type=_Scalar, when_used="json"),
]
# How the inputs that a contract allows to be views lie in memory: as `x[1:]`, as `x[..., n : 2 * n]`, or as `x.mT`.
# Or only the first of them is sliced, or all the others, each from a tensor of another width.
Layout = Literal["offset", "sliced", "transposed", "first", "others"]
LAYOUTS: tuple[Layout, ...] = get_args(Layout)


class Shape(BaseModel, frozen=True):
    """Everything that `build` or a wrapper can see."""

    dims: dict[str, int]
    attributes: dict[str, Attribute] = {}
    dtype: str
    layout: SkipJsonSchema[Layout | None] = Field(None, exclude_if=lambda layout: layout is None)

    def fields(self) -> dict[str, Attribute]:
        fields = {**self.dims, **self.attributes, "dtype": self.dtype}
        return fields | {"layout": self.layout} if self.layout else fields

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.fields().items())

    def __hash__(self) -> int:
        return hash(frozenset(self.fields().items()))

    @property
    def shape(self) -> "Shape":
        return Shape(dims=self.dims, attributes=self.attributes, dtype=self.dtype, layout=self.layout)

    def case(self, values: str, seed: int = 0) -> "Case":
        return Case(**dict(self.shape), values=values, seed=seed)


class Case(Shape):
    """A shape, one of the contract's named kinds of values, and the seed that fixes them."""

    values: str
    seed: int = 0

    def fields(self) -> dict[str, Attribute]:
        return {**super().fields(), "values": self.values, "seed": self.seed}

    __hash__ = Shape.__hash__
