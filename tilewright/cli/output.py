"""Printing. Results go to standard output and everything else to standard error; no text is read as markup."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

import pydantic_core

if TYPE_CHECKING:
    from pydantic import BaseModel

# What a terminal would act on, the marks that reorder a line, and halves of surrogate pairs.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_reserved: list[TextIO] = []


def reserve_stdout() -> None:
    """From here on only `show_json` reaches standard output. What a contract or a library prints goes to stderr."""
    if sys.stdout is sys.__stdout__ and not _reserved:
        _reserved.append(os.fdopen(os.dup(1), "w", encoding="utf-8"))
        os.dup2(2, 1)


def _inert(text: str) -> str:
    return _CONTROL.sub("", text)


def show(text: str) -> None:
    print(_inert(text))


def complain(text: str) -> None:
    print(f"tilewright: {_inert(text)}", file=sys.stderr)


def show_json(value: Any) -> None:
    text = pydantic_core.to_json(value, indent=2, inf_nan_mode="strings").decode()
    escaped = _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    print(escaped, file=_reserved[0] if _reserved else sys.stdout, flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(Text(_inert(title))) for title in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_inert("" if cell is None else str(cell)), overflow="fold") for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def show_rows(rows: "Sequence[BaseModel]", as_json: bool) -> None:
    """As a table whose headings are the models' fields."""
    show_json(rows) if as_json else show_table(list(dict(rows[0])), [list(dict(row).values()) for row in rows])


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """A spinner that names the present step, on a terminal. What Tilewright logs is printed whole, on any stream."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with (
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display,
        _log_shown(lambda line: console.out(_inert(line), highlight=False)),
    ):
        task = display.add_task(_inert(title))
        yield lambda step: display.update(task, description=_inert(f"{title}: {step}"))


@contextmanager
def _log_shown(write: Callable[[str], None]) -> Iterator[None]:
    class Shown(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write(record.getMessage())

    log, handler = logging.getLogger("tilewright"), Shown()
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(before[0])
        log.propagate = before[1]
