"""`bench`."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli import options
from tilewright.cli.library import KernelPath
from tilewright.cli.output import progress, show, show_json, show_table


def bench(
    contracts: Annotated[
        list[str] | None, typer.Argument(metavar="[CONTRACT]...", help="By default, every contract that has a kernel.")
    ] = None,
    kernel: KernelPath = None,
    target: options.TargetName = None,
    shape: options.Shapes = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A folder for the table, JSON and plot. Unchanged kernels' results there are kept."),
    ] = None,
    budget: Annotated[float | None, options.budget("kernel")] = None,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Time kernels against their peers and the roofline. Each is verified first. With no GPU, give an estimate."""
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.domain import parse_workloads
    from tilewright.contracts.errors import UsageError
    from tilewright.kernels.bench import bench, default_folder
    from tilewright.kernels.bench_report import HEADER, rows, summary
    from tilewright.verifier.report import profile_text
    from tilewright.verifier.verdict import EXIT_CODES

    if shape and len(contracts or ()) != 1:
        raise UsageError("--shape belongs to one contract. Name exactly one.")
    chip = options.target_from(target)
    with progress("bench") as say:
        report = bench(
            contracts or [],
            chip,
            kernel=kernel,
            workloads=parse_workloads(shape, load_contract(contracts[0])) if contracts else None,
            out=out,
            budget_seconds=budget,
            jobs=options.jobs_from(jobs),
            progress=say,
        )
    if as_json:
        show_json(report)
    else:
        show_table(HEADER, rows(report))
        if len(report.kernels) == 1 and (profile := report.kernels[0].profile):
            show(f"\n{profile_text(profile)}")
        show("\n".join(["", *summary(report), f"Written to {out.resolve() if out else default_folder(chip)}"]))
    statuses = {each.status for each in report.kernels} - {"accepted"}
    raise typer.Exit(min((EXIT_CODES[status] for status in statuses), default=0))
