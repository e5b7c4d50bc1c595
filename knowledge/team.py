"""A team's own cards and notes. They live in the store, where no upgrade reaches, as they were given."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from tilewright.contracts.documents import read_json, read_text
from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.files import write_atomically
from tilewright.knowledge.card import Card
from tilewright.knowledge.notes import cards_in
from tilewright.verifier import store

PREFIX = "team-"
MOST_BYTES = 1 << 20
MOST_FILES = 2000
_SUFFIXES = (".md", ".markdown", ".txt")
_NAME_CHARACTERS = 50


class Document(BaseModel, frozen=True):
    format: Literal[1] = 1
    origin: str
    text: str


class Added(BaseModel, frozen=True):
    id: str
    origin: str
    change: Literal["added", "updated", "unchanged"]
    cards: int


def folder() -> Path:
    return store.home() / "cards"


def team_cards() -> tuple[list[Card], list[str]]:
    """The cards, and a line on each stored file that cannot be read. One bad file must not stop every search."""
    cards: list[Card] = []
    problems = []
    for file in _stored():
        try:
            cards += cards_in(file.stem, _load(file).text)
        except UsageError as error:
            problems.append(str(error))
    return cards, problems


def add(paths: Sequence[Path]) -> list[Added]:
    """Adds files, and the Markdown files in folders: all of them or none. A path that was added before is updated."""
    files = list(dict.fromkeys(itertools.islice((file for path in paths for file in _files(path)), MOST_FILES + 1)))
    if len(files) > MOST_FILES:
        raise UsageError(f"At most {MOST_FILES:,} files can be added at once. Name a smaller folder.")
    documents = {file: Document(origin=str(file), text=_read(file)) for file in files}
    for file, document in documents.items():
        for card in cards_in(str(file), document.text):
            card.check_targets()
    folder().mkdir(parents=True, exist_ok=True)
    with FileLock(folder() / ".lock"):
        kept = dict(_readable())
        return [_keep(document, kept) for document in documents.values()]


def remove(id: str) -> Path:
    """Takes a file's cards out of the search. Returns where its text was put, since this may be the only copy."""
    files = {file.stem: file for file in _stored()}
    if (file := files.get(id.partition(".")[0])) is None:
        raise unknown("card of your team's", id, files)
    return _set_aside(file)


def _keep(document: Document, kept: dict[str, Document]) -> Added:
    id = next((id for id, each in kept.items() if each.origin == document.origin), None)
    moved = (id for id, each in kept.items() if each.text == document.text and not Path(each.origin).exists())
    id = id or next(moved, None) or _free_id(document)
    file, change = folder() / f"{id}.json", "added"
    if id in kept:
        change = "unchanged" if kept[id].text == document.text else "updated"
    if change == "updated":
        _set_aside(file, keep=True)
    if kept.get(id) != document:
        write_atomically(file, document.model_dump_json(indent=1))
        kept[id] = document
    return Added.model_validate(
        {"id": id, "origin": document.origin, "change": change, "cards": len(cards_in(id, document.text))}
    )


def _free_id(document: Document) -> str:
    name = PREFIX + (re.sub(r"\W+", "-", Path(document.origin).stem.lower())[:_NAME_CHARACTERS].strip("-") or "note")
    ids = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(id for id in ids if not (folder() / f"{id}.json").exists())


def _set_aside(file: Path, keep: bool = False) -> Path:
    names = (folder() / "earlier" / f"{file.stem}.{number}.json" for number in itertools.count(1))
    place = next(name for name in names if not name.exists())
    place.parent.mkdir(exist_ok=True)
    write_atomically(place, file.read_text("utf-8")) if keep else file.rename(place)
    return place


def _stored() -> list[Path]:
    return sorted(folder().glob(f"{PREFIX}*.json"))


def _readable() -> Iterator[tuple[str, Document]]:
    for file in _stored():
        try:
            yield file.stem, _load(file)
        except UsageError:
            continue


def _load(file: Path) -> Document:
    return read_json(Document, file, "stored note", "It is damaged: add its note again.")


def _files(path: Path) -> list[Path]:
    path = path.expanduser().resolve()
    if not path.exists():
        raise UsageError(f"There is nothing at {path}. Give a Markdown file, or a folder of them.")
    if not path.is_dir():
        return [path]
    visible = (each for each in path.rglob("*") if not any(part[0] == "." for part in each.relative_to(path).parts))
    notes = (each for each in visible if each.suffix.lower() in _SUFFIXES and each.is_file() and each.stat().st_size)
    if not (found := sorted(notes)):
        raise UsageError(f"There is no {' or '.join(_SUFFIXES)} file under {path}. Give a folder that has some.")
    return found


def _read(file: Path) -> str:
    if not file.is_file() or file.stat().st_size > MOST_BYTES:
        raise UsageError(f"{file} is not a plain file of at most {MOST_BYTES >> 20} MiB. Split it, or leave it out.")
    return read_text(file, "note", "Give a Markdown file.", MOST_BYTES)
