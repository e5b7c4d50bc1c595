"""The server: its tools, its resources and its prompt."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceError, ToolError
from mcp.types import INVALID_PARAMS, ToolAnnotations

from tilewright import __version__
from tilewright.assistant import lookups
from tilewright.assistant.project import Project, names_a_file
from tilewright.assistant.tools import CHANGE_THINGS, TOOLS, Tools
from tilewright.contracts.errors import UsageError
from tilewright.contracts.listing import listing

_INSTRUCTIONS = (
    "Tilewright verifies TileLang kernels against operator contracts, with no GPU. Read the contract (`get_contract`) "
    "and the nearest library kernels, write a kernel file, and call `verify_kernel` until it is accepted. TileLang's "
    "API changes often: `search_cards` knows the installed version. Report a verdict with its evidence, and no more."
)
_MARKDOWN = "text/markdown"


def make_server(root: Path) -> MCPServer:
    server = MCPServer("tilewright", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING")
    tools = Tools(Project(root.resolve()))
    for name in TOOLS:
        tool, hints = getattr(tools, name), ToolAnnotations(read_only_hint=name not in CHANGE_THINGS)
        server.add_tool(_explaining(tool, ToolError), description=inspect.getdoc(tool), annotations=hints)
    resources: dict[str, Callable[..., str]] = {
        "contracts": contracts,
        "contracts/{name}": contract,
        "cards": cards,
        "cards/{id}": card,
        "guide": guide,
    }
    for path, read in resources.items():
        server.resource(f"tilewright://{path}", mime_type=_MARKDOWN)(_explaining(read, ResourceError))
    server.prompt()(_explaining(tools.write_kernel, _bad_argument))
    return server


def contracts() -> str:
    """The operator catalogue."""
    return "".join(f"- [{each.name}](tilewright://contracts/{each.name}): {each.summary}\n" for each in listing())


def contract(name: str) -> str:
    """An operator of the catalogue, or a primitive such as T.gemm."""
    if names_a_file(name):
        raise UsageError("A contract file is not a resource. Give it to the tool `get_contract`.")
    return lookups.contract_page(name).page


def cards() -> str:
    """The titles of all cards."""
    from tilewright.knowledge.collection import all_cards

    return "".join(f"- [{each.id}](tilewright://cards/{each.id}): {each.title}\n" for each in all_cards())


def card(id: str) -> str:
    """One card of the knowledge base."""
    return lookups.card(id).text or ""


def guide() -> str:
    """The form of a kernel file, and the main constructs of the installed TileLang."""
    return lookups.guide()


def _bad_argument(message: str) -> Exception:
    return MCPError(INVALID_PARAMS, message)


def _explaining(function: Callable[..., Any], error: Callable[[str], Exception]) -> Callable[..., Awaitable[Any]]:
    """The SDK hides the message of any error but its own."""

    @functools.wraps(function)
    async def explained(**arguments: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(function):
                return await function(**arguments)
            return await asyncio.to_thread(function, **arguments)
        except (UsageError, OSError) as cause:
            raise error(str(cause)) from None

    return explained
