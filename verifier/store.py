"""Where results and caches live."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tilewright.contracts.errors import UsageError


def home() -> Path:
    """The root of the store and the caches. A user whose folder cannot hold one gets a temporary one."""
    if chosen := os.environ.get("TILEWRIGHT_HOME"):
        return Path(chosen).expanduser().absolute()
    if folder := users_folder():
        with suppress(OSError):
            (folder / ".tilewright").mkdir(parents=True, exist_ok=True)
            return folder / ".tilewright"
    return _temporary_home()


def users_folder() -> Path | None:
    """A container's user may have none."""
    with suppress(RuntimeError):
        return Path.home().absolute()
    return None


def _temporary_home() -> Path:
    folder = Path(tempfile.gettempdir()) / f"tilewright-home-{os.getuid()}"
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise UsageError(f"Your home folder is read-only, and {folder} is not yours alone. Set TILEWRIGHT_HOME.")
    return folder


def imported() -> Path:
    """Results from other machines' devices."""
    return home() / "imported"


@contextmanager
def moved_to(folder: Path) -> Iterator[None]:
    """For the whole process."""
    before, os.environ["TILEWRIGHT_HOME"] = os.environ.get("TILEWRIGHT_HOME", ""), str(folder)
    try:
        yield
    finally:
        os.environ["TILEWRIGHT_HOME"] = before
