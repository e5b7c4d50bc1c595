"""The nodes. They compare by identity, so that they can key tables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

# Who holds a buffer: the whole grid, a block, a block's threads between them, or each thread its own.
Scope = Literal["global", "shared", "fragment", "thread"]


class Place(NamedTuple):
    file: str
    line: int


@cache
def split_dtype(dtype: str) -> tuple[str, int]:
    """`float32x4` is four lanes of `float32`."""
    vector = re.fullmatch(r"(.*?)_?x(\d+)", dtype)
    return (vector[1], int(vector[2])) if vector else (dtype, 1)


@dataclass(eq=False, slots=True)
class Const:
    value: Any
    dtype: str


@dataclass(eq=False, slots=True)
class Var:
    name: str
    dtype: str


@dataclass(eq=False, slots=True)
class Buffer:
    """A typed, shaped way to address memory. Views and reshapes are further buffers on the same `data`."""

    name: str
    data: Var
    dtype: str
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr
    space: str
    place: Place | None
    scope: Scope = field(init=False)

    def __post_init__(self) -> None:
        kind = "local" if self.space == "metal.simdgroup" else self.space.split(".")[0]
        spread = self.space in ("local.fragment", "local.reducer")
        self.scope = (
            "fragment" if spread else "thread" if kind == "local" else "shared" if kind == "shared" else "global"
        )

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size.value for size in self.shape if isinstance(size, Const))
        return sizes if len(sizes) == len(self.shape) else None


@dataclass(eq=False, slots=True)
class Load:
    buffer: Buffer
    indices: tuple[Expr, ...]
    dtype: str


@dataclass(eq=False, slots=True)
class Region:
    """A tile operand: a box in a buffer."""

    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]
    dtype: str


@dataclass(eq=False, slots=True)
class Call:
    """Any operation, from `Add` to `tl.tileop.gemm`."""

    op: str
    args: tuple[Any, ...]
    dtype: str
    options: Mapping[str, Any] = field(default_factory=dict)


Expr = Const | Var | Load | Region | Call


@dataclass(eq=False, slots=True)
class Statement:
    place: Place | None


Body = tuple[Statement, ...]


@dataclass(eq=False, slots=True)
class Store(Statement):
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(eq=False, slots=True)
class Bind(Statement):
    var: Var
    value: Expr


@dataclass(eq=False, slots=True)
class Evaluate(Statement):
    value: Expr


@dataclass(eq=False, slots=True)
class If(Statement):
    condition: Expr
    then: Body
    otherwise: Body


@dataclass(eq=False, slots=True)
class Axis:
    var: Var
    start: Expr
    extent: Expr


@dataclass(eq=False, slots=True)
class Loop(Statement):
    axis: Axis
    body: Body
    stages: int = 0
    # Unrolled before the compiler adds its guards, so that the variable is a constant to it.
    expanded: bool = False


@dataclass(eq=False, slots=True)
class Parallel(Statement):
    axes: tuple[Axis, ...]
    body: Body


@dataclass(eq=False, slots=True)
class While(Statement):
    condition: Expr
    body: Body


@dataclass(eq=False, slots=True)
class Launch(Statement):
    """One `T.Kernel`. Grid and thread axes run from x to z."""

    grid: tuple[Axis, ...]
    threads: tuple[Axis, ...]
    buffers: tuple[Buffer, ...]
    options: Mapping[str, Any]
    body: Body


@dataclass(eq=False, slots=True)
class Section(Statement):
    """A part of an Ascend block: a vector function with threads and registers of its own, or one core's work."""

    kind: str
    threads: tuple[Axis, ...]
    buffers: tuple[Buffer, ...]
    body: Body
    core: int = 0


@dataclass(eq=False, slots=True)
class Hint:
    """An attribute or annotation, wherever it stood. It steers the compiler and has no meaning to the simulator."""

    key: str
    value: Any
    place: Place | None
    # The statements that an attribute stood around.
    body: Body = ()


@dataclass(eq=False)
class Function:
    name: str
    params: tuple[Buffer | Var, ...]
    # Global memory that the function allocates for itself.
    buffers: tuple[Buffer, ...]
    body: Body
    hints: tuple[Hint, ...]
    place: Place | None
    # As the compiler's passes left it: threads, barriers and guards are explicit, and there are no tile operations.
    compiled: bool = False
    # Kept by whoever analyses the function, so that it lasts exactly as long.
    analyses: dict[Any, Any] = field(default_factory=dict)
