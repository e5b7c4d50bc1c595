"""Works through the mutation study on several cores, and records each result as it comes."""

import multiprocessing
import os
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from multiprocessing.queues import SimpleQueue

from tilewright.evals.mutants import Subject
from tilewright.evals.results import Judgement, Phase, Results, Row
from tilewright.verifier import sandbox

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

    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    places: SimpleQueue[int] = context.SimpleQueue()
    for place in range(workers):
        places.put(place)
    with ProcessPoolExecutor(workers, context, _settle, (places, workers)) as pool:
        try:
            while True:
                for subject, phase in islice(waiting(), workers - len(running)):
                    taken.add((subject.id, phase))
                    earlier = results.rows.get((subject.id, "simulate"))
                    running.add(pool.submit(_perform, subject, phase, results.target, earlier))
                left = None if deadline is None else max(deadline - time.monotonic(), 0)
                done, running = wait(running, left, FIRST_COMPLETED)
                for future in done:
                    results.add(row := future.result())
                    tell(row)
                if not done:
                    return len(running) + len(list(waiting()))
        finally:
            # Each sandbox server ends with its worker, and takes its jobs along.
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()


def _settle(places: "SimpleQueue[int]", workers: int) -> None:
    """Keeps a worker to its share of the cores, from which its sandbox learns how many compilations to start."""
    if hasattr(os, "sched_setaffinity"):
        cores, share = sorted(os.sched_getaffinity(0)), max(sandbox.cores() // workers, 1)
        first = places.get() * len(cores) // workers
        os.sched_setaffinity(0, cores[first : first + share])
        sandbox.cores.cache_clear()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sandbox.start()


def _end_with_parent() -> None:
    """A parent that is killed cannot end its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _perform(subject: Subject, phase: Phase, target: str, earlier: Row | None) -> Row:
    from tilewright.evals import trials

    started = time.monotonic()
    try:
        found = (
            trials.on_device(subject, target, earlier) if phase == "device" else trials.without_device(subject, target)
        )
    except Exception:
        found = Judgement(status="error", message=traceback.format_exc(limit=-4))
    seconds = round(time.monotonic() - started, 2)
    return Row(**dict(found), id=subject.id, phase=phase, target=target, change=subject.change, seconds=seconds)
