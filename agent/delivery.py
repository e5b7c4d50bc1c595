"""Puts an accepted file where the user asked, and loses nothing that was there."""

import itertools
import os
import shutil
from pathlib import Path

from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically


def check_destination(path: Path, option: str = "--out") -> None:
    """Refuses at the start what would otherwise fail after the work. It makes no folder."""
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise UsageError(f"Cannot write {path}: {folder} is not a writable folder. Give another {option}.")
    if path.is_dir():
        raise UsageError(f"Cannot write {path}, which is a folder. Give another {option}.")


def deliver(accepted: Path, path: Path) -> Path | None:
    try:
        return replace_keeping(path, accepted.read_bytes().decode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Copy the accepted kernel from {accepted}.") from None


def replace_keeping(path: Path, text: str) -> Path | None:
    """Returns where a different file of that name was kept, if there was one."""
    backup = None
    if path.exists():
        if path.read_bytes() == text.encode():
            return None
        backups = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
        backup = next(name for name in backups if not os.path.lexists(name))
        shutil.copy2(path, backup)
    write_atomically(path, text)
    return backup
