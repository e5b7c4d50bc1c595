"""`init`, and what `verify`, `eval` and `forge --all` do with a project file."""

import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show, show_json, show_table

if TYPE_CHECKING:
    from tilewright.evals.project.file import Project
    from tilewright.evals.suites.report import Result
    from tilewright.verifier.subject import Subject


def init(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="The root of your repository.")] = Path(),
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET", help="A target to ship to. Repeatable. cuda:sm_90a by default."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """List a repository's operators in its pyproject.toml. It reads the code, runs none, and only ever adds."""
    from tilewright.evals.project.drafting import init

    drafted = init(folder, target or ())
    if as_json:
        show_json(drafted)
        return
    if drafted.added:
        rows = [(name, each.entry, each.contract, " ".join(each.inputs)) for name, each in drafted.added.items()]
        show_table(["operator", "entry", "contract", "inputs"], rows)
    show(f"\n{drafted.path}: {len(drafted.added)} added, {len(drafted.kept)} kept. It is a guess, so check it.")
    for note in drafted.notes:
        show(f"\nnote: {note}")
    there = [shlex.join(["cd", str(drafted.path.parent)])] * (drafted.path.parent != Path.cwd())
    blanks = ", with your own in place of each <...>" * any("<" in each for each in drafted.next)
    show("\n  ".join([f"\nThen run{blanks}:", *there, *drafted.next, "tilewright verify"]))


def this_project(otherwise: str) -> "Project":
    from tilewright.evals.project import file

    return file.this_project(otherwise)


def operator_named(text: str, target: str | None) -> "Subject":
    """For `verify NAME`. By default on the target that it was written for."""
    from tilewright.contracts.errors import UsageError, unknown

    project = this_project("Give --contract")
    if (name := project.named(text)) is None:
        if ".py" in text:
            raise UsageError(f"{project.path} does not list {text}. Give --contract, or add it there.")
        raise unknown(f"operator in {project.path} called", text, project.operators)
    cells = project.cells([name], [target] if target else [])
    cell = next((each for each in cells if each.target == each.home), cells[0])
    if cell.subject is None:
        raise UsageError(f"{name} has no kernel for {cell.target.name}. `tilewright forge --all` ports it.")
    return cell.subject


def verify_all(target: str | None, effort: str, as_json: bool) -> int:
    from tilewright.evals.project.summary import summarise
    from tilewright.evals.suites.cases import Settings
    from tilewright.evals.suites.running import evaluate

    project = this_project("Name a kernel file and its --contract")
    with progress("verify") as say:
        settings, jobs = Settings(effort, fresh=True, progress=say), options.jobs_from(None)
        results = evaluate(project.path, [target] if target else [], settings=settings, jobs=jobs).results
    show_json(summarise(results)) if as_json else show_operators(results)
    return _exit_code(results)


def forge_all(only: Sequence[str], targets: Sequence[str], fresh: bool, how: dict[str, Any], as_json: bool) -> int:
    from tilewright.evals.project import porting
    from tilewright.evals.project.summary import PortingSummary, summarise

    project = this_project("Name a contract in place of --all")
    # A pattern that matches nothing stays, to be refused with the nearest names.
    matches = ([name for name in project.operators if fnmatchcase(name, pattern)] or [pattern] for pattern in only)
    names = list(dict.fromkeys(name for group in matches for name in group))
    with progress("forge") as say:
        ported = porting.forge_all(project, names, targets, fresh=fresh, progress=say, **how)
    if as_json:
        show_json(PortingSummary(**dict(summarise(ported.results)), runs=ported.runs))
        return _exit_code(ported.results)
    show_operators(ported.results)
    runs = [(name, each) for name, by_target in ported.runs.items() for each in by_target.values()]
    for name, each in runs:
        outcome = f"{os.path.relpath(each.kernel)}, by {each.author}" if each.kernel else each.stopped
        notes = each.notes if each.kernel else []
        show("\n  ".join([f"{name} on {each.target}, run {each.run}: {outcome}", *notes]))
    if any(each.kernel is None for _, each in runs):
        show("The same command goes on from there, with larger budgets if you give them.")
    return _exit_code(ported.results)


def _exit_code(results: "Sequence[Result]") -> int:
    from tilewright.evals.project.summary import summarise
    from tilewright.verifier.verdict import EXIT_CODES

    return EXIT_CODES[summarise(results).status]


def show_operators(results: "Sequence[Result]") -> None:
    """The team's own table, and under it why each kernel that is not accepted is not."""
    from tilewright.evals.project.summary import STATUSES
    from tilewright.evals.suites.cases import NOT_PORTED

    def cell(result: "Result") -> str:
        if result.outcome != "passed":
            return NOT_PORTED if result.detail == NOT_PORTED else STATUSES[result.outcome]
        judged = result.judged[0]
        # A port that is a kernel file is never given the views or the empty tensors that the entry point is.
        less = judged.narrowed or (not judged.also and result.name in widened)
        marks = " (imported)" * bool(judged.imported) + ", narrowed" * bool(less) + " *" * bool(judged.reference)
        return judged.evidence + marks

    widened = {each.name for each in results if each.judged and each.judged[0].also}
    cells = {each.key: cell(each) for each in results}
    names, targets = (list(dict.fromkeys(side)) for side in zip(*cells, strict=True))
    show_table(["operator", *targets], [(name, *(cells.get((name, each)) for each in targets)) for name in names])
    if any(mark.endswith("*") for mark in cells.values()):
        show("* The reference is a kernel, whose formula is taken on trust.")
    for each in (each for each in results if each.outcome != "passed" and each.detail != NOT_PORTED):
        show(f"\n{each.name} on {each.target} is {each.detail}\n  tilewright verify {each.name} --target {each.target}")
