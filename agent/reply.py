"""An author's reply, and the kernel or the look-ups in it."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

MAX_CHARACTERS = 200_000

_OPENING = re.compile(r"\s*+(?P<fence>`{3,}+|~{3,}+)\s*+(?P<language>[\w+-]*+)[^`]*+")
_PYTHON = ("python", "python3", "py")


class NoKernel(Exception):
    """A reply holds nothing to verify. The message is addressed to its author."""


class NoCode(NoKernel):
    """The reply is whole, and has no code."""


class Call(BaseModel, frozen=True):
    """One look-up. It has an id if it came by tool calling, and no arguments if they were garbled."""

    tool: str
    arguments: dict[str, Any] | None
    id: str | None = None


class Reply(BaseModel, frozen=True, use_attribute_docstrings=True):
    text: str
    cut_off: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    limit: int | None = None
    """The most tokens that it was allowed."""
    estimated: bool = False
    """Nobody reported the tokens, so they were estimated from the characters."""
    tool_calls: tuple[Call, ...] = ()
    message: dict[str, Any] | None = None
    """With tool calls, the message as the provider wants it back: some sign their reasoning."""

    def calls(self) -> list[Call]:
        """Its tool calls, or else what its `lookup` blocks ask for."""
        if self.cut_off or len(self.text) > MAX_CHARACTERS:
            return []
        blocks = [code for language, code in _blocks(self.text)[0] if language == "lookup"]
        return list(self.tool_calls) or [call for block in blocks for call in _written_calls(block)]

    def kernel(self) -> str:
        """The last fenced Python block. Where no block is marked as Python, an unmarked one with `build` will do."""
        if len(self.text) > MAX_CHARACTERS:
            raise NoKernel(f"The reply is longer than {MAX_CHARACTERS:,} characters. Send the kernel file alone.")
        blocks, unclosed = _blocks(self.text)
        if self.cut_off or unclosed:
            raise NoKernel("The reply was cut off before its end. Explain less, and close the kernel file's block.")
        marked = [code for language, code in blocks if language in _PYTHON and code.strip()]
        unmarked = [code for language, code in blocks if not language and "def build" in code]
        if not marked and not unmarked:
            raise NoCode("The reply holds no fenced Python block. Put the whole kernel file in one.")
        return (marked or unmarked)[-1]


def _written_calls(block: str) -> Iterator[Call]:
    """JSON objects, one after another or in a list."""
    while block := block.lstrip("[], \t\n"):
        try:
            fields, end = json.JSONDecoder().raw_decode(block)
            # An escape may spell half of a surrogate pair, which could not be stored or sent.
            fields = json.loads(json.dumps(fields, ensure_ascii=False).encode(errors="replace"))
            yield Call(tool=str(fields.pop("tool")), arguments=fields)
        except (ValueError, KeyError, AttributeError, RecursionError):
            yield Call(tool="", arguments=None)
            return
        block = block[end:]


def fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _blocks(text: str) -> tuple[list[tuple[str, str]], bool]:
    """Each fenced block's language and code, and whether the text ends inside one."""
    blocks = []
    opened = None
    body: list[str] = []
    for line in re.split(r"\r\n|\r|\n", text):
        if opened is None:
            opened, body = _OPENING.fullmatch(line), []
        elif line.strip().startswith(opened["fence"]) and not line.strip().strip("`~"):
            blocks.append((opened["language"].lower(), textwrap.dedent("\n".join(body)) + "\n"))
            opened = None
        else:
            body.append(line)
    return blocks, opened is not None
