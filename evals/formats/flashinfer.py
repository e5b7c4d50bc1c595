"""Makes contracts of FlashInfer-Trace's definitions and workloads. A definition's reference is trusted Python."""

import ast
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts import formula
from tilewright.contracts.derived import declarations
from tilewright.contracts.derived.declarations import Declared
from tilewright.contracts.errors import UsageError, explained
from tilewright.evals.formats.imported import Draft, Report, identifier, import_all

KIND = "flashinfer"
MOST_WORKLOADS = 4
# Of the inputs, with each variable axis at its least. A contract is derived from hundreds of such calls.
MOST_FIXED_ELEMENTS = 1 << 15
_MOST_STEP = 64


class Axis(BaseModel):
    type: Literal["const", "var"]
    value: int = 0


class Tensor(BaseModel):
    # None for a Python number.
    shape: list[str] | None
    dtype: str


class Definition(BaseModel):
    name: str
    op_type: str
    axes: dict[str, Axis]
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    reference: str
    constraints: list[str] = []


class Workload(BaseModel):
    uuid: str
    axes: dict[str, int]
    inputs: dict[str, dict[str, Any]]


class _Line(BaseModel):
    definition: str
    workload: Workload


def import_definitions(
    root: Path | str,
    out: Path | str,
    only: Sequence[str] = (),
    inputs: Sequence[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Report:
    """`root` holds `definitions` and `workloads`. `inputs` declare tensors as `contracts new` does, with a range."""
    root, declared = Path(root).expanduser().resolve(), [*map(declarations.operand, inputs)]
    every = sorted((root / "definitions").rglob("*.json"))
    files = [file for file in every if any(fnmatchcase(file.stem, pattern) for pattern in only or ["*"])]
    if not files:
        raise UsageError(f"{root} has no such definition. Give the folder that holds `definitions` and `workloads`.")
    drafts = ((file.stem, identifier(file.stem), partial(_draft, file, root, declared)) for file in files)
    return import_all(drafts, Path(out).expanduser().resolve(), progress)


def _read(kind: Any, text: bytes, place: object) -> Any:
    try:
        return kind.model_validate_json(text.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        raise UsageError(f"{place} is malformed at {explained(error, 1)}.") from None


def _workloads(root: Path, name: str) -> Iterator[Workload]:
    for file in sorted((root / "workloads").rglob("*.jsonl")):
        for number, text in enumerate(file.read_bytes().splitlines(), 1):
            if name.encode() in text and (line := _read(_Line, text, f"{file}:{number}")).definition == name:
                yield line.workload


def _draft(file: Path, root: Path, declared: list[Declared]) -> Draft:
    definition: Definition = _read(Definition, file.read_bytes(), file)
    tensors = [_operand(name, each) for name, each in definition.inputs.items() if each.shape is not None]
    tensors = [next((given for given in declared if given.name == each.name), each) for each in tensors]
    for rule in definition.constraints:
        if strangers := set(formula.names(rule)) - set(definition.axes):
            raise UsageError(
                f"Its constraint `{rule}` is about the tensor {min(strangers)}. Write its contract by hand."
            )
    if loose := next((each for each in tensors if not (each.is_float or each.low or each.dtype == "bool")), None):
        raise UsageError(f"Valid values of `{loose.name}` are not stated. Give them, as in --input '{loose} in 0..N'.")
    fixed = {name: axis.value for name, axis in definition.axes.items() if axis.type == "const"}
    dims = declarations.dimensions(tensors, ())
    workloads = _spread([each for each in _workloads(root, definition.name) if all(each.axes.values())])
    scalars = _scalars(definition, workloads)
    steps = _relaxed(definition, tensors, {name: fixed[name] for name in dims if name in fixed})
    limits = [
        f"{name} % {steps[name]} == 0" if name in steps else f"{name} == {fixed[name]}"
        for name in dims
        if name in fixed
    ]
    shapes = {_shape(each, dims, fixed, scalars): each for each in workloads}
    notes = [f"{name} is {fixed[name]} in the definition; smaller multiples are tested too." for name in steps]
    notes += ["Its recorded tensors are not read: values are drawn, as for any contract."] * any(
        given.get("type") == "safetensors" for each in workloads for given in each.inputs.values()
    )
    if not shapes and steps:
        shapes = {_shape(made := Workload(uuid="", axes=dict.fromkeys(dims, 64), inputs={}), dims, fixed, {}): made}
    outputs = [_operand(name, each) for name, each in definition.outputs.items()]
    # An axis that only a result has is a number, since no input would give it to a kernel.
    outputs = [
        replace(each, axes=tuple(name if name in dims else str(fixed.get(name, name)) for name in each.axes))
        for each in outputs
    ]
    options = {"outputs": [*map(str, outputs)], "constraints": [*limits, *definition.constraints]}
    return Draft(
        source=definition.reference,
        function="run",
        inputs=[*map(str, tensors)],
        options=options | {"attributes": scalars, "workloads": list(shapes)},
        origin={
            "kind": KIND,
            "definition": definition.name,
            "op_type": definition.op_type,
            "arguments": list(definition.inputs),
            "scalar_outputs": [not each.shape for each in definition.outputs.values()],
            "workloads": {text: each.model_dump() for text, each in shapes.items() if each.uuid},
        },
        notes=notes,
    )


def _operand(name: str, tensor: Tensor) -> Declared:
    return declarations.operand(f"{name}:{tensor.dtype}[{','.join(tensor.shape or ())}]")


def _spread(workloads: list[Workload]) -> list[Workload]:
    """The smallest, the largest, and some between."""
    distinct = {tuple(each.axes.items()): each for each in reversed(workloads)}
    ordered = sorted(distinct.values(), key=lambda each: math.prod(each.axes.values()), reverse=True)
    places = {round(step * (len(ordered) - 1) / (MOST_WORKLOADS - 1)) for step in range(MOST_WORKLOADS)}
    return [each for place, each in enumerate(ordered) if place in places]


def _scalars(definition: Definition, workloads: list[Workload]) -> dict[str, list[Any]]:
    found = {}
    for name in (name for name, each in definition.inputs.items() if each.shape is None):
        found[name] = list(
            dict.fromkeys(w.inputs[name]["value"] for w in workloads if "value" in w.inputs.get(name, {}))
        )
        if not found[name]:
            raise UsageError(f"No workload gives a value for the number `{name}`. Add one.")
    return found


def _shape(workload: Workload, dims: list[str], fixed: dict[str, int], scalars: dict[str, list[Any]]) -> str:
    if missing := next((name for name in dims if name not in fixed | workload.axes), None):
        raise UsageError(f"The workload {workload.uuid} gives no {missing}.")
    fields = {name: (workload.axes | fixed)[name] for name in dims}
    fields |= {name: workload.inputs.get(name, {}).get("value", tried[0]) for name, tried in scalars.items()}
    return ",".join(f"{name}={value}" for name, value in fields.items())


def _relaxed(definition: Definition, tensors: list[Declared], fixed: dict[str, int]) -> dict[str, int]:
    """The constant axes that must become multiples of a step, the largest first, for small calls to exist."""
    sizes, steps = dict.fromkeys(declarations.dimensions(tensors, ()), 1) | fixed, {}

    def elements() -> int:
        return sum(math.prod(formula.evaluate(size, sizes) for size in each.shape) for each in tensors)

    for name in sorted(fixed, key=fixed.__getitem__, reverse=True):
        if elements() > MOST_FIXED_ELEMENTS and not _asserts(definition.reference, fixed[name]):
            sizes[name] = steps[name] = math.gcd(fixed[name], _MOST_STEP)
    if elements() > MOST_FIXED_ELEMENTS:
        raise UsageError(
            f"Its reference insists on sizes that take {elements():,} elements, and the limit is "
            f"{MOST_FIXED_ELEMENTS:,}. Remove its assertions of constant sizes."
        )
    return steps


def _asserts(source: str, size: int) -> bool:
    try:
        tests = [node.test for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Assert)]
    except SyntaxError as error:
        raise UsageError(f"Its reference is not valid Python: {error}.") from None
    return any(isinstance(node, ast.Constant) and node.value == size for test in tests for node in ast.walk(test))
