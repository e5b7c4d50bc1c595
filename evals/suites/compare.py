"""What differs from a baseline, and which differences are regressions."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean, median

from tilewright.contracts.domain import CONSTRAINTS
from tilewright.contracts.ranges import Range
from tilewright.evals.suites.report import Difference, Judged, Measure, Result
from tilewright.evals.suites.terms import concessions
from tilewright.verifier.verdict import LEVELS

# A time has changed if it moved by more than this share, and by more than twice the two timings' spreads together.
LEAST_CHANGE = 0.05
_SPREADS = 2
# With more noise than this, a time that stays within it clears nobody.
_MOST_NOISE = 0.5
# An estimate is rough: the simulator counts in a sample of the blocks.
LEAST_COUNTED_CHANGE = 0.10
_MODELLED = "modelled_microseconds"
_COUNTS = {
    _MODELLED: "modelled time in µs",
    "counted_bytes": "counted bytes of global memory",
    "counted_matrix_flops": "counted matrix FLOPs",
}
_DIFF_LINES = 400
_UNREAD = {"bad-kernel-file", "python-error"}


@dataclass(frozen=True)
class Found:
    reason: str
    worse: bool = False
    # The workload, if it is a slower time. Timing it again may take that back.
    slower_at: str | None = None
    diff: str | None = None

    def about(self, result: Result) -> Difference:
        return Difference(name=result.name, target=result.target, reason=self.reason, diff=self.diff)


def compare(new: Result, old: Result | None) -> list[Found]:
    """With nothing to compare with, a kernel that fails is a regression. Tasks and questions are only scored."""
    if old is None:
        return [Found(new.detail, worse=True)] if new.outcome == "failed" and new.kind == "kernel" else []
    return [*_contracts(new, old), *_outcomes(new, old)]


def _contracts(new: Result, old: Result) -> Iterator[Found]:
    """Whatever the outcome, since asking for less is how a failure is most easily made to pass."""
    if new.terms and old.terms and new.terms.hash != old.terms.hash:
        yield from (lost := [Found(f"its contract {each}", worse=True) for each in concessions(new.terms, old.terms)])
        yield from [Found("its contract has changed")] * (not lost)
    elif old.terms and not new.terms and new.outcome == "passed":
        yield Found("its contract could not be probed, and may ask for less", worse=True)
    # A file that could not be read has not said what its domain is.
    read = [
        each.judged[0] for each in (new, old) if each.judged and not _UNREAD & {f.code for f in each.judged[0].findings}
    ]
    if new.kind == "kernel" and len(read) == 2:
        yield from _domains(*read)


def _outcomes(new: Result, old: Result) -> list[Found]:
    if new.outcome != old.outcome:
        # A task whose author never answered has shown nothing, for better or worse.
        excused = new.kind == "task" and new.outcome == "unknown"
        worse = not excused and (old.outcome == "passed" or (new.outcome == "failed" and new.kind == "kernel"))
        return [Found(f"{old.outcome} before, and now {new.detail}", worse)]
    if new.kind == "task":
        return list(_tasks(new, old))
    if not (new.judged and old.judged):
        return []
    return [found for rule in (_verdicts, _workloads, _sources) for found in rule(new.judged[0], old.judged[0])]


def _tasks(new: Result, old: Result) -> Iterator[Found]:
    """A model answers differently each time, so short of failing altogether these are only shown."""
    if new.outcome == "passed" and new.detail != old.detail:
        yield Found(f"{old.detail} before, and now {new.detail}")
    now, before = (mean([each.tokens or 0 for each in result.judged] or [0]) for result in (new, old))
    if abs(now - before) > LEAST_COUNTED_CHANGE * before:
        yield Found(f"tokens for one run: {before:,.0f} to {now:,.0f}")


def _verdicts(new: Judged, old: Judged) -> Iterator[Found]:
    if [each.code for each in new.findings] != [each.code for each in old.findings]:
        yield Found(f"another finding: {new.why}")
    elif new.device != old.device and new.status == "accepted":
        devices = f"{old.device or 'no device'} before, and {new.device or 'none'} now"
        yield Found(f"times are not compared: {devices}")
    elif new.evidence != old.evidence:
        less = new.status == "accepted" and LEVELS.index(new.evidence) < LEVELS.index(old.evidence)
        yield Found(f"evidence: {old.evidence} to {new.evidence}", worse=less)


def _domains(new: Judged, old: Judged) -> Iterator[Found]:
    for name in sorted({*new.narrowed, *old.narrowed}):
        now, before = new.narrowed.get(name), old.narrowed.get(name)
        if now != before:
            wider = now is None or (before and Range.model_validate(now).covers(Range.model_validate(before)))
            wider = set(now or ()) <= set(before or ()) if name == CONSTRAINTS else wider
            how = "widens" if wider else "narrows"
            yield Found(f"its DOMAIN {how}: {name} from {before or 'any'} to {now or 'any'}", worse=not wider)
    for how, names in (old.also or {}).items():
        if dropped := [name for name in names if name not in (new.also or {}).get(how, ())]:
            yield Found(f"its domain narrows: `{how}` no longer has {' or '.join(dropped)}", worse=True)


def _workloads(new: Judged, old: Judged) -> Iterator[Found]:
    earlier = {each.shape: each for each in old.measures}
    for now in new.measures:
        if before := earlier.get(now.shape):
            timed = new.device == old.device and bool(now.time and before.time)
            yield from _times(now, before) if timed else ()
            # Where there is a clock, it decides. Where there is none, more spills or a worse estimate do.
            decide = not timed or _says_nothing(now, before)
            yield from _resources(now, before, decide)
            yield from _estimates(now, before, decide, same_release=new.estimated_by == old.estimated_by)
        elif old.status == "accepted":
            yield Found(f"the workload {now.workload} is not in the baseline")
    measured = {each.shape for each in new.measures}
    if new.status == "accepted" and (gone := [each.workload for each in old.measures if each.shape not in measured]):
        yield Found(f"its speed is no longer checked at {' or '.join(gone)}, which the baseline has", worse=True)


def _ratio_and_noise(now: Measure, before: Measure) -> tuple[float, float]:
    assert now.time and before.time
    noise = max(LEAST_CHANGE, _SPREADS * (now.time.spread + before.time.spread))
    return now.time.microseconds / before.time.microseconds, 1 + noise


def _says_nothing(now: Measure, before: Measure) -> bool:
    ratio, noise = _ratio_and_noise(now, before)
    return noise > 1 + _MOST_NOISE and 1 / noise <= ratio <= noise


def _times(now: Measure, before: Measure) -> Iterator[Found]:
    assert now.time and before.time
    ratio, noise = _ratio_and_noise(now, before)
    # The peers have not changed, so whatever they lost too was the machine's doing.
    machine = max(
        1, median([now.peers[name] / time for name, time in before.peers.items() if name in now.peers] or [1])
    )
    times = f"at {now.workload}: {before.time.microseconds:.1f} to {now.time.microseconds:.1f} µs ({ratio - 1:+.0%})"
    if ratio > noise * machine:
        yield Found(f"slower {times}, where the noise is {noise - 1:.0%}", worse=True, slower_at=now.workload)
    elif ratio > noise:
        yield Found(f"slower {times}, but its peers are too, by {machine - 1:.0%}")
    elif ratio < 1 / noise:
        yield Found(f"faster {times}")


def _resources(now: Measure, before: Measure, decide: bool) -> Iterator[Found]:
    at = f"at {now.workload}"
    if now.registers and before.registers and now.registers != before.registers:
        yield Found(f"registers {at}: {before.registers} to {now.registers}")
    if now.spill_bytes is not None and before.spill_bytes is not None and now.spill_bytes != before.spill_bytes:
        more = now.spill_bytes > before.spill_bytes
        yield Found(f"bytes spilled {at}: {before.spill_bytes} to {now.spill_bytes}", worse=decide and more)


def _estimates(now: Measure, before: Measure, decide: bool, same_release: bool) -> Iterator[Found]:
    """Another release may model the same kernel's time differently. What is counted does not depend on a model."""
    for count, what in _COUNTS.items():
        ours, theirs = getattr(now, count), getattr(before, count)
        if ours and theirs and abs(ours - theirs) > LEAST_COUNTED_CHANGE * theirs:
            reason = f"{what} at {now.workload}: {theirs:,} to {ours:,} ({ours / theirs - 1:+.0%}); an estimate"
            if count == _MODELLED and not same_release:
                yield Found(f"{reason}, by another release of Tilewright. Save the baseline again")
            else:
                yield Found(reason, worse=decide and ours > theirs)


def _sources(new: Judged, old: Judged) -> Iterator[Found]:
    if new.generated and old.generated and new.generated != old.generated:
        lines = list(difflib.unified_diff(old.generated.splitlines(), new.generated.splitlines(), lineterm=""))[2:]
        added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
        diff = "\n".join(lines[:_DIFF_LINES] + ["..."] * (len(lines) > _DIFF_LINES))
        yield Found(f"the generated source differs: {added} lines added, {removed} removed", diff=diff)
