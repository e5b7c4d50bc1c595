"""Reads `--model`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from tilewright.agent.authors.author import Author
from tilewright.agent.authors.provider import Provider
from tilewright.agent.authors.relay import Relay
from tilewright.agent.authors.replay import Replay
from tilewright.agent.options import Options
from tilewright.contracts.errors import UsageError


def open_author(
    options: Options, contract: str, progress: Callable[[str], None], resumed: bool
) -> AbstractContextManager[Author | None]:
    if (model := options.model) is None:
        return nullcontext()
    if find_spec("langgraph") is None:
        raise UsageError("A model needs LangGraph. Run `pip install langchain langgraph`, or leave out --model.")
    if options.base_url and ":" not in model:
        model = f"openai:{model}"
    kind, _, name = model.partition(":")
    if not kind or not name:
        raise UsageError(
            f"Cannot read the model {model!r}. Write provider:name, relay:DIR or replay:FILE, "
            "or leave it out to use the library."
        )
    if options.base_url and kind in ("relay", "replay"):
        raise UsageError(f"A {kind} talks to no server. Leave out --base-url, or give a model as openai:NAME.")
    if kind == "relay":
        return Relay(Path(name), options.relay_timeout, progress, resumed)
    if kind == "replay":
        return nullcontext(Replay(Path(name), contract))
    return nullcontext(Provider(kind, name, options, progress))
