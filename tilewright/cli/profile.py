"""`profile`: reads a vendor's profile."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import show, show_json


def profile(
    msprof: Annotated[Path, typer.Option(metavar="DIR", help="What Ascend's msprof wrote: a folder, or one CSV file.")],
    op: Annotated[str | None, typer.Option(help="Only operators whose names hold this text.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Read an Ascend profile. It names the limiting pipe and the card that helps. To time a kernel, use `bench`."""
    from tilewright.verifier.msprof import as_text, diagnose

    report = diagnose(msprof, op)
    show_json(report) if as_json else show(as_text(report))
