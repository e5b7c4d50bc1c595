"""Finds the profiled operators under a folder. A table is known by its columns, whatever its file is called."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tilewright.contracts.errors import UsageError
from tilewright.verifier.msprof.tables import Row, key, number, read_table, words

MOST_FILES = 5000
_NAME, _DURATION = ("Op Name", "Name"), ("Task Duration(us)", "Duration(us)")
# Memory.csv has ratios of the transfer pipes too, but of no other.
_PIPE_COLUMN = re.compile(r"(ai[cv])?(scalar|vec|cube|mac)(ratio|time\(us\))")
_TRANSFER_COLUMN = re.compile(r"(ai[cv])?mte\d(ratio|time\(us\))")
_HOW = "Record one with `msprof op --kernel-name=NAME --output=DIR python run.py`."


@dataclass
class Capture:
    name: str
    file: Path
    # One for each core of one launch (`msprof op`), or for each launch (`msprof`, PyTorch's profiler).
    rows: list[Row]
    by_core: bool
    durations: list[float]
    # The rows of the other tables that describe the same launch.
    beside: list[Row] = field(default_factory=list)


def find_captures(path: Path) -> list[Capture]:
    if not path.exists():
        raise UsageError(f"There is nothing at {path}. Give the folder that msprof wrote. {_HOW}")
    folder = path if path.is_dir() else path.parent
    found = folder.rglob("*") if path.is_dir() else folder.iterdir()
    # macOS leaves a `._` file beside each one that it archives.
    files = sorted(f for f in found if f.suffix.lower() == ".csv" and f.is_file() and not f.name.startswith("._"))
    if len(files) > MOST_FILES:
        raise UsageError(f"{folder} holds more than {MOST_FILES} CSV files. Give the folder of one profile.")
    folders: dict[Path, list[Path]] = defaultdict(list)
    for file in dict.fromkeys(files if path.is_dir() else [path, *files]):
        folders[file.parent].append(file)
    captures = [each for group in folders.values() for each in _in_folder(group) if path in (folder, each.file)]
    if not captures:
        raise UsageError(f"{path} holds no table of pipe ratios, such as PipeUtilization.csv or op_summary.csv. {_HOW}")
    return captures


def _in_folder(files: list[Path]) -> Iterator[Capture]:
    tables = {file: rows for file in files if (rows := read_table(file))}
    main = [file for file, rows in tables.items() if _has_pipes(file, rows[0])]
    for file in main:
        if any(key(header) in tables[file][0] for header in _NAME):
            yield from _by_operator(file, tables[file])
            continue
        # Several launches in one folder are told apart by what follows the table's name.
        others = (other for other in tables if other not in main and (len(main) == 1 or _stamp(other) == _stamp(file)))
        beside = [row for other in others for row in tables[other]]
        basics = next((row for row in beside if words(row, *_NAME)), {})
        yield Capture(words(basics, *_NAME) or file.parent.name, file, tables[file], True, _durations([basics]), beside)


def _has_pipes(file: Path, row: Row) -> bool:
    arithmetic, transfers = (any(map(kind.fullmatch, row)) for kind in (_PIPE_COLUMN, _TRANSFER_COLUMN))
    return (arithmetic and transfers) or ((arithmetic or transfers) and "pipe" in file.name.lower())


def _stamp(file: Path) -> str:
    return file.stem.partition("_")[2]


def _durations(rows: list[Row]) -> list[float]:
    return [time for row in rows if (time := number(row, *_DURATION)) is not None]


def _by_operator(file: Path, rows: list[Row]) -> Iterator[Capture]:
    launches: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        launches[words(row, *_NAME), words(row, "Input Shapes").strip('"')].append(row)
    for (name, shapes), alike in launches.items():
        title = name if shapes in ("", "N/A") else f"{name} [{shapes}]"
        yield Capture(title, file, alike, False, _durations(alike))
