"""`eval`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli import forging, options, project
from tilewright.cli.output import complain, progress, show, show_json, show_table
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.evals.suites.report import Report

_DETAIL_CHARACTERS = 110


def evaluate(
    suite: Annotated[
        str | None,
        typer.Argument(
            metavar="[SUITE]",
            help="A folder of <contract>.py kernels, a YAML file, or a built-in suite: library, verifier, retrieval "
            "or agent (as builtin:NAME if a suite of yours has that name). "
            "By default, the operators in this project's pyproject.toml.",
        ),
    ] = None,
    target: forging.Targets = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only cases whose name matches, as 'gemm*'. Repeatable.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the results, as a baseline for later.")] = None,
    baseline: Annotated[Path | None, typer.Option(help="Compare with what --save wrote.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report in one HTML file.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Take nothing from the cache.")] = False,
    effort: options.Effort = "default",
    model: Annotated[str | None, typer.Option(help="The author of the suite's tasks, as for `forge`.")] = None,
    base_url: forging.BaseUrl = None,
    samples: Annotated[int, typer.Option(min=1, max=100, help="Independent runs of each task, for pass@k.")] = 1,
    attempts: forging.Attempts = None,
    tokens: forging.Tokens = None,
    seconds: forging.Seconds = None,
    reply_tokens: forging.ReplyTokens = None,
    candidates: forging.Candidates = None,
    optimise: forging.Optimise = None,
    lookups: forging.Lookups = None,
    cards: forging.Cards = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    as_json: options.AsJson = False,
) -> None:
    """Check a suite of kernels for regressions. Exits with 1 on one, or else with 3 if a case could not be judged.

    The options from --model to --cards are for a suite that has tasks for the agent.
    """
    given = dict(locals())
    from tilewright.agent.delivery import check_destination
    from tilewright.agent.options import Options
    from tilewright.contracts.files import write_atomically
    from tilewright.evals.suites.cases import Settings
    from tilewright.evals.suites.junit import junit as as_junit
    from tilewright.evals.suites.report import load_baseline
    from tilewright.evals.suites.running import evaluate, on_top_of

    suite = suite or str(project.this_project("Name a suite").path)
    if jobs and ray:
        raise UsageError("On Ray the cluster's size says how many verdicts run at once. Leave out --jobs.")
    save, baseline, junit, html = (path and path.expanduser().resolve() for path in (save, baseline, junit, html))
    for path, option in ((save, "--save"), (junit, "--junit"), (html, "--html")):
        if path:
            check_destination(path, option)
    files = [path for path in (*{save, baseline}, junit, html) if path]
    if len(set(files)) < len(files):
        raise UsageError("--junit and --html each need a file of their own. Give other names.")
    # Nothing but an earlier baseline is overwritten.
    saved = load_baseline(save) if save and save.is_file() and save.stat().st_size else None
    earlier = load_baseline(baseline) if baseline else None
    agent = {name: given[name] for name in Options.model_fields if name != "effort" and given.get(name) is not None}
    with progress("eval") as say:
        settings = Settings(effort, fresh, samples, agent, say)
        report = evaluate(
            suite,
            target or (),
            only=only or (),
            baseline=earlier,
            settings=settings,
            jobs=options.jobs_from(jobs),
            ray=ray,
        )

    if save and save == baseline and report.exit_code:
        complain(f"{save} is left as it was. To accept these results, give --save without --baseline.")
    elif save:
        whole = on_top_of(saved, report, suite, target or (), only or ())
        write_atomically(save, whole.as_baseline())
        kept = len(whole.results) - len(report.results)
        complain(f"Saved the baseline to {save}." + f" Earlier results that it keeps: {kept}." * bool(kept))
    if junit:
        write_atomically(junit, as_junit(report))
    if html:
        from tilewright.evals.suites.page import page

        write_atomically(html, page(report, earlier))
    show_json(report) if as_json else _show(report, earlier)
    raise typer.Exit(report.exit_code)


def _show(report: "Report", baseline: "Report | None") -> None:
    rows = [
        (
            each.name,
            each.target,
            report.standing(each),
            "cached" if each.cached else each.seconds,
            textwrap.shorten(each.detail, _DETAIL_CHARACTERS, placeholder=" …"),
        )
        for each in report.results
    ]
    if report.suite.endswith(".toml"):
        project.show_operators(report.results)
    else:
        show_table(["case", "target", "outcome", "seconds", "detail"], rows)
    before = baseline.metrics if baseline else {}
    figures = (
        f"{name} {value:.7g}" + (f" (was {before[name]:.7g})" if before.get(name, value) != value else "")
        for name, value in report.figures.items()
    )
    lines = ["", ", ".join(figures), *(f"changed: {each}" for each in report.changes)]
    clear = "no regressions" + ", but not every case could be judged" * bool(report.exit_code)
    show("\n".join([*lines, *(list(_regressions(report)) or [clear])]))


def _regressions(report: "Report") -> Iterator[str]:
    results = {each.key: each for each in report.results}
    for key in dict.fromkeys(each.key for each in report.regressions):
        yield (said := "\n".join(f"REGRESSION: {each}" for each in report.regressions if each.key == key))
        if key in results:
            yield from (textwrap.indent(each, "  ") for each in results[key].particulars(said))
