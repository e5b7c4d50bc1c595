"""Imported results: where they are kept, and what they add to a later verdict on the same sources."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts.domain import CONSTRAINTS, Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.ranges import Range
from tilewright.verifier import store
from tilewright.verifier.bundle.model import Packed, Ran, digest, is_intact, sealed
from tilewright.verifier.device.messages import Outcome, Task
from tilewright.verifier.findings import Fault
from tilewright.verifier.verdict import Advice, Imported, Profile

if TYPE_CHECKING:
    from tilewright.verifier.examination import Examination
    from tilewright.verifier.program import Program


class Kept(BaseModel, frozen=True):
    format: Literal[1] = 1
    stamp: Imported
    kernel: Packed
    ran: Ran

    @property
    def outcomes(self) -> list[tuple[Task, Outcome]]:
        return list(zip(self.kernel.tasks, self.ran.reply.outcomes, strict=False))

    def timings(self) -> str:
        lines = []
        for number, (task, outcome) in enumerate(self.outcomes):
            times = {"the kernel": outcome.times[0], **outcome.peers} if outcome.times else {}
            figures = ", ".join(f"{name} {each.microseconds} µs" for name, each in times.items())
            remarks = [each.message for each in _advice(self.ran.msprof[number])] if number in self.ran.msprof else []
            lines += [" ".join([f"- {task.case.shape}: {figures}.", *remarks])] * bool(times)
        return "\n".join([f"It was timed on {self.stamp.device}:", *lines]) if lines else ""


def _place(kernel_hash: str, contract_hash: str, target: str, failed: bool) -> Path:
    """A failure has a place of its own, so that no later pass takes it back. A race may pass by luck."""
    name = digest(f"{kernel_hash} {contract_hash} {target}".encode())
    return store.imported() / f"{name}.{'failed' if failed else 'passed'}.json"


def _read(path: Path) -> Kept | None:
    with suppress(OSError, ValueError, ValidationError):
        if is_intact(fields := json.loads(path.read_bytes())):
            return Kept.model_validate(fields)
    return None


def find(kernel_hash: str, contract_hash: str, target: str) -> list[Kept]:
    """The last failure, then the last pass."""
    return [kept for failed in (True, False) if (kept := _read(_place(kernel_hash, contract_hash, target, failed)))]


def find_for(kernel: Path, contract_hash: str, target: str) -> list[Kept]:
    """Under whichever binding it was bundled with."""
    found = []
    for kept in filter(None, map(_read, sorted(store.imported().glob("*.json")))):
        subject = kept.kernel.subject.model_copy(update={"kernel": str(kernel)})
        with suppress(UsageError):
            if (kept.kernel.contract_hash, subject.target) == (contract_hash, target):
                found += [kept] * (subject.file().hash == kept.kernel.kernel_hash and kept not in found)
    return found


def keep_for(kept: Kept, export: Path) -> None:
    """For an export of the kernel that they are about. They count there only if it traces to the same programs."""
    from tilewright.verifier.candidate import KernelFile

    with suppress(UsageError):
        keep(kept, KernelFile(export).hash)


def keep(kept: Kept, kernel_hash: str) -> None:
    kernel = kept.kernel
    write_atomically(_place(kernel_hash, kernel.contract_hash, kernel.subject.target, kept.ran.failed), sealed(kept))


def program_digest(program: "Program") -> str:
    """The same wherever the source lies, and whatever header stands above it."""
    nodes = [each for each in json.loads(program.text)["nodes"] if each["type"] not in ("ir.Span", "ir.SourceName")]
    return digest(json.dumps([nodes, program.pass_options, program.target.name], default=str).encode())


def add_imported(examination: "Examination") -> Fault | None:
    """For a kernel that has passed all that this machine can do. Returns the fault, if the other machine found one."""
    file, record, target = examination.candidate.file, examination.record, examination.candidate.target
    key = file.hash, examination.contract.hash, target.name
    for kept in find(*key):
        try:
            if reason := _take(examination, kept):
                record.skipped["run"] += f"; the imported results do not count, since {reason}"
        except Fault as fault:
            fault.message = f"In results imported from {kept.stamp.device}: {fault.message} "
            fault.message += f"If that machine was at fault, delete {_place(*key, kept.ran.failed)}."
            record.imported = kept.stamp
            return fault
    return None


def _covers(narrowed: dict[str, Any], domain: Domain) -> bool:
    ranges = {name: Range.model_validate(each) for name, each in narrowed.items() if name != CONSTRAINTS}
    within = all(domain.ranges[name] & each == domain.ranges[name] for name, each in ranges.items())
    return within and set(narrowed.get(CONSTRAINTS, ())) <= set(domain.constraints)


def _take(examination: "Examination", kept: Kept) -> str | None:
    """Why they add nothing, if that is worth saying."""
    from tilewright.verifier.device.stage import note_runs
    from tilewright.verifier.profile import measure

    record, domain = examination.record, examination.domain
    tasks = [task for task in kept.kernel.tasks if task.case in domain and _is_unchanged(examination, task)]
    for task in tasks:
        for error in filter(None, map(kept.ran.compile_errors.get, task.binaries[0].libraries)):
            with record.stage("compile", task.case):
                raise Fault("compile-error", error, examination.program(task.case).function.place)
    pairs = [pair for pair in kept.outcomes if pair[0] in tasks]
    note_runs(examination, [pair for pair in pairs if pair[1].failures])
    if kept.ran.failed or record.outcomes.get("run") == "passed" or "run" not in record.skipped:
        return None
    last = {task.case.shape: outcome for task, outcome in pairs}
    if not _covers(kept.kernel.narrowed, domain):
        return f"they hold only within {kept.kernel.narrowed}"
    if not pairs:
        return "none of their cases is in this domain, with these programs"
    if len(pairs) < sum(task.case in domain for task in kept.kernel.tasks):
        return "they are for other programs, as from another schedule"
    if missing := next((each for each in domain.workloads if each.shape not in last), None):
        return f"they lack the workload {missing.shape}"
    note_runs(examination, pairs)
    for stage in ("compile", "run"):
        record.outcomes[stage] = "passed"
        record.skipped.pop(stage, None)
    record.imported = kept.stamp
    timed = [last[each.shape] for each in domain.workloads]
    if all(each.times for each in timed):
        record.timed = kept.ran.reply.model_copy(update={"outcomes": timed})
        measure(examination)
    if record.profile and record.profile.kind == "measured":
        record.profile = _with_msprof(record.profile, kept).model_copy(update={"imported": True})
    else:
        record.skipped["profile"] = "the imported results hold no times for these workloads"
    return None


def _is_unchanged(examination: "Examination", task: Task) -> bool:
    """The same source may trace to another program, under another schedule or another TileLang."""
    from tilewright.verifier.bundle.making import binary_of

    return task.binaries == [binary_of(examination, task.case)]


def _with_msprof(profile: Profile, kept: Kept) -> Profile:
    advice = {kept.kernel.tasks[number].case.shape: _advice(tables) for number, tables in kept.ran.msprof.items()}
    workloads = [
        each.model_copy(update={"advice": [*advice.get(each.shape, ()), *each.advice]}) for each in profile.workloads
    ]
    return profile.model_copy(update={"workloads": workloads})


def _advice(tables: dict[str, str]) -> list[Advice]:
    from tilewright.verifier.msprof import diagnose

    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        for name, text in tables.items():
            # The names come from another machine, so no folder of theirs is made here.
            write_atomically(Path(folder, digest(str(Path(name).parent).encode()), Path(name).name), text)
        try:
            operators = diagnose(folder).operators
        except UsageError:
            return []
    return [
        Advice(
            code=f"msprof-{each.limiting_pipe}",
            message=" ".join(
                [
                    f"msprof found {each.limiting_pipe} busy for {each.pipes[each.limiting_pipe]:.0%} of {each.name}.",
                    each.advice,
                    *each.notes,
                ]
            ),
            launch=0,
            card=each.card,
        )
        for each in operators
    ]
