"""What the loop needs from an author."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tilewright.agent.record import Turn
from tilewright.agent.reply import Reply, fenced

# A tool's name, description and parameters, the last as a JSON Schema.
ToolSchema = dict[str, Any]

_HOW_TO_LOOK_UP = """\
# Look-ups

You may look things up before you answer. To do so, reply with a fenced `lookup` block that holds one JSON object on \
each line, and you will get this request again with the results. Such a reply is not an attempt. For example:

```lookup
{"tool": "read_contract", "name": "T.copy"}
```

A tool that takes a `kernel` gets the last `python` block of the same reply: put it before the `lookup` block."""


class AuthorStopped(Exception):
    """No reply will come. The message tells the user why, and what to do."""


class TooLong(AuthorStopped):
    """A shorter request may get a reply."""


@dataclass(frozen=True)
class Request:
    """It stands alone, so an author needs no memory."""

    text: str
    number: int = 1
    attempt: int = 1
    # How many of its first characters are the same in every request, for a provider's cache.
    stable: int = 0
    # The look-ups that were made for this attempt, and the tools that are still on offer, for so many more replies.
    turns: Sequence[Turn] = ()
    tools: Sequence[ToolSchema] = ()
    turns_left: int = 0
    # What the budgets leave for the reply.
    tokens: int | None = None
    seconds: float = math.inf

    def as_text(self) -> str:
        """For an author without tool calling."""
        sections = [self.text.rstrip()]
        if self.tools:
            sections += [_HOW_TO_LOOK_UP, "\n".join(map(_described, self.tools))]
        for place, turn in enumerate(self.turns, 1):
            sections += [f"# Your look-up {place}", turn.reply.text and fenced(turn.reply.text, "text")]
            for call, result in zip(turn.reply.calls(), turn.results or (), strict=False):
                sections += [f"## {call.tool} {json.dumps(call.arguments)}", fenced(result, "text")]
        if self.tools or self.turns:
            sections.append(self.look_ups_left())
        return "\n\n".join(filter(None, sections)) + "\n"

    def look_ups_left(self) -> str:
        if not self.tools:
            return "No further look-up is possible. Reply with the kernel file."
        return f"Reply with the kernel file, or with look-ups. Replies left for look-ups: {self.turns_left}."


def _described(tool: ToolSchema) -> str:
    parameters = tool["parameters"]["properties"]
    about = " ".join(f"`{name}`: {each['description']}" for name, each in parameters.items() if name != "kernel")
    return f"- `{tool['name']}({', '.join(parameters)})`: {tool['description']} {about}"


class Author(Protocol):
    label: str
    """Who writes, for people and for the record. It holds no key and no path."""

    def answer(self, request: Request) -> Reply:
        """Candidates that are tried side by side call this from several threads."""
        ...
