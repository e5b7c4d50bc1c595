"""The operator contract: what a kernel must compute, on which inputs, and how closely."""

import inspect
import math
import secrets
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from tilewright.contracts import fingerprint, formula
from tilewright.contracts.case import Attribute, Shape
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.errors import unknown
from tilewright.contracts.files import digest
from tilewright.contracts.imports import operator_sources
from tilewright.contracts.ranges import Range
from tilewright.contracts.spellings import Dtype

Function = SkipJsonSchema[Annotated[Callable[..., Any], Field(exclude=True)]]
OptionalFunction = SkipJsonSchema[Annotated[Callable[..., Any] | None, Field(exclude=True)]]
Window = dict[str, range]

# What only people read, and what is only compared with. Rewording these must not void what users have stored.
_UNHASHED: dict[str, Any] = {
    **dict.fromkeys(
        ("family", "summary", "aliases", "maths", "valid", "accuracy", "peers", "mistakes", "sources"), True
    ),
    **{name: {"__all__": {"meaning"}} for name in ("dims", "attributes", "inputs", "outputs", "values")},
}
# By identity, since a changed copy has the fields of its original.
_VOUCHED_FOR: WeakValueDictionary[int, "Contract"] = WeakValueDictionary()


class Part(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    pass


class Dim(Part):
    name: str
    meaning: str
    range: Range = Range(min=1)
    tiled: bool = True
    """Kernels cut it into tiles, so sizes are drawn around theirs. Otherwise it is a small count, such as heads."""
    small: int = 2
    """For a count: a small size at which mistakes in mapping it show."""
    window: int | None = None
    """Set where outputs along it do not depend on each other: how many to check at once in a large problem."""


class Option(Part):
    """A compile-time attribute."""

    name: str
    meaning: str
    range: Range
    tried: tuple[Attribute, ...]
    """The values that tests use. The first is the default."""


class Operand(Part):
    """A tensor, which is contiguous and row-major unless the contract lists it under `views`."""

    name: str
    shape: tuple[str, ...]
    dtype: Dtype | None = None
    """None means the operator's own dtype. It may be a formula, as in `'uint8' if packed else 'float8_e4m3fn'`."""
    meaning: str = ""
    in_place: bool = False
    """An input that the kernel also updates. Its new contents follow the outputs among the results."""
    gathered: bool = False
    """A large input that the reference uses only as `x[index]`, along its first axis, and by its `shape`."""
    usual: OptionalFunction = None
    """Its pattern where a kind of values names none, in place of standard normal. An integer input needs one."""

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(formula.evaluate(size, shape.fields()) for size in self.shape)

    def dtype_at(self, shape: Shape) -> str:
        if self.dtype is None or self.dtype in FORMATS:
            return self.dtype or shape.dtype
        return formula.evaluate(self.dtype, shape.fields())

    def bytes(self, shape: Shape) -> int:
        return math.prod(self.sizes(shape)) * FORMATS[self.dtype_at(shape)].bytes

    def slices(self, window: Window) -> tuple[slice, ...]:
        spans = (window.get(size) for size in self.shape)
        return tuple(slice(None) if span is None else slice(span.start, span.stop) for span in spans)

    def __str__(self) -> str:
        words = f"{self.name}[{', '.join(self.shape)}]", self.dtype, "in place" * self.in_place
        return " ".join(filter(None, words))


class Workload(Shape):
    """A shape that real models run."""

    name: str
    dtype: Dtype = "bfloat16"

    __hash__ = Shape.__hash__


class Values(Part):
    """One kind of valid input, chosen to expose one kind of mistake."""

    name: str
    meaning: str
    patterns: SkipJsonSchema[dict[str, Callable[..., Any]]] = Field(exclude=True)
    """By input. An input that is not named has its usual pattern."""


class Peer(Part):
    """What a user would run instead."""

    name: str
    kind: Literal["vendor", "eager", "compiled"]
    call: Function
    """Takes the inputs in their own dtype, and the attributes by keyword."""
    applies: str = "1"
    """A formula: where the peer computes the same thing."""
    prepare: OptionalFunction = None
    """Turns the inputs into `call`'s arguments, off the clock: for repacking weights, never for work on activations."""


class Mistake(Part):
    """A classic way to get the operator wrong, which the contract must refuse."""

    what: str
    call: Function
    """The reference, with the mistake made."""


class Contract(Part):
    name: str
    family: str
    summary: str
    aliases: tuple[str, ...] = ()
    """What else people call it, for look-ups."""
    maths: str
    dims: tuple[Dim, ...]
    constraints: tuple[str, ...] = ()
    attributes: tuple[Option, ...] = ()
    dtypes: tuple[Dtype, ...] = ("float16", "bfloat16")
    inputs: tuple[Operand, ...]
    """Read, and left unchanged unless in place."""
    outputs: tuple[Operand, ...]
    """Written in full; they arrive holding garbage."""
    views: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    """The inputs that a wrapper must also take as strided and offset views."""
    empty: tuple[str, ...] = Field((), exclude_if=lambda names: not names)
    """The dimensions that a wrapper must also take as 0."""
    valid: str = "Finite, within float16's range, and such that the outputs fit their dtype."
    accuracy: str
    """The error model in words, naming each intermediate rounding that it allows."""
    flops: str
    traffic: str | None = None
    """A formula for the least bytes that move, where that is not each operand once."""
    matrix_units: bool = False
    """Whether the FLOPs are matrix products, which tensor cores can do."""
    values: tuple[Values, ...]
    """The first is also what a kernel is timed on."""
    workloads: tuple[Workload, ...]
    peers: tuple[Peer, ...] = ()
    mistakes: tuple[Mistake, ...] = ()
    sources: tuple[str, ...] = ()
    origin: Literal["catalogue", "derived", "edited"] = "edited"
    reference: Function
    """Takes the inputs, floats as float64, and returns the results.

    It and the other functions get the keyword-only parameters that they name: attributes, dimensions, `dtype`, and
    `form`, the dtype's `Format`. The inputs may be windows, so read sizes from them where they show.
    """
    error: OptionalFunction = None
    """`(want, *inputs)`: each result's error before its own rounding, per element. None asks for the exact value."""
    judge: OptionalFunction = None
    """`(got, *inputs)`, in place of `error` where several answers are right: yields a `Miss` or None for each rule."""
    widen_window: SkipJsonSchema[Callable[[Window, Shape], Window] | None] = Field(None, exclude=True)
    """Adds the part of each other dimension that a window of the outputs depends on."""
    files: SkipJsonSchema[tuple[Path, ...]] = Field((), exclude=True)
    """The file that defines it and those that it relies on, where that is not just the reference's."""
    defined_as: SkipJsonSchema[str] = Field("CONTRACT", exclude=True)
    """Its name in that file."""
    judging_cost: SkipJsonSchema[float] = Field(1.0, exclude=True)
    """How many times dearer than usual an element is to judge."""
    derived_from: SkipJsonSchema[str] = Field("", exclude=True)
    """All that a derived contract depends on and its files may not show."""
    memory_token: SkipJsonSchema[str] = Field("", exclude=True)
    """Set where no address gives this contract again. It is drawn at random, so no stored result is ever about it."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if lacking := [name for name in ("dims", "dtypes", "values", "workloads") if not getattr(self, name)]:
            raise ValueError(f"`{lacking[0]}` needs at least one entry")
        if not self.results:
            raise ValueError("a contract needs an output, or an input that is updated in place")
        if self.error and self.judge:
            raise ValueError("a `judge` takes the place of `error`, so give only one")
        groups: list[tuple[Any, ...]] = [(*self.dims, *self.attributes), self.operands, self.values, self.workloads]
        for parts in groups:
            names = [each.name for each in parts]
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"the name {twice[0]!r} is given twice")
        if untried := [each.name for each in self.attributes if not each.tried]:
            raise ValueError(f"the attribute {untried[0]!r} needs a value in `tried`")
        return self

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        known = {dim.name for dim in self.dims} | {option.name for option in self.attributes}
        sizes = [size for operand in self.operands for size in operand.shape]
        for text in (*sizes, *self.constraints, self.flops, self.traffic or "0"):
            if strangers := set(formula.names(text)) - known:
                raise ValueError(f"{text!r} names {sorted(strangers)}, which is neither a dimension nor an attribute")
        for workload in self.workloads:
            if {*workload.dims, *workload.attributes} != known:
                raise ValueError(f"workload {workload.name!r} must give exactly {sorted(known)}")
        for values in self.values:
            if strangers := set(values.patterns) - {operand.name for operand in self.inputs}:
                raise ValueError(f"values {values.name!r} name {sorted(strangers)}, which is not an input")
        for operand in self.inputs:
            form, named = FORMATS.get(operand.dtype or ""), all(operand.name in each.patterns for each in self.values)
            if form and not form.is_float and not (operand.usual or named):
                raise ValueError(f"the integer input {operand.name!r} needs `usual`, a pattern of valid values")
        for names, parts in ((self.views, self.inputs), (self.empty, self.dims)):
            if strangers := set(names) - {each.name for each in parts}:
                raise ValueError(f"`views` names inputs and `empty` dimensions, and {sorted(strangers)} is not one")
        stated = [
            each.dtype for each in self.operands if each.dtype and {*formula.names(each.dtype)} - known - {"dtype"}
        ]
        for dtype in (*self.dtypes, *stated, *(each.dtype for each in self.workloads)):
            if dtype not in FORMATS:
                raise unknown("dtype", dtype, FORMATS)
        return self

    @property
    def results(self) -> tuple[Operand, ...]:
        """What is judged: the outputs, then the inputs that are updated in place."""
        return self.outputs + tuple(operand for operand in self.inputs if operand.in_place)

    @property
    def has_dtype(self) -> bool:
        return any(operand.dtype is None for operand in self.operands)

    def keywords(self, function: Callable[..., Any], shape: Shape) -> dict[str, Any]:
        named, takes_any = _keywords(function)
        offered = shape.shape.fields() | {"form": FORMATS[shape.dtype]}
        return (shape.attributes if takes_any else {}) | {name: offered[name] for name in offered if name in named}

    def call(self, function: Callable[..., Any], shape: Shape, *tensors: Any) -> Any:
        return function(*tensors, **self.keywords(function, shape))

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.inputs + self.outputs

    @property
    def file(self) -> Path:
        return self.files[0] if self.files else Path(inspect.getfile(self.reference)).resolve()

    @property
    def address(self) -> str:
        """What `load_contract` finds it by, in another process."""
        if self.origin == "catalogue":
            return self.name
        return str(self.file) if self.defined_as == "CONTRACT" else f"{self.file}:{self.defined_as}"

    @property
    def hash(self) -> str:
        """Covers the declared fields, and the code of the files that hold the reference, the bound and the values."""
        files = operator_sources(self.file) if self.origin == "catalogue" else self.files or (self.file,)
        # Users' stored results are keyed by it, so a field that is added later must not count while it has its default.
        declared = self.model_dump_json(exclude=_UNHASHED, exclude_defaults=True)
        return digest("\n".join([declared, fingerprint.of_files(files), self.derived_from, self.memory_token]))

    @property
    def is_vouched_for(self) -> bool:
        return _VOUCHED_FOR.get(id(self)) is self

    def vouched_for(self) -> Self:
        """For whoever has just made it, and knows that its origin and its hash are true."""
        _VOUCHED_FOR[id(self)] = self
        return self

    def in_memory(self) -> Self:
        return self.model_copy(update={"memory_token": secrets.token_hex(8)}).vouched_for()

    def flops_at(self, shape: Shape) -> int:
        return formula.evaluate(self.flops, shape.fields())

    def bytes_at(self, shape: Shape) -> int:
        """The least traffic."""
        if self.traffic:
            return formula.evaluate(self.traffic, shape.fields())
        return sum(operand.bytes(shape) for operand in self.inputs + self.results)

    def elements_at(self, shape: Shape) -> int:
        return sum(math.prod(operand.sizes(shape)) for operand in self.operands)


@cache
def _keywords(function: Callable[..., Any]) -> tuple[set[str], bool]:
    """The keyword-only parameters, and whether `**attributes` takes the rest."""
    parameters = inspect.signature(function).parameters.values()
    named = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
    return named, any(each.kind is each.VAR_KEYWORD for each in parameters)
