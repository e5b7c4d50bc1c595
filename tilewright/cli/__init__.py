"""The `tilewright` command. Each command imports what it needs when it runs, so that look-ups start at once."""

import io
import sys
import traceback
from typing import Annotated

import typer

from tilewright import __version__
from tilewright.cli import (
    assistant,
    bench,
    bundle,
    cards,
    doctor,
    evaluating,
    forging,
    formats,
    judging,
    library,
    lookups,
    machine,
    matrix,
    new_contract,
    profile,
    project,
    runs,
    sim,
)
from tilewright.cli.output import complain, show
from tilewright.contracts.errors import UsageError

USAGE_EXIT_CODE, INCONCLUSIVE_EXIT_CODE = 2, 3

app = typer.Typer(
    help="Verify, write and tune TileLang kernels against typed contracts. No GPU is needed for a verdict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"tilewright {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


# In the order of `--help`.
app.command()(judging.verify)
app.command()(forging.forge)
app.command(context_settings=sim.SETTINGS)(sim.sim)
app.command()(cards.ask)
app.command()(project.init)
app.command("eval")(evaluating.evaluate)
for command in (library.tune, bench.bench, bundle.bundle, profile.profile, machine.targets, doctor.doctor):
    app.command()(command)
lookups.contracts.command()(new_contract.new)
library.kernels.command("list")(matrix.list_kernels)
library.kernels.command()(matrix.sweep)
app.add_typer(lookups.contracts, name="contracts")
app.add_typer(cards.knowledge, name="knowledge")
app.add_typer(library.kernels, name="kernels")
app.add_typer(runs.runs, name="runs")
app.add_typer(formats.kernelbench, name="kernelbench")
app.add_typer(formats.flashinfer, name="flashinfer")
app.add_typer(assistant.mcp, name="mcp")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Contracts and cards hold mathematical signs, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        app(prog_name="tilewright")
    except UsageError as error:
        complain(str(error))
        sys.exit(USAGE_EXIT_CODE)
    except OSError as error:
        complain(f"{error}. Check the path and the disk; TILEWRIGHT_HOME moves the store, and TMPDIR the rest.")
        sys.exit(USAGE_EXIT_CODE)
    except Exception as error:
        from tilewright.verifier.sandbox import SandboxError

        # Python would exit with 1, which says that a kernel is wrong.
        known = isinstance(error, SandboxError)
        complain(f"{error} Run `tilewright doctor`." if known else f"Nothing was decided.\n{traceback.format_exc()}")
        sys.exit(INCONCLUSIVE_EXIT_CODE)
