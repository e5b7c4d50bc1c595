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


CONTRACT_HELP = "A name from `contracts list`, or a contract's .py file."
ContractName = Annotated[str, typer.Argument(metavar="CONTRACT", help=CONTRACT_HELP)]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="TARGET", help="Such as cuda:sm_90a or H100. By default this machine's GPU, or cuda:sm_90a."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.", callback=_json_alone)]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="SHAPE", help="A workload in place of the contract's, as M=64,N=4096. Repeatable."),
]
Domains = Annotated[
    list[str] | None,
    typer.Option(help="The part of the contract that the kernel is for, as in 'N%8==0,dtype=float16'. Repeatable."),
]
Binds = Annotated[
    list[str] | None,
    typer.Option(help="For FILE.py:function, what its parameters get, as in 'w=b.T,block=64'. Repeatable."),
]
Effort = Annotated[str, typer.Option(metavar="default|full", help="`full` tries many more cases and compilations.")]
Require = Annotated[
    str | None,
    typer.Option(
        metavar="LEVEL", help="Less evidence than this is inconclusive: lowered, compiled, simulated, run or timed."
    ),
]
Jobs = Annotated[int | None, typer.Option(min=1, help="Verdicts at once. By default, one for every two cores.")]
Ray = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Ray cluster, and time on its GPUs: HOST:PORT or auto."),
]


def budget(what: str) -> Any:
    return typer.Option(metavar="SECONDS", help=f"After this long, no further {what} is started.")


def jobs_from(jobs: int | None) -> int:
    from tilewright.verifier.sandbox import cores

    return jobs or max(cores() // 2, 1)


def target_from(name: str | None) -> "Target":
    from tilewright.verifier.devices import target_or_default

    return target_or_default(name)


def merged(given: list[str] | None, option: str) -> str | None:
    """The repeats of an option as one list with commas, or one JSON object. A list's reader refuses a name twice."""
    parts = [part for each in given or () if (part := each.strip(", "))]
    objects = [object_from(each, option) or {} for each in parts if each.startswith("{") and len(parts) > 1]
    if not objects:
        return ",".join(parts) or None
    if len(objects) < len(parts):
        raise UsageError(f"{option} is given both as JSON and as a list. Write all of it in one form.")
    names = [name for each in objects for name in each]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"{option} gives `{twice}` twice. Keep one.")
    return json.dumps({name: value for each in objects for name, value in each.items()})


def object_from(text: str | None, option: str) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError as error:
        raise UsageError(f"{option} is not JSON: {error}. Write it as '{{\"name\": value}}'.") from None
    if text is not None and not isinstance(value, dict):
        raise UsageError(f"{option} must be a JSON object, as in '{{\"name\": value}}'.")
    return value
