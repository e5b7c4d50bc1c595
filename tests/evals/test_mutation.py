from dataclasses import replace

import pytest
import torch

from tilewright.contracts.case import Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.evals.mutation import trials, usual_rule
from tilewright.evals.mutation.equivalence import first_difference, same_outputs
from tilewright.evals.mutation.mutants import Change, mutants_of, right_kernels
from tilewright.evals.mutation.results import Results, Row
from tilewright.evals.mutation.score import as_text, score
from tilewright.evals.mutation.study import Study, run
from tilewright.verifier.program import Allocation

TARGET = "cuda:sm_90a"
CHANGE = Change(operator="drop-statement", line=3, before="T.clear(acc)", after="pass")
KERNELS = {each.kernel: each for each in right_kernels()}


def row(name, phase, status, change=CHANGE, **more):
    return Row(id=name, phase=phase, status=status, target=TARGET, change=change, **more)


def test_scoring():
    report = score(
        [
            row("right", "simulate", "accepted", None),
            row("right", "device", "accepted", None, stage="run", usual_passes=True),
            row("wrong", "simulate", "rejected", code="wrong-value"),
            row("wrong", "device", "rejected", stage="run", usual_passes=True),
            row("hidden", "simulate", "rejected", code="race"),
            row("hidden", "device", "accepted", stage="run", usual_passes=True),
            row("unbuilt", "simulate", "rejected", code="lowering-error"),
            row("unbuilt", "device", "rejected", stage="lower", usual_passes=False),
            row("unrun", "simulate", "rejected", code="race"),
            row("unrun", "device", "error"),
            row("same", "simulate", "accepted", same="identical-code"),
            row("escaped", "simulate", "accepted", same="identical-outputs"),
            row("escaped", "device", "rejected", stage="run", usual_passes=True),
            row("unknown", "simulate", "accepted"),
            row("gap", "simulate", "inconclusive"),
            row("broken", "simulate", "untraced"),
        ]
    )
    assert (report.mutants_that_trace, report.mutants_that_do_not, report.refused) == (8, 1, 4)
    assert report.refused_by_code == {"race": 2, "wrong-value": 1, "lowering-error": 1}
    assert str(report.refused_by_operator["drop-statement"]) == "4 of 8"
    harmless = {each.row.id: each.harmless_by for each in report.survivors}
    assert harmless == {"same": ["identical-code"], "escaped": [], "unknown": []}
    assert (str(report.usual_passes_refused), str(report.usual_passes_wrong_on_gpu)) == ("2 of 3", "1 of 1")
    assert (str(report.agreeing), str(report.agreeing_where_run)) == ("3 of 5", "2 of 4")
    assert report.agreement == {"accepted": {"accepted": 1, "rejected": 1}, "rejected": {"rejected": 2, "accepted": 1}}
    assert [each.on_gpu.id for each in report.disagreements] == ["hidden", "escaped"]
    assert [each.id for each in (*report.inconclusive, *report.errors)] == ["gap", "unrun"]
    assert "Survivors: 3, of which 2 not shown harmless" in as_text(report)


def test_without_a_device_its_figures_are_not_measured():
    text = as_text(score([row("right", "simulate", "accepted", None), row("wrong", "simulate", "rejected")]))
    assert "with no GPU: 1 of 1; on the GPU: not measured; by the usual rule: not measured" in text
    assert "of the refused mutants: not measured" in text


def test_results_outlast_a_killed_run_and_spare_other_files(tmp_path):
    Results(path := tmp_path / "out.jsonl", TARGET).add(row("a", "simulate", "error"))
    path.write_text(path.read_text() + '{"status":"acc')
    Results(path, TARGET).add(last := row("a", "simulate", "rejected"))
    assert list(Results(path, TARGET).rows.values()) == [last]
    assert not Results(path, "cuda:sm_80").rows
    path.write_text("my notes\n")
    with pytest.raises(UsageError):
        Results(path, TARGET)


def test_the_device_gets_right_kernels_survivors_and_the_first_refused(tmp_path):
    kernel, results = KERNELS["swiglu/tiles"], Results(tmp_path / "out.jsonl", TARGET)
    mutants = mutants_of(kernel)[:5]
    for mutant, status in zip(mutants, ["untraced", "rejected", "rejected", "accepted"], strict=False):
        results.add(row(mutant.id, "simulate", status))
    jobs = Study([kernel], mutants, {"device"}, refused_on_device=1).jobs(results)
    assert [subject for subject, _ in jobs] == [kernel, mutants[3], mutants[1]]


@pytest.mark.parametrize(("scale", "verdict"), [(1.0, True), (0.0, True), (50.0, False), (torch.nan, False)])
def test_the_usual_rule_sees_only_gross_errors_in_a_softmax(scale, verdict):
    shape = Shape(dims={"M": 4, "N": 1024}, dtype="float16")
    tensors = [Allocation(name=name, dtype="float16", sizes=(4, 1024)) for name in "xy"]

    def kernel(x, y):
        y.copy_(x.float().softmax(1) * scale)

    assert usual_rule.passes(load_contract("softmax"), shape, kernel, tensors, "cpu") is verdict


def test_the_simulate_phase_refuses_real_mutants_and_resumes(tmp_path):
    kernel = KERNELS["swiglu/sign_branches"]
    mutants = [each for each in mutants_of(kernel) if each.change.operator in ("swap-function", "remove-mask")]
    broken = replace(mutants[0], source=kernel.source.replace("T.abs", "T.no_such_function"))
    study, path, told = Study([], [*mutants, broken], {"simulate"}, 0), tmp_path / "out.jsonl", []
    for _ in range(2):
        assert run(study, Results(path, TARGET), workers=1, seconds=None, tell=told.append) == 0
    assert [each.status for each in told] == ["rejected", "rejected", "untraced"]
    assert all(each.case and each.stage == "simulate" for each in told[:2])
    assert score(list(Results(path, TARGET).rows.values())).refused_by_code == {"wrong-value": 2}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("col += threads", "col += threads * 1", "identical-code"),
        ("if gate < 0", "if gate <= 0", "identical-outputs"),
    ],
)
def test_a_survivor_is_compared_with_its_original(old, new, same):
    kernel = KERNELS["swiglu/sign_branches"]
    found = trials.without_device(replace(kernel, source=kernel.source.replace(old, new), change=CHANGE), TARGET)
    assert (found.status, found.same) == ("accepted", same)
    assert (found.differs_at is None) == (same == "identical-code")


@pytest.mark.sweep
def test_a_smaller_grid_or_another_function_is_not_taken_for_the_same(tmp_path):
    kernel, shape = KERNELS["swiglu/sign_branches"], Shape(dims={"M": 5, "N": 11}, dtype="float16")
    original, path = trials._open(kernel.original, "swiglu", TARGET), tmp_path / "mutant.py"
    for old, new in [("T.Kernel(M,", "T.Kernel(M - 1,"), ("T.exp(", "T.exp2(")]:
        path.write_text(kernel.source.replace(old, new))
        mutant = trials._open(path, "swiglu", TARGET)
        assert first_difference(original, mutant, [shape]) == shape
        assert not same_outputs(original, mutant, shape)
