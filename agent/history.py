"""The kernels of one run, judged and tuned. Each result is stored at once, so that a resumed run repeats none."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from tilewright.agent.candidate import Candidate
from tilewright.agent.job import Job
from tilewright.agent.record import Run
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.verifier.identity import Identity

_REPEATED = "This is the same kernel as an earlier one, so its verdict stands."


class History:
    def __init__(self, job: Job, run: Run) -> None:
        self.job, self.run = job, run
        self.author_failed = False
        numbers = range(0 if run.start else 1, len(run.attempts) + 1)
        # By attempt. 0 is the user's own file.
        self.judged = {number: found for number in numbers if (found := self._stored(number))}

    @property
    def best(self) -> int | None:
        best = None
        for number, candidate in sorted(self.judged.items()):
            if candidate.status == "accepted" and (best is None or candidate.beats(self.judged[best])):
                best = number
        return best

    @property
    def first_accepted(self) -> int | None:
        return min((number for number, each in self.judged.items() if each.status == "accepted"), default=None)

    def outcome(self, number: int) -> str:
        return f"{f'Attempt {number}' if number else 'Your file'} was {self.judged[number].summary()}"

    def judge(self, number: int, code: str) -> None:
        source = self.run.source(number)
        write_atomically(source, code)
        # A time-out may not happen twice, so an inconclusive verdict is not remembered.
        settled = (each for each in self.judged.values() if each.source and each.status != "inconclusive")
        same = next((each for each in settled if each.source and each.source.read_bytes() == code.encode()), None)
        if same is None:
            self.keep(number, self.job.judge(source, source.parent, users_own=number == 0))
        elif same.status == "rejected":
            self.keep(number, same.model_copy(update={"objection": f"{_REPEATED} {same.objection or ''}".strip()}))
        else:
            self.keep(number, same)

    def tune(self) -> None:
        """Every accepted kernel is tuned, so that each is compared at its best."""
        for number, candidate in sorted(self.judged.items()):
            if self.job.options.tune and candidate.status == "accepted" and not candidate.tuned:
                self.keep(number, self.job.tuned(candidate, self._file(number).with_name("tuned")))

    def keep(self, number: int, candidate: Candidate) -> None:
        self.judged[number] = candidate
        candidate.note_in(self.run.attempt(number))
        if candidate.times and candidate.verdict and candidate.verdict.profile:
            self.run.device = candidate.verdict.profile.device
        self.save()
        write_atomically(self._file(number), candidate.model_dump_json())
        self.job.progress(self.outcome(number))

    def save(self) -> None:
        self.run.best, self.run.seconds = self.best, round(self.job.clock.spent, 1)
        self.run.save()

    def _file(self, number: int) -> Path:
        return self.run.source(number).with_name("candidate.json")

    def _stored(self, number: int) -> Candidate | None:
        """Only while it still speaks of the same bytes, contract and TileLang. Anything else is judged again."""
        with suppress(OSError, ValidationError, UsageError):
            candidate = Candidate.model_validate_json(self._file(number).read_bytes())
            if candidate.source and not candidate.source.is_file():
                return None
            if (verdict := candidate.verdict) is None:
                return candidate
            now = Identity.now(verdict.kernel, self.job.contract)
            if verdict.status != "inconclusive" and now == Identity.of(verdict):
                return candidate
        return None
