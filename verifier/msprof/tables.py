"""The profiler's CSV files, as it writes them and as a spreadsheet or an editor saves them again."""

import codecs
import csv
import io
import math
import re
from contextlib import suppress
from pathlib import Path

from tilewright.contracts.errors import UsageError

MOST_BYTES = 256 << 20
# By header, in lower case and without spaces or underscores.
Row = dict[str, str]


def key(header: str) -> str:
    return re.sub(r"[\s_]", "", header.lower()).replace("μs", "us").replace("µs", "us")


def read_table(path: Path) -> list[Row]:
    if path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path} is larger than {MOST_BYTES >> 20} MiB. Profile fewer steps, or one kernel.")
    text = re.sub(r"\A\s*(sep=.\s*)?", "", _decoded(path.read_bytes()))
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    try:
        lines = [cells for cells in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if any(cells)]
    except csv.Error as error:
        raise UsageError(f"{path} is not a CSV file ({error}). Give the profiler's own output.") from None
    headers = [key(cell) for cell in lines[0]] if lines else []
    # Files that were joined repeat their header.
    rows = (cells for cells in lines[1:] if cells != lines[0])
    return [{name: cell.strip() for name, cell in zip(headers, cells, strict=False)} for cells in rows]


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    with suppress(UnicodeError):
        return data.decode("utf-8-sig")
    return data.decode("gb18030", errors="replace")


def number(row: Row, *headers: str) -> float | None:
    """The first of these columns that holds one. `NA` and blanks do not, and `45%` is 0.45 unless the header says %."""
    for header in headers:
        text = row.get(key(header), "")
        scale = 0.01 if text.endswith("%") and "%" not in header else 1.0
        # Before a point a comma groups thousands. Otherwise it is the decimal sign.
        digits = text.removesuffix("%").replace(",", "" if "." in text else ".")
        with suppress(ValueError):
            if 0 <= (value := float(digits)) < math.inf:
                return value * scale
    return None


def words(row: Row, *headers: str) -> str:
    return next((text for header in headers if (text := row.get(key(header)))), "")
