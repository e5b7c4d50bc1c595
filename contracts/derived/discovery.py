"""Fills in a recipe by running the function: its outputs, limits, windows, costs, workloads and kinds of values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.derived import declarations, limits, results, screening, sizes
from tilewright.contracts.derived.analysis import Cost
from tilewright.contracts.derived.assembly import Subject
from tilewright.contracts.derived.function import Outcome, parameters_of
from tilewright.contracts.derived.judges import is_open
from tilewright.contracts.derived.probe import Probe
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.derived.values import KINDS
from tilewright.contracts.dtypes import FLOAT32, FORMATS
from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.judging import exact
from tilewright.contracts.selftest import trial_cases
from tilewright.contracts.threads import one_thread

_ROWS, _TILE, _COLUMNS = 8, 32, 256


@dataclass(frozen=True)
class Discovered:
    recipe: Recipe
    # What the user did not say and should know.
    notes: list[str]


@one_thread()
def discover(subject: Subject, asked: Recipe, backward: bool = False) -> Discovered:
    """With `backward`, `asked.gradients_of` may name the inputs to differentiate for."""
    probe = Probe(subject, start := _with_defaults(subject, asked, backward))
    if asked.workloads:
        probe.keep_near(probe.having(workloads=asked.workloads).domain.reach)
    screening.check_signature(probe)
    probe = limits.with_size_limits(probe)
    screening.screen(probe)
    probe, largest = _with_costs(limits.with_value_limits(probe))
    runs = results.varied_runs(probe, largest)
    probe = probe if asked.outputs else probe.having(outputs=results.infer_outputs(probe, runs))
    results.check_outputs(probe, runs)
    if backward:
        probe, largest = _with_costs(results.backwards(probe, asked.gradients_of))
    if not probe.contract.has_dtype and "dtype" not in "".join(asked.workloads):
        narrow = [each.dtype for each in probe.contract.operands if each.dtype in ("float16", "bfloat16")]
        probe = probe.having(dtypes=tuple(narrow[:1]) or ("float32",))
    probe = probe.having(windows=windows(probe, largest))
    probe = probe.having(workloads=asked.workloads or sizes.built_in_workloads(probe.domain, largest))
    probe = probe.having(values=_kinds(probe))
    with probe.explaining(shape := probe.shape()):
        outcome = probe.function.analyse([*map(exact, probe.inputs(shape))], shape.fields())
    calls = outcome.analysis.calls
    judged = [each.contract.name for each in calls if outcome.places_of(each)]
    recipe = probe.recipe.model_copy(
        update={"calls": tuple(dict.fromkeys(each.contract.name for each in calls)), "judged_by": ", ".join(judged)}
    )
    return Discovered(recipe, list(_notes(start, probe, outcome)))


def _with_defaults(subject: Subject, asked: Recipe, backward: bool) -> Recipe:
    """Keyword defaults become attributes, which `build` may name."""
    inputs, parameters = [*map(declarations.operand, asked.inputs)], parameters_of(subject.function)
    names = [each.name for each in (*inputs, *map(declarations.operand, asked.outputs))]
    in_sizes = declarations.dimensions(inputs, ())
    # Inputs that do not go by name fill the first parameters.
    free = list(parameters.values())[0 if all(each.name in parameters for each in inputs) else len(inputs) :]
    defaults = {
        each.name: (each.default,)
        for each in free
        if isinstance(each.default, bool | str)
        or (isinstance(each.default, int | float) and math.isfinite(each.default))
        if each.name not in (*names, *declarations.RESERVED)
    }
    attributes = defaults | asked.attributes
    for name in asked.attributes:
        if name not in (*parameters, *in_sizes) and not any(
            each.kind is each.VAR_KEYWORD for each in parameters.values()
        ):
            raise unknown(f"parameter of `{subject.name}` called", name, parameters)
    dims = declarations.dimensions(inputs, attributes)
    if not dims:
        raise UsageError("No input has a dimension. Declare each tensor with named sizes, as in --input 'x[M,N]'.")
    everything = [*names, *dims, *attributes]
    if twice := next((name for name in everything if everything.count(name) > 1), None):
        raise UsageError(f"{twice!r} names two things. Give each operand, dimension and attribute a name of its own.")
    if taken := declarations.RESERVED.intersection([*dims, *attributes]):
        raise UsageError(f"A dimension or attribute cannot be called {min(taken)!r}. Rename it.")
    room = [
        f"{'*'.join(f'({size})' if not size.isalnum() else size for size in each.shape)} <= {each.high}"
        + (f"-{each.low}" if not each.low.startswith(("-", "0")) else "")
        for each in inputs
        if each.order == "distinct"
    ]
    return asked.model_copy(
        update={
            "name": asked.name or subject.name.strip("<>") + "_backward" * backward,
            "attributes": attributes,
            "constraints": (*asked.constraints, *room),
            "counts": sizes.small_counts(inputs, dims),
            "gradients_of": (),
            "workloads": {},
        }
    )


def _with_costs(probe: Probe) -> tuple[Probe, str]:
    """With its FLOPs; and a formula that is at least the size of the largest tensor on the way."""
    base = probe.shape()
    shapes = {
        name: probe.shape({name: 2 * size} | {n: s for n, s in base.dims.items() if n != name})
        for name, size in base.dims.items()
    }

    def costs(shape: Shape) -> list[Cost]:
        outcome = probe.run(shape)
        return outcome.analysis.costs + [Cost(0, 0, each.numel()) for each in outcome.inputs]

    first, others = costs(base), {name: costs(shape) for name, shape in shapes.items()}
    # A Python loop over a dimension changes the steps themselves, and then only their totals can be compared.
    alike = all(len(each) == len(first) for each in others.values())

    def grown(part: Callable[[Cost], int], total: Callable[[list[int]], int]) -> dict[str, list[float]]:
        def amounts(found: list[Cost]) -> list[int]:
            return [*map(part, found)] if alike else [total([*map(part, found)])]

        return sizes.growth(base, amounts(first), {name: (shapes[name], amounts(others[name])) for name in shapes})

    products = grown(lambda cost: cost.product_flops, sum)
    counted = products or grown(lambda cost: cost.other_flops, sum)
    flops = " + ".join(sizes.term(product, sum(factors)) for product, factors in counted.items() if product != "1")
    largest = "1"
    for product, factors in grown(lambda cost: cost.elements, max).items():
        largest = f"max({largest}, {sizes.term(product, max(factors))})"
    return probe.having(flops=flops or "1", matrix_units=bool(products)), largest


def windows(probe: Probe, largest: str) -> dict[str, int]:
    """The dimensions along which a part of the inputs gives that part of the results."""
    contract, found = probe.contract, {}
    trial = probe.having(values=("signed", "mixed"))
    for dim in contract.dims:
        if any(dim.name in each.shape for each in contract.results):
            long = {dim.name: trial.longest(dim.name, largest, 1 << 18) if dim.tiled else 19}
            cases = [shape.case(kind) for shape in trial.each_setting() for kind in trial.recipe.values]
            if all(separable(trial, dim.name, case) for case in [*cases, trial.shape(long).case("signed")]):
                innermost = any(each.shape[-1] == dim.name and len(each.shape) > 1 for each in contract.results)
                flat = len(contract.dims) == 1
                found[dim.name] = (
                    1 if not dim.tiled else _TILE if contract.matrix_units else _COLUMNS if innermost or flat else _ROWS
                )
    return found


def separable(probe: Probe, name: str, case: Case) -> bool:
    contract, size = probe.contract, case.dims[name]
    inputs = [*map(exact, probe.inputs(case, case.values))]
    whole = [
        each.reshape(operand.sizes(case))
        for each, operand in zip(probe.run(case, case.values).values, contract.results, strict=True)
    ]
    for span in (
        range(1),
        range(size // 3, min(size // 3 + 7, size - 1) or 1),
        range(max(size - 8, min(1, size - 1)), size),
    ):
        parts = [each[operand.slices({name: span})] for each, operand in zip(inputs, contract.inputs, strict=True)]
        try:
            values = probe.function.run(parts, case.fields()).values
        except Exception:
            return False
        for value, each, operand in zip(values, whole, contract.results, strict=True):
            part = each[operand.slices({name: span})].double()
            noise = 1e-12 * float(part.nan_to_num(0, 0, 0).abs().clamp(max=1e4).max()) if part.numel() else 0.0
            if value.numel() != part.numel() or not torch.allclose(
                value.double().reshape(part.shape), part, 1e-9, noise, True
            ):
                return False
    return True


def _kinds(probe: Probe) -> tuple[str, ...]:
    """Those on which the results are defined and fit their dtypes, and most of them are bounded."""
    trial = probe.having(values=tuple(KINDS))
    shapes = list(dict.fromkeys(case.shape for case in trial_cases(trial.contract)))
    forms = {shape: [FORMATS[each.dtype_at(shape)] for each in trial.contract.results] for shape in shapes}
    # An infinity that ordinary inputs give is meant, as in a mask.
    masks = any(each.isinf().any() for shape in trial.each_setting() for each in trial.run(shape).values)

    def suits(kind: str, must_fit: bool) -> bool:
        try:
            first = trial.function.analyse([*map(exact, trial.inputs(shapes[0], kind))], shapes[0].fields())
            if all(is_open(first.estimate(place)).double().mean() > 0.5 for place in range(len(first.results))):
                return False
            for shape in shapes:
                for value, form in zip(trial.run(shape, kind).values, forms[shape], strict=True):
                    size = value.double().abs()
                    limit = form.largest if form.bytes > 1 and form.is_float else FLOAT32.largest
                    if size.isnan().any() or (must_fit and ((size > limit) & ~(size.isinf() & masks)).any()):
                        return False
        except Exception:
            # A function may assert what it needs of its values. On plain ones it must run.
            if kind == "signed":
                raise
            return False
        return True

    for must_fit in (True, False):
        kept: list[str] = []
        covered: set[str] = set()
        for name, kind in KINDS.items():
            with trial.explaining(shapes[0]) if name == "signed" else nullcontext():
                if kind.stands_in_for in covered:
                    covered.add(name)
                elif suits(name, must_fit):
                    kept.append(name)
                    covered.add(name)
        if {"signed", "small"} & set(kept):
            return tuple(kept if any(each.is_float for each in probe.function.inputs) else kept[:1])
    raise UsageError(
        f"On ordinary inputs `{probe.subject.name}` gives NaN, or results that float32 cannot bound. Give each input "
        "its range, as in 'p[M,N] in 0..1'; or, if several answers are right, give a judge."
    )


def _notes(asked: Recipe, probe: Probe, outcome: Outcome) -> Iterator[str]:
    name, recipe = probe.subject.name, probe.recipe
    for rule in recipe.constraints[len(asked.constraints) :]:
        yield f"`{name}` fails unless {rule}, so that is a constraint."
    for before, after in zip(asked.inputs, recipe.inputs, strict=False):
        if declarations.operand(before) != declarations.operand(after):
            yield f"`{name}` gives NaN unless '{after}', so only such values are tried."
    if guessed := ", ".join(sorted(outcome.analysis.guessed)):
        yield f"There is no error rule for {guessed}. That part of the bound is an estimate from perturbed inputs."
    if outcome.analysis.stores_twice:
        yield "Where two stores go to one place, any value passes. If indices never repeat, declare them `distinct`."
    judged = {place for call in outcome.analysis.calls for place in outcome.places_of(call) or ()}
    for place, each in enumerate(probe.contract.results):
        share = float(is_open(outcome.estimate(place)).double().mean())
        if share and place not in judged and not probe.subject.judge:
            yield f"Any value passes in {share:.1%} of `{each.name}`, as at ties. A judge can say what is right there."
    if not recipe.windows:
        yield "No dimension parts all the results, so workloads are checked whole, and built-in ones are small."


@one_thread()
def confirm(subject: Subject, recipe: Recipe) -> None:
    """After an edit to the file or the function: that nothing in the recipe would get a right kernel refused."""
    probe = Probe(subject, recipe)
    screening.check_signature(probe)
    screening.screen(probe)
    results.check_outputs(probe, [(shape, probe.run(shape)) for shape in probe.each_setting()])
    for name, shape in itertools.product(recipe.windows, probe.each_setting()):
        if name not in shape.dims or not separable(probe, name, shape.case(probe.contract.values[0].name)):
            raise UsageError(
                f"The results of `{subject.name}` are not independent along {name}. "
                "Take it out of `windows`, or run `tilewright contracts new` again."
            )
