"""How a run ended: its best kernel is delivered, and its record is closed."""

from pathlib import Path

from pydantic import BaseModel

from tilewright.agent.candidate import Candidate
from tilewright.agent.delivery import deliver
from tilewright.agent.history import History
from tilewright.agent.job import Job
from tilewright.agent.planning import reason_to_stop
from tilewright.agent.record import Speed, Tokens, without_folders
from tilewright.kernels.shipping import Shipped, seal
from tilewright.kernels.tune import Choice
from tilewright.verifier.verdict import Status, Verdict


class Forged(BaseModel, frozen=True, use_attribute_docstrings=True):
    status: Status
    kernel: Path | None
    """The delivered file. None unless it was accepted."""
    verdict: Verdict | None
    """On the delivered file, or else on the last kernel that was verified."""
    backward_verdict: Verdict | None
    attempts: int
    target: str
    author: str
    stopped: str
    unfinished: bool
    """No kernel was accepted, for a reason that is not the author's: a refused key, say, or a missing toolchain."""
    run: str
    record: Path
    first_accepted: int | None
    """The number of that attempt. 0 is the user's own file."""
    best: int | None
    first_speeds: list[Speed]
    """Of the first accepted kernel, before it was tuned. Empty if nothing was timed."""
    speeds: list[Speed]
    tokens: Tokens
    seconds: float
    schedules: list[Choice]
    """What tuning chose for each workload."""
    notes: list[str]


class ForgedForEach(BaseModel, frozen=True):
    """One contract on several targets, with the worst of their statuses."""

    status: Status
    targets: list[Forged]


def conclude(history: History, stopped: str, notes: list[str]) -> Forged:
    job, run, best, first = history.job, history.run, history.best, history.first_accepted
    verified = [each for _, each in sorted(history.judged.items()) if each.verdict]
    chosen = history.judged[best] if best is not None else verified[-1] if verified else Candidate()
    shipped = Shipped(kernel=None, verdict=chosen.verdict) if best is None else _delivered(chosen, job)
    status = shipped.verdict.status if best is not None and shipped.verdict else chosen.status
    run.status, run.stopped = status if history.judged else "inconclusive", without_folders(stopped)
    history.save()
    return Forged(
        status=run.status,
        kernel=shipped.kernel,
        verdict=shipped.verdict,
        backward_verdict=shipped.backward_verdict,
        attempts=run.made,
        target=run.target,
        author=run.author,
        stopped=stopped,
        unfinished=best is None and (history.author_failed or (chosen.verdict is not None and not chosen.repairable)),
        run=run.id,
        record=run.path,
        first_accepted=first,
        best=best,
        first_speeds=[] if first is None else run.attempt(first).speeds,
        speeds=chosen.speeds if shipped.kernel else [],
        tokens=run.tokens,
        seconds=run.seconds,
        schedules=chosen.schedules,
        notes=[*notes, *chosen.notes, *shipped.notes, *_remarks(history)],
    )


def _delivered(best: Candidate, job: Job) -> Shipped:
    """The budget of time does not stop this, or a kernel that was paid for would be lost."""
    assert best.verdict is not None
    how = job.options.model_dump(include={"effort", "require"})
    shipped = seal(
        best.verdict, job.contract, job.target, workloads=job.options.workloads, progress=job.progress, **how
    )
    if shipped.kernel is None:
        return shipped
    path = job.options.out / job.file_name
    backup = deliver(shipped.kernel, path)
    notes = [f"A different {path.name} was there. It is kept as {backup}."] if backup else []
    return shipped.at(path).model_copy(update={"notes": [*shipped.notes, *notes]})


def _remarks(history: History) -> list[str]:
    options, run, best = history.job.options, history.run, history.best
    if options.model is None:
        return []
    remarks = []
    if best is not None and not history.judged[best].times:
        if best != history.first_accepted:
            remarks.append("Nothing was timed: the best kernel was chosen by an estimate, and may not be faster.")
        elif options.optimise is None and not history.judged[best].was_timed_elsewhere:
            remarks.append("Nothing was timed, so no faster kernel was asked for. --optimise N asks all the same.")
    unjudged = any(each.reply and number not in history.judged for number, each in enumerate(run.attempts, 1))
    if unjudged or not reason_to_stop(history) or (best is None and run.made >= options.attempts):
        remarks.append(f"To go on, with larger budgets if need be: tilewright forge --resume {run.id}")
    return remarks
