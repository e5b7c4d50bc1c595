"""Runs a suite, and holds it against a baseline."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib import metadata
from pathlib import Path

from tilewright import __version__
from tilewright.agent.options import read_options
from tilewright.agent.record import without_folders
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import Target, load_target
from tilewright.evals.suites.cache import prompts
from tilewright.evals.suites.cases import Case, Settings
from tilewright.evals.suites.compare import Found, compare
from tilewright.evals.suites.loading import OURS, load_suite
from tilewright.evals.suites.metrics import metrics
from tilewright.evals.suites.report import Difference, Report, Result
from tilewright.verifier import workers
from tilewright.verifier.versions import tilelang_version

# A kernel is slower only if it is so, at one and the same workload, in every one of this many verdicts.
TIMINGS = 3
_log = logging.getLogger(__name__)


def evaluate(
    suite: str | Path,
    targets: Sequence[str | Target] = (),
    *,
    only: Sequence[str] = (),
    baseline: Report | None = None,
    settings: Settings | None = None,
    jobs: int = 1,
    ray: str | None = None,
) -> Report:
    """`only` holds patterns for the cases' names. `jobs` processes do the work, or the Ray cluster at `ray`."""
    settings, earlier = settings or Settings(), {each.key: each for each in baseline.results} if baseline else {}

    def run(place: int) -> tuple[int, tuple[Result, list[Found]]]:
        where = f"{place + 1} of {len(cases)}, {cases[place]}"
        result, differences = run_case(cases[place], _telling(settings, where), earlier.get(cases[place].key))
        _log.info("%s: %s (%s)", where, result.outcome, "cached" if result.cached else f"{result.seconds:.1f} s")
        return place, (result, differences)

    # The cluster comes first, since its GPU is the default target.
    with workers.pool(ray=ray):
        cases = [case for case in load_suite(suite, targets) if _chosen(case.name, only)]
        _check(cases, settings, baseline)
        with workers.pool(1 if ray else min(jobs, _most_at_once(cases))):
            finished = dict(workers.each(run, range(len(cases))))
    results: list[Result] = []
    found: list[tuple[Result, Found]] = []
    for place, case in enumerate(cases):
        result, differences = finished[place]
        if baseline and case.key not in earlier and not differences:
            differences = [Found("is not in the baseline")]
        results.append(result)
        found += [(result, each) for each in differences]
    present = {case.key for case in cases}
    for gone in (each for each in earlier.values() if each.key not in present):
        if not _left_out(gone, results, suite, targets, only):
            found.append((gone, Found("is in the baseline, and no longer in the suite", gone.outcome == "passed")))

    setting = _setting(cases, results, settings)
    moved = [
        Difference(
            name=name, target=None, reason=f"{baseline.setting.get(name, 'none')} to {setting.get(name, 'none')}"
        )
        for name in ({**baseline.setting, **setting} if baseline else ())
        if baseline and baseline.setting.get(name) != setting.get(name)
    ]
    return Report(
        suite=Path(str(suite).removeprefix(OURS)).resolve().name,
        setting=setting,
        metrics=metrics(results),
        regressions=[each.about(result) for result, each in found if each.worse],
        changes=[*moved, *(each.about(result) for result, each in found if not each.worse)],
        results=results,
    )


def _most_at_once(cases: list[Case]) -> int:
    """Where the device is the processor, one verdict's simulation would slow another's timing."""
    targets = [load_target(name) for case in cases if (name := case.key[1])]
    return 1 if any(each.torch_device == "cpu" for each in targets) else len(targets)


def on_top_of(
    earlier: Report | None, report: Report, suite: str | Path, targets: Sequence[str], only: Sequence[str]
) -> Report:
    """For saving: with an earlier baseline's results for the cases that `--only` or `--target` left out."""
    present = {each.key for each in report.results}
    absent = [each for each in earlier.results if each.key not in present] if earlier else []
    kept = [each for each in absent if _left_out(each, report.results, suite, targets, only)]
    return report.model_copy(update={"results": [*kept, *report.results], "metrics": metrics([*kept, *report.results])})


def _left_out(
    old: Result, results: Sequence[Result], suite: str | Path, targets: Sequence[str | Target], only: Sequence[str]
) -> bool:
    """Whether the command explains why a case of the baseline did not run. If it does not, the case is gone."""
    if not _chosen(old.name, only):
        return True
    if old.pinned or old.target is None:
        return False
    asked = {load_target(each).name for each in targets}
    # With no target given, a project runs on all of its own, and any other suite on the default one.
    if not asked and Path(suite).suffix != ".toml":
        asked = {each.target for each in results if each.target and not each.pinned}
    return bool(asked) and old.target not in asked


def run_case(case: Case, settings: Settings, old: Result | None) -> tuple[Result, list[Found]]:
    result = _result(case, settings)
    slow = _slow_workloads(found := compare(result, old))
    for _ in range(TIMINGS - 1):
        if slow:
            settings.progress("seems slower; timing it again")
            result = _result(case, replace(settings, fresh=True))
            slow &= _slow_workloads(found := compare(result, old))
    return result, [each for each in found if each.slower_at in (None, *slow)]


def _telling(settings: Settings, where: str) -> Settings:
    return replace(settings, progress=lambda step: settings.progress(f"{where}: {step}"))


def _slow_workloads(found: list[Found]) -> set[str]:
    return {each.slower_at for each in found if each.slower_at}


def _result(case: Case, settings: Settings) -> Result:
    started = time.monotonic()
    settings.progress("starting")
    try:
        result = case.run(settings)
    except UsageError as error:
        # What is wrong with the author would be wrong for every task.
        if case.kind == "task":
            raise
        result = case.result("unknown", without_folders(str(error)))
    return result.model_copy(update={"seconds": round(time.monotonic() - started, 2)})


def _chosen(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _check(cases: list[Case], settings: Settings, baseline: Report | None) -> None:
    if not cases:
        raise UsageError("--only matches no case of the suite. It takes a name, or a pattern such as 'gemm*'.")
    has_tasks = any(case.kind == "task" for case in cases)
    if has_tasks and not settings.agent.get("model"):
        raise UsageError("The suite holds tasks, which need an author. Give --model.")
    if not has_tasks and (settings.agent or settings.samples > 1):
        raise UsageError("The suite holds no task for the agent. Leave out --model and the agent's other options.")
    read_options(effort=settings.effort, **settings.agent)
    if baseline:
        check_baseline(baseline, cases)


def check_baseline(baseline: Report, cases: Sequence[Case]) -> None:
    """One that shares no target with the cases could show no regression."""
    targets = {each.target for each in baseline.results}
    if targets and targets.isdisjoint(case.key[1] for case in cases):
        theirs, ours = (
            ", ".join(sorted({each or "questions" for each in side}))
            for side in (targets, [case.key[1] for case in cases])
        )
        raise UsageError(
            f"The baseline is for {theirs}, and not for {ours}. Give the suite and the target that it was saved with."
        )


def _setting(cases: list[Case], results: list[Result], settings: Settings) -> dict[str, str]:
    setting = {"tilewright": __version__, "tilelang": tilelang_version(), "torch": metadata.version("torch")}
    setting["effort"] = settings.effort
    if devices := {judged.device for each in results for judged in each.judged if judged.device}:
        setting["device"] = ", ".join(sorted(devices))
    if any(case.kind == "task" for case in cases):
        kind, _, _ = (model := settings.agent["model"]).partition(":")
        setting |= {name: str(value) for name, value in settings.agent.items() if name != "base_url"}
        setting |= {"model": kind if kind in ("relay", "replay") else model, "samples": str(settings.samples)}
        setting["prompts"] = prompts()
    return setting
