"""`kernels` and `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli import options
from tilewright.cli.judging import show_verdict
from tilewright.cli.output import progress, show, show_json, show_table

if TYPE_CHECKING:
    from tilewright.kernels.shipping import Shipped

kernels = typer.Typer(help="List and export the library's verified kernels.", no_args_is_help=True)
GRADIENTS_HELP = "Carry and verify the library's backward kernel, if there is one."
KernelPath = Annotated[
    Path | None, typer.Option("--kernel", help="A kernel file of your own, in place of the library's.")
]


@kernels.command()
def export(
    contract: options.ContractName,
    out: Annotated[Path, typer.Option(help="The .py file to write.")],
    target: options.TargetName = None,
    kernel: KernelPath = None,
    backward: Annotated[
        str | None, typer.Option(help="The contract of the gradients, in place of the one that the catalogue links.")
    ] = None,
    backward_kernel: Annotated[
        Path | None, typer.Option(help="A kernel file for the backward contract, in place of the library's.")
    ] = None,
    gradients: Annotated[bool, typer.Option(help=GRADIENTS_HELP)] = True,
    verify: Annotated[
        bool, typer.Option(help="With --no-verify the file is written at once, and claims no evidence.")
    ] = True,
    as_json: options.AsJson = False,
) -> None:
    """Write a kernel as one file that needs only TileLang and PyTorch. It is verified, with its tuned schedules."""
    from tilewright.agent.delivery import check_destination, deliver
    from tilewright.contracts.catalogue import load_contract
    from tilewright.kernels.export import check_place, chosen_backward
    from tilewright.kernels.library import find
    from tilewright.kernels.shipping import ship
    from tilewright.verifier.verdict import EXIT_CODES

    operator, chip, out = load_contract(contract), options.target_from(target), out.expanduser().resolve()
    check_place(out, operator)
    check_destination(out)
    second = chosen_backward(operator, chip, backward, backward_kernel)
    with progress(f"export {operator.name}") as say:
        source = kernel or find(operator, chip, "--kernel")
        shipped = ship(source, operator, chip, backward=second, gradients=gradients, verified=verify, progress=say)
    if shipped.kernel:
        if backup := deliver(shipped.kernel, out):
            shipped.notes.append(f"A different {out.name} was there. It is kept as {backup}.")
        shipped = shipped.at(out)
    refusal = None if shipped.kernel else shipped.backward_verdict or shipped.verdict
    if as_json:
        show_json(shipped)
    elif refusal:
        show(" ".join(["Nothing was written.", *shipped.notes]))
        show_verdict(refusal)
    else:
        _show_shipped(shipped)
    raise typer.Exit(EXIT_CODES[refusal.status] if refusal else 0)


def _show_shipped(shipped: "Shipped") -> None:
    if shipped.verdict:
        show_verdict(shipped.verdict)
        show("")
    else:
        show("It was not verified, and its header says so.")
    if second := shipped.backward_verdict:
        show(f"backward: {second.contract.name} is {second.status}, evidence {second.evidence}")
    show("\n".join([*shipped.notes, f"kernel: {shipped.kernel}"]))


def tune(
    contract: options.ContractName,
    kernel: KernelPath = None,
    target: options.TargetName = None,
    shape: options.Shapes = None,
    budget: Annotated[float | None, options.budget("schedule")] = None,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Time every schedule, whatever its estimate.")
    ] = False,
    ray: options.Ray = None,
    as_json: options.AsJson = False,
) -> None:
    """Find a kernel's fastest schedules on this GPU. It searches SPACE, and stores the best verified ones."""
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.domain import parse_workloads
    from tilewright.kernels.library import find
    from tilewright.kernels.tune import tune
    from tilewright.verifier import workers
    from tilewright.verifier.verdict import EXIT_CODES

    workloads = parse_workloads(shape, operator := load_contract(contract))
    with progress(f"tune {operator.name}") as say, workers.pool(ray=ray):
        chip = options.target_from(target)
        tuning = tune(
            kernel or find(operator, chip, "--kernel"),
            operator,
            chip,
            workloads=workloads,
            budget_seconds=budget,
            exhaustive=exhaustive,
            progress=say,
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
