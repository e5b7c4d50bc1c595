"""`forge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli import options, project
from tilewright.cli.judging import show_verdict
from tilewright.cli.library import GRADIENTS_HELP
from tilewright.cli.output import progress, show, show_json, show_table
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.agent.result import Forged

Targets = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TARGET", help="Such as cuda:sm_90a or H100. Repeatable. By default this machine's GPU, or cuda:sm_90a."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        help="Who writes: provider:name, relay:DIR or replay:FILE. Without it, the library's kernel is taken."
    ),
]
BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server, for --model openai:NAME.")
]
Attempts = Annotated[int | None, typer.Option(help="How many kernels the model may write. 4 by default.")]
Tokens = Annotated[int | None, typer.Option(help="The most tokens that the run may use, read and written together.")]
Seconds = Annotated[float | None, typer.Option(help="The most time that the run may take.")]
ReplyTokens = Annotated[int | None, typer.Option(help="The most tokens in one reply.")]
Candidates = Annotated[int | None, typer.Option(help="How many kernels are written side by side. 1 by default.")]
Optimise = Annotated[
    int | None,
    typer.Option(help="How many attempts may go to a faster kernel. By default all that are left, if it is timed."),
]


def _switch(name: str, help: str) -> Any:
    """Left out, it is None, so that a resumed run can tell."""
    return typer.Option(name, help=help, show_default=False)


Lookups = Annotated[
    int | None, typer.Option(help="How often the model may look things up in each attempt. 3 by default.")
]
Cards = Annotated[bool | None, _switch("--cards/--no-cards", "Whether the model sees any card.")]


def forge(
    contract: Annotated[str | None, typer.Argument(metavar="[CONTRACT]", help=options.CONTRACT_HELP)] = None,
    target: Targets = None,
    model: Model = None,
    base_url: BaseUrl = None,
    start: Annotated[Path | None, typer.Option("--from", help="Your own kernel, to repair, speed up or port.")] = None,
    start_target: Annotated[
        str | None, typer.Option("--from-target", help="What that kernel was written for, if its imports do not say.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the accepted kernel. ./forged by default.")] = None,
    attempts: Attempts = None,
    tokens: Tokens = None,
    seconds: Seconds = None,
    reply_tokens: ReplyTokens = None,
    candidates: Candidates = None,
    optimise: Optimise = None,
    lookups: Lookups = None,
    tool_calling: Annotated[
        bool | None, _switch("--tool-calling/--no-tool-calling", "Off, for a model without tools: it asks in text.")
    ] = None,
    cards: Cards = None,
    library: Annotated[
        bool | None, _switch("--library/--no-library", "Whether the model sees library kernels.")
    ] = None,
    withhold: Annotated[
        bool | None, _switch("--withhold", "Hide the library's kernel for this contract, in cards and tools too.")
    ] = None,
    allow_narrowing: Annotated[
        str | None,
        typer.Option(metavar="JSON", help='The narrowest DOMAIN to accept, as in \'{"K": {"multiple_of": 8}}\'.'),
    ] = None,
    shape: options.Shapes = None,
    tune: Annotated[
        bool | None, _switch("--tune/--no-tune", "Search the kernel's SPACE, where there is a device to time it on.")
    ] = None,
    gradients: Annotated[bool | None, _switch("--gradients/--no-gradients", GRADIENTS_HELP)] = None,
    effort: Annotated[str | None, typer.Option(metavar="default|full", help="`full` tries many more cases.")] = None,
    require: options.Require = None,
    relay_timeout: Annotated[float | None, typer.Option(help="Seconds to wait for a relay. 1800 by default.")] = None,
    request_timeout: Annotated[float | None, typer.Option(help="Seconds to wait for a model. 600 by default.")] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on with this run: an id from `runs`, or `last`.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Do not resume the same command where it was cut short.")
    ] = False,
    every: Annotated[
        bool, typer.Option("--all", help="Port each operator in pyproject.toml to each target that it lacks.")
    ] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="With --all, only these operators: 'gemm*'. Repeatable.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn a contract into a verified kernel file. Exits as `verify` does."""
    given = dict(locals())
    from tilewright.agent import forge as agent
    from tilewright.agent.options import Options
    from tilewright.agent.result import ForgedForEach
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.domain import parse_workloads
    from tilewright.verifier.verdict import EXIT_CODES

    how = {name: value for name, value in given.items() if name in Options.model_fields}
    how["allow_narrowing"] = options.object_from(allow_narrowing, "--allow-narrowing")
    if every:
        if contract or resume or start or start_target or out or shape or allow_narrowing:
            raise UsageError(
                "--all takes contracts, kernels, shapes and folders from pyproject.toml, and resumes by itself. "
                "Give it without them."
            )
        raise typer.Exit(project.forge_all(only or (), target or (), fresh, how, as_json))
    if only:
        raise UsageError("--only chooses among a project's operators. Give --all too.")
    if resume is not None:
        if contract or target or shape or fresh:
            raise UsageError("A resumed run keeps its contract, target and shapes. Give --resume without them.")
        with progress("forge") as say:
            results = [agent.resume(resume, progress=say, **how)]
    elif contract is None:
        raise UsageError("Name a contract, as in `tilewright forge rms_norm`, or give --resume or --all.")
    else:
        names: list[str | None] = [*target] if target else [None]
        operator, chips = load_contract(contract), list(map(options.target_from, names))
        how["workloads"] = parse_workloads(shape, operator)
        with progress(f"forge {operator.name}") as say:
            results = agent.forge_each(operator, chips, fresh=fresh, progress=say, **how)

    worst = max((each.status for each in results), key=("accepted", "inconclusive", "rejected").index)
    if as_json:
        show_json(results[0] if len(results) == 1 else ForgedForEach(status=worst, targets=results))
    elif len(results) == 1:
        _show_one(results[0])
    else:
        _show_several(results)
    raise typer.Exit(EXIT_CODES[worst])


def _show_one(forged: "Forged") -> None:
    if forged.verdict:
        show_verdict(forged.verdict)
        show("")
    if forged.speeds != forged.first_speeds:
        first = {each.workload: each.microseconds for each in forged.first_speeds}
        rows = [(s.workload, first.get(s.workload), s.microseconds, s.peer_microseconds, s.peer) for s in forged.speeds]
        show_table(["workload", "first accepted, µs", "final, µs", "best peer, µs", ""], rows)
        show("")
    lines = [f"author: {forged.author}", f"attempts: {forged.attempts}; {forged.stopped}"]
    lines += [f"tokens: {forged.tokens}"] * bool(forged.tokens.total)
    show(
        "\n".join(
            [*lines, *forged.notes, f"record: {forged.record}", f"kernel: {forged.kernel or 'none was accepted'}"]
        )
    )


def _show_several(results: "list[Forged]") -> None:
    rows = [
        (each.target, each.status, each.verdict and each.verdict.evidence, each.attempts, each.run, each.kernel)
        for each in results
    ]
    show_table(["target", "status", "evidence", "attempts", "run", "kernel"], rows)
    show("\n".join(["", *(f"author: {author}" for author in dict.fromkeys(each.author for each in results))]))
    for each in results:
        for line in [*[each.stopped] * (each.kernel is None), *each.notes]:
            show(f"{each.target}: {line}")
