"""Works through the mutation study on several cores, and records each result as it comes."""

import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest

from tilewright.evals.mutation.mutants import Subject
from tilewright.evals.mutation.results import Judgement, Phase, Results, Row
from tilewright.verifier.workers import Processes, call, start

Job = tuple[Subject, Phase]


@dataclass(frozen=True)
class Study:
    right: Sequence[Subject]
    # In their seeded order, so the first of the refused ones are a sample of them.
    mutants: Sequence[Subject]
    phases: Collection[Phase]
    refused_on_device: int

    def jobs(self, results: Results) -> Iterator[Job]:
        """All that can be started, given the results so far. Kinds take turns, so a run cut short has some of each."""

        def judged(*statuses: str) -> list[Subject]:
            rows = ((each, results.rows.get((each.id, "simulate"))) for each in self.mutants)
            return [each for each, row in rows if row and row.status in statuses]

        if "simulate" in self.phases:
            yield from ((each, "simulate") for each in (*self.right, *self.mutants))
        if "device" in self.phases:
            groups = self.right, judged("accepted", "inconclusive"), judged("rejected")[: self.refused_on_device]
            yield from ((each, "device") for each in chain(*zip_longest(*groups)) if each)


def run(study: Study, results: Results, workers: int, seconds: float | None, tell: Callable[[Row], None]) -> int:
    """Returns how many jobs were left when the time ran out."""
    deadline = None if seconds is None else time.monotonic() + seconds
    taken = {key for key, row in results.rows.items() if row.status != "error"}
    running: set[Future[Row]] = set()

    def waiting() -> Iterator[Job]:
        return ((subject, phase) for subject, phase in study.jobs(results) if (subject.id, phase) not in taken)

    with Processes(workers):
        while True:
            for subject, phase in islice(waiting(), workers - len(running)):
                taken.add((subject.id, phase))
                earlier = results.rows.get((subject.id, "simulate"))
                running.add(start(partial(call, _perform, subject, phase, results.target, earlier)))
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            done, running = wait(running, left, FIRST_COMPLETED)
            for future in done:
                results.add(row := future.result())
                tell(row)
            if not done:
                return len(running) + len(list(waiting()))


def _perform(subject: Subject, phase: Phase, target: str, earlier: Row | None) -> Row:
    from tilewright.evals.mutation import trials

    started = time.monotonic()
    try:
        found = (
            trials.on_device(subject, target, earlier) if phase == "device" else trials.without_device(subject, target)
        )
    except Exception:
        found = Judgement(status="error", message=traceback.format_exc(limit=-4))
    seconds = round(time.monotonic() - started, 2)
    return Row(**dict(found), id=subject.id, phase=phase, target=target, change=subject.change, seconds=seconds)
