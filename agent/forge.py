"""The main job: from a contract to a file that the verifier accepts."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tilewright.agent import checkpoint
from tilewright.agent.authors.author import Author
from tilewright.agent.authors.choice import open_author
from tilewright.agent.budget import Clock, OutOfTime
from tilewright.agent.delivery import check_destination
from tilewright.agent.history import History
from tilewright.agent.job import Job
from tilewright.agent.narrowing import needed_domain
from tilewright.agent.options import LIMITS, Options, read_options
from tilewright.agent.record import Attempt, Run, find_run
from tilewright.agent.result import Forged, conclude
from tilewright.agent.start import Start, read_start
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels import library
from tilewright.verifier.entry import split_address
from tilewright.verifier.verdict import ContractStamp

Progress = Callable[[str], None]


def forge(
    contract: Contract | str | Path,
    target: Target | str,
    *,
    fresh: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Forged:
    """Gets a kernel from `model`, or with none from the library, and writes it to `out` if the verifier accepts it.

    `options` are the fields of `Options`. If the same call was cut short, it goes on from there, unless `fresh` is set.
    """
    return forge_each(contract, [target], fresh=fresh, progress=progress, **options)[0]


def forge_each(
    contract: Contract | str | Path,
    targets: Sequence[Target | str],
    *,
    fresh: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> list[Forged]:
    """One run for each target, with its own budgets. With several, each file goes to a folder named for its target."""
    operator, asked, chips = load_contract(contract), read_options(**options), dict.fromkeys(map(load_target, targets))
    start = read_start(*split_address(asked.start), asked.start_target) if asked.start else None
    say = progress or (lambda _: None)
    several = len(chips) > 1

    def job_for(chip: Target) -> Job:
        own = asked.model_copy(update={"out": asked.out / re.sub(r"\W", "_", chip.name)}) if several else asked
        return _job(operator, chip, own, start, (lambda step: say(f"{chip.name}: {step}")) if several else say)

    # Whatever can be refused is refused before any work.
    jobs = [job_for(chip) for chip in chips]
    if not several and asked.model is None and start is None:
        library.find(operator, jobs[0].target, "--from")
    facts = [operator.hash, *(chip.name for chip in chips), start.text if start else ""]
    results: list[Forged] = []
    with checkpoint.command(asked, facts, fresh) as command:
        exchanges = 0
        for job in jobs:
            earlier = command.runs.get(job.target.name)
            run = earlier or _new_run(job, exchanges)
            results.append(_carry_out(job, run, earlier is not None, command))
            # A relay's files are numbered on from one target to the next.
            exchanges = run.exchanges
    return results


def resume(name: str, *, progress: Progress | None = None, **changes: Any) -> Forged:
    """Goes on with a run that was killed or has stopped. `changes` may give other limits, another author, or `out`."""
    run = find_run(name)
    setup, changes = checkpoint.load_setup(run), {name: value for name, value in changes.items() if value is not None}
    if fixed := sorted(set(changes) - LIMITS - {"model", "base_url", "out"}):
        raise UsageError(f"A run keeps its {' and '.join(fixed)} when it is resumed. Leave that out, or start anew.")
    if setup.needs_base_url and not changes.keys() & {"model", "base_url"}:
        raise UsageError(f"The base URL of run {run.id} held a key, and so was not stored. Give --base-url again.")
    if "model" in changes and setup.options.model is None and setup.options.start is None:
        raise UsageError(f"Run {run.id} took its kernel from the library, so it has no author to change. Start anew.")
    options = read_options(**dict(setup.options) | ({"base_url": None} if "model" in changes else {}) | changes)
    start = read_start(_given(run), split_address(options.start)[1], options.start_target) if options.start else None
    job = _job(load_contract(setup.contract), load_target(run.target), options, start, progress or (lambda _: None))
    return _carry_out(job, run, resumed=True)


def _job(contract: Contract, target: Target, options: Options, start: Start | None, progress: Progress) -> Job:
    needed = needed_domain(contract, target, options.allow_narrowing, options.workloads)
    job = Job(contract, target, options, needed, start, Clock(options.seconds), progress)
    check_destination(options.out / job.file_name)
    return job


def _stamp(contract: Contract) -> ContractStamp:
    return ContractStamp(name=contract.name, hash=contract.hash, origin=contract.origin)


def _given(run: Run) -> Path:
    return run.source(0).with_name("as_given.py")


def _new_run(job: Job, exchanges: int) -> Run:
    return Run(
        contract=_stamp(job.contract),
        target=job.target.name,
        author=f"{'your own file' if job.start else 'the library'} (no model was used)",
        withhold=job.options.withhold,
        library=job.options.library,
        cards=job.options.cards,
        allow_narrowing=job.needed.narrowed,
        start=Attempt() if job.start else None,
        exchanges=exchanges,
    )


def _carry_out(job: Job, run: Run, resumed: bool, command: checkpoint.Command | None = None) -> Forged:
    job.clock.start(run.seconds)
    notes = [f"Resumed run {run.id}: {sum(len(each.replies) for each in run.attempts)} replies were kept."] * resumed
    with (
        open_author(job.options, job.contract.name, job.progress, resumed or run.exchanges > 0) as author,
        checkpoint.working_on(run),
    ):
        if author and author.label not in run.author.split(", then "):
            run.author = f"{run.author}, then {author.label}" if run.made else author.label
        run.contract, run.status, run.stopped = _stamp(job.contract), None, None
        checkpoint.save_setup(run, job.contract.address, job.options)
        if job.start:
            write_atomically(_given(run), job.start.text)
        history = History(job, run)
        history.save()
        if command and author:
            command.begin(run)
        try:
            stopped = _work(history, author)
        except OutOfTime as reason:
            stopped = str(reason)
        finally:
            history.save()
        return conclude(history, stopped, notes)


def _work(history: History, author: Author | None) -> str:
    job, run = history.job, history.run
    if job.start and 0 not in history.judged:
        job.step("Verifying your file as it stands")
        history.judge(0, job.start.own_text if job.ports else job.start.text)
    if author:
        from tilewright.agent.loop import Loop

        return Loop(history, author).finish()
    if job.start:
        history.tune()
        return history.outcome(0) + " Give --model to have it repaired or ported." * (history.best is None)
    if 1 not in history.judged:
        try:
            source = library.find(job.contract, job.target, "--from")
        except UsageError as missing:
            return str(missing)
        job.step(f"Verifying the library's {job.contract.name} kernel; no model is used")
        candidate = job.judge(source, run.source(1).parent)
        run.attempts = [Attempt()]
        history.keep(1, candidate)
    history.tune()
    return f"The library's kernel was {history.judged[1].summary()}"
