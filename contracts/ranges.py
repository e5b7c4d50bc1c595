"""The values that one dimension or attribute may take."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, model_serializer, model_validator

from tilewright.contracts.case import Attribute, Shape


class Range(BaseModel, frozen=True, extra="forbid"):
    """Written as `{"min": 8, "max": 64, "multiple_of": 8}`, as a list of values, or as one value."""

    min: int | float | None = Field(None, allow_inf_nan=False)
    max: int | float | None = Field(None, allow_inf_nan=False)
    multiple_of: int = Field(1, ge=1)
    values: tuple[Attribute, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, written: Any) -> Any:
        if isinstance(written, Mapping | Range):
            return written
        return {"values": written if isinstance(written, list | tuple) else [written]}

    @model_serializer
    def _as_written(self) -> Any:
        if self.values is not None:
            return [value for value in self.values if value in self]
        limits = {"min": self.min, "max": self.max, "multiple_of": self.multiple_of if self.multiple_of > 1 else None}
        return {name: limit for name, limit in limits.items() if limit is not None}

    def __contains__(self, value: Attribute) -> bool:
        if self.values is not None and value not in self.values:
            return False
        return isinstance(value, str) or (
            (self.min is None or value >= self.min)
            and (self.max is None or value <= self.max)
            and (self.multiple_of == 1 or value % self.multiple_of == 0)
        )

    def __and__(self, other: "Range") -> "Range":
        listed = self.values if self.values is not None else other.values
        if listed is not None:
            return Range(values=tuple(value for value in listed if value in self and value in other))
        return Range(
            min=max((limit for limit in (self.min, other.min) if limit is not None), default=None),
            max=min((limit for limit in (self.max, other.max) if limit is not None), default=None),
            multiple_of=math.lcm(self.multiple_of, other.multiple_of),
        )

    def covers(self, other: "Range", whole_numbers: bool = False) -> bool:
        if other.values is not None:
            return all(value in self for value in other.values if value in other)
        if whole_numbers:
            # Among multiples of 8, "at least 8" leaves nothing out.
            other &= Range(min=other.snap(1), max=None if other.max is None else other.snap(int(other.max)))
        return other & self == other

    def snap(self, size: int) -> int | None:
        """The next size that is allowed, or the largest if there is no next. None if the range holds no size."""
        if self.values is not None:
            sizes = sorted(int(value) for value in self.values if not isinstance(value, str) and value in self)
            return next((allowed for allowed in sizes if allowed >= size), sizes[-1] if sizes else None)
        step = self.multiple_of
        size = math.ceil(max(size, self.min or 0) / step) * step
        if self.max is not None:
            size = min(size, int(self.max // step) * step)
        return size if size in self else None


def matches(ranges: Mapping[str, Range], shape: Shape) -> bool:
    fields = shape.fields()
    return all(name in fields and fields[name] in allowed for name, allowed in ranges.items())
