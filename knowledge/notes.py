"""Turns a team's free Markdown into cards: whole if it fits one, and otherwise cut at its headings."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import yaml
from markdown_it import MarkdownIt

from tilewright.contracts.errors import UsageError
from tilewright.knowledge.card import BACKENDS, FRONT_MATTER, MAX_CHARACTERS, Card, normalised, parse_card

# Other tools' front matter has a title and tags. Only a card's has these.
_CARD_FIELDS = {"confidence", "backends", "tilelang"}
_TITLE_CHARACTERS = 200
_SEPARATORS = ("\n\n", "\n", " ")


@lru_cache(maxsize=4096)
def cards_in(id: str, text: str) -> tuple[Card, ...]:
    """A file in the card format is that card, and is held to the format. Anything else is a note."""
    text = normalised(text)
    header = FRONT_MATTER.match(text)
    if header and _CARD_FIELDS & set(re.findall(r"^\w+(?=:)", header[1], re.MULTILINE)):
        return (parse_card(id, text),)
    if not re.search(r"\w", text):
        raise UsageError(f"The note {id} has no words in it. Write some, or leave it out.")
    headings = dict(_headings(text, header[0].count("\n") if header else 0))
    title = str(_fields(header[1] if header else "").get("title") or next(iter(headings.values()), id))
    parts = list(_sections(text, headings)) if len(text) > MAX_CHARACTERS else [("", text)]
    pieces = [(heading, piece) for heading, part in parts for piece in _cut(part) if re.search(r"\w", piece)]
    return tuple(
        _note(id if place == 1 else f"{id}.{place}", title if heading in ("", title) else f"{title}: {heading}", piece)
        for place, (heading, piece) in enumerate(pieces, 1)
    )


def _note(id: str, title: str, text: str) -> Card:
    """Its code is not run, since a note's code is seldom whole, and so it vouches for nothing."""
    return Card(
        format=1,
        id=id,
        title=title[:_TITLE_CHARACTERS] if re.search(r"\w", title[:_TITLE_CHARACTERS]) else id,
        kind="note",
        backends=BACKENDS,
        tilelang=">=0",
        confidence="inferred",
        text=text,
        body=text,
        examples=(),
    )


def _fields(front_matter: str) -> dict[str, Any]:
    try:
        fields = yaml.load(front_matter, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return {name: each for name, each in fields.items() if isinstance(each, str)} if isinstance(fields, dict) else {}


def _headings(text: str, first_line: int) -> Iterator[tuple[int, str]]:
    for token, inline in pairwise(MarkdownIt().parse(text)):
        if token.type == "heading_open" and token.map and token.map[0] >= first_line:
            yield token.map[0], inline.content


def _sections(text: str, headings: dict[int, str]) -> Iterator[tuple[str, str]]:
    lines = text.split("\n")
    for start, end in pairwise(sorted({0, *headings, len(lines)})):
        yield headings.get(start, ""), "\n".join(lines[start:end])


def _cut(text: str) -> Iterator[str]:
    while len(text) > MAX_CHARACTERS:
        places = (text.rfind(each, MAX_CHARACTERS // 2, MAX_CHARACTERS) for each in _SEPARATORS)
        end = next((place for place in places if place > 0), MAX_CHARACTERS)
        yield text[:end].strip("\n")
        text = text[end:]
    yield text.strip("\n")
