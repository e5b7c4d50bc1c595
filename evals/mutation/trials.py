"""One kernel's part in the mutation study: its verdict with no GPU, and its verdict from the GPU alone."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.targets import load_target
from tilewright.evals.mutation import usual_rule
from tilewright.evals.mutation.equivalence import first_difference, same_outputs
from tilewright.evals.mutation.mutants import Subject
from tilewright.evals.mutation.results import Judgement
from tilewright.verifier.backends import backend_for
from tilewright.verifier.builds import Builds
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.device import stage as device_stage
from tilewright.verifier.devices import local_device
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.pipeline import verify
from tilewright.verifier.program import Program
from tilewright.verifier.record import EFFORTS, Record
from tilewright.verifier.simulation import expected_cost


class _Unchecked(Examination):
    """Makes no static check, so that a refusal is the compiler's or the device's own."""

    def program(self, shape: Shape) -> Program:
        with self.record.stage("trace"):
            return self.candidate.program(shape)


def _open(path: Path, contract_name: str, target_name: str, link: bool = False) -> Examination:
    contract, target = load_contract(contract_name), load_target(target_name)
    candidate = Candidate(KernelFile(path), contract, target, None)
    domain, builds = Domain(contract, target, candidate.declared.domain), Builds(backend_for(target), link)
    return _Unchecked(candidate, domain, builds, EFFORTS["default"], Record(), lambda message: None)


# A right kernel is traced and lowered once in each worker, however many of its mutants come there.
_original = cache(_open)


@contextmanager
def _written(subject: Subject) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        (path := Path(folder) / subject.original.name).write_text(subject.source, "utf-8")
        yield path


def _shapes(original: Examination) -> list[Shape]:
    """Several ragged tiles in the other dtype and attributes, a small odd shape, and the middle workload."""
    domain, quick = original.domain, original.plan.quick()
    ragged = domain.shape(quick[-1].shape.dims, domain.turns - 1)
    workloads = sorted((each.shape for each in domain.workloads), key=lambda s: expected_cost(domain.contract, s))
    return [ragged, quick[0].shape, *workloads[len(workloads) // 2 :][:1]]


def without_device(subject: Subject, target: str) -> Judgement:
    with _written(subject) as path:
        verdict = verify(path, subject.contract, target, device=False)
        if verdict.status != "accepted":
            finding = next(each for each in verdict.findings if each.severity != "warning")
            stage = next((stage for stage, outcome in verdict.stages.items() if outcome == "failed"), None)
            example = finding.counterexample
            return Judgement(
                status="untraced" if subject.change and finding.code == "python-error" else verdict.status,
                code=finding.code,
                stage=stage,
                message=finding.message,
                case=example.case(example.values, example.seed) if example else None,
            )
        if subject.change is None:
            return Judgement(status="accepted")
        original, mutant = _original(subject.original, subject.contract, target), _open(path, subject.contract, target)
        shapes = [*_shapes(original), *(each.shape for each in verdict.shapes if each.lowered)]
        if (shape := first_difference(original, mutant, shapes)) is None:
            return Judgement(status="accepted", same="identical-code")
        same = same_outputs(original, mutant, shape)
        return Judgement(status="accepted", same="identical-outputs" if same else None, differs_at=shape)


def on_device(subject: Subject, target: str, earlier: Judgement | None) -> Judgement:
    """`earlier`, the verdict with no GPU, adds its counterexample, or a shape whose code the mutation changes."""
    original, device = _original(subject.original, subject.contract, target), local_device()
    aligned, shapes, kinds = usual_rule.usual_shape(original.domain), _shapes(original), original.kinds

    def cases(*shapes: Shape | None) -> list[Case]:
        return [shape.case(kind) for shape in dict.fromkeys(shapes) if shape for kind in kinds]

    # Each round costs a process on the device, and each new shape a compilation, which an early failure saves.
    if earlier and earlier.status != "accepted" and earlier.case:
        rounds = [cases(aligned), [earlier.case], cases(*shapes[:2])]
    else:
        rounds = [cases(aligned, *shapes, earlier.differs_at if earlier else None)]
    with _written(subject) as path:
        examination = _open(path, subject.contract, target, link=True)
        with examination.builds:
            judgement = _judged(examination, rounds)
            judgement.usual_passes, judgement.usual_note = _usual(examination, aligned)
    judgement.device = device.name if device else None
    return judgement


def _judged(examination: Examination, rounds: Sequence[Sequence[Case]]) -> Judgement:
    record = examination.record
    try:
        for cases in rounds:
            device_stage.run(examination, cases)
            if reason := record.skipped.get("compile") or record.skipped.get("run"):
                return Judgement(status="error", message=reason)
    except Fault as fault:
        return Judgement(
            status="rejected" if fault.severity == "error" else "inconclusive",
            code=fault.code,
            stage=record.stage_of.get(fault),
            message=fault.message,
            case=fault.case,
        )
    return Judgement(status="accepted", stage="run")


def _usual(examination: Examination, shape: Shape) -> tuple[bool | None, str | None]:
    try:
        program = examination.program(shape)
        artifact = examination.builds.get(program, compile=True)
    except Fault as fault:
        return False if fault.severity == "error" else None, fault.code
    if artifact.library is None:
        return None, artifact.no_toolchain
    contract = examination.contract
    return usual_rule.measure(contract, shape, artifact.library, program.allocations(contract, shape))
