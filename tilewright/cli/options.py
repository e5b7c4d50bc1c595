"""Options that several commands share."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli.output import reserve_stdout
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.contracts.targets import Target


def _json_alone(wanted: bool) -> bool:
    if wanted:
        reserve_stdout()
    return wanted


ContractName = Annotated[str, typer.Argument(metavar="CONTRACT", help="A catalogue name, or a contract's .py file.")]
TargetName = Annotated[
    str | None,
    typer.Option("--target", help="Such as cuda:sm_90a or H100. By default this machine's GPU, or cuda:sm_90a."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.", callback=_json_alone)]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", help="A workload to use in place of the contract's, as M=64,N=4096. Repeatable."),
]
Effort = Annotated[str, typer.Option(help="`default`, or `full` for many more cases and compilations.")]
Require = Annotated[
    str | None,
    typer.Option(help="Less evidence than this is inconclusive: lowered, compiled, simulated, run or timed."),
]
Jobs = Annotated[int | None, typer.Option(min=1, help="Verdicts at once. By default, one for every two cores.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Ray cluster, and time on its GPUs: HOST:PORT or auto."),
]


def jobs_from(jobs: int | None) -> int:
    from tilewright.verifier.sandbox import cores

    return jobs or max(cores() // 2, 1)


def target_from(name: str | None) -> "Target":
    from tilewright.contracts.targets import load_target
    from tilewright.verifier.devices import default_target

    return load_target(name or default_target())


def object_from(text: str | None, option: str) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError as error:
        raise UsageError(f"{option} is not JSON: {error}. Write it as '{{\"name\": value}}'.") from None
    if text is not None and not isinstance(value, dict):
        raise UsageError(f"{option} must be a JSON object, as in '{{\"name\": value}}'.")
    return value
