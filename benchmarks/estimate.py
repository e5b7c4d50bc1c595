"""How well the estimate, which needs no GPU, ranks schedules against their real times, and what pruning by it loses.

python benchmarks/estimate.py record times.json gemm softmax    # on a GPU: times schedules of the library's kernels
python benchmarks/estimate.py report times.json                 # anywhere
python benchmarks/estimate.py fit times.json --bandwidth 4800   # prints the `Costs` that suit these times best
"""

import argparse
import itertools
import json
import math
import random
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.files import write_atomically
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels import library
from tilewright.kernels.pruning import shortlist
from tilewright.verifier.backends import backend_for
from tilewright.verifier.builds import Builds
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.performance.analysis import Analysis, analyse
from tilewright.verifier.performance.estimate import Costs
from tilewright.verifier.survey import declarations, survey

# A group says something about ranking if it has this many schedules, and their times differ by this factor.
LEAST_GROUP, LEAST_RANGE = 3, 1.1
# These are the hardware's own rates. Fitting them would suit the times, and blame the wrong limit.
NOT_FITTED = ("special_instruction", "cache_pass", "cache_byte", "warpgroup_matrix_share")


@dataclass
class Timed:
    # What competes: one kernel file at one workload.
    group: tuple[object, ...]
    microseconds: float
    analysis: Analysis | None

    def estimate(self, costs: Costs | None = None) -> float | None:
        return self.analysis.microseconds(costs) if self.analysis and not self.analysis.guessed else None


def record(names: list[str], target: Target, most: int, workloads: int | None) -> list[dict[str, object]]:
    rows = []
    for contract in map(load_contract, names):
        space = declarations(path := library.find(contract, target)).space
        every = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
        drawn = random.Random(0).sample(every, min(most, len(every)))
        for trial in survey(path, contract, target, drawn, contract.workloads[:workloads]):
            if trial.time and not trial.finding:
                where = {"contract": contract.name, "file": str(path), "workload": trial.workload}
                rows.append(where | {"schedule": trial.schedule, "microseconds": trial.time.microseconds})
    return rows


def lowered(rows: list[dict], target: Target) -> list[Timed]:
    """As the tuner sees them: lowered, with no report from the compiler."""
    found = []
    with Builds(backend_for(target), link=False) as builds:
        for row in rows:
            contract = load_contract(row["contract"])
            shape = next(each.shape for each in contract.workloads if each.name == row["workload"])
            program = Candidate(KernelFile(row["file"]), contract, target, row["schedule"]).program(shape)
            analysis = analyse(contract, shape, program, builds.get(program))
            found.append(Timed((row["file"], row["workload"]), row["microseconds"], analysis))
    return found


def grouped(timed: list[Timed]) -> list[list[Timed]]:
    groups = defaultdict(list)
    for each in timed:
        groups[each.group].append(each)
    return list(groups.values())


def rank_correlation(first: list[float], second: list[float]) -> float:
    """Spearman's, with ties at their mean rank. A constant estimate ranks nothing, and scores 0."""
    ranks = [[sum(np.sign(value - other) for other in side) for value in side] for side in (first, second)]
    return float(np.corrcoef(ranks)[0, 1]) if all(map(any, ranks)) else 0.0


def report(timed: list[Timed]) -> dict[str, object]:
    known = [each for each in timed if each.estimate()]
    errors = [abs(math.log(each.estimate() / each.microseconds)) for each in known]
    correlations, losses, chance, kept = [], [], [], []
    for group in grouped(known):
        real, estimates = [each.microseconds for each in group], [each.estimate() for each in group]
        if len(group) < LEAST_GROUP or max(real) < LEAST_RANGE * min(real):
            continue
        correlations.append(rank_correlation(real, estimates))
        # Without the tuner's least count, which would keep small groups whole.
        kept.append(len(places := shortlist(estimates, least=1)) / len(group))
        losses.append(min(real[place] for place in places) / min(real) - 1)
        draws = random.Random(0)
        chance.append(np.mean([min(draws.sample(real, len(places))) for _ in range(200)]) / min(real) - 1)
    figures = {
        "median error factor": math.exp(np.median(errors)),
        "90th percentile error factor": math.exp(np.quantile(errors, 0.9)),
        "mean rank correlation": np.mean(correlations),
        "median rank correlation": np.median(correlations),
        "share kept by pruning": np.mean(kept),
        "mean time lost by pruning": np.mean(losses),
        "most time lost by pruning": max(losses),
        "mean time lost by keeping as many at random": np.mean(chance),
    }
    counts = {"timed": len(timed), "estimated": len(known), "groups": len(correlations)}
    return counts | {name: round(float(value), 3) for name, value in figures.items()}


def fit(timed: list[Timed], start: Costs, sweeps: int = 6) -> Costs:
    """A search along one cost at a time. Errors within a group count most, and each cost is held near its start."""
    groups = grouped([each for each in timed if each.estimate()])

    def loss(costs: Costs) -> float:
        errors = [np.log([each.estimate(costs) / each.microseconds for each in group]) for group in groups]
        drift = sum(math.log(value / getattr(start, name)) ** 2 for name, value in asdict(costs).items())
        return sum(np.abs(each).sum() + 2 * np.abs(each - each.mean()).sum() for each in errors) + drift

    best, least = start, loss(start)
    for sweep, name in itertools.product(range(sweeps), [each for each in asdict(start) if each not in NOT_FITTED]):
        for step in (1 + 0.5 / (sweep + 1), 1 / (1 + 0.5 / (sweep + 1))):
            value = float(f"{getattr(best, name) * step:.3g}")
            tried = replace(best, **{name: min(value, 1) if name.endswith("share") else value})
            if (found := loss(tried)) < least:
                best, least = tried, found
                break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "report", "fit"])
    parser.add_argument("times", type=Path)
    parser.add_argument("contracts", nargs="*")
    parser.add_argument("--target", default="cuda:sm_90a")
    parser.add_argument("--schedules", type=int, default=24, help="How many to draw from each kernel's SPACE.")
    parser.add_argument("--workloads", type=int, help="Time only so many of each contract's workloads.")
    parser.add_argument("--bandwidth", type=float, help="The card's GB/s, if it is not the target's usual one.")
    asked = parser.parse_args()
    target = load_target(asked.target)
    if asked.action == "record":
        if not (rows := record(asked.contracts, target, asked.schedules, asked.workloads)):
            parser.error(f"Nothing was timed. Name contracts, on a machine with a {target.name} device.")
        write_atomically(asked.times, json.dumps({"format": 1, "times": rows}, indent=1))
        return
    if asked.bandwidth:
        peak = target.peak.model_copy(update={"gigabytes_per_second": asked.bandwidth})
        target = target.model_copy(update={"peak": peak})
    timed = lowered(json.loads(asked.times.read_text())["times"], target)
    print(fit(timed, Costs()) if asked.action == "fit" else json.dumps(report(timed), indent=1))


if __name__ == "__main__":
    main()
