"""Kernels as tests of your own, with pytest or any runner that knows `AssertionError`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.api import listed
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_workloads
from tilewright.contracts.model import Contract
from tilewright.evals.suites.cases import Case, Kernel, Settings
from tilewright.evals.suites.loading import load_suite
from tilewright.evals.suites.report import load_baseline
from tilewright.evals.suites.running import check_baseline, run_case
from tilewright.verifier.devices import target_or_default
from tilewright.verifier.entry import split_address
from tilewright.verifier.verdict import Evidence

__all__ = ["Case", "assert_accepted", "assert_passes", "cases"]


def cases(suite: str | Path, *targets: str) -> list[Case]:
    """The kernels and questions of a suite, as `tilewright eval` reads it, to parametrise a test with."""
    return [case for case in load_suite(suite, targets) if case.kind != "task"]


def assert_passes(case: Case, *, baseline: str | Path | None = None) -> None:
    """Fails unless the case passes and, given a baseline, has not regressed. Unchanged work comes from the cache."""
    __tracebackhide__ = True
    saved = load_baseline(Path(baseline).expanduser()) if baseline else None
    earlier = next((each for each in saved.results if each.key == case.key), None) if saved else None
    if saved and not earlier:
        # A question, or a case whose suite names its target, cannot have been given the wrong one.
        if case.key[1] and not case.pinned:
            check_baseline(saved, [case])
        advice = "Add it with `tilewright eval --save`."
        warnings.warn(f"{case} is not in the baseline {baseline}, and is compared with nothing. {advice}", stacklevel=2)
    result, found = run_case(case, Settings(), earlier)
    if result.outcome != "passed":
        raise AssertionError("\n".join([f"{case}: {result.detail}", *result.particulars(said=result.detail)]))
    if worse := [str(each.about(result)) for each in found if each.worse]:
        raise AssertionError("\n".join(worse))


def assert_accepted(
    kernel: str | Path,
    contract: str | Path | Contract,
    target: str | None = None,
    *,
    shapes: Sequence[str] = (),
    require: Evidence | None = None,
    domain: str | dict[str, Any] | None = None,
    bind: str | dict[str, Any] | None = None,
    views: Sequence[str] = (),
    empty: Sequence[str] = (),
) -> None:
    """Fails unless `tilewright.verify` accepts the kernel, with these arguments. An inconclusive verdict fails too."""
    __tracebackhide__ = True
    (path, function), operator = split_address(kernel), load_contract(contract)
    given = {"domain": domain, "bind": bind, "views": listed(views), "empty": listed(empty)}
    options = {name: value for name, value in given.items() if value}
    where = operator, target_or_default(target), parse_workloads(listed(shapes), operator), require
    assert_passes(Kernel(function or path.stem, *where, path=path.resolve(), function=function, options=options))
