"""Kernels as tests of your own, with pytest or any runner that knows `AssertionError`. docs/evals.md has examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_workloads
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.evals.suites.cases import Case, Kernel, Settings
from tilewright.evals.suites.loading import load_suite
from tilewright.evals.suites.report import load_baseline
from tilewright.evals.suites.running import run_case
from tilewright.verifier.entry import split_address
from tilewright.verifier.verdict import Evidence

__all__ = ["assert_accepted", "assert_passes", "cases"]


def cases(suite: str | Path, *targets: str) -> list[Case]:
    """The kernels and questions of a suite, as `tilewright eval` reads it, to parametrise a test with."""
    return [case for case in load_suite(suite, targets) if case.kind != "task"]


def assert_passes(case: Case, baseline: str | Path | None = None) -> None:
    """Fails unless the case passes and, given a baseline, has not regressed. Unchanged work comes from the cache."""
    __tracebackhide__ = True
    earlier = {each.key: each for each in load_baseline(Path(baseline)).results} if baseline else {}
    result, found = run_case(case, Settings(), earlier.get(case.key))
    if result.outcome != "passed":
        findings = [finding for judged in result.judged for finding in judged.findings]
        details = [text for each in findings for text in (each.message, result.replay(each)) if text]
        raise AssertionError("\n".join([f"{case}: {result.detail}", *details]))
    if worse := [str(each.about(result)) for each in found if each.worse]:
        raise AssertionError("\n".join(worse))


def assert_accepted(
    file: str | Path,
    contract: str | Path | Contract,
    target: str = DEFAULT_TARGET,
    *,
    shapes: Sequence[str] = (),
    require: Evidence | None = None,
    **options: Any,
) -> None:
    """Fails unless the verifier accepts the kernel file, or FILE.py:function. An inconclusive verdict fails too.

    `options` are `verify`'s `bind`, `domain`, `views` and `empty`.
    """
    __tracebackhide__ = True
    (path, function), operator = split_address(file), load_contract(contract)
    where = operator, load_target(target), parse_workloads(shapes, operator), require
    assert_passes(Kernel(function or path.stem, *where, path=path.resolve(), function=function, options=options))
