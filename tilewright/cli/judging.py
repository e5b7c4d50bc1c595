"""`verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli import options, project
from tilewright.cli.output import progress, show, show_json
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.verifier.verdict import Verdict


def verify(
    file: Annotated[
        Path | None,
        typer.Argument(
            help="A kernel file, which defines `build`; FILE.py:function; or an operator in pyproject.toml. "
            "By default, all of those."
        ),
    ] = None,
    contract: Annotated[str | None, typer.Option(help="A catalogue name, or a contract's .py file.")] = None,
    target: options.TargetName = None,
    effort: options.Effort = "default",
    require: options.Require = None,
    shape: options.Shapes = None,
    schedule: Annotated[str | None, typer.Option(help="Arguments for build's schedule parameters, as JSON.")] = None,
    case: Annotated[str | None, typer.Option(help="Replay one counterexample.")] = None,
    domain: Annotated[str | None, typer.Option(help="What it is meant for, as in 'N%8==0,dtype=float16'.")] = None,
    bind: Annotated[str | None, typer.Option(help="What a function's parameters get, as in 'w=b.T,block=64'.")] = None,
    views: Annotated[str, typer.Option(help="Inputs that a function must also take as strided or offset views.")] = "",
    empty: Annotated[str, typer.Option(help="Dimensions that a function must also take as 0.")] = "",
    device: Annotated[bool, typer.Option(help="Run and time the kernel if this machine has the target's chip.")] = True,
    as_json: options.AsJson = False,
) -> None:
    """Judge one kernel. Exits with 0 if it is accepted, 1 if rejected and 3 if inconclusive."""
    from tilewright.verifier import sandbox

    sandbox.start()
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.domain import parse_case, parse_workloads
    from tilewright.verifier import pipeline
    from tilewright.verifier.entry import read_entry, split_address
    from tilewright.verifier.verdict import EXIT_CODES

    if file is None:
        if contract or require or shape or schedule or case or domain or bind or views or empty or not device:
            raise UsageError("For a whole project, give only --target and --effort. Otherwise name a kernel.")
        raise typer.Exit(project.verify_all(target, effort, as_json))
    listed = None if contract else project.operator_named(str(file), target)
    if listed:
        file, contract, target = Path(listed.kernel), listed.contract, listed.target
        views, empty = views or ",".join(listed.views), empty or ",".join(listed.empty)
    operator = load_contract(str(contract))
    entry = read_entry(split_address(file)[1], bind or (listed.bind if listed else None), views, empty)
    how: dict[str, Any] = {
        "require": require,
        "schedule": options.object_from(schedule, "--schedule"),
        "workloads": parse_workloads(shape, operator) or (listed and listed.workloads),
        "case": parse_case(case, entry.widened(operator) if entry else operator) if case else None,
        "domain": domain or (listed and listed.domain),
        **(entry.model_dump(exclude={"function"}) if entry else {}),
    }
    with progress(f"verify {file.name}") as say:
        verdict = pipeline.verify(
            file, operator, options.target_from(target), effort=effort, device=device, progress=say, **how
        )
    if as_json:
        show_json(verdict.model_dump(mode="json") | {"cards": _cards(verdict)})
    else:
        show_verdict(verdict)
    raise typer.Exit(EXIT_CODES[verdict.status])


def _cards(verdict: "Verdict") -> list[dict[str, str]]:
    from tilewright.knowledge.collection import cards_on

    return [{"id": card.id, "title": card.title} for card in cards_on(verdict.findings)]


def show_verdict(verdict: "Verdict") -> None:
    from tilewright.verifier.report import as_text

    show(as_text(verdict))
    if cards := _cards(verdict):
        show("\n".join(["", *(f"see: tilewright knowledge show {card['id']}  ({card['title']})" for card in cards)]))
