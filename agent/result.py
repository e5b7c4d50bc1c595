"""How a run ended: its best kernel is delivered, and its record is closed."""

from pathlib import Path

from pydantic import BaseModel

from tilewright.agent.candidate import Candidate
from tilewright.agent.delivery import deliver
from tilewright.agent.history import History
from tilewright.agent.planning import reason_to_stop
from tilewright.agent.record import Speed, Tokens, without_folders
from tilewright.kernels.tune import Choice
from tilewright.verifier.verdict import Status, Verdict


class Forged(BaseModel, frozen=True, use_attribute_docstrings=True):
    status: Status
    kernel: Path | None
    """The delivered file. None unless it was accepted."""
    verdict: Verdict | None
    """On the delivered file, or else on the last kernel that was verified."""
    attempts: int
    target: str
    author: str
    stopped: str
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


def conclude(history: History, stopped: str, notes: list[str]) -> Forged:
    job, run, best, first = history.job, history.run, history.best, history.first_accepted
    verified = [each for _, each in sorted(history.judged.items()) if each.verdict]
    chosen = history.judged[best] if best is not None else verified[-1] if verified else Candidate()
    run.status, run.stopped = chosen.status if history.judged else "inconclusive", without_folders(stopped)
    history.save()

    verdict, kernel, notes = chosen.verdict, None, [*notes, *chosen.notes, *_remarks(history)]
    if best is not None and verdict:
        kernel = job.options.out / job.file_name
        if backup := deliver(Path(verdict.kernel), kernel):
            notes.append(f"A different {kernel.name} was there. It is kept as {backup}.")
        # The copy has the same bytes, and imports nothing from beside it, so the verdict is its own.
        verdict = verdict.model_copy(update={"kernel": str(kernel)})
    return Forged(
        status=run.status,
        kernel=kernel,
        verdict=verdict,
        attempts=run.made,
        target=run.target,
        author=run.author,
        stopped=stopped,
        run=run.id,
        record=run.path,
        first_accepted=first,
        best=best,
        first_speeds=[] if first is None else run.attempt(first).speeds,
        speeds=chosen.speeds if kernel else [],
        tokens=run.tokens,
        seconds=run.seconds,
        schedules=chosen.schedules,
        notes=notes,
    )


def _remarks(history: History) -> list[str]:
    options, run, best = history.job.options, history.run, history.best
    if options.model is None:
        return []
    remarks = []
    if best is not None and not history.judged[best].times:
        if best != history.first_accepted:
            remarks.append("Nothing was timed: the best kernel was chosen by its counted bytes, FLOPs and spills.")
        elif options.optimise is None:
            remarks.append("Nothing was timed, so no faster kernel was asked for. --optimise N asks all the same.")
    unjudged = any(each.reply and number not in history.judged for number, each in enumerate(run.attempts, 1))
    if unjudged or not reason_to_stop(history) or (best is None and run.made >= options.attempts):
        remarks.append(f"To go on, with larger budgets if need be: tilewright forge --resume {run.id}")
    return remarks
