"""`runs`."""

from pathlib import Path
from statistics import geometric_mean
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import complain, show, show_json, show_rows, show_table
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.agent.record import Attempt, Run, Speed
    from tilewright.cli.printed import ListedRun

runs = typer.Typer(help="List and show past runs of `forge`. With no command, it lists them.")
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, a part of it, or `last`.")]
Limit = Annotated[int, typer.Option(min=1, help="How many to list.")]


@runs.callback(invoke_without_command=True)
def _by_default(context: typer.Context, limit: Limit = 20, as_json: options.AsJson = False) -> None:
    if context.invoked_subcommand is None:
        list_runs(limit, as_json)


@runs.command("list")
def list_runs(limit: Limit = 20, as_json: options.AsJson = False) -> None:
    """List the runs, the newest first."""
    from tilewright.agent.record import load_run, run_ids, runs_folder

    rows, ids = [], run_ids()
    for id in ids[:limit]:
        try:
            rows.append(_row(load_run(runs_folder() / id / "run.json")))
        except UsageError as problem:
            complain(str(problem))
    if len(ids) > limit:
        complain(f"These are the newest {limit} of {len(ids)} runs. --limit lists more.")
    if rows or as_json:
        show_rows(rows, as_json)
    else:
        show(f"There are no runs in {runs_folder()}. `tilewright forge` makes one.")


def _row(run: "Run") -> "ListedRun":
    from tilewright.agent.checkpoint import is_at_work
    from tilewright.cli.printed import ListedRun

    return ListedRun(
        id=run.id,
        contract=run.contract.name,
        target=run.target,
        status=run.status or ("running" if is_at_work(run) else "interrupted"),
        attempts=run.made,
        tokens=run.tokens.total,
        seconds=run.seconds,
        author=run.author,
    )


@runs.command("show")
def show_run(
    name: RunId,
    attempt: Annotated[int | None, typer.Option(help="Print this attempt's request, look-ups and reply.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show one run, attempt by attempt."""
    from tilewright.agent.record import find_run

    run = find_run(name)
    if attempt is None:
        return show_json(run) if as_json else _show_run(run)
    if not 1 <= attempt <= len(run.attempts):
        raise UsageError(f"Run {run.id} has no attempt {attempt}. It has {len(run.attempts)}.")
    return show_json(run.attempt(attempt)) if as_json else _show_attempt(run.attempt(attempt))


def _show_run(run: "Run") -> None:
    from tilewright.agent.candidate import reasons
    from tilewright.agent.draft import repairs

    hidden = {"its library kernel": run.withhold, "the library": not run.library, "the cards": not run.cards}
    facts = dict(_row(run)) | {"tokens": run.tokens, "withheld": ", ".join(what for what, on in hidden.items() if on)}
    facts |= {"timed on": run.device, "stopped": run.stopped, "folder": run.folder}
    show("\n".join([*(f"{name}: {value}" for name, value in facts.items() if value not in (None, "")), ""]))
    attempts = [(0, run.start)] if run.start else []
    rows = [
        (
            f"{number}{' (best)' * (number == run.best)}",
            each.purpose if each.request is not None else "library" if number else "your file",
            each.follows,
            sum(len(turn.reply.calls()) for turn in each.turns) or None,
            each.status or ("unanswered" if each.open else "not judged"),
            _mean(each.speeds),
            _mean(each.tuned_speeds),
            reasons(each.objection, each.findings)[:100],
        )
        for number, each in (*attempts, *enumerate(run.attempts, 1))
    ]
    show_table(["attempt", "purpose", "from", "look-ups", "status", "µs", "tuned µs", "why"], rows)
    if repairs(run):
        show(f"\nA repair worked. To keep it as a card: tilewright runs card {run.id} --out CARD.md")


def _mean(speeds: "list[Speed]") -> str | None:
    return f"{geometric_mean(each.microseconds for each in speeds):.1f}" if speeds else None


def _show_attempt(attempt: "Attempt") -> None:
    parts = [("request", attempt.request)]
    for turn in attempt.turns:
        calls = zip(turn.reply.calls(), turn.results or (), strict=False)
        parts += [("reply", turn.reply.text), *((f"look-up: {call.tool}", result) for call, result in calls)]
    parts += [("reply", attempt.reply.text if attempt.reply else None), ("objection", attempt.objection)]
    parts += [(f"finding: {each.code}", each.message) for each in attempt.findings]
    show("\n\n".join(f"==== {title} ====\n{text.strip()}" for title, text in parts if text))


@runs.command()
def card(
    name: RunId,
    out: Annotated[Path | None, typer.Option(help="The .md file to write. By default the card is printed.")] = None,
    attempt: Annotated[int | None, typer.Option(help="The attempt that made the repair. By default the first.")] = None,
) -> None:
    """Draft a card from a repair that worked. It has the wrong and the fixed example."""
    from tilewright.agent.delivery import replace_keeping
    from tilewright.agent.draft import draft_card
    from tilewright.agent.record import find_run

    text = draft_card(find_run(name), attempt)
    if out is None:
        return show(text.rstrip())
    if backup := replace_keeping(out := out.expanduser().absolute(), text):
        complain(f"A different {out.name} was there. It is kept as {backup}.")
    return show(f"{out}\nEdit its title and its text, then: tilewright knowledge add {out}")
