"""From the time that each pipe was busy to the one that limits an operator, and what to read about it."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from pydantic import BaseModel

from tilewright.contracts.errors import UsageError, unknown
from tilewright.verifier.msprof.captures import Capture, find_captures
from tilewright.verifier.msprof.tables import Row, number

CAVEAT = (
    "The advice is reasoning from what each pipe does, and was never tried on Ascend hardware. "
    "This reader has met published excerpts of msprof's output, and no capture of a TileLang kernel."
)


class Pipe(NamedTuple):
    does: str
    advice: str
    card: str
    # Its name in `op_summary`, where that differs.
    also: str | None = None


_LOADS, _CUBE, _VECTOR, _OVERLAP = (f"ascend-bound-by-{what}" for what in ("transfers", "cube", "vector", "waiting"))
_SCALAR = Pipe("addresses and control", "Take fewer, larger steps.", _OVERLAP)
_STORES = Pipe("stores to global memory", "Store long rows, once, in the output's dtype.", _LOADS)
PIPES = {
    "aic_cube": Pipe("matrix products", "Only less work or a narrower dtype helps.", _CUBE, "aic_mac"),
    "aic_mte1": Pipe("moves from L1 to L0", "Give each product more rows and columns.", _CUBE),
    "aic_mte2": Pipe(
        "loads from global memory into L1", "Use larger tiles, so that each is loaded less often.", _LOADS
    ),
    "aic_mte3": _STORES,
    "aic_fixpipe": Pipe("emptying L0C", "Sum all of K before storing a tile.", _CUBE),
    "aic_scalar": _SCALAR,
    "aiv_vec": Pipe("vector arithmetic", "Make fewer passes and casts, then try T.SimdVF.", _VECTOR, "aic_vec"),
    "aiv_mte2": Pipe("loads from global memory into the UB", "Load long rows, and each of them once.", _LOADS),
    "aiv_mte3": _STORES,
    "aiv_scalar": _SCALAR,
}
_CORE_TIMES = {"aic": ("aic_time(us)", "aicore_time(us)"), "aiv": ("aiv_time(us)",)}
# Rules of thumb, as shares of the time.
_SATURATED, _MOSTLY_IDLE, _NO_OVERLAP, _UNEVEN, _CONFLICTS, _MISSES = 0.8, 0.5, 1.1, 1.25, 0.15, 0.05
_SHOWN = 10


class Operator(BaseModel, frozen=True):
    name: str
    file: str
    launches: int
    microseconds: float | None
    # Each pipe's busy time as a share of the time that the cores ran, the busiest first.
    pipes: dict[str, float]
    limiting_pipe: str
    saturated: bool
    advice: str
    card: str
    notes: list[str]


class Report(BaseModel, frozen=True):
    """The operators that took the most time come first."""

    operators: list[Operator]
    caveat: str = CAVEAT


def diagnose(path: str | Path, name: str | None = None) -> Report:
    """`name` keeps the operators whose names hold it."""
    captures = find_captures(path := Path(path).expanduser().resolve())
    if not (wanted := [each for each in captures if (name or "").lower() in each.name.lower()]):
        raise unknown("profiled operator", str(name), sorted({each.name for each in captures})[:50])
    wanted.sort(key=lambda each: -sum(each.durations))
    if not (operators := [_operator(each, shares) for each in wanted if (shares := _shares(each.rows))]):
        raise UsageError(f"Every pipe in {path} is NA or 0. Profile again with --aic-metrics=PipeUtilization.")
    return Report(operators=operators)


def _column(rows: list[Row], *headers: str) -> list[float]:
    return [value for row in rows if (value := number(row, *headers)) is not None]


def _shares(rows: list[Row]) -> dict[str, float]:
    """All pipes are set against the kind of core that ran longer: a busy pipe of one that ends early limits nothing."""
    ran = {core: fmean(filter(None, times)) for core, h in _CORE_TIMES.items() if any(times := _column(rows, *h))}
    span, shares = max(ran.values(), default=0.0), {}
    for name, pipe in PIPES.items():
        core = name[:3]
        own = [row for row in rows if number(row, *_CORE_TIMES[core])] if core in ran else rows
        # Chips whose cores are of one kind leave the prefix out.
        names = [name, pipe.also or name]
        names += [each[4:] for each in names if core == "aic" or name == "aiv_vec"]
        busy, ratios = (_column(own, *(f"{each}_{unit}" for each in names)) for unit in ("time(us)", "ratio"))
        percentages = _column(own, *(f"{each}_ratio(%)" for each in names))
        if busy and span:
            shares[name] = fmean(busy) / span
        elif ratios or percentages:
            shares[name] = (fmean(ratios) if ratios else fmean(percentages) / 100) * (
                ran[core] / span if core in ran else 1
            )
    return {name: round(shares[name], 4) for name in sorted(shares, key=lambda name: -shares[name]) if shares[name]}


def _operator(capture: Capture, shares: dict[str, float]) -> Operator:
    busiest, share = next(iter(shares.items()))
    advice, card = PIPES[busiest].advice, PIPES[busiest].card
    if share < _MOSTLY_IDLE:
        advice, card = "Every pipe waits most of the time, so overlap them first: add pipeline stages.", _OVERLAP
    return Operator(
        name=capture.name,
        file=str(capture.file),
        launches=1 if capture.by_core else len(capture.rows),
        microseconds=median(capture.durations) if capture.durations else None,
        pipes=shares,
        limiting_pipe=busiest,
        saturated=share >= _SATURATED,
        advice=advice,
        card=card,
        notes=list(_notes(capture, busiest, shares)),
    )


def _notes(capture: Capture, busiest: str, shares: dict[str, float]) -> Iterator[str]:
    core, beside = busiest[:3], capture.beside
    together = sum(share for name, share in shares.items() if name.startswith(core))
    if _MOSTLY_IDLE <= shares[busiest] < _SATURATED and together < _NO_OVERLAP:
        yield f"The pipes of these cores add up to {together:.0%}, so they hardly overlap. See {_OVERLAP}."
    times = [*filter(None, _column(capture.rows, *_CORE_TIMES[core]))] if capture.by_core else []
    if times and max(times) > _UNEVEN * fmean(times):
        yield f"The work is uneven: the slowest core ran {max(times):.1f} µs, and the mean is {fmean(times):.1f}."
    clocks = _column(beside, "Current Freq")[:1] + _column(beside, "Rated Freq")[:1]
    if len(clocks) == 2 and clocks[0] < clocks[1]:
        yield f"The chip ran at {clocks[0]:g} MHz of its {clocks[1]:g}. Profile again with a longer --warm-up."
    if busiest.endswith("mte2") and (hits := _column(beside, f"{core}_read_hit_rate(%)")):
        yield f"{fmean(hits):.0f}% of the reads hit the L2 cache."
    conflicts = [_column(beside, f"aiv_vec_{kind}_cflt_ratio") for kind in ("total", "stu", "ldu", "sfu")]
    if busiest == "aiv_vec" and (worst := max(map(fmean, filter(None, conflicts)), default=0)) > _CONFLICTS:
        yield f"Conflicts block vector instructions for {worst:.0%} of the cycles. Walk the UB along its rows."
    if (misses := _column(capture.rows, f"{core}_icache_miss_rate")) and fmean(misses) > _MISSES:
        yield f"{fmean(misses):.0%} of the instruction fetches miss the cache. Unroll less."


def as_text(report: Report) -> str:
    parts = [*map(_described, report.operators[:_SHOWN])]
    if (more := len(report.operators) - _SHOWN) > 0:
        parts.append(f"{more} shorter operators are left out. Choose one with --op, or get all with --json.")
    return "\n\n".join([*parts, report.caveat])


def _described(each: Operator) -> str:
    time = "" if each.microseconds is None else f": {each.microseconds:.1f} µs"
    share = each.pipes[each.limiting_pipe]
    lines = [
        f"{each.name}{time}{f', the median of {each.launches} launches' * (each.launches > 1)}",
        f"limiting pipe: {each.limiting_pipe} ({PIPES[each.limiting_pipe].does}), busy {share:.0%} of the time",
        f"pipes: {', '.join(f'{name} {share:.0%}' for name, share in each.pipes.items() if share >= 0.005)}",
        each.advice,
        *each.notes,
        f"card: tilewright knowledge show {each.card}",
        f"from {each.file}",
    ]
    return "\n  ".join(lines)
