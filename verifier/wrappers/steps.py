"""What a wrapper does, as data: steps on views of numbered memories."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from tilewright.contracts.case import Attribute
from tilewright.verifier.ir.nodes import Place

_FLOAT8 = "e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"
ITEM_BYTES = (
    {"bool": 1, "float4_e2m1fn_x2": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
    | {f"float8_{each}": 1 for each in _FLOAT8.split()}
    | {f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
MOST_STEPS = 256
_MOST_AXES = 8
Count = Annotated[int, Field(ge=0, lt=1 << 40)]


class Data(BaseModel, frozen=True, extra="forbid"):
    pass


class View(Data):
    """Strides and the offset count elements."""

    memory: Count
    dtype: Literal[*ITEM_BYTES]  # type: ignore[valid-type]
    sizes: tuple[Count, ...] = Field(max_length=_MOST_AXES)
    strides: tuple[Count, ...] = Field(max_length=_MOST_AXES)
    offset: Count = 0

    @staticmethod
    def whole(memory: int, dtype: str, sizes: tuple[int, ...]) -> "View":
        strides = tuple(math.prod(max(size, 1) for size in sizes[axis + 1 :]) for axis in range(len(sizes)))
        return View(memory=memory, dtype=dtype, sizes=sizes, strides=strides)

    @property
    def item(self) -> int:
        return ITEM_BYTES[self.dtype]

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def end(self) -> int:
        """The bytes that its memory must have."""
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        return (last + 1) * self.item if self.elements else 0

    @property
    def is_contiguous(self) -> bool:
        wanted = View.whole(0, self.dtype, self.sizes).strides
        return all(size == 1 or a == b for size, a, b in zip(self.sizes, self.strides, wanted, strict=True))

    @property
    def is_nested(self) -> bool:
        """Whether each axis steps over all that the finer ones span, so that no two elements meet."""
        span = 1
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            if size > 1 and stride < span:
                return False
            span += (size - 1) * stride
        return True


class Fill(Data):
    kind: Literal["fill"] = "fill"
    place: Place | None = None
    target: View
    # The bits of one element, as a signed integer.
    word: int = Field(ge=-(1 << 63), lt=1 << 63)


class Copy(Data):
    """Converts where the dtypes differ, as PyTorch does."""

    kind: Literal["copy"] = "copy"
    place: Place | None = None
    target: View
    source: View


class Call(Data):
    kind: Literal["call"] = "call"
    place: Place | None = None
    kernel: Count
    # One for each of the kernel's parameters, its outputs included.
    arguments: tuple[View | Attribute | None, ...]


Step = Annotated[Fill | Copy | Call, Field(discriminator="kind")]


def views_of(step: Fill | Copy | Call) -> list[View]:
    parts: Any = step.arguments if isinstance(step, Call) else dict(step).values()
    return [each for each in parts if isinstance(each, View)]


class Kernel(Data):
    ir: str
    options: dict[str, Any]


class Trace(Data):
    """As the tracing process sends it. The first memories are the inputs'."""

    memories: tuple[Count, ...]
    kernels: tuple[Kernel, ...] = Field(max_length=MOST_STEPS)
    steps: tuple[Step, ...] = Field(max_length=MOST_STEPS)
    outputs: tuple[View | None, ...]
    place: Place | None
    # For messages only.
    notes: tuple[str, ...]
    calls: tuple[str, ...]
    mentioned: tuple[str, ...]
    # The parameters that got an input as it is, and expressions for the returned tensors that no output took.
    given: dict[str, str]
    spare: tuple[str, ...]
