"""Hypothesis: draws further cases, and shrinks one that fails."""

import contextlib
import sys
import time
from collections.abc import Callable, Collection

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.strategies import SearchStrategy

from tilewright.contracts import strategies
from tilewright.contracts.case import Case
from tilewright.contracts.domain import Domain
from tilewright.verifier import store
from tilewright.verifier.findings import Fault

Check = Callable[[Case], object]
# Shrinking a fault that shows only at large sizes is slow, and the fault is already known.
_SHRINK_SECONDS = 4.0
_SHRINK_SHAPES = 40


class _Fails(Exception):
    pass


class _Enough(BaseException):
    """Not an `Exception`, so that Hypothesis lets it through."""


def _run(cases: SearchStrategy[Case], test: Check, count: int, *phases: Phase) -> None:
    """Any error but `_Fails` ends the search and is raised as it is. Hypothesis would shrink it, and wrap it."""
    errors: list[Exception] = []

    def guarded(case: Case) -> None:
        try:
            test(case)
        except _Fails:
            raise
        except Exception as error:
            errors.append(error)
            raise _Enough from None

    rules = settings(
        max_examples=count,
        phases=phases,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    if not sys.modules.get("pytest"):
        # Hypothesis would leave a cache in the working folder. Under pytest that folder is the project's own.
        set_hypothesis_home_dir(store.home() / "cache" / "hypothesis")
    with contextlib.suppress(_Enough, _Fails):
        rules(given(cases)(guarded))()
    if errors:
        raise errors[0]


def explore(domain: Domain, tiles: Collection[int], check: Check, count: int) -> None:
    """Raises the first fault among `count` drawn cases."""
    _run(strategies.cases(domain, tiles), check, count, Phase.generate)


def shrink(domain: Domain, fault: Fault, check: Check) -> Fault:
    """The same kind of fault at the smallest shape found."""
    if fault.case is None:
        return fault
    tried: dict[Case, Fault | None] = {fault.case: fault}
    deadline = time.monotonic() + _SHRINK_SECONDS

    def test(case: Case) -> None:
        if case not in tried:
            if time.monotonic() > deadline or len(tried) > _SHRINK_SHAPES:
                raise _Enough
            tried[case] = None
            try:
                check(case)
            except Fault as other:
                tried[case] = other if other.code == fault.code else None
        if tried[case]:
            raise _Fails

    _run(strategies.cases_up_to(domain, fault.case), test, 50, Phase.generate, Phase.shrink)
    failing = {case: each for case, each in tried.items() if each}
    return failing[min(failing, key=domain.contract.elements_at)]
