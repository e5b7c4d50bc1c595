"""One kernel, judged, and which of two accepted ones is better."""

import textwrap
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Literal

from pydantic import BaseModel

from tilewright.agent.record import Attempt, Speed, without_folders
from tilewright.kernels.tune import Choice, is_faster
from tilewright.verifier.findings import Finding
from tilewright.verifier.verdict import Status, Timing, Verdict, WorkloadProfile

# Gaps that another kernel could close. Any other comes from this machine, or from what was required of it.
_AUTHORS_GAPS = ("unsupported", "timeout")
# In a model's time, or in counts from a sample of the blocks, a small difference means nothing.
_LEAST_UNTIMED_CHANGE = 1.05


class Candidate(BaseModel, frozen=True):
    """`source` is the kernel as it was written, and the verdict is about its export."""

    format: Literal[1] = 1
    source: Path | None = None
    verdict: Verdict | None = None
    objection: str | None = None
    tuned: bool = False
    schedules: list[Choice] = []
    notes: list[str] = []

    @property
    def status(self) -> Status:
        """An objection can refuse what the verifier accepts. Nothing can accept what it does not."""
        return self.verdict.status if self.verdict and not self.objection else "rejected"

    @property
    def findings(self) -> list[Finding]:
        """The gravest first."""
        order = ("error", "gap", "warning")
        return sorted(self.verdict.findings if self.verdict else [], key=lambda found: order.index(found.severity))

    @property
    def repairable(self) -> bool:
        if self.status == "inconclusive":
            return any(finding.code in _AUTHORS_GAPS for finding in self.findings)
        return self.status == "rejected"

    @property
    def workloads(self) -> dict[str, WorkloadProfile]:
        profile = self.verdict and self.verdict.profile
        return {each.workload: each for each in profile.workloads} if profile else {}

    @property
    def was_timed_elsewhere(self) -> bool:
        return bool(self.verdict and self.verdict.imported and self.verdict.evidence == "timed")

    @property
    def times(self) -> dict[str, Timing]:
        """Those that another kernel's can be set against, which imported ones cannot."""
        return {name: each.time for name, each in self.workloads.items() if each.time and not self.was_timed_elsewhere}

    @property
    def modelled(self) -> dict[str, float]:
        """The performance model's times, if it has one for every workload."""
        found = {name: each.estimate for name, each in self.workloads.items()}
        times = {name: each.microseconds for name, each in found.items() if each and not each.guessed}
        return times if len(times) == len(found) and all(times.values()) else {}

    @property
    def speeds(self) -> list[Speed]:
        return [
            Speed(
                workload=name,
                microseconds=each.time.microseconds,
                peer=each.best_peer,
                peer_microseconds=each.peers[each.best_peer].microseconds if each.best_peer else None,
            )
            for name, each in self.workloads.items()
            if each.time
        ]

    def beats(self, holder: "Candidate") -> bool:
        """By the best that is known of the holder: its times, or else its modelled times, or else its counts."""
        if holder.times:
            names = list(holder.times)
            return set(names) <= set(self.times) and is_faster(self._time_on(names), holder._time_on(names))
        if not set(holder.workloads) <= set(self.workloads):
            return False
        if theirs := holder.modelled:
            ours = self.modelled
            return bool(ours) and geometric_mean(theirs[name] / ours[name] for name in theirs) > _LEAST_UNTIMED_CHANGE
        ratios = [
            (new + 1) / (old + 1)
            for name, each in holder.workloads.items()
            for new, old in zip(_counts(self.workloads[name]), _counts(each), strict=True)
            if new is not None and old is not None
        ]
        return bool(ratios) and max(ratios) < _LEAST_UNTIMED_CHANGE and min(ratios) < 1 / _LEAST_UNTIMED_CHANGE

    def _time_on(self, workloads: list[str]) -> Timing:
        times = [self.times[name] for name in workloads]
        return Timing(
            microseconds=geometric_mean(each.microseconds for each in times), spread=mean(each.spread for each in times)
        )

    def summary(self) -> str:
        if self.verdict and self.status == "accepted":
            time = self.times and self._time_on(list(self.times)).microseconds
            speed = f", at {time:.1f} µs (the geometric mean over the workloads)" if time else ""
            return f"accepted, with evidence {self.verdict.evidence}{speed}."
        return f"{self.status}. {reasons(self.objection, self.findings)}"

    def note_in(self, attempt: Attempt) -> None:
        attempt.status, attempt.objection = self.status, self.objection
        attempt.evidence = self.verdict.evidence if self.verdict else "none"
        attempt.findings = [portable(finding) for finding in self.findings]
        setattr(attempt, "tuned_speeds" if self.tuned else "speeds", self.speeds)


def reasons(objection: str | None, findings: list[Finding]) -> str:
    """Why a kernel was not accepted, on one line."""
    found = [objection] if objection else []
    for finding in [finding for finding in findings if finding.severity != "warning"][:1]:
        where = f" {portable(finding).where}".rstrip()
        case = f" (at {finding.counterexample})" if finding.counterexample else ""
        found.append(f"{finding.code}{where}{case}: {textwrap.shorten(finding.message, 300, placeholder=' …')}")
    return " ".join(found)


def _counts(profile: WorkloadProfile) -> tuple[int | None, ...]:
    spills = [each.spill_bytes for each in profile.launches if each.spill_bytes is not None]
    return profile.counted_bytes, profile.counted_matrix_flops, sum(spills) if spills else None


def portable(finding: Finding) -> Finding:
    """Without this machine's paths."""
    example = finding.counterexample and finding.counterexample.model_copy(update={"replay": None})
    file = finding.file and _as_imported(Path(finding.file))
    return finding.model_copy(
        update={"message": without_folders(finding.message), "file": file, "counterexample": example}
    )


def _as_imported(module: Path) -> str:
    """From the folder that holds its outermost package."""
    if not module.is_absolute():
        return str(module)
    root = next((each for each in module.parents if not (each / "__init__.py").is_file()), module.parent)
    return str(module.relative_to(root))
