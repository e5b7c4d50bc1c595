"""The rules that tell a regression from a change and from noise, and the metrics."""

import itertools
import random
from dataclasses import dataclass, field

import pytest

from tilewright.evals.suites.cases import Case, Settings
from tilewright.evals.suites.compare import compare
from tilewright.evals.suites.metrics import metrics, pass_at
from tilewright.evals.suites.report import Judged, Measure, Result
from tilewright.evals.suites.running import run_case
from tilewright.verifier.verdict import Timing


def kernel(time=None, spread=0.01, device="a card", narrowed=None, status="accepted", release="1", at="M=1", **measure):
    timing = time and Timing(microseconds=time, spread=spread)
    judged = Judged(
        status=status,
        evidence="timed" if time else "simulated",
        device=device if time else None,
        narrowed=narrowed or {},
        estimated_by=release,
        measures=[Measure(workload="w", shape=at, time=timing, **measure)] * (status == "accepted"),
    )
    outcome = "passed" if status == "accepted" else "failed"
    return Result(name="k", kind="kernel", outcome=outcome, detail="", judged=[judged])


@pytest.mark.parametrize(
    ("old", "new", "worse", "shown"),
    [
        (kernel(100), kernel(104), False, None),
        (kernel(100), kernel(110), True, "slower at w: 100.0 to 110.0 µs"),
        (kernel(100, 0.05), kernel(110, 0.05), False, None),
        (kernel(100), kernel(80), False, "faster"),
        (kernel(100), kernel(100, at="M=2"), True, "the workload w is not in the baseline"),
        (kernel(100, peers={"p": 50}), kernel(200, peers={"p": 100}), False, "its peers are too"),
        (kernel(100, peers={"p": 50}), kernel(100, peers={"p": 25}), False, None),
        (kernel(100), kernel(200, device="another"), False, "times are not compared"),
        (kernel(100), kernel(), False, "times are not compared"),
        (kernel(registers=32), kernel(registers=40), False, "registers at w: 32 to 40"),
        (kernel(spill_bytes=0), kernel(spill_bytes=8), True, "bytes spilled"),
        (kernel(100, spill_bytes=0), kernel(100, spill_bytes=8), False, "bytes spilled"),
        (kernel(100, 0.8, counted_bytes=100), kernel(130, 0.8, counted_bytes=200), True, "an estimate"),
        (kernel(100, 0.2, counted_bytes=100), kernel(20, 0.2, counted_bytes=200), False, "faster"),
        (kernel(counted_bytes=100), kernel(counted_bytes=105), False, None),
        (kernel(counted_bytes=100), kernel(counted_bytes=200), True, "an estimate"),
        (kernel(modelled_microseconds=5), kernel(modelled_microseconds=6), True, "modelled time"),
        (kernel(modelled_microseconds=5), kernel(modelled_microseconds=6, release="2"), False, "another release"),
        (kernel(counted_bytes=100), kernel(counted_bytes=200, release="2"), True, "an estimate"),
        (kernel(), kernel(narrowed={"K": {"multiple_of": 8}}), True, "DOMAIN narrows"),
        (kernel(narrowed={"K": {"multiple_of": 8}}), kernel(narrowed={"K": {"multiple_of": 16}}), True, "narrows"),
        (kernel(narrowed={"K": {"multiple_of": 8}}), kernel(narrowed={"K": {"multiple_of": 4}}), False, "widens"),
        (kernel(narrowed={"D": [64, 128]}), kernel(narrowed={"D": [64]}), True, "narrows"),
        (kernel(status="rejected"), kernel(), False, "failed before"),
    ],
)
def test_what_counts_as_a_regression(old, new, worse, shown):
    found = compare(new, old)
    assert any(each.worse for each in found) == worse
    assert shown in found[0].reason if shown else found == []


@dataclass(frozen=True)
class Timed(Case):
    times: list = field(default_factory=list)

    def run(self, settings):
        return kernel(self.times.pop(0))


@pytest.mark.parametrize(
    ("times", "worse"), [([100], False), ([150, 101], False), ([150, 150, 100], False), ([150] * 3, True)]
)
def test_a_slower_time_has_to_repeat(times, worse):
    _, found = run_case(Timed("k", times), Settings(), kernel(100))
    assert (any(each.worse for each in found), times) == (worse, [])


def test_pass_at_k_is_the_share_of_subsets_that_hold_a_pass():
    chance = random.Random(0)
    for _ in range(30):
        runs = [chance.random() < 0.3 for _ in range(chance.randint(1, 8))]
        subsets = list(itertools.combinations(runs, k := chance.randint(1, len(runs))))
        assert pass_at(k, len(runs), sum(runs)) == pytest.approx(sum(map(any, subsets)) / len(subsets))


def test_fast_p_counts_wrong_kernels_as_slow():
    found = metrics([kernel(1, speedup=2.5), kernel(1, speedup=1.1), kernel(1, speedup=0.6), kernel(status="rejected")])
    assert [found[f"fast_{p}"] for p in (0.5, 1, 2)] == [0.75, 0.5, 0.25]
    assert "fast_1" not in metrics([kernel()])
