"""Searches a kernel's `SPACE` for the fastest schedule that the verifier accepts, workload by workload."""

import itertools
import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from tilewright.contracts.case import Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels.export import Row
from tilewright.kernels.pruning import LEAST_KEPT, shortlist
from tilewright.kernels.shelf import Result, Shelf, shape_key
from tilewright.verifier import workers
from tilewright.verifier.backends import backend_for
from tilewright.verifier.devices import borrowed, local_device
from tilewright.verifier.pipeline import verify
from tilewright.verifier.survey import Declarations, Trial, declarations, estimates, survey
from tilewright.verifier.verdict import Timing, Verdict

Schedule = dict[str, Any]
Progress = Callable[[str], None]

MOST_SCHEDULES = 256
MOST_VERIFICATIONS = 4
# A file may have 64 rows, and some are its own.
_MOST_STORED_ROWS = 32
# The budget is looked at between batches of about this many schedule and workload pairs.
_BATCH = 32
# A gain has to beat both this and the spread of the two timings.
_LEAST_GAIN = 0.02
_FINALISTS = 3


class Choice(BaseModel, frozen=True):
    """The schedule for one workload. With origin `file`, it is what the file says, and nothing was measured."""

    workload: str
    shape: Shape
    schedule: Schedule
    origin: Literal["measured", "stored", "file"]
    result: Result | None = None


class Tuning(BaseModel, frozen=True):
    format: int = 1
    kernel: str
    contract: str
    target: str
    device: str | None
    choices: list[Choice]
    # The `SCHEDULES` rows that beat the file's own, for `export`.
    rows: list[Row]
    # On the file with the last rows that were proposed. None when this run proposed none.
    verdict: Verdict | None
    notes: list[str]
    seconds: float


def tune(
    path: Path | str,
    contract: Contract | str,
    target: Target | str,
    *,
    workloads: Sequence[Workload] | None = None,
    budget_seconds: float | None = None,
    exhaustive: bool = False,
    progress: Progress | None = None,
) -> Tuning:
    """No new batch starts after `budget_seconds`; verifying the winners comes on top.

    Unless it is `exhaustive`, only the schedules that the estimate favours are compiled and timed.
    """
    if budget_seconds is not None and not budget_seconds > 0:
        raise UsageError(f"A tuning budget of {budget_seconds} seconds allows nothing. Give a positive one, or none.")
    started = time.monotonic()
    path, contract, target = Path(path).expanduser().resolve(), load_contract(contract), load_target(target)
    shelf, declared, device = Shelf(path, contract, target), declarations(path), device_for(target)
    wanted = Domain(contract, target, declared.domain, workloads).workloads
    stored = shelf.results(device)
    settled = {key for key, result in stored.items() if result.complete and not (exhaustive and result.pruned)}
    pending = list({shape_key(each): each for each in wanted if shape_key(each) not in settled}.values())

    search = _Search(shelf, contract, target, declared, progress or (lambda _: None))
    measured: dict[str, Result] = {}
    if not wanted:
        search.notes.append("No workload lies in the kernel's domain, so there was nothing to tune.")
    elif device is None:
        search.notes.append(
            f"There is no {target.name} device {'in the cluster' if borrowed() else 'here'}, so nothing was timed."
        )
    elif pending:
        search.time(pending, started + (budget_seconds or math.inf), exhaustive)
        for result in search.verified_results(device):
            earlier = stored.get(shape_key(result.shape))
            if earlier is None or result.tried >= earlier.tried:
                measured[shape_key(result.shape)] = result
        try:
            for result in measured.values():
                shelf.keep(result)
        except OSError as error:
            search.notes.append(f"These schedules could not be stored, so `export` will not have them: {error}.")

    choices = []
    for each in wanted:
        best = (stored | measured).get(shape_key(each))
        schedule = declared.default_schedule(contract) | (best.schedule if best else declared.schedule_at(each, target))
        origin: Any = "measured" if shape_key(each) in measured else "stored" if best else "file"
        choices.append(Choice(workload=each.name, shape=each.shape, schedule=schedule, origin=origin, result=best))
    return Tuning(
        kernel=str(path),
        contract=contract.name,
        target=target.name,
        device=device,
        choices=choices,
        rows=[choice.result.row for choice in choices if choice.result and choice.result.changed],
        verdict=search.verdict,
        notes=search.notes,
        seconds=time.monotonic() - started,
    )


def stored_rows(path: Path | str, contract: Contract | str, target: Target | str) -> list[Row]:
    """The newest rows that tuning found for this very file: on this machine's device, or with none, on any."""
    target = load_target(target)
    shelf = Shelf(Path(path).expanduser().resolve(), load_contract(contract), target)
    rows = [result.row for result in shelf.results(device_for(target)).values() if result.changed]
    return rows[-_MOST_STORED_ROWS:]


def device_for(target: Target) -> str | None:
    if lent := borrowed():
        return lent.name_for(target)
    if target.torch_device == "cpu":
        from tilewright.verifier.device import hardware  # It imports PyTorch.

        return None if backend_for(target).missing_device() else hardware.name("cpu")
    device = local_device()
    return device.name if device and device.target == target.name else None


def is_faster(challenger: Timing, holder: Timing) -> bool:
    return challenger.microseconds * (1 + max(_LEAST_GAIN, challenger.spread, holder.spread)) < holder.microseconds


def _is_listed(lists: dict[Workload, list[Schedule]], schedule: Schedule, workload: Workload) -> bool:
    return schedule in lists[workload]


class _Search:
    def __init__(self, shelf: Shelf, contract: Contract, target: Target, declared: Declarations, say: Progress) -> None:
        self.shelf, self.contract, self.target, self.declared, self.say = shelf, contract, target, declared, say
        self.trials: dict[Workload, list[Trial]] = {}
        self.finals: dict[Workload, list[Trial]] = {}
        self.struck: list[tuple[Workload, Schedule]] = []
        self.notes: list[str] = []
        self.verdict: Verdict | None = None
        self.complete = True
        self.pruned: dict[Workload, int] = {}

    def time(self, workloads: list[Workload], deadline: float, exhaustive: bool) -> None:
        own = self._distinct([self.declared.schedule_at(each, self.target) for each in workloads])
        space = self._distinct(own + self._space())[len(own) :]
        lists = dict.fromkeys(workloads, space)
        if not exhaustive and len(space) > LEAST_KEPT and self.target.peak and self.target.peak.cores:
            lists = self._shortlists(space, workloads, deadline)
        # Each workload's best come first, for a search that is cut short.
        by_rank = [each for rank in itertools.zip_longest(*lists.values()) for each in rank if each is not None]
        schedules = self._distinct(own + by_rank)

        whole = deadline == math.inf and workers.count() == 1
        size = len(schedules) if whole else max(len(own), _BATCH // len(workloads), 1)
        self.trials, timed = {each: [] for each in workloads}, 0

        def time_batch(first: int) -> tuple[int, dict[Workload, list[Trial]]]:
            batch = schedules[first : first + size]
            self.say(f"Timing schedules {first + 1} to {first + len(batch)} of {len(schedules)}")
            return len(batch), self._survey(batch, {each: own + lists[each] for each in workloads})

        starts = range(0, len(schedules), size)
        for count, found in workers.each(time_batch, (at for at in starts if not at or time.monotonic() <= deadline)):
            timed += count
            self.trials = {each: self.trials[each] + found[each] for each in workloads}
        if timed < len(schedules):
            self.notes.append(f"The budget ran out after {timed} of {len(schedules)} schedules.")
            self.complete = False
        if borrowed() and timed > size:
            self._race_finalists(own)
        for workload, trials in self.trials.items():
            if all(trial.finding or not trial.time for trial in trials):
                reason = next((trial.finding.message for trial in trials if trial.finding), "none was timed.")
                self.notes.append(f"No schedule passed at {workload.name}: {reason}")

    def _survey(self, schedules: list[Schedule], lists: dict[Workload, list[Schedule]]) -> dict[Workload, list[Trial]]:
        subject = self.shelf.path, self.contract, self.target
        try:
            trials = workers.call(survey, *subject, schedules, list(lists), partial(_is_listed, lists))
        except workers.GaveUp as error:
            self.notes.append(f"A batch of {len(schedules)} schedules was not timed. {error}")
            self.complete, trials = False, []
        return {each: [trial for trial in trials if shape_key(trial.shape) == shape_key(each)] for each in lists}

    def _race_finalists(self, own: list[Schedule]) -> None:
        """Batches were timed on different GPUs, which differ by more than a gain may. So the best meet on one."""
        lists = {}
        for workload, trials in self.trials.items():
            ranked = sorted(self._passed(workload, trials), key=lambda entry: entry[0].microseconds)
            lists[workload] = own + [schedule for _, schedule in ranked[:_FINALISTS]]
        self.say("Timing the fastest schedules side by side")
        self.finals = self._survey(self._distinct([*itertools.chain(*lists.values())]), lists)

    def _shortlists(
        self, space: list[Schedule], workloads: list[Workload], deadline: float
    ) -> dict[Workload, list[Schedule]]:
        """Estimating takes at most about half of the budget. What it does not reach is kept."""
        halfway, size = (time.monotonic() + deadline) / 2, max(_BATCH // len(workloads), 1)
        times: dict[Workload, list[float | None]] = {each: [None] * len(space) for each in workloads}

        def estimate_batch(first: int) -> None:
            batch = space[first : first + size]
            self.say(f"Estimating schedules {first + 1} to {first + len(batch)} of {len(space)}")
            with suppress(workers.GaveUp):
                found = workers.call(estimates, self.shelf.path, self.contract, self.target, batch, workloads)
                for workload in workloads:
                    times[workload][first : first + size] = found[workload]

        list(workers.each(estimate_batch, (at for at in range(0, len(space), size) if time.monotonic() < halfway)))
        lists = {workload: [space[place] for place in shortlist(found)] for workload, found in times.items()}
        self.pruned = {workload: len(space) - len(kept) for workload, kept in lists.items()}
        if left_out := sum(self.pruned.values()):
            self.notes.append(
                f"{left_out} of {len(space) * len(workloads)} pairs of schedule and workload were not timed, since "
                "they do not lower or their estimates are slow. An exhaustive search times them all."
            )
        return lists

    def verified_results(self, device: str) -> list[Result]:
        """Verifies all winners in one file. One that a finding points at gives way to its runner-up."""
        for attempt in itertools.count(1):
            results = {each: result for each in self.trials if (result := self._best(each, device))}
            winners = {each: result for each, result in results.items() if result.changed}
            if not winners:
                break
            self.say(f"Verifying the kernel with {len(winners)} new rows")
            file = self.shelf.with_rows([result.row for result in winners.values()])
            self.verdict = workers.call(
                verify, file, self.contract, self.target, workloads=list(winners), progress=self.say
            )
            if self.verdict.status == "accepted":
                break
            faults = [finding for finding in self.verdict.findings if finding.severity != "warning"]
            blamed = {shape_key(finding.counterexample) for finding in faults if finding.counterexample}
            culprits = [(each, result.schedule) for each, result in winners.items() if shape_key(each) in blamed]
            reason = faults[0].message if faults else ""
            if not culprits or attempt == MOST_VERIFICATIONS:
                self.notes.append(f"The tuned kernel is {self.verdict.status}, so no schedule was kept. {reason}")
                return []
            self.notes += [f"{schedule} was refused at {each.name}. {reason}" for each, schedule in culprits]
            self.struck += culprits
        return list(results.values())

    def _best(self, workload: Workload, device: str) -> Result | None:
        trials = self.trials[workload]
        if not (passed := self._passed(workload, trials)):
            return None
        rivals = self._passed(workload, self.finals.get(workload, [])) or passed
        own, defaults = self.declared.schedule_at(workload, self.target), self.declared.defaults
        baseline = next((timing for timing, schedule in rivals if defaults | schedule == defaults | own), None)
        timing, schedule = min(rivals, key=lambda entry: entry[0].microseconds)
        if baseline and not is_faster(timing, baseline):
            timing, schedule = baseline, own
        return Result(
            shape=workload.shape,
            device=device,
            schedule=schedule,
            changed=schedule != own,
            time=timing,
            baseline=baseline,
            tried=len(trials),
            refused=len(trials) - len(passed),
            complete=self.complete,
            pruned=self.pruned.get(workload, 0),
        )

    def _passed(self, workload: Workload, trials: list[Trial]) -> list[tuple[Timing, Schedule]]:
        return [
            (trial.time, trial.schedule)
            for trial in trials
            if trial.time and not trial.finding and (workload, trial.schedule) not in self.struck
        ]

    def _space(self) -> list[Schedule]:
        """In a seeded shuffle, so that a search that is cut short has sampled every parameter."""
        space, chance = self.declared.space, random.Random(0)
        size = math.prod(map(len, space.values()))
        if size > MOST_SCHEDULES:
            self.notes.append(f"SPACE has {size} schedules, of which {MOST_SCHEDULES} were drawn at random.")
            return [{name: chance.choice(values) for name, values in space.items()} for _ in range(MOST_SCHEDULES)]
        every = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
        return chance.sample(every, size)

    def _distinct(self, schedules: list[Schedule]) -> list[Schedule]:
        whole = [self.declared.defaults | schedule for schedule in schedules]
        return [schedules[place] for place, schedule in enumerate(whole) if schedule not in whole[:place]]
