"""What one run has to deliver, and how a kernel is held against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.agent.budget import Clock
from tilewright.agent.candidate import Candidate
from tilewright.agent.narrowing import objection_to
from tilewright.agent.options import Options
from tilewright.agent.record import without_folders
from tilewright.agent.start import Start
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target
from tilewright.kernels.export import Row, export
from tilewright.kernels.tune import tune
from tilewright.verifier import workers
from tilewright.verifier.bundle import evidence
from tilewright.verifier.pipeline import verify

# Of the time that is left. The rest is for verifying the schedules, and for further kernels.
_TUNING_SHARE = 0.4


@dataclass(frozen=True)
class Job:
    contract: Contract
    target: Target
    options: Options
    needed: Domain
    start: Start | None
    clock: Clock
    progress: Callable[[str], None]

    @property
    def file_name(self) -> str:
        return f"{self.contract.name}.py"

    @property
    def ports(self) -> bool:
        return self.start is not None and self.start.is_foreign_to(self.target)

    @property
    def imported(self) -> list[evidence.Kept]:
        """What a bundle showed of the user's own kernel on this target."""
        start = self.options.start
        return evidence.find_for(start, self.contract.hash, self.target.name) if start else []

    def step(self, what: str) -> None:
        """The verifier and the tuner report each step here, which is how the budget of time stops them."""
        self.clock.check()
        self.progress(what)

    def judge(self, source: Path, folder: Path, schedules: Sequence[Row] = (), users_own: bool = False) -> Candidate:
        """Exports into `folder` first, so that what is verified is the very file that the user would get."""
        try:
            file = export(
                source, self.contract, self.target, folder / self.file_name, schedules, self.options.gradients
            )
        except (RecursionError, MemoryError):
            return Candidate(source=source, objection="The kernel file is nested too deeply for Python to parse.")
        except UsageError as error:
            if not isinstance(error.__cause__, SyntaxError):
                return Candidate(source=source, objection=without_folders(str(error)))
            # The verifier reports this one with its line.
            file = source
        for imported in self.imported if users_own else ():
            evidence.keep_for(imported, file)
        verdict = workers.call(
            verify,
            file,
            self.contract,
            self.target,
            effort=self.options.effort,
            require=self.options.require,
            workloads=self.options.workloads,
            progress=self.step,
        )
        objection = objection_to(verdict.narrowed, self.needed)
        if file == source and verdict.status != "rejected":
            objection = "The kernel file cannot be exported. Use plain Python in UTF-8."
        return Candidate(source=source, verdict=verdict, objection=objection)

    def tuned(self, accepted: Candidate, folder: Path) -> Candidate:
        """Tuning can only improve on an accepted kernel: if it goes wrong, the kernel stays as it was."""
        assert accepted.source is not None
        self.clock.check()
        seconds = self.options.seconds and self.clock.left * _TUNING_SHARE
        try:
            tuning = tune(
                accepted.source,
                self.contract,
                self.target,
                workloads=self.options.workloads,
                budget_seconds=seconds,
                progress=self.step,
            )
        except UsageError as error:
            return accepted.model_copy(update={"tuned": True, "notes": [f"The kernel was not tuned. {error}"]})
        notes = [f"Tuning: {note}" for note in tuning.notes]
        if tuning.rows:
            self.step("Verifying the exported file with its tuned schedules")
            faster = self.judge(accepted.source, folder, tuning.rows)
            if faster.status != "accepted":
                notes.append(f"The kernel stays untuned. With its tuned schedules it was {faster.summary()}")
                return accepted.model_copy(update={"tuned": True, "notes": notes})
            accepted = faster
        return accepted.model_copy(update={"tuned": True, "schedules": tuning.choices, "notes": notes})
