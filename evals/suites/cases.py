"""The three kinds of case, and how each is run."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tilewright import __version__
from tilewright.agent.candidate import portable
from tilewright.agent.keys import without_keys
from tilewright.agent.record import without_folders
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.narrowing import parse_narrowing
from tilewright.contracts.targets import Target
from tilewright.evals.retrieval import FIRST
from tilewright.evals.suites import cache
from tilewright.evals.suites.report import Judged, Kind, Measure, Outcome, Result
from tilewright.evals.suites.terms import terms_of
from tilewright.kernels.tune import device_for
from tilewright.verifier import workers
from tilewright.verifier.bundle import evidence
from tilewright.verifier.entry import split_address
from tilewright.verifier.findings import Fault
from tilewright.verifier.subject import Subject
from tilewright.verifier.verdict import Evidence, Verdict, WorkloadProfile

NOT_PORTED = "not ported"


@dataclass(frozen=True)
class Settings:
    effort: str = "default"
    # Takes nothing from the cache.
    fresh: bool = False
    samples: int = 1
    # Options of `forge`, for tasks.
    agent: dict[str, Any] = field(default_factory=dict)
    progress: Callable[[str], None] = lambda _: None


@dataclass(frozen=True)
class Case:
    kind: ClassVar[Kind]
    name: str
    # The suite names its target, so it runs there whichever targets are asked for.
    pinned: bool = field(default=False, kw_only=True)

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, None

    def __str__(self) -> str:
        return "-".join(filter(None, self.key))

    def run(self, settings: Settings) -> Result:
        raise NotImplementedError

    def result(self, outcome: Outcome, detail: str, **fields: Any) -> Result:
        fields["pinned"] = self.pinned or None
        return Result(name=self.name, kind=self.kind, target=self.key[1], outcome=outcome, detail=detail, **fields)


@dataclass(frozen=True)
class Question(Case):
    kind = "question"
    text: str
    answers: tuple[str, ...]

    def run(self, settings: Settings) -> Result:
        from tilewright.knowledge.search import ask

        found = [hit.id for hit in ask(self.text, FIRST).cards]
        if answer := next((id for id in found if id in self.answers), None):
            return self.result("passed", f"{answer} is number {found.index(answer) + 1}")
        return self.result("failed", f"finds {', '.join(found) or 'nothing'}, and not {' or '.join(self.answers)}")


@dataclass(frozen=True)
class _OnATarget(Case):
    contract: Contract
    target: Target
    workloads: list[Workload] | None = None
    require: Evidence | None = None

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, self.target.name

    def cache_key(self, settings: Settings, *parts: Any) -> str:
        subject = self.contract.hash, self.target.model_dump(), cache.plug_in(self.target), self.workloads, self.require
        # The contract's hash leaves them out, and a result holds their times.
        peers = [each.model_dump() for each in self.contract.peers]
        return cache.key_of(self.kind, subject, peers, device_for(self.target), settings.effort, *parts)


@dataclass(frozen=True, kw_only=True)
class Kernel(_OnATarget):
    kind = "kernel"
    path: Path
    # For existing code, the function in that file; and `verify`'s options that say how it is called and on what.
    function: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    # For a kernel that is known to be wrong: the code of the finding that has to reject it.
    expect: str | None = None

    def run(self, settings: Settings) -> Result:
        file = self._subject.file()
        imported = evidence.find(file.hash, self.contract.hash, self.target.name)
        # The hash leaves out a shipped file's header, which moves the lines that findings name.
        key = self.cache_key(
            settings, file.hash, file.source, self.options, [each.model_dump_json() for each in imported]
        )
        stored = None if settings.fresh else cache.fetch(key)
        judged, about = (stored, None) if stored else self._judged(settings)
        # The kernel is read again to be verified, as is the contract on a worker. Either may have been edited since.
        if judged.status != "inconclusive" and about == (file.hash, self.contract.hash):
            cache.keep(key, judged)
        return self._result_of(judged, cached=stored is not None)

    def given(self, verdict: Verdict) -> Result:
        """For a verdict on it that has just been reached."""
        return self._result_of(_from_verdict(verdict), cached=False)

    @property
    def _subject(self) -> Subject:
        return _subject_of(self.path, self.function, self.contract, self.target, self.options)

    def _result_of(self, judged: Judged, cached: bool) -> Result:
        detail = f"accepted, evidence {judged.evidence}" + " (imported)" * bool(judged.imported)
        detail += f"; the reference is the kernel {judged.reference}" * bool(judged.reference)
        if judged.status != "accepted":
            detail = f"{judged.status}: {judged.why}"
        outcome: Outcome = "passed" if judged.status == "accepted" else "failed"
        if self.expect:
            caught = judged.status == "rejected" and judged.findings[0].code == self.expect
            outcome, detail = (
                ("passed", detail) if caught else ("failed", f"should give {self.expect}, but is {detail}")
            )
        outcome = "unknown" if judged.status == "inconclusive" else outcome
        subject, terms = self._subject, None
        # A reference that fails has already made the verdict inconclusive.
        with suppress(Fault):
            terms = terms_of(self.contract)
        where = {"kernel": _nearby(Path(subject.kernel)), "contract": _nearby(Path(self.contract.address))}
        flags = subject.flags() or None
        return self.result(outcome, detail, judged=[judged], cached=cached, flags=flags, terms=terms, **where)

    def _judged(self, settings: Settings) -> tuple[Judged, tuple[str, str]]:
        how: dict[str, Any] = {"effort": settings.effort, "require": self.require, "progress": settings.progress}
        options = self.options | {"workloads": self.workloads}
        return workers.call(_judge, self.path.resolve(), self.function, self.contract, self.target, options, **how)


@dataclass(frozen=True)
class Unported(_OnATarget):
    """An operator of a project, on a target for which it has no kernel."""

    kind = "kernel"

    def run(self, settings: Settings) -> Result:
        return self.result("unknown", NOT_PORTED)


def _subject_of(
    path: Path, function: str | None, contract: Contract, target: Target, options: dict[str, Any]
) -> Subject:
    address = f"{path}:{function}" if function else str(path)
    return Subject(kernel=address, contract=contract.address, target=target.name, **options)


def _judge(
    path: Path, function: str | None, contract: Contract, target: Target, options: dict[str, Any], **how: Any
) -> tuple[Judged, tuple[str, str]]:
    """With the hashes of the kernel and the contract that were verified."""
    from tilewright.verifier.generated import generated_source

    subject = _subject_of(path, function, contract, target, options)
    verdict = subject.verify(contract, **how)
    about = verdict.kernel_hash, verdict.contract.hash
    if verdict.status == "accepted":
        first = next((each.shape for each in verdict.profile.workloads), None) if verdict.profile else None
        with suppress(Fault):
            source = generated_source(
                subject.file(), contract, target, first, parse_narrowing(subject.domain, contract)
            )
            return _from_verdict(verdict, generated=source[1]), about
    return _from_verdict(verdict), about


@dataclass(frozen=True, kw_only=True)
class Task(_OnATarget):
    """The agent has to get a kernel accepted, with the library's own withheld."""

    kind = "task"
    # A file, or FILE.py:function.
    start: Path | None = None
    allow_narrowing: dict[str, Any] | None = None

    def run(self, settings: Settings) -> Result:
        samples, cached = zip(*(self._sample(number, settings) for number in range(settings.samples)), strict=True)
        accepted = [each for each in samples if each.status == "accepted"]
        unfinished = [each for each in samples if each.unfinished]
        detail = f"{len(accepted)} of {len(samples)} accepted"
        if accepted:
            detail += f", at attempt {', '.join(str(each.first_accepted) for each in accepted)}"
        if unfinished or not accepted:
            detail += f". {(unfinished or samples)[0].why}"
        outcome: Outcome = "unknown" if unfinished else "passed" if accepted else "failed"
        return self.result(outcome, detail, judged=samples, cached=all(cached))

    def _sample(self, number: int, settings: Settings) -> tuple[Judged, bool]:
        from tilewright.agent.forge import forge, resume
        from tilewright.agent.start import read_start

        start = self.start and read_start(*split_address(self.start), None)
        given = cache.author(settings.agent), cache.prompts(), start and (start.text, start.function)
        key = self.cache_key(settings, self.name, number, *given, self.allow_narrowing)
        stored = None if settings.fresh else cache.fetch(key)
        if stored and not stored.unfinished:
            return stored, True
        options: dict[str, Any] = settings.agent | {"start": self.start, "allow_narrowing": self.allow_narrowing}
        # Nobody uses the file, so verifying the library's backward kernel for it would only cost time.
        options |= {"gradients": False, "workloads": self.workloads, "require": self.require, "effort": settings.effort}
        if options["model"].startswith("relay:"):
            options["model"] += "/" + re.sub(r"\W", "_", f"{self}_{number + 1}")
        how: dict[str, Any] = {"out": cache.folder() / key, "progress": settings.progress}
        try:
            forged = resume(stored.run, base_url=options.get("base_url"), **how) if stored and stored.run else None
        except UsageError:
            forged = None
        forged = forged or forge(self.contract, self.target, withhold=True, fresh=settings.fresh, **how, **options)
        facts = forged.model_dump(include={"status", "run", "attempts", "first_accepted"})
        facts |= {"tokens": forged.tokens.total, "unfinished": forged.unfinished}
        facts["remark"] = None if forged.kernel else without_folders(forged.stopped)
        judged = _from_verdict(forged.verdict, **facts) if forged.verdict else Judged(**facts)
        cache.keep(key, judged)
        return judged, False


def _from_verdict(verdict: Verdict, **facts: Any) -> Judged:
    from tilewright.kernels.export import is_exported, own_part
    from tilewright.verifier.candidate import KernelFile

    code, profile = None, verdict.profile
    if verdict.status != "accepted":
        file = KernelFile(verdict.kernel)
        # A finding's line counts from the top of the file, so only what follows the kernel may be left out.
        own = own_part(file.source).rstrip() if is_exported(file.path) else file.source
        code = without_keys(own if file.source.startswith(own) else file.source)
    faults = [each for each in verdict.findings if each.severity != "warning"]
    modules = {
        portable(each).file: without_keys(Path(each.file).read_text("utf-8-sig", "replace"))
        for each in faults
        if each.file and Path(each.file).is_file()
    }
    fields = verdict.model_dump(include={"status", "evidence", "narrowed"}) | {
        "findings": list(map(portable, faults)),
        "modules": modules or None,
        "also": {name: verdict.domain[name] for name in ("views", "empty") if name in verdict.domain} or None,
        "device": profile and profile.device,
        "imported": bool(verdict.imported) or None,
        "reference": verdict.contract.reference,
        "measures": [_measure(each) for each in profile.workloads] if profile else [],
        "estimated_by": profile and __version__,
        "code": code,
    }
    return Judged(**fields | facts)


def _measure(profile: WorkloadProfile) -> Measure:
    spills = [each.spill_bytes for each in profile.launches if each.spill_bytes is not None]
    return Measure(
        **profile.model_dump(include={"workload", "time", "speedup", "counted_bytes", "counted_matrix_flops"}),
        shape=str(profile.shape),
        modelled_microseconds=model.microseconds if (model := profile.estimate) and not model.guessed else None,
        peers={name: each.microseconds for name, each in profile.peers.items()},
        registers=max((each.registers for each in profile.launches if each.registers), default=None),
        spill_bytes=sum(spills) if spills else None,
    )


def _nearby(path: Path) -> str:
    """From the working folder if it lies below that, and otherwise by its name alone."""
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name
