"""The choices, the store and the fallback. Only the device and its timings are scripted; the verifier is real."""

import math
from types import SimpleNamespace

import pytest

from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Workload
from tilewright.kernels import tune as tuner
from tilewright.kernels.bench import bench
from tilewright.kernels.pruning import shortlist
from tilewright.kernels.tune import stored_rows, tune
from tilewright.verifier import store, workers
from tilewright.verifier.survey import Trial
from tilewright.verifier.verdict import Timing

TARGET = "cuda:sm_90a"
WORKLOADS = [Workload(name="small", dims={"M": 4, "N": 512})]
# With width=512, the kernel leaves the second half of each tile unwritten.
KERNEL = """
import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"width": [128, 256, 512]}
DOMAIN = {"N": {"max": 512}, "M": {"max": 8}, "dtype": ["bfloat16"]}


def build(M, N, dtype, width=128):
    done = min(width, 256)

    @T.prim_func
    def main(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, width), threads=128) as (row, piece):
            for j in T.Parallel(done):
                if piece * width + j < N:
                    gate = T.cast(x[row, piece * width + j], "float32")
                    y[row, piece * width + j] = x[row, N + piece * width + j] * (gate / (1 + T.exp(-gate)))

    return main
"""


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tuner, "local_device", lambda: None)
    (tmp_path / "kernel.py").write_text(KERNEL)
    return tmp_path / "kernel.py"


@pytest.fixture
def scripted(monkeypatch):
    """Installs a device on which each width takes the given time. Returns the schedules that get timed."""

    def install(times, spread=0.01, name="scripted card"):
        timed = []

        def survey(path, contract, target, schedules, workloads, wanted):
            timed.extend(schedules)
            return [
                Trial(
                    schedule=schedule,
                    workload=each.name,
                    shape=each.shape,
                    time=Timing(microseconds=times[schedule.get("width", 128)], spread=spread),
                    launches=[],
                    finding=None,
                )
                for schedule in schedules
                for each in workloads
                if wanted(schedule, each)
            ]

        monkeypatch.setattr(tuner, "survey", survey)
        monkeypatch.setattr(tuner, "local_device", lambda: SimpleNamespace(name=name, target=TARGET))
        return timed

    return install


def tuned(kernel, **options):
    return tune(kernel, "swiglu", TARGET, workloads=WORKLOADS, **options)


def test_with_no_device_nothing_is_timed_or_stored(kernel):
    tuning = tuned(kernel)
    assert [(choice.origin, choice.schedule, choice.result) for choice in tuning.choices] == [
        ("file", {"width": 128}, None)
    ]
    assert "nothing was timed" in tuning.notes[0]
    assert not (store.home() / "tuning").exists()


def test_a_fast_wrong_schedule_gives_way_and_the_winner_is_reused(kernel, scripted, monkeypatch):
    timed = scripted({128: 10, 256: 8, 512: 1})
    tuning = tuned(kernel)
    rows = [({"M": 4, "N": 512, "dtype": "bfloat16"}, {"width": 256})]
    assert (tuning.rows, tuning.verdict.status) == (rows, "accepted")
    assert "{'width': 512} was refused" in tuning.notes[0]

    assert (tuned(kernel).choices[0].origin, len(timed)) == ("stored", 3)
    scripted({}, name="another card")
    assert stored_rows(kernel, "swiglu", TARGET) == []

    monkeypatch.setattr(tuner, "local_device", lambda: None)
    assert tuned(kernel).rows == rows
    report = bench(["swiglu"], TARGET, kernel=kernel, workloads=WORKLOADS)
    (benched,) = report.kernels
    assert (benched.status, benched.tuned) == ("accepted", rows)
    assert (report.kind == "estimate") == (benched.profile.workloads[0].time is None) == (not report.means)

    kernel.write_text(KERNEL + "# edited\n")
    assert stored_rows(kernel, "swiglu", TARGET) == []


@pytest.mark.parametrize(("time", "spread"), [(9.9, 0.0), (9.5, 0.1)])
def test_a_gain_inside_the_noise_keeps_the_default(kernel, scripted, time, spread):
    scripted({128: 10, 256: time, 512: 20}, spread)
    tuning = tuned(kernel)
    assert (tuning.rows, tuning.choices[0].origin, tuning.choices[0].schedule) == ([], "measured", {"width": 128})


def test_a_search_cut_short_or_a_damaged_result_is_run_again(kernel, scripted, monkeypatch):
    timed = scripted({128: 10, 256: 20, 512: 20})
    monkeypatch.setattr(tuner, "_BATCH", 1)
    assert tuned(kernel, budget_seconds=1e-9).notes == ["The budget ran out after 1 of 3 schedules."]
    assert timed == [{}]
    assert tuned(kernel).choices[0].result.tried == 3
    (file,) = (store.home() / "tuning").rglob("*.json")
    file.write_text("{")
    assert tuned(kernel).choices[0].origin == "measured"


@pytest.mark.sweep
def test_the_estimate_spares_the_device_the_hopeless_schedules(kernel, scripted):
    widths = [2, 4, 8, 16, 32, 64, 96, 128, 160, 192, 224, 256]
    kernel.write_text(KERNEL.replace("[128, 256, 512]", str(widths)).replace('"max": 8', '"max": 8192'))
    timed, tall = scripted(dict.fromkeys(widths, 10)), [Workload(name="tall", dims={"M": 8192, "N": 512})]
    (choice,) = tune(kernel, "swiglu", TARGET, workloads=tall).choices
    assert set(widths) - {each.get("width", 128) for each in timed} == {2, 4, 8}
    assert (choice.result.tried, choice.result.pruned) == (9, 3)
    assert tune(kernel, "swiglu", TARGET, workloads=tall, exhaustive=True).choices[0].result.tried == 12


def test_a_batch_that_no_worker_finishes_costs_only_itself(kernel, scripted, monkeypatch):
    scripted({128: 10, 512: 20})
    survey = tuner.survey

    def deadly(path, contract, target, schedules, *rest):
        if {"width": 256} in schedules:
            raise workers.GaveUp("Its worker died.")
        return survey(path, contract, target, schedules, *rest)

    monkeypatch.setattr(tuner, "survey", deadly)
    monkeypatch.setattr(tuner, "_BATCH", 1)
    tuning = tuned(kernel, budget_seconds=600)
    assert (tuning.choices[0].result.tried, tuning.choices[0].result.complete) == (2, False)
    assert tuning.notes == ["A batch of 1 schedules was not timed. Its worker died."]


def test_a_shortlist_keeps_ties_and_the_unknown():
    assert shortlist([30.0, None, 10.0, math.inf, 10.1, 20.0], least=1) == [2, 4, 1]
    assert shortlist([math.inf, None]) == [1]
    assert len(shortlist([10.0] * 30)) == 30


def test_bad_requests_are_usage_errors(kernel):
    with pytest.raises(UsageError, match="budget"):
        tuned(kernel, budget_seconds=0)
    with pytest.raises(UsageError, match="Cannot read the kernel"):
        tuned(kernel.with_name("missing.py"))
    with pytest.raises(UsageError, match="Name one"):
        bench([], TARGET, kernel=kernel)


def test_a_rejected_kernel_gets_no_figures(kernel):
    kernel.write_text(KERNEL.replace("width=128", "width=512"))
    (benched,) = bench(["swiglu"], TARGET, kernel=kernel, workloads=WORKLOADS).kernels
    assert (benched.status, benched.profile) == ("rejected", None)
