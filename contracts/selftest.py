"""A contract's test of itself: it must pass what is right, and refuse what is plainly or classically wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from pydantic import BaseModel

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.derived.sources import failure_in
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import Miss, exact, judge, stored
from tilewright.contracts.model import Contract
from tilewright.contracts.precision import Precision
from tilewright.contracts.strategies import affordable
from tilewright.contracts.threads import one_thread
from tilewright.contracts.windows import covering_windows, window_around

# Ragged, unequal, and beyond one tile of 128 in the second row.
_SIZES = ((37, 45, 70, 21, 29, 53), (131, 269, 397, 139, 141, 149))
_LONG, _LONG_IN_TWO = 4099, 531

Attempt = Callable[[Case], Sequence[torch.Tensor] | None]


class Check(BaseModel, frozen=True):
    name: str
    passed: bool
    detail: str = ""


def trial_cases(contract: Contract) -> list[Case]:
    """Every kind of values in every dtype and setting, then on larger shapes, then along each long sum."""
    domain = Domain(contract)
    tiled, counts = [dim for dim in contract.dims if dim.tiled], {dim.name: dim.small for dim in contract.dims}
    small, larger = (
        counts | {dim.name: min(size, domain.reach[dim.name]) for dim, size in zip(tiled, row, strict=False)}
        for row in _SIZES
    )
    shapes = [domain.shape(small, turn) for turn in range(domain.turns)]
    shapes += [domain.shape(larger, turn) for turn in range(0, domain.turns, len(domain.dtypes))]
    shapes += [_long_along(dim.name, domain, small) for dim in tiled if not dim.window]
    return [shape.case(values.name) for shape in dict.fromkeys(shapes) for values in contract.values]


def _long_along(name: str, domain: Domain, small: dict[str, int]) -> Shape:
    """It is cut short where a constraint lengthens another dimension with it, as `Sq <= Skv` does."""
    size = min(_LONG, domain.reach[name])
    while True:
        long = domain.shape(small | {name: size}, keep=name)
        long = long.model_copy(update={"dims": affordable(domain, long, long.dims, name)})
        others = (each for other, each in long.dims.items() if other != name)
        if size <= _LONG_IN_TWO or max(others, default=0) < size:
            return long
        size = _LONG_IN_TWO


def in_float32(contract: Contract, case: Case, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The reference in working precision."""
    with Precision(torch.float32):
        results = contract.call(contract.reference, case, *map(exact, inputs))
    return stored(contract, case, results)


@one_thread()
def self_test(contract: Contract, handled: tuple[type[Exception], ...] = ()) -> list[Check]:
    """Whatever the contract's code raises is its author's mistake, but for the errors that the caller has `handled`."""
    try:
        return _checks(contract)
    except handled:
        raise
    except Exception as error:
        failure = failure_in(contract.files or (contract.file,), error)
        raise UsageError(f"The self-test of {contract.name} stops{failure}") from error


def _checks(contract: Contract) -> list[Check]:
    cases = trial_cases(contract)

    @cache
    def inputs(case: Case) -> list[torch.Tensor]:
        return [lazy.whole() for lazy in make_inputs(contract, case)]

    def through(function: Callable[..., Any], case: Case) -> list[torch.Tensor]:
        return stored(contract, case, contract.call(function, case, *(exact(each).clone() for each in inputs(case))))

    right = cache(partial(through, contract.reference))

    def first_miss(attempt: Attempt) -> tuple[Case, Miss] | None:
        for case in cases:
            if (results := attempt(case)) is not None and (miss := judge(contract, case, inputs(case), results)):
                return case, miss
        return None

    # Results of other shapes cannot be judged at all.
    if not (fits := _fits(contract, cases, right)).passed:
        return [fits]
    checks = []
    good: dict[str, Attempt] = {"the reference": right}
    good["float32"] = lambda case: in_float32(contract, case, inputs(case))
    for name, attempt in good.items():
        found = first_miss(attempt)
        checks.append(Check(name=f"passes {name}", passed=not found, detail="{}: {}".format(*found) if found else ""))
    checks += [fits, _windows_agree(contract, cases, inputs, right), _workloads_are_valid(contract)]
    wrong: dict[str, Attempt] = dict(_spoilt(contract, cases[0], inputs, right))
    wrong |= {each.what: partial(through, each.call) for each in contract.mistakes}
    for name, attempt in wrong.items():
        found = first_miss(attempt)
        detail = str(found[0]) if found else "No kind of values shows it. Add one that does, or tighten the bound."
        checks.append(Check(name=f"refuses: {name}", passed=bool(found), detail=detail))
    return checks


def _spoilt(contract: Contract, first: Case, inputs: Any, right: Any) -> Iterator[tuple[str, Attempt]]:
    """One result at a time is zeros, or a copy of an input of its shape, and the others are right."""

    def replaced(place: int, source: int | None, case: Case) -> list[torch.Tensor] | None:
        results = list(right(case))
        other = torch.zeros(results[place].shape) if source is None else inputs(case)[source]
        if other.shape != results[place].shape:
            return None
        results[place] = other.to(results[place].dtype)
        return results

    for place, result in enumerate(contract.results):
        yield f"zeros for {result.name}", partial(replaced, place, None)
        for source, given in enumerate(contract.inputs):
            if given.shape == result.shape and given.sizes(first) == result.sizes(first):
                yield f"a copy of {given.name} for {result.name}", partial(replaced, place, source)


def _fits(contract: Contract, cases: list[Case], right: Any) -> Check:
    name = "gives results of the declared shapes, with no NaN"
    for case in cases:
        for operand, result in zip(contract.results, right(case), strict=True):
            if result.shape != operand.sizes(case) or (not operand.in_place and result.double().isnan().any()):
                return Check(name=name, passed=False, detail=f"{case}: {operand.name}, {list(result.shape)}")
    return Check(name=name, passed=True)


def _workloads_are_valid(contract: Contract) -> Check:
    """One that is not would silently be left out of every verdict."""
    valid = {each.name for each in Domain(contract).workloads}
    outside = [f"{each.name} ({each.shape})" for each in contract.workloads if each.name not in valid]
    return Check(name="has its workloads within its domain", passed=not outside, detail=", ".join(outside))


def _windows_agree(contract: Contract, cases: list[Case], inputs: Any, right: Any) -> Check:
    """Real sizes are judged by windows, so the reference of a window must be that window of the reference."""
    name = "passes windows of the reference"
    for case in (case for case in cases if case.values == contract.values[0].name):
        points = [{dim: size * share // 2 for dim, size in case.dims.items()} for share in range(3)]
        lazy = make_inputs(contract, case)
        windows = [window_around(contract, case, point) for point in points]
        for window in [*windows, *covering_windows(contract, case), *covering_windows(contract, case, growth=8)]:
            given = [each.for_reference(operand, window) for each, operand in zip(lazy, contract.inputs, strict=True)]
            parts = [each[operand.slices(window)] for each, operand in zip(right(case), contract.results, strict=True)]
            if miss := judge(contract, case, given, parts):
                return Check(name=name, passed=False, detail=f"{case}, {window}: {miss}")
    return Check(name=name, passed=True)
