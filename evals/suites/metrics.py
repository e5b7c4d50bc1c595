"""A suite's figures."""

from collections.abc import Sequence
from math import comb
from statistics import mean

from tilewright.evals.retrieval import FIRST
from tilewright.evals.suites.report import Judged, Result

_KS = (1, 2, 5, 10)
_SPEEDUPS = (0.5, 0.8, 1, 2)


def pass_at(k: int, samples: int, passed: int) -> float:
    """The chance that k samples hold a pass, estimated without bias (Chen et al. 2021, arXiv:2107.03374)."""
    return 1 - comb(samples - passed, k) / comb(samples, k)


def metrics(results: Sequence[Result]) -> dict[str, float]:
    found: dict[str, float] = {"cases": len(results)}
    found |= {outcome: sum(each.outcome == outcome for each in results) for outcome in ("passed", "failed", "unknown")}
    known = [each for each in results if each.outcome != "unknown"]
    if questions := [each for each in known if each.kind == "question"]:
        found[f"recall@{FIRST}"] = mean(each.outcome == "passed" for each in questions)
    if tasks := [each.judged for each in known if each.kind == "task"]:
        found |= _of_the_agent(tasks)
    # A fault that was caught, as it should be, is no kernel to be fast.
    kernels = [
        j for each in known for j in each.judged if each.outcome == "failed" or each.kind == "task" or j.measures
    ]
    if any(each.speedup for each in kernels):
        # KernelBench's fast_p: the share of all kernels that are right and more than p times as fast as their peer.
        found |= {f"fast_{p:g}": mean(_speedup(each) > p for each in kernels) for p in _SPEEDUPS}
    return {name: round(float(value), 3) for name, value in found.items()}


def _speedup(judged: Judged) -> float:
    return (judged.speedup or 0) if judged.status == "accepted" else 0


def _of_the_agent(tasks: Sequence[Sequence[Judged]]) -> dict[str, float]:
    fewest, runs = min(map(len, tasks)), [run for task in tasks for run in task]
    found = {
        f"pass@{k}": mean(pass_at(k, len(task), sum(run.status == "accepted" for run in task)) for task in tasks)
        for k in sorted({*(k for k in _KS if k <= fewest), fewest})
    }
    accepted = [run.first_accepted or 0 for run in runs if run.status == "accepted"]
    found["first_attempt"] = sum(attempt <= 1 for attempt in accepted) / len(runs)
    found |= {"attempts_to_accept": mean(accepted)} if accepted else {}
    found["attempts"] = mean(run.attempts or 0 for run in runs)
    return found | {"tokens": round(mean(run.tokens or 0 for run in runs))}
