"""Lets many processes check binaries on one device at once, and gives it to one alone while that one times.

A process that wants the device to itself holds the gate, so that nobody comes in while it waits for the room to empty.
The system drops a dead process's locks.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_held: dict[str, int] = {}


def lock_files(device: str) -> tuple[Path, Path]:
    """The gate and the room. Made outside the sandbox, which may only read them."""
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip().replace("/", "-")
    stem = Path(tempfile.gettempdir()) / f"tilewright-{os.getuid()}-{device}{card}"
    files = Path(f"{stem}.gate"), Path(f"{stem}.room")
    for file in files:
        file.touch(0o600)
    return files


def join(gate: str | Path, room: str | Path) -> None:
    _held.update(gate=os.open(gate, os.O_RDONLY), room=os.open(room, os.O_RDONLY))
    enter()


def _lock(name: str, how: int) -> None:
    if _held:
        fcntl.flock(_held[name], how)


def enter() -> None:
    _lock("gate", fcntl.LOCK_EX)
    _lock("room", fcntl.LOCK_SH)
    _lock("gate", fcntl.LOCK_UN)


def leave() -> None:
    _lock("room", fcntl.LOCK_UN)
    _lock("gate", fcntl.LOCK_UN)


def seize() -> None:
    """Until the next `leave` or `give_way`."""
    leave()
    _lock("gate", fcntl.LOCK_EX)
    _lock("room", fcntl.LOCK_EX)


def give_way() -> None:
    """For wherever this process has nothing in flight."""
    leave()
    enter()


@contextmanager
def alone() -> Iterator[None]:
    seize()
    try:
        yield
    finally:
        _lock("room", fcntl.LOCK_SH)
        _lock("gate", fcntl.LOCK_UN)
