"""A kernel file's text, and the hash that names it wherever something about it is kept."""

import importlib.util
import re
from pathlib import Path

from tilewright.contracts.errors import UsageError
from tilewright.contracts.imports import source_hash

MOST_BYTES = 1 << 20

# A shipped file opens with a comment that quotes the hash of the rest.
HEADER_OPENING = "# ==== Exported by Tilewright (header format 1) ====\n"
HEADER_CLOSING = "# ==== End of the header ====\n"
_HEADER = re.compile(rf"\A{re.escape(HEADER_OPENING)}(?:#.*\n)*?{re.escape(HEADER_CLOSING)}")


def without_header(source: str) -> str:
    return _HEADER.sub("", source)


def read_source(path: Path) -> str:
    if not path.is_file():
        raise UsageError(f"There is no kernel file at {path}. Give the path of a Python file that defines `build`.")
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is larger than the {MOST_BYTES >> 20} MiB that a kernel file may be.")
        source = importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path} as Python source: {error}. Save it as UTF-8.") from error
    if not source.strip():
        raise UsageError(f"{path} is empty. A kernel file defines `build`, which returns a `T.prim_func`.")
    return source


def kernel_hash(path: Path, source: str) -> str:
    """Covers the modules beside it that it imports, and leaves out a shipped file's header."""
    return source_hash(path, without_header(source))
