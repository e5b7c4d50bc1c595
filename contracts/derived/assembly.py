"""Makes a `Contract` of a function and its recipe. It runs nothing, so a contract file loads quickly."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError
from torch import Tensor

from tilewright.contracts.case import Shape
from tilewright.contracts.derived import declarations, judges, sources
from tilewright.contracts.derived.declarations import Declared
from tilewright.contracts.derived.function import Function, parameters_of
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.derived.values import kind_of_values, whole_numbers
from tilewright.contracts.domain import Domain, parse_case
from tilewright.contracts.dtypes import FORMATS, dtype_name
from tilewright.contracts.errors import UsageError, explained
from tilewright.contracts.judging import Miss, as_tuple
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Workload
from tilewright.contracts.ranges import Range

# Beyond this many elements in one window, an analysis would take gigabytes, and a smaller shape must stand in.
_ANALYSED_WHOLE, _DEARER = 1 << 23, 12.0
_ACCURACY = (
    "Derived from the function, for each element: float32 arithmetic, sums in any order, fast exp, log and division, "
    "then one rounding of each result. A value may also be rounded to 16 bits where the function casts it, returns it "
    "or feeds it to a matrix product, but nowhere else, so no partial sum or statistic may be. Where the function "
    "is NaN, or float32 cannot decide it, any value passes."
)
_ALLOWED = {
    "eager": " Every rounding that PyTorch itself makes between operations is allowed too.",
    "tf32": " Matrix products may take float32 operands as TF32.",
}


@dataclass(frozen=True)
class Subject:
    """The user's code."""

    function: Callable[..., Any]
    judge: Callable[..., Any] | None = None
    # The file that defines the contract, then all that the functions rely on.
    files: tuple[Path, ...] = ()
    defined_as: str = "CONTRACT"

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def assemble(subject: Subject, recipe: Recipe, origin: Literal["derived", "edited"] = "derived") -> Contract:
    try:
        return _with_workloads(_fields(subject, recipe) | {"origin": origin}, recipe).vouched_for()
    except ValidationError as error:
        raise UsageError(f"{recipe.name}: {explained(error, 1)}.") from error


def _fields(subject: Subject, recipe: Recipe) -> dict[str, Any]:
    function, outputs = Function(subject.function, recipe), [declarations.operand(text) for text in recipe.outputs]
    dims = declarations.dimensions([*function.inputs, *outputs], recipe.attributes)
    ranges, rules = declarations.ranges_and_rules(dims, recipe.constraints)
    results = outputs + [each for each in function.inputs if each.in_place]
    names, offered = [each.name for each in results], [*dims, *recipe.attributes, "dtype"]

    def reference(*inputs: Tensor, **fields: Any) -> Any:
        values = [each.reshape(each.shape or (1,)) for each in function.run(inputs, fields).values]
        return tuple(values) if len(values) > 1 else values[0]

    def judge(got: Any, *inputs: Tensor, **fields: Any) -> Iterator[Miss | None]:
        gots = [each.cpu() for each in as_tuple(got)]
        if subject.judge is None:
            forms = [FORMATS[each.dtype or fields["dtype"]] for each in results]
            return judges.by_analysis(function.analyse(inputs, fields), names, forms, gots)
        asked = {name: fields[name] for name in parameters_of(subject.judge) if name in fields}
        said = subject.judge(tuple(gots) if len(gots) > 1 else gots[0], *(each.cpu() for each in inputs), **asked)
        return judges.as_misses(said, names, gots, f"refused by {getattr(subject.judge, '__name__', 'the judge')}")

    def eager(*inputs: Tensor, **fields: Any) -> Any:
        return function.results(inputs, fields)

    def too_large(*inputs: Tensor, **fields: Any) -> Any:
        # FP8 takes a whole step to show.
        factors = (1 if not each.is_float else 1.15 if "float8" in str(each.dtype) else 1.03 for each in results)
        return [each * factor for each, factor in zip(as_tuple(reference(*inputs, **fields)), factors, strict=True)]

    for each in (reference, judge, eager, too_large):
        each.__signature__ = taking(offered)  # type: ignore[union-attr]
    if sources.source_of(subject.function):
        # A contract's page shows the source of its reference.
        reference.__wrapped__ = subject.function  # type: ignore[attr-defined]
    peers = [Peer(name="unfused chain" if recipe.calls else "eager", kind="eager", call=eager)]
    peers += [] if recipe.calls else [Peer(name="torch.compile", kind="compiled", call=eager)]
    bounded = subject.judge is None and any(each.is_float for each in results)
    return {
        "name": recipe.name,
        "family": "derived",
        "summary": _summary(subject, recipe),
        "maths": _maths(subject, recipe),
        "dims": [
            Dim(
                name=name,
                meaning="a size",
                range=ranges[name],
                tiled=name not in recipe.counts,
                small=2 + (name in recipe.counts[1::2] or recipe.counts == (name,)),
                window=recipe.windows.get(name),
            )
            for name in dims
        ],
        "constraints": rules,
        "attributes": [
            Option(name=name, meaning="passed to the function", range=Range(values=tried), tried=tried)
            for name, tried in recipe.attributes.items()
        ],
        "dtypes": [*map(dtype_name, recipe.dtypes)],
        "inputs": [_operand(each, usual=None if each.is_float else whole_numbers(each)) for each in function.inputs],
        "outputs": [*map(_operand, outputs)],
        "accuracy": _accuracy(subject, recipe),
        "flops": recipe.flops,
        "matrix_units": recipe.matrix_units,
        "values": [kind_of_values(name, function.inputs, recipe.upstream) for name in recipe.values or ("signed",)],
        "peers": peers,
        "mistakes": [Mistake(what="Results that are 3% too large, or a step in FP8.", call=too_large)] * bounded,
        "reference": reference,
        "judge": judge,
        "files": subject.files,
        "defined_as": subject.defined_as,
        "derived_from": _derived_from(subject, recipe),
    }


def _with_workloads(fields: dict[str, Any], recipe: Recipe) -> Contract:
    """Reading a shape takes a contract, and a contract takes a workload. So the smallest shape stands in at first."""

    def having(shapes: dict[str, Shape], **more: Any) -> Contract:
        workloads = [Workload(name=name, **each.shape.model_dump()) for name, each in shapes.items()]
        return Contract(**fields | more, workloads=tuple(workloads))

    dtype = "bfloat16" if "bfloat16" in fields["dtypes"] else fields["dtypes"][0]
    attributes = {name: tried[0] for name, tried in recipe.attributes.items()}
    ones = Shape(dims={dim.name: 1 for dim in fields["dims"]}, attributes=attributes, dtype=dtype)
    draft = having({"smallest": Domain(having({"ones": ones})).shape({}).model_copy(update={"dtype": dtype})})
    shapes: dict[str, Shape] = {name: parse_case(text, draft) for name, text in recipe.workloads.items()}
    windows = [each.model_copy(update={"dims": each.dims | recipe.windows}) for each in shapes.values()]
    large = any(draft.elements_at(each) > _ANALYSED_WHOLE for each in windows)
    return having(shapes, judging_cost=_DEARER if large else 1.0) if shapes else draft


def taking(names: list[str]) -> inspect.Signature:
    """For a function of `*tensors, **fields`, so that a contract hands it all of these."""
    keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    return inspect.Signature([inspect.Parameter("_tensors", inspect.Parameter.VAR_POSITIONAL), *keywords])


def _operand(declared: Declared, usual: Any = None) -> Operand:
    return Operand(
        name=declared.name,
        shape=declared.shape,
        dtype=declared.dtype,
        meaning=declared.meaning,
        in_place=declared.in_place,
        usual=usual,
    )


def _called(recipe: Recipe) -> list[Contract]:
    from tilewright.contracts.catalogue import load_contract

    return [*map(load_contract, recipe.calls)]


def _derived_from(subject: Subject, recipe: Recipe) -> str:
    """A constant may come from the environment, so its value counts. A function's code is in the files."""
    support = sources.support(subject.function, subject.files, with_code=False)
    called = [each.hash for each in _called(recipe)]
    return "\n".join([recipe.model_dump_json(exclude_defaults=True), *filter(None, support.values()), *called])


def _summary(subject: Subject, recipe: Recipe) -> str:
    if recipe.gradients_of:
        return f"The backward pass of `{subject.name}`."
    return (inspect.getdoc(subject.function) or f"What the PyTorch function `{subject.name}` computes.").splitlines()[0]


def _maths(subject: Subject, recipe: Recipe) -> str:
    text = f"The results are what `{subject.name}` returns or changes in place, in exact arithmetic."
    if recipe.gradients_of:
        text = (
            f"The outputs are the gradients with respect to {', '.join(recipe.gradients_of)}, as autograd gives them, "
        )
        text += f"where {' and '.join(recipe.upstream)} is the gradient of what `{subject.name}` returns."
    text += "".join(f"\n\n`{each.name}`: {each.maths}" for each in _called(recipe))
    support = "\n".join(sources.support(subject.function, subject.files).values())
    return text + f" It relies on:\n\n```python\n{support}```" * bool(support)


def _accuracy(subject: Subject, recipe: Recipe) -> str:
    if subject.judge:
        return f"The results must satisfy this judge:\n\n```python\n{sources.source_of(subject.judge)}```"
    inherited = f" The results of `{recipe.judged_by}` are held to its own rules, given that error in its input."
    return _ACCURACY + "".join(_ALLOWED[each] for each in recipe.allow) + inherited * bool(recipe.judged_by)
