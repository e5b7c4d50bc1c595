"""`verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli import options, project
from tilewright.cli.output import progress, show, show_json
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.cli.printed import CardName
    from tilewright.verifier.verdict import Verdict


def verify(
    kernel: Annotated[
        str | None,
        typer.Argument(
            metavar="[KERNEL]",
            help="A kernel file, which defines `build`; existing code, as FILE.py:function; or the name of an "
            "operator in this project's pyproject.toml. By default, all of the project's operators.",
        ),
    ] = None,
    contract: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE.py", help="What it must compute: a name from `contracts list`, or a file."),
    ] = None,
    target: options.TargetName = None,
    effort: options.Effort = "default",
    require: options.Require = None,
    shape: options.Shapes = None,
    schedule: Annotated[
        str | None, typer.Option(metavar="JSON", help="Arguments for build's schedule parameters.")
    ] = None,
    case: Annotated[
        str | None, typer.Option(help="Replay one counterexample, as a verdict prints it. This never accepts.")
    ] = None,
    domain: options.Domains = None,
    bind: options.Binds = None,
    views: Annotated[
        list[str] | None,
        typer.Option(metavar="INPUTS", help="For FILE.py:function, inputs to try as strided views. Repeatable."),
    ] = None,
    empty: Annotated[
        list[str] | None, typer.Option(metavar="DIMS", help="For FILE.py:function, dimensions to try as 0. Repeatable.")
    ] = None,
    device: Annotated[bool, typer.Option(help="Run and time the kernel if this machine has the target's chip.")] = True,
    as_json: options.AsJson = False,
) -> None:
    """Judge a kernel against its contract. Exits with 0 if it is accepted, 1 if rejected and 3 if inconclusive."""
    from tilewright.verifier import sandbox

    sandbox.start()
    from tilewright import api
    from tilewright.cli.printed import Explained
    from tilewright.verifier.verdict import EXIT_CODES

    if kernel is None:
        if contract or require or shape or schedule or case or domain or bind or views or empty or not device:
            raise UsageError("For a whole project, give only --target and --effort. Otherwise name a kernel.")
        raise typer.Exit(project.verify_all(target, effort, as_json))
    how: dict[str, Any] = {"shapes": shape or (), "views": views or (), "empty": empty or ()}
    how |= {"domain": options.merged(domain, "--domain"), "bind": options.merged(bind, "--bind")}
    if not contract:
        listed = project.operator_named(str(Path(kernel)), target)
        kernel, contract, target = listed.kernel, listed.contract, listed.target
        stated = dict(listed, shapes=[str(each.shape) for each in listed.workloads or ()])
        how = {name: given or stated[name] for name, given in how.items()}
    how |= {"effort": effort, "require": require, "case": case, "schedule": options.object_from(schedule, "--schedule")}
    with progress(f"verify {Path(kernel).name}") as say:
        verdict = api.verify(kernel, contract, target, device=device, progress=say, **how)
    if as_json:
        show_json(Explained(**dict(verdict), cards=_cards(verdict)))
    else:
        show_verdict(verdict)
    raise typer.Exit(EXIT_CODES[verdict.status])


def _cards(verdict: "Verdict") -> "list[CardName]":
    from tilewright.cli.printed import CardName
    from tilewright.knowledge.collection import cards_on

    return [CardName(id=card.id, title=card.title) for card in cards_on(verdict.findings, verdict.kernel)]


def show_verdict(verdict: "Verdict") -> None:
    from tilewright.verifier.report import as_text

    show(as_text(verdict))
    if cards := _cards(verdict):
        show("\n".join(["", *(f"see: tilewright knowledge show {card.id}  ({card.title})" for card in cards)]))
