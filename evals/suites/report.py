"""What one evaluation found. Saved, it is a baseline, so it holds no key and no absolute path."""

import shlex
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Literal

from pydantic import BaseModel

from tilewright.agent.candidate import reasons
from tilewright.contracts.documents import read_json
from tilewright.evals.suites.terms import Terms
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.findings import Finding
from tilewright.verifier.verdict import Evidence, Status, Timing

Kind = Literal["kernel", "task", "question"]
# `unknown` is a case that could not be judged. It is never a pass.
Outcome = Literal["passed", "failed", "unknown"]


class Measure(BaseModel, frozen=True):
    """One kernel at one workload."""

    workload: str
    shape: str
    time: Timing | None = None
    peers: dict[str, float] = {}
    speedup: float | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    modelled_microseconds: float | None = None
    counted_bytes: int | None = None
    counted_matrix_flops: int | None = None


class Judged(BaseModel, frozen=True):
    """One verdict, or for a task one run of the agent."""

    status: Status
    evidence: Evidence = "none"
    narrowed: dict[str, Any] = {}
    # For a wrapper: the inputs that were also tried as `views`, and the dimensions that were also `empty`.
    also: dict[str, list[str]] | None = None
    findings: list[Finding] = []
    remark: str | None = None
    device: str | None = None
    # Whether the device's part came from a bundle's results.
    imported: bool | None = None
    # The kernel that its contract takes as right, if it takes one.
    reference: str | None = None
    measures: list[Measure] = []
    # The version of Tilewright that made the estimates among them.
    estimated_by: str | None = None
    # The kernel's text if it was not accepted, and the generated source at its first workload if it was.
    code: str | None = None
    generated: str | None = None
    # The text of each module that the kernel imports and a finding blames, by that finding's `file`.
    modules: dict[str, str] | None = None
    run: str | None = None
    attempts: int | None = None
    first_accepted: int | None = None
    tokens: int | None = None
    # It ended for a reason that says nothing about the kernel or the author, such as a refused key.
    unfinished: bool = False

    @property
    def why(self) -> str:
        return self.remark or reasons(None, self.findings)

    @property
    def listings(self) -> dict[str | None, str]:
        """By a finding's `file`, which is None for the kernel's own."""
        texts: list[tuple[str | None, str | None]] = [*(self.modules or {}).items(), (None, self.code)]
        return {file: text for file, text in texts if text}

    def blamed_line(self, finding: Finding) -> str | None:
        lines = self.listings.get(finding.file, "").split("\n")
        text = lines[finding.line - 1] if finding.line and finding.line <= len(lines) else ""
        return f"{finding.line} | {shortened(text, 200)}" if text.strip() else None

    @property
    def speedup(self) -> float | None:
        speedups = [each.speedup for each in self.measures if each.speedup]
        return geometric_mean(speedups) if speedups else None


class Result(BaseModel, frozen=True):
    name: str
    kind: Kind
    target: str | None = None
    # The suite names this target itself, so no `--target` leaves the case out.
    pinned: bool | None = None
    outcome: Outcome
    detail: str
    kernel: str | None = None
    contract: str | None = None
    # What else `verify` needs to judge the same thing.
    flags: list[str] | None = None
    terms: Terms | None = None
    # One for a kernel, one for each sample of a task, none for a question.
    judged: list[Judged] = []
    seconds: float = 0
    cached: bool = False

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, self.target

    def replay(self, finding: Finding) -> str | None:
        if not (self.kernel and self.contract and self.target and finding.counterexample):
            return None
        words = ["--contract", self.contract, "--target", self.target, "--case", str(finding.counterexample)]
        return shlex.join(["tilewright", "verify", self.kernel, *words, *(self.flags or ())])

    def particulars(self, said: str) -> list[str]:
        """Each finding's message unless `said` holds it, its line of source, and the command that replays it."""
        lines = []
        for judged in self.judged:
            for each in judged.findings:
                is_new, replay = " ".join(each.message.split()) not in said, self.replay(each)
                lines += [is_new and each.message, judged.blamed_line(each), replay and f"replay: {replay}"]
        return [line for line in lines if isinstance(line, str)]


class Difference(BaseModel, frozen=True):
    name: str
    target: str | None
    reason: str
    diff: str | None = None

    @property
    def key(self) -> tuple[str, str | None]:
        return self.name, self.target

    def __str__(self) -> str:
        return f"{self.name}{f' on {self.target}' if self.target else ''}: {self.reason}"


class Report(BaseModel, frozen=True):
    format: Literal[1] = 1
    suite: str
    # Versions, the device and the author: what a team changes between two evaluations.
    setting: dict[str, str]
    metrics: dict[str, float]
    regressions: list[Difference] = []
    changes: list[Difference] = []
    results: list[Result]

    @property
    def exit_code(self) -> int:
        return 1 if self.regressions else 3 if any(each.outcome == "unknown" for each in self.results) else 0

    def standing(self, result: Result) -> str:
        """Its outcome as people are shown it. A kernel that is right and has become slower did not just pass."""
        regressed = result.outcome == "passed" and any(each.key == result.key for each in self.regressions)
        return "regressed" if regressed else result.outcome

    @property
    def figures(self) -> dict[str, float]:
        """The metrics as people are shown them, with each regression in one of the counts."""
        regressed = sum(self.standing(each) == "regressed" for each in self.results)
        gone = len({each.key for each in self.regressions} - {each.key for each in self.results})
        figures: dict[str, float] = {}
        for name, value in self.metrics.items():
            figures[name] = value
            if name == "passed":
                figures[name] -= regressed
                figures |= {word: count for word, count in (("regressed", regressed), ("gone", gone)) if count}
        return figures

    def as_baseline(self) -> str:
        """Without what differs from run to run, so that in a repository it changes only when a result has."""
        volatile: Any = {"regressions": True, "changes": True, "results": {"__all__": {"seconds", "cached"}}}
        return self.model_dump_json(indent=1, exclude=volatile, exclude_none=True) + "\n"


def load_baseline(path: Path) -> Report:
    advice = "Give a file that `tilewright eval --save` wrote, or for --save a new name."
    return read_json(Report, path, "baseline", advice)
