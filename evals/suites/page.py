"""A report as one HTML file, which loads nothing and runs no script."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from tilewright.evals.suites.report import Measure, Report, Result


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    tone: str = "plain"


@dataclass(frozen=True)
class Plot:
    title: str
    bars: list[Bar]
    # Where a line is drawn, such as parity with the baseline.
    mark: float | None = None

    @property
    def most(self) -> float:
        return max([self.mark or 0, *(bar.value for bar in self.bars)]) or 1


def page(report: Report, baseline: Report | None = None) -> str:
    template = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    plots = [_outcomes(report), _times(report, baseline), _speedups(report), _attempts(report), _registers(report)]
    before = baseline.metrics if baseline else {}
    return template.render(report=report, before=before, plots=[plot for plot in plots if plot.bars])


def _label(result: Result, report: Report) -> str:
    several = len({each.target for each in report.results}) > 1
    return f"{result.name}, {result.target}" if several and result.target else result.name


def _measures(report: Report) -> list[tuple[Result, str | None, Measure]]:
    return [
        (each, judged.device, row) for each in report.results for judged in each.judged[:1] for row in judged.measures
    ]


def _outcomes(report: Report) -> Plot:
    counts = Counter(map(report.standing, report.results))
    bars = [Bar(word, count, str(count), word.replace("regressed", "failed")) for word, count in counts.most_common()]
    return Plot("Outcomes", bars)


def _times(report: Report, baseline: Report | None) -> Plot:
    earlier = {(each.key, device, row.shape): row.time for each, device, row in _measures(baseline)} if baseline else {}
    regressed = {each.key for each in report.regressions}
    bars = []
    for each, device, row in _measures(report):
        if row.time and (before := earlier.get((each.key, device, row.shape))):
            ratio = row.time.microseconds / before.microseconds
            tone = "failed" if each.key in regressed and ratio > 1 else "plain"
            bars.append(Bar(f"{_label(each, report)}: {row.workload}", ratio, f"{ratio:.2f}×", tone))
    return Plot("Time, over the baseline's (less is better)", bars, mark=1)


def _speedups(report: Report) -> Plot:
    best = [(each, max((judged.speedup or 0 for judged in each.judged), default=0)) for each in report.results]
    bars = [Bar(_label(each, report), speedup, f"{speedup:.2f}×") for each, speedup in best if speedup]
    return Plot("Speed, over the best peer's (more is better)", bars, mark=1)


def _attempts(report: Report) -> Plot:
    runs = [run for each in report.results if each.kind == "task" for run in each.judged if not run.unfinished]
    counts = Counter(run.first_accepted for run in runs if run.status == "accepted")
    bars = [
        Bar(f"attempt {number}", counts[number], str(counts[number]), "passed")
        for number in sorted(counts, key=lambda each: each or 0)
    ]
    never = len(runs) - counts.total()
    return Plot("Runs, by when a kernel was accepted", bars + [Bar("never", never, str(never), "failed")] * bool(never))


def _registers(report: Report) -> Plot:
    bars = {}
    for each, _, row in _measures(report):
        if row.registers and each.key not in bars:
            text = f"{row.registers}" + (f", {row.spill_bytes} B spilled" if row.spill_bytes else "")
            bars[each.key] = Bar(_label(each, report), row.registers, text, "unknown" if row.spill_bytes else "plain")
    return Plot("Registers for each thread", list(bars.values()))
