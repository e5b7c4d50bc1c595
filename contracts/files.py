"""Names a file by its content, and writes it so that a crash or a reader never meets half of it."""

import contextlib
import hashlib
import os
import secrets
import shutil
from pathlib import Path


def digest(text: str, digits: int = 16) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part. A link stays, and what it leads to is replaced."""
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, "utf-8", "replace")  # Such as /dev/null, which must not be replaced.
        else:
            _replace(Path(os.path.realpath(path)), text)
    except OSError as error:
        # A full disk names no file, and other errors name the draft.
        raise OSError(error.errno, error.strerror, str(path)) from error


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
