"""The slow operations, as a worker runs them. Paths have been checked, and `say` reports a step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilewright import api
from tilewright.agent.delivery import deliver
from tilewright.assistant import lookups, replies
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case, parse_workloads
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target
from tilewright.kernels.export import read_kernel
from tilewright.kernels.library import find
from tilewright.knowledge.collection import cards_on
from tilewright.verifier import sandbox
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.findings import Fault, Finding
from tilewright.verifier.report import profile_text
from tilewright.verifier.verdict import Verdict

Say = Callable[[str], None]

_FINDINGS, _WHOLE_CARDS, _MESSAGE_CHARACTERS, _PAGE_CHARACTERS = 5, 2, 2000, 12_000

# By the hashes of kernel and contract, and by target. A refusal at any shape stops an export.
_refusals: dict[tuple[str, str, str], replies.Judged] = {}
_KEPT_REFUSALS = 200


def new_contract(say: Say, **arguments: Any) -> replies.NewContract:
    from tilewright.contracts.derived.api import new_contract

    say("deriving the contract, and testing it")
    made = new_contract(**arguments)
    return replies.NewContract(
        path=str(made.path),
        signature=made.signature,
        outline=made.outline,
        workloads=list(made.workloads.values()),
        failed_checks=[shortened(f"{each.name}: {each.detail}", 400) for each in made.checks if not each.passed],
        notes=made.notes,
    )


def verify(say: Say, kernel: str, contract: str, target: str, **how: Any) -> replies.Judged:
    sandbox.start()
    verdict = api.verify(kernel, contract, target, progress=say, **how)
    judged = _judged(verdict)
    if verdict.status == "rejected":
        _refusals[verdict.kernel_hash, verdict.contract.hash, target] = judged
        for key in list(_refusals)[:-_KEPT_REFUSALS]:
            del _refusals[key]
    return judged


def generated(kernel: str | None, contract: str, target: str, shape: str | None, offset: int) -> replies.Generated:
    sandbox.start()
    from tilewright.verifier.generated import generated_source

    operator = load_contract(contract)
    path, wanted = kernel or find(operator, target), parse_case(shape, operator).shape if shape else None
    try:
        at, source = generated_source(path, operator, target, wanted)
    except Fault as fault:
        where = f" at line {fault.place.line}" if fault.place else ""
        raise UsageError(f"{fault.code}{where}: {shortened(fault.message, _MESSAGE_CHARACTERS)}") from None
    end = offset + _PAGE_CHARACTERS
    return replies.Generated(
        shape=str(at), source=source[offset:end], characters=len(source), next_offset=end if end < len(source) else None
    )


def tune(
    say: Say, kernel: str | None, contract: str, target: str, shapes: list[str], budget_seconds: float
) -> replies.Tuned:
    from tilewright.kernels.tune import tune

    operator = load_contract(contract)
    workloads, path = parse_workloads(shapes, operator), kernel or find(operator, target)
    tuning = tune(path, operator, target, workloads=workloads, budget_seconds=budget_seconds, progress=say)
    schedules = [
        replies.Schedule(
            workload=each.workload,
            schedule=each.schedule,
            origin=each.origin,
            microseconds=each.result.time.microseconds if each.result else None,
        )
        for each in tuning.choices
    ]
    verdict = _judged(tuning.verdict) if tuning.verdict else None
    return replies.Tuned(device=tuning.device, schedules=schedules, notes=tuning.notes, verdict=verdict)


def export(say: Say, kernel: str | None, contract: str, target: str, out: str) -> replies.Exported:
    from tilewright.kernels.shipping import ship
    from tilewright.verifier.candidate import KernelFile

    operator = load_contract(contract)
    path = Path(kernel or find(operator, target))
    if refusal := _refusals.get((KernelFile(path).hash, operator.hash, target)):
        return replies.Exported(path=None, call=None, verdict=refusal)
    shipped, written = ship(path, operator, load_target(target), progress=say), Path(out)
    assert shipped.verdict is not None
    if shipped.kernel is None:
        return replies.Exported(path=None, call=None, verdict=_judged(shipped.verdict))
    deliver(shipped.kernel, written)
    call = f"{written.stem}.{operator.name}({', '.join(each.name for each in operator.inputs)})"
    return replies.Exported(path=str(written), call=call, verdict=_judged(shipped.verdict))


def _judged(verdict: Verdict) -> replies.Judged:
    findings = verdict.findings[:_FINDINGS]
    return replies.Judged(
        **verdict.model_dump(include={"status", "evidence", "kernel", "target", "stages", "narrowed"}),
        skipped={stage: shortened(reason, 200) for stage, reason in verdict.skipped.items()},
        findings=[_fault(each, verdict.kernel) for each in findings],
        cards=[
            lookups.card_text(each, place < _WHOLE_CARDS)
            for place, each in enumerate(cards_on(findings, verdict.kernel))
        ],
        profile=profile_text(verdict.profile) if verdict.profile else None,
    )


def _fault(finding: Finding, kernel: str) -> replies.Fault:
    # Not through linecache, which would keep every kernel that was ever judged.
    lines = read_kernel(Path(finding.file or kernel)).split("\n")[finding.line - 1 :] if finding.line else []
    return replies.Fault(
        code=finding.code,
        severity=finding.severity,
        message=shortened(finding.message, _MESSAGE_CHARACTERS),
        line=finding.line,
        file=finding.file,
        code_at_line=shortened(lines[0], 200) if lines else None,
        counterexample=str(finding.counterexample) if finding.counterexample else None,
    )
