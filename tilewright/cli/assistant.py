"""`mcp` and `mcp install`."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.output import show

mcp = typer.Typer(help="Serve IDE assistants over MCP, or set one up.", invoke_without_command=True)
Root = Annotated[
    Path,
    typer.Option(
        help="The project's folder. By default this one.",
        exists=True,
        file_okay=False,
        resolve_path=True,
        show_default=False,
    ),
]


@mcp.callback()
def serve(context: typer.Context, root: Root = Path()) -> None:
    context.obj = root
    if context.invoked_subcommand is None:
        from tilewright.assistant.server import make_server

        make_server(root).run()


@mcp.command()
def install(
    context: typer.Context,
    client: Annotated[str, typer.Argument(metavar="CLIENT", help="claude-code, cursor, vscode or codex.")],
    root: Annotated[
        Path | None,
        typer.Option(
            help="The project's folder. By default this one.", exists=True, file_okay=False, resolve_path=True
        ),
    ] = None,
) -> None:
    """Add the server and its skill to a project's configuration. What is there is kept."""
    from tilewright.assistant.install import install

    show("\n".join(install(client, root or context.obj)))
