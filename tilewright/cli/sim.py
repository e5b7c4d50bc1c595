"""`sim`: runs a script that was written for a GPU on the simulator."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.output import complain

# Whatever follows the script's name is the script's.
SETTINGS = {"allow_interspersed_args": False}


def sim(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", help="Unmodified TileLang and PyTorch code.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed to the script.")] = None,
    target: Annotated[str, typer.Option(help="The GPU that the script is told it has.")] = "cuda:sm_90a",
    budget: Annotated[
        float | None, typer.Option(help="The most work in one kernel call, roughly in seconds. By default 60.")
    ] = None,
    compiled: Annotated[bool, typer.Option("--compiled", help="Also simulate what the compiler makes.")] = False,
    inspect: Annotated[
        list[str] | None,
        typer.Option(metavar="TILE:LINE[@X,Y,Z]", help="Print a block's tile after a line. Repeatable."),
    ] = None,
    externs: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Models for T.call_extern. Repeatable.")
    ] = None,
) -> None:
    """Run a GPU script on the simulator. Exits with 1 on a fault, and 3 if a kernel was not simulated or none ran."""
    from tilewright.contracts.targets import load_target
    from tilewright.emulation.script import load_models, run_script
    from tilewright.emulation.session import DEFAULT_BUDGET, Inspect, Session

    wishes = tuple(map(Inspect.parse, inspect or ()))
    session = Session(load_target(target), DEFAULT_BUDGET if budget is None else budget, compiled, wishes)
    load_models(externs or ())
    code = run_script(session, script, arguments or ())
    sys.stdout.flush()
    for line in session.summary():
        complain(line)
    raise typer.Exit(code)
