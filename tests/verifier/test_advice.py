"""The profile's advice and estimate, on real lowered code."""

from pathlib import Path

import numpy as np
import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.backends import backend_for
from tilewright.verifier.builds import Builds
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.performance.advice import advise
from tilewright.verifier.performance.analysis import analyse
from tilewright.verifier.performance.lanes import bank_passes
from tilewright.verifier.pipeline import verify
from tilewright.verifier.report import as_text, profile_text
from tilewright.verifier.verdict import Estimate, Profile, Resources, WorkloadProfile

TARGET = load_target("cuda:sm_90a")
SLOW = Path(__file__).with_name("slow_kernels.py").read_text()
SWEEP = pytest.mark.sweep


def analysed(path, name):
    contract = load_contract(name)
    shape = contract.workloads[0].shape
    program = Candidate(KernelFile(path), contract, TARGET, None).program(shape)
    with Builds(backend_for(TARGET), link=False) as builds:
        analysis = analyse(contract, shape, program, builds.get(program))
    return analysis, advise(contract, shape, analysis, str(path))


def slow(folder, build, code):
    """The file, and the line that is to blame."""
    (path := folder / "k.py").write_text(f"{SLOW}\nbuild = {build}\n")
    return path, SLOW[: SLOW.index(f"# {code}\n")].count("\n") + 1


@pytest.mark.parametrize(
    ("build", "name", "code"),
    [
        ("by_columns", "swiglu", "uncoalesced-access"),
        ("down_a_shared_tile", "swiglu", "bank-conflicts"),
        pytest.param("by_elements", "swiglu", "narrow-access", marks=SWEEP),
        pytest.param("in_one_block", "swiglu", "few-blocks", marks=SWEEP),
        pytest.param("in_three_passes", "softmax", "repeated-traffic", marks=SWEEP),
        pytest.param("with_scalar_products", "gemm", "no-tensor-cores", marks=SWEEP),
        pytest.param("with_a_huge_accumulator", "gemm", "spills", marks=SWEEP),
        pytest.param("on_every_thread", "swiglu", "replicated-tile", marks=SWEEP),
        pytest.param("on_one_thread", "swiglu", "one-thread-tile", marks=SWEEP),
    ],
)
def test_the_first_advice_names_the_cause_and_its_line(tmp_path, build, name, code):
    path, line = slow(tmp_path, build, code)
    _, advice = analysed(path, name)
    assert advice[0].code == code
    assert line in [each.line for each in advice if each.code == code]
    assert (Path(__file__).parents[2] / f"knowledge/cards/{advice[0].card}.md").is_file()


@SWEEP
@pytest.mark.parametrize("name", ["swiglu", "gemm"])
def test_a_fast_kernel_gets_no_advice_and_its_work_is_counted(name):
    analysis, advice = analysed(library.find(name, TARGET), name)
    contract, works = load_contract(name), [work for _, _, work in analysis.launches]
    assert advice == []
    if contract.matrix_units:
        counted = sum(work.warpgroup_matrix_flops * work.blocks for work in works)
        assert counted == pytest.approx(contract.flops_at(contract.workloads[0]), rel=0.1)
    else:
        counted = sum(work.cost("global") * work.blocks for work in works)
        assert counted == pytest.approx(contract.bytes_at(contract.workloads[0]), rel=0.1)


@SWEEP
def test_a_tile_on_one_thread_is_a_warning_in_the_verdict(tmp_path):
    path, line = slow(tmp_path, "on_one_thread", "one-thread-tile")
    verdict = verify(path, "swiglu", TARGET, workloads=load_contract("swiglu").workloads[:1], device=False)
    assert verdict.status == "accepted"
    assert ("one-thread-tile", line) in [(each.code, each.line) for each in verdict.findings]
    (workload,) = verdict.profile.workloads
    assert workload.estimate.microseconds > 2 * workload.roofline_microseconds
    assert f"what to try next\n  one-thread-tile at line {line}" in as_text(verdict)


@pytest.mark.parametrize(
    ("stride", "width", "passes"),
    [
        (4, 4, (1, 1)),
        (0, 4, (1, 1)),
        (2, 2, (1, 1)),
        (8, 4, (2, 1)),
        (128, 4, (32, 1)),
        (132, 4, (1, 1)),
        (16, 16, (4, 4)),
        (128, 16, (32, 4)),
    ],
)
def test_bank_conflicts_follow_the_programming_guide(stride, width, passes):
    assert bank_passes(np.arange(32) * stride, np.ones(32, bool), width) == passes


def test_a_tiny_workload_is_not_rounded_to_nothing():
    tiny = WorkloadProfile(
        workload="tiny",
        shape=load_contract("swiglu").workloads[0].shape,
        flops=1,
        bytes=1,
        bound_by="memory",
        roofline_microseconds=0.01,
        estimate=Estimate(microseconds=4, limited_by="launching", limits={}),
        launches=[Resources(threads=32, shared_bytes=0, grid=(1, 1))],
    )
    text = profile_text(Profile(kind="estimate", workloads=[tiny]))
    assert all(words in text for words in ("at best under 0.1 µs", "under 1% of that speed", "1 block of 32 threads"))
