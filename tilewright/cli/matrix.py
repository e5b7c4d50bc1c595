"""`kernels list` and `kernels sweep`: what has been shown about the library, and showing more."""

from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show, show_json, show_table

if TYPE_CHECKING:
    from tilewright.contracts.targets import Target
    from tilewright.kernels.matrix import Matrix

Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target", metavar="TARGET", help="A target, or a backend for all its targets. Repeatable. By default all."
    ),
]


def chosen(names: list[str] | None) -> list["Target"]:
    from tilewright.contracts.targets import TARGETS, load_target

    groups = (
        [each for each in TARGETS.values() if each.backend == name] or [load_target(name)] for name in names or ()
    )
    return list(dict.fromkeys(each for group in groups for each in group)) or list(TARGETS.values())


def show_matrix(cells: "Matrix") -> None:
    from tilewright.kernels.matrix import LEGEND, refusals, table

    rows = table(cells)
    headings = ["{}\n{}".format(*name.replace("sm_", "").replace("gfx", "").partition(":")[::2]) for name in cells]
    if len(cells) == 1:
        (only,) = cells.values()
        headings.append("kernel")
        rows = [[name, mark, str(only[name].path or "") if name in only else ""] for name, mark in rows]
    show_table(["operator", *headings], rows)
    used = {sign for column in cells.values() for cell in column.values() for sign in cell.mark}
    show("\n".join(["", *(f"{mark}  {meaning}" for mark, meaning in LEGEND.items() if mark in used)]))
    if reasons := refusals(cells):
        show("\n".join(["", *reasons]))


def list_kernels(target: Targets = None, as_json: options.AsJson = False) -> None:
    """Show the evidence for each operator on each target. With one --target or with --json, the paths too."""
    from tilewright.kernels.matrix import matrix, rows

    cells = matrix(chosen(target))
    if as_json:
        show_json(rows(cells))
    else:
        show_matrix(cells)


def sweep(
    contracts: Annotated[list[str] | None, typer.Argument(metavar="[CONTRACT]...", help="By default all.")] = None,
    target: Targets = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Verify also where the record is up to date.")] = False,
    budget: Annotated[float | None, options.budget("verdict")] = None,
    device: Annotated[bool, typer.Option(help="Run and time on this machine's device, where it has one.")] = True,
    as_json: options.AsJson = False,
) -> None:
    """Verify the library's new and changed kernels. Each verdict is recorded, for `kernels list`."""
    from tilewright.kernels.sweep import sweep
    from tilewright.verifier.report import as_text
    from tilewright.verifier.verdict import EXIT_CODES

    verdicts, chips = [], chosen(target)
    with progress("sweep") as say:
        for each in sweep(contracts or (), chips, again=fresh, budget_seconds=budget, device=device, progress=say):
            verdicts.append(each)
            if not as_json:
                brief = f"{each.contract.name} on {each.target}: accepted, {each.evidence}, {each.seconds:.0f} s"
                show(brief if each.status == "accepted" else as_text(each))
    if as_json:
        show_json(verdicts)
    elif not verdicts:
        show("Nothing was due.")
    statuses = {each.status for each in verdicts}
    raise typer.Exit(next((EXIT_CODES[each] for each in ("rejected", "inconclusive") if each in statuses), 0))
