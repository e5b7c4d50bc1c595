"""`verify`: one kernel, one contract, one target, one verdict."""

import json
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.contracts.case import Case
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import unknown
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.narrowing import parse_narrowing
from tilewright.contracts.targets import Target, load_target
from tilewright.contracts.threads import one_thread
from tilewright.verifier import sandbox
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.fences import missing_fence
from tilewright.verifier.findings import Fault, Finding
from tilewright.verifier.record import EFFORTS, Record
from tilewright.verifier.verdict import LEVELS, STAGES, CheckedShape, ContractStamp, Evidence, Stage, Status, Verdict
from tilewright.verifier.versions import tilelang_trouble, tilelang_version

if TYPE_CHECKING:
    from tilewright.verifier.candidate import KernelFile

_EVIDENCE: dict[Stage, Evidence] = {
    "lower": "lowered",
    "compile": "compiled",
    "simulate": "simulated",
    "run": "run",
    "profile": "timed",
}


def verify(
    path: str | Path,
    contract: str | Path | Contract,
    target: str | Target,
    *,
    effort: str = "default",
    require: Evidence | None = None,
    schedule: dict[str, Any] | None = None,
    workloads: Sequence[Workload] | None = None,
    case: Case | None = None,
    device: bool = True,
    progress: Callable[[str], None] | None = None,
    domain: str | Mapping[str, Any] | None = None,
    bind: str | Mapping[str, Any] | None = None,
    views: Sequence[str] = (),
    empty: Sequence[str] = (),
) -> Verdict:
    """`tilewright.verify`, whose docstring explains the arguments, with the workloads and the case already read."""
    started, contract, target = time.monotonic(), load_contract(contract), load_target(target)
    if effort not in EFFORTS:
        raise unknown("effort", effort, EFFORTS)
    if require not in (None, *LEVELS):
        raise unknown("level of evidence", str(require), LEVELS[1:])
    # The server imports TileLang while this process imports PyTorch.
    sandbox.start()
    from tilewright.verifier.bundle.evidence import add_imported
    from tilewright.verifier.candidate import KernelFile
    from tilewright.verifier.clues import add_clues
    from tilewright.verifier.examination import examine
    from tilewright.verifier.like.contract import reference_of
    from tilewright.verifier.stages import run_stages
    from tilewright.verifier.wrappers.stage import check_wrapper

    file, record, narrowing = KernelFile(path, bind, views, empty), Record(), parse_narrowing(domain, contract)
    held, reference = file.held_to(contract), reference_of(contract)
    tested, fault = Domain(held, target, narrowing, workloads), None
    try:
        with (
            one_thread(),
            examine(
                file, tested, target, schedule, EFFORTS[effort], record, progress, device, narrowing
            ) as examination,
        ):
            tested = examination.domain
            check_wrapper(examination, case)
            if case is None or all(case.dims.values()) or case not in tested:
                fault = run_stages(examination, case, device)
            if fault:
                add_clues(examination, fault)
            elif case is None:
                fault = add_imported(examination)
    except Fault as early:
        fault = early
    except sandbox.SandboxError as error:
        fault = Fault("not-shown", f"The sandbox could not start: {error}. Run `tilewright doctor`.")

    def replay(case: Case) -> str:
        words = [
            "tilewright",
            "verify",
            file.address,
            "--contract",
            contract.address,
            "--target",
            target.name,
            "--case",
            str(case),
        ]
        words += file.entry.flags() if file.entry else []
        if narrowing:
            stated = (
                domain if isinstance(domain, str) else json.dumps({n: r.model_dump() for n, r in narrowing.items()})
            )
            words += ["--domain", stated]
        words += ["--effort", effort] * (effort != "default")
        return shlex.join(words + ["--schedule", json.dumps(schedule)] * (schedule is not None))

    _settle(record, fault)
    evidence = _evidence(record)
    findings = [_finding(fault, file, tested, replay)] if fault else _shortfalls(evidence, require, record, case)
    findings += _warnings(tested, [*file.warnings, *record.warnings])
    findings += [Finding(code="narrowed-domain", message=note) for note in list(file.notes)[:5]]
    findings += record.profile.warnings() if record.profile and fault is None else []
    findings += map(missing_fence, sorted(record.unfenced))
    findings += [Finding(code="source-only", message=record.source_only)] if record.source_only else []
    findings += [reference.caveat(file)] if reference else []
    severities = {finding.severity for finding in findings}
    status: Status = "rejected" if "error" in severities else "inconclusive" if "gap" in severities else "accepted"
    return Verdict(
        status=status,
        evidence=evidence,
        imported=record.imported,
        stages={stage: record.outcomes[stage] for stage in STAGES},
        skipped=record.skipped,
        domain=tested.describe() | {name: list(each) for name in ("views", "empty") if (each := getattr(held, name))},
        narrowed=tested.narrowed,
        findings=findings,
        profile=record.profile if fault is None else None,
        kernel=str(file.path),
        entry=file.entry,
        kernel_hash=file.hash,
        schedule=schedule or {},
        contract=ContractStamp(
            name=contract.name, hash=contract.hash, origin=contract.origin, reference=reference and reference.title
        ),
        target=target.name,
        tilelang=tilelang_version(),
        effort=effort,
        cases=record.cases.total(),
        shapes=[CheckedShape(**shape.model_dump(), **how) for shape, how in record.shapes.items()],
        simulated_ir=[form for form in ("traced", "compiled") if record.cases[form]],
        simulator_checked_on=target.simulator_checked_on,
        seconds=round(time.monotonic() - started, 2),
    )


def _finding(fault: Fault, file: "KernelFile", domain: Domain, replay: Callable[[Case], str]) -> Finding:
    finding, place = fault.finding(replay), file.place_in_package(fault.place)
    if fault.code == "wrong-value" and (unbound := [name for name in file.unbound if len(domain.options[name]) > 1]):
        message = f"{finding.message} No parameter is given {' or '.join(unbound)}. If one should be, use --bind; "
        finding = finding.model_copy(
            update={"message": message + "if the code assumes one value, state it with --domain."}
        )
    if file.entry and fault.place and not place:
        elsewhere = shortened(f"{fault.place.file}:{fault.place.line}", 200)
        return finding.model_copy(update={"line": None, "message": f"{finding.message} That is at {elsewhere}."})
    return finding.model_copy(update={"file": place.file}) if place and place.file != str(file.path) else finding


def _settle(record: Record, fault: Fault | None) -> None:
    """Gives every stage an outcome, and every skipped one a reason."""
    if fault:
        stopped = record.stage_of.get(fault, "trace")
        record.outcomes[stopped] = "failed" if fault.severity == "error" else "skipped"
        if fault.severity != "error":
            record.skipped[stopped] = fault.message
        for stage in STAGES[: min(STAGES.index(stopped), 2)]:
            record.outcomes.setdefault(stage, "passed")
    for stage in STAGES:
        if record.outcomes.setdefault(stage, "skipped") == "skipped" and stage not in record.skipped:
            unrun = record.skipped.get("run") if stage == "profile" else record.skipped.get("compile")
            record.skipped[stage] = "stopped at the first finding" if fault else unrun or "there is no workload to time"


def _evidence(record: Record) -> Evidence:
    """The last level that passed with none before it failed. Only the compile stage may be missing on the way."""
    evidence: Evidence = "none"
    for stage, level in _EVIDENCE.items():
        if record.outcomes[stage] == "passed":
            evidence = level
        elif stage != "compile" or record.outcomes[stage] == "failed":
            break
    return evidence


def _shortfalls(evidence: Evidence, require: Evidence | None, record: Record, case: Case | None) -> list[Finding]:
    reasons = []
    if case:
        reasons.append(f"The kernel passes at {case}, which is one case. Verify it without --case for a verdict.")
    if trouble := tilelang_trouble():
        reasons.append(f"{trouble}.")
    stage = next((stage for stage, level in _EVIDENCE.items() if level == require), None)
    if stage and not case and record.outcomes[stage] != "passed":
        reasons.append(f"Evidence `{require}` was required and `{evidence}` was reached: {record.skipped[stage]}.")
    return [Finding(code="not-shown", message=reason) for reason in reasons]


def _warnings(domain: Domain, compiler: list[str]) -> list[Finding]:
    findings = [Finding(code="compiler-warning", message=text) for text in list(dict.fromkeys(compiler))[:5]]
    if domain.narrowed:
        findings.append(
            Finding(code="narrowed-domain", message=f"The verdict holds only within DOMAIN = {domain.narrowed}.")
        )
    with suppress(sandbox.SandboxError):
        if missing := [each.name for each in sandbox.protections() if not each.in_force]:
            message = f"The candidate ran without protection of: {', '.join(missing)}. See `tilewright doctor`."
            findings.append(Finding(code="weak-sandbox", message=message))
    return findings
