"""`kernelbench` and `flashinfer`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show, show_json

if TYPE_CHECKING:
    from pydantic import BaseModel

    from tilewright.evals.formats.imported import Report
    from tilewright.verifier.verdict import Verdict

kernelbench = typer.Typer(help="Import KernelBench problems, and export solutions.", no_args_is_help=True)
flashinfer = typer.Typer(help="Import FlashInfer-Trace tasks, and export solutions.", no_args_is_help=True)
Contracts = Annotated[Path, typer.Option("--out", help="The folder for the contracts.")]
Kernel = Annotated[Path, typer.Argument(metavar="KERNEL.py", help="A kernel file.")]
ImportedContract = Annotated[str, typer.Option("--contract", help="A contract file that `import` wrote.")]


@kernelbench.command("import")
def import_problems(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="One level's folder, or one problem. Its files are run.")
    ],
    out: Contracts,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these problems: 19, or '*ReLU*'. Repeatable.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a contract of each problem. Sizes are cut down for the simulator. Exits with 1 if none could be made."""
    from tilewright.evals.formats.kernelbench import import_problems

    with progress("import") as say, contextlib.redirect_stdout(sys.stderr):
        report = import_problems(folder, out, only or (), say)
    _show_imported(report, as_json)


@kernelbench.command("export")
def export_model(
    kernel: Kernel,
    contract: ImportedContract,
    out: Annotated[Path, typer.Option(help="The .py file to write.")],
    target: options.TargetName = None,
    full_size: Annotated[bool, typer.Option("--full-size", help="Verify at the problem's own size too.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Write a kernel as a ModelNew file, if it is accepted."""
    from tilewright.evals.formats.model_new import export_model

    with progress("export") as say:
        made = export_model(kernel, contract, options.target_from(target), out, full_size=full_size, progress=say)
    _show_exported(made, made.verdict, [f"written: {made.file}"], as_json)


@flashinfer.command("import")
def import_definitions(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="Holds `definitions` and `workloads`. Their references are run.")
    ],
    out: Contracts,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only these definitions: 'rmsnorm*'. Repeatable.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="TENSOR", help="A tensor with its range, as 'ids:i32[T] in 0..V'. Repeatable."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a contract of each definition. It gets some of its workloads. Exits with 1 if none could be made."""
    from tilewright.evals.formats.flashinfer import import_definitions

    with progress("import") as say, contextlib.redirect_stdout(sys.stderr):
        report = import_definitions(folder, out, only or (), inputs or (), say)
    _show_imported(report, as_json)


@flashinfer.command("export")
def export_solution(
    kernel: Kernel,
    contract: ImportedContract,
    out: Annotated[Path, typer.Option(help="The trace set to add to.")],
    target: options.TargetName = None,
    author: Annotated[str, typer.Option(help="The solution's author.")] = "tilewright",
    as_json: options.AsJson = False,
) -> None:
    """Write a kernel as a solution, if it is accepted. Each timed workload gets a trace."""
    from tilewright.evals.formats.flashinfer_export import export_solution

    with progress("export") as say:
        made = export_solution(kernel, contract, options.target_from(target), out, author=author, progress=say)
    traces = made.traces or "none, since no workload of the definition's was timed"
    _show_exported(made, made.verdict, [f"solution: {made.solution}", f"traces: {traces}"], as_json)


def _show_imported(report: "Report", as_json: bool) -> None:
    made = sum(each.contract is not None for each in report.problems)
    if as_json:
        show_json(report)
    else:
        for each in report.problems:
            show("\n  ".join([f"{each.problem}: {each.contract or f'not imported. {each.reason}'}", *each.notes]))
        show(f"{made} of {len(report.problems)} imported.")
    raise typer.Exit(0 if made else 1)


def _show_exported(made: "BaseModel", verdict: "Verdict", written: list[str], as_json: bool) -> None:
    from tilewright.verifier.report import as_text
    from tilewright.verifier.verdict import EXIT_CODES

    if as_json:
        show_json(made)
    else:
        show(
            "\n".join([as_text(verdict), "", *(written if verdict.status == "accepted" else ["Nothing was written."])])
        )
    raise typer.Exit(EXIT_CODES[verdict.status])
