"""`kernels` and `tune`."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show, show_json, show_table

kernels = typer.Typer(help="The library of verified kernels.", no_args_is_help=True)
KernelPath = Annotated[
    Path | None, typer.Option("--kernel", help="A kernel file of your own, in place of the library's.")
]


@kernels.command("list")
def list_kernels(as_json: options.AsJson = False) -> None:
    """List the library's kernels."""
    from tilewright.kernels.library import entries

    if as_json:
        show_json(entries())
    else:
        show_table(["contract", "backend", "path"], [(each.contract, each.backend, each.path) for each in entries()])


@kernels.command()
def export(
    contract: options.ContractName,
    out: Annotated[Path, typer.Option(help="The .py file to write.")],
    target: options.TargetName = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a library kernel, with any schedules tuned here, as one file that needs only TileLang and PyTorch."""
    from tilewright.kernels.export import export
    from tilewright.kernels.library import find
    from tilewright.kernels.tune import stored_rows

    chip = options.target_from(target)
    path = find(contract, chip)
    written = export(path, contract, chip, out, stored_rows(path, contract, chip))
    if as_json:
        show_json({"kernel": written})
    else:
        show(str(written))


def tune(
    contract: options.ContractName,
    kernel: KernelPath = None,
    target: options.TargetName = None,
    shape: options.Shapes = None,
    budget: Annotated[float | None, typer.Option(help="Seconds after which no further schedule is started.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Search a kernel's SPACE on this machine's GPU, and store the fastest verified schedule for each workload."""
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.domain import parse_workloads
    from tilewright.kernels.library import find
    from tilewright.kernels.tune import tune
    from tilewright.verifier.verdict import EXIT_CODES

    operator, chip = load_contract(contract), options.target_from(target)
    workloads = parse_workloads(shape, operator)
    with progress(f"tune {operator.name}") as say:
        tuning = tune(
            kernel or find(operator, chip), operator, chip, workloads=workloads, budget_seconds=budget, progress=say
        )
    if as_json:
        show_json(tuning)
    else:
        rows = [
            (c.workload, c.schedule or "defaults", c.result and c.result.time.microseconds, c.origin)
            for c in tuning.choices
        ]
        show_table(["workload", "schedule", "µs", "from"], rows)
        show("\n".join(tuning.notes))
    raise typer.Exit(EXIT_CODES[tuning.verdict.status] if tuning.verdict else 0)
