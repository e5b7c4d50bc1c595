"""A card's runnable examples, read from its fenced blocks."""

import re
import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Self

from markdown_it import MarkdownIt
from pydantic import BaseModel, model_validator

from tilewright.verifier.findings import CODES

_MARKDOWN = MarkdownIt()


class Example(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    """Python that must pass or, given one of the last three fields, must fail in that way."""

    source: str
    line: int
    target: str = "cuda:sm_90a"
    error: str | None = None
    """Part of the message that it raises, or of its finding's."""
    finding: str | None = None
    """The code that the verifier reports for it."""
    emits: str | None = None
    """For a silent fault: part of the generated code, which the fix does not generate."""

    @property
    def wrong(self) -> bool:
        return any((self.error, self.finding, self.emits))

    @model_validator(mode="after")
    def _says_how_it_fails(self) -> Self:
        if self.finding is not None and self.finding not in CODES:
            raise ValueError(f"{self.finding!r} is not a finding code")
        if any(text is not None and not re.search(r"\w", text) for text in (self.error, self.emits)):
            raise ValueError("`error` and `emits` must quote some text")
        return self


def read_examples(markdown: str, first_line: int = 1) -> Iterator[Example]:
    """Each `python` block is an example. A `diff` block is a fix: undone in the right example above, it is wrong."""
    right: Example | None = None
    for token in _MARKDOWN.parse(markdown):
        language, _, options = token.info.strip().partition(" ")
        if token.type != "fence" or token.map is None or language not in ("python", "py", "diff"):
            continue
        line = first_line + token.map[0]
        fields = {name: value for name, _, value in (option.partition("=") for option in shlex.split(options))}
        if language != "diff":
            example = Example.model_validate(fields | {"source": token.content, "line": line})
            right = right if example.wrong else example
        elif right is None:
            raise ValueError(f"the diff at line {line} needs a right `python` example above it")
        else:
            source = _undo(token.content, right.source, line)
            example = Example.model_validate({"target": right.target} | fields | {"source": source, "line": line})
            if not example.wrong:
                raise ValueError(f"the diff at line {line} must say how it fails, with `error`, `finding` or `emits`")
        yield example


def prose(markdown: str) -> list[str]:
    """The paragraphs, list items and headings, without the code."""
    return [token.content for token in _MARKDOWN.parse(markdown) if token.type == "inline"]


def _undo(diff: str, source: str, line: int) -> str:
    for is_separator, group in groupby(diff.splitlines(), key=lambda row: row.startswith("@@")):
        if not is_separator:
            source = _undo_hunk(list(group), source, line)
    return source


def _undo_hunk(rows: list[str], source: str, line: int) -> str:
    """A hunk may leave out the indentation that all its lines share."""
    fixed = [row[1:] for row in rows if not row.startswith("-")]
    broken = [row[1:] for row in rows if not row.startswith("+")]
    lines = source.splitlines()
    places = [
        (start, indent)
        for start, text in enumerate(lines)
        if fixed and text.endswith(fixed[0]) and not (indent := text.removesuffix(fixed[0])).strip()
        if lines[start : start + len(fixed)] == [indent + row if row else "" for row in fixed]
    ]
    if len(places) != 1:
        raise ValueError(f"the fixed lines of the diff at line {line} occur {len(places)} times above it, not once")
    [(start, indent)] = places
    lines[start : start + len(fixed)] = [indent + row for row in broken]
    return "\n".join(lines) + "\n"
