"""Resuming, the budget and the report. The verdicts are real, and quick because each kernel is refused at once."""

from xml.etree import ElementTree

import pytest

from tilewright.contracts.case import Shape
from tilewright.contracts.errors import UsageError
from tilewright.kernels import library
from tilewright.kernels.bench import JSON, TABLE, bench
from tilewright.kernels.bench_report import Bench, Benched, markdown
from tilewright.kernels.roofline_plot import roofline_svg
from tilewright.verifier.verdict import Profile, Timing, WorkloadProfile

TARGET, NAMES = "cuda:sm_80", ["softmax", "swiglu"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(library, "find", lambda contract, target, flag: tmp_path / f"{contract.name}.py")
    for name in NAMES:
        (tmp_path / f"{name}.py").write_text("def build(): pass\n")
    return tmp_path


def verified(**options):
    steps = []
    report = bench(NAMES, TARGET, progress=steps.append, **options)
    return report, sorted({step.partition(":")[0] for step in steps})


def test_a_run_that_the_budget_cut_short_goes_on_and_a_finished_one_starts_again(files):
    report, names = verified(budget_seconds=1e-9)
    assert (names, report.pending) == (["softmax"], ["swiglu"])
    report, names = verified()
    assert (names, report.pending, len(report.kernels)) == (["swiglu"], [], 2)
    assert verified()[1] == NAMES


def test_a_folder_keeps_results_until_their_kernel_changes(files):
    first, _ = verified(out=files / "out")
    assert verified(out=files / "out") == (first, [])
    (files / "swiglu.py").write_text("def build(): return 1\n")
    report, names = verified(out=files / "out")
    assert names == ["swiglu"]
    assert Bench.model_validate_json((files / "out" / JSON).read_text()) == report
    assert "rejected: no figures" in (files / "out" / TABLE).read_text()

    assert len(bench(["softmax"], TARGET, out=files / "out").kernels) == 2
    (files / "swiglu.py").write_text("def build(): return 2\n")
    assert [each.contract for each in bench(["softmax"], TARGET, out=files / "out").kernels] == ["softmax"]

    with pytest.raises(UsageError, match="would overwrite"):
        bench(NAMES, "cuda:sm_86", out=files / "out")


@pytest.mark.sweep
def test_processes_side_by_side_give_the_same_verdicts(files):
    alone, together = (bench(NAMES, TARGET, jobs=jobs).kernels for jobs in (1, 2))
    assert [(each.key, each.findings) for each in alone] == [(each.key, each.findings) for each in together]


def test_each_kind_of_peer_has_its_own_mean_and_names_stay_text():
    def workload(**peers):
        times = {name: Timing(microseconds=time, spread=0) for name, time in (peers | {"own": 10}).items()}
        shape = Shape(dims={"M": 1}, dtype="float16")
        return WorkloadProfile(workload="a|b", shape=shape, flops=99, bytes=9, time=times.pop("own"), peers=times)

    workloads = [workload(blas=10, fused=40), workload(fused=90, PyTorch=200)]
    profile = Profile(kind="measured", ceiling_gigabytes_per_second=3000, ceiling_tflops=800, workloads=workloads)
    facts = {"kernel": "k.py", "key": "", "status": "accepted", "evidence": "timed", "findings": [], "tuned": []}
    kinds = {"blas": "vendor", "fused": "compiled"}
    kernel = Benched(contract="<b>$x$", peer_kinds=kinds, profile=profile, seconds=1, **facts)
    report = Bench(target=TARGET, device="a card", kernels=[kernel], pending=[])

    means = {kind: (mean.geometric_mean, mean.lowest, mean.workloads) for kind, mean in report.means.items()}
    assert means == {"any": (3, 1, 2), "vendor": (1, 1, 1), "compiled": (6, 4, 2), "eager": (20, 20, 1)}
    assert r"| \<b>$x$ | a\|b | 10.0 |" in markdown(report)
    assert "<b>$x$" in "".join(ElementTree.fromstring(roofline_svg(report)).itertext())
