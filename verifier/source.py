"""A kernel file's text, and the hash that names it wherever something about it is kept."""

import importlib.util
import io
import re
import tokenize
from contextlib import suppress
from pathlib import Path

from tilewright.contracts.errors import UsageError, check_format
from tilewright.contracts.imports import source_hash

MOST_BYTES = 1 << 20

# A shipped file opens with a comment that quotes the hash of the rest.
HEADER_FORMAT = 1
_OPENING = "# ==== Exported by Tilewright (header format "
HEADER_OPENING = f"{_OPENING}{HEADER_FORMAT}) ====\n"
HEADER_CLOSING = "# ==== End of the header ====\n"
_FORMAT = re.compile(rf"^{re.escape(_OPENING)}(\d{{1,9}})\)", re.MULTILINE)
_HEADER = re.compile(rf"{_FORMAT.pattern}.*\n(?:(?!{re.escape(_OPENING)})#.*\n)*?{HEADER_CLOSING}", re.MULTILINE)


def without_header(source: str) -> str:
    """Wherever it stands, since people put a licence or a docstring above it. Text in a string is no header."""
    if _OPENING not in source:
        return source
    comments, starts = set[int](), [0, *(end.end() for end in re.finditer("\n", source))]
    with suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(io.StringIO(source).readline):
            if token.type == tokenize.COMMENT:
                comments.add(starts[token.start[0] - 1] + token.start[1])
    return _HEADER.sub(lambda found: "" if found.start() in comments else found[0], source)


def check_header(path: Path, source: str) -> None:
    for written in _FORMAT.findall(source):
        check_format(f"The header of {path}", int(written), HEADER_FORMAT)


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
    check_header(path, source)
    return source


def kernel_hash(path: Path, source: str) -> str:
    """Covers the modules beside it that it imports, and leaves out a shipped file's header."""
    return source_hash(path, without_header(source))
