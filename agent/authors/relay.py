"""Requests and replies as files in a folder, for an assistant that has no API, or for a person."""

import itertools
import logging
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from tilewright.agent.authors.author import AuthorStopped, Request
from tilewright.agent.keys import without_keys
from tilewright.agent.reply import MAX_CHARACTERS, NoKernel, Reply
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically

# How long a reply must stay unchanged. One that holds no whole kernel yet may only have paused, so it gets longer.
SETTLE_SECONDS = 1.0
PAUSE_SECONDS = 10.0
_POLL_SECONDS = 0.05
_EXCHANGE = re.compile(r"\d{3,}\.(request|reply)\.md")
_log = logging.getLogger(__name__)


class Relay:
    label = "relay"

    def __init__(self, folder: Path, timeout: float, progress: Callable[[str], None], resumed: bool = False) -> None:
        self._folder, self._timeout, self._progress, self._resumed = folder, timeout, progress, resumed
        self._closed, self._moving = threading.Event(), threading.Lock()
        self._lock = FileLock(folder / ".lock", blocking=False)

    def __enter__(self) -> Self:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            if not self._resumed:
                self._put_aside([file for file in self._folder.iterdir() if _EXCHANGE.fullmatch(file.name)])
        except Timeout:
            raise UsageError(f"Another run is relaying through {self._folder}. Give this one its own folder.") from None
        except OSError as error:
            self._lock.release()
            raise UsageError(f"Cannot relay through {self._folder}: {error.strerror}. Give another folder.") from None
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self._lock.release()

    def answer(self, request: Request) -> Reply:
        asked, answered = (self._folder / f"{request.number:03}.{kind}.md" for kind in ("request", "reply"))
        how = f"Write your reply to `{answered.name}`, beside this file, within {self._timeout:g} seconds.\n"
        try:
            # A reply that is older than its request answers something else, unless a resumed run had asked for it.
            if not (asked.exists() and asked.read_bytes().startswith(request.as_text().encode())):
                with self._moving:
                    self._put_aside([file for file in (asked, answered) if file.exists()])
                write_atomically(asked, f"{request.as_text()}\n{how}")
            _log.info(
                "Wrote %s. Read it, and write your reply to %s. Waiting up to %g s.", asked, answered, self._timeout
            )
            self._progress(f"waiting up to {self._timeout:g} s for {answered}")
            return self._wait_for(answered)
        except OSError as error:
            raise AuthorStopped(f"The relay cannot use {error.filename}: {error.strerror}.") from None

    def _wait_for(self, path: Path) -> Reply:
        deadline = time.monotonic() + self._timeout
        text, since = "", time.monotonic()
        while not self._closed.is_set():
            now = time.monotonic()
            if (latest := _read(path)) != text:
                text, since = latest, now
            reply, late = Reply(text=text), now >= deadline
            if text.strip() and now - since >= (SETTLE_SECONDS if late or _whole(reply) else PAUSE_SECONDS):
                return Reply(text=without_keys(text))
            # A reply that came just in time may still settle.
            if late and (not text.strip() or since > deadline):
                raise AuthorStopped(
                    f"No finished reply came to {path} within {self._timeout:g} s. "
                    "Have someone answer the request beside it, or allow a longer wait."
                )
            time.sleep(_POLL_SECONDS)
        raise AuthorStopped("The run ended.")

    def _put_aside(self, stale: list[Path]) -> None:
        if stale:
            names = (self._folder / f"earlier-{number}" for number in itertools.count(1))
            aside = next(name for name in names if not name.exists())
            aside.mkdir()
            for file in stale:
                file.rename(aside / file.name)
            _log.info("Moved the files of an earlier exchange to %s.", aside)


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(MAX_CHARACTERS + 1)
    except FileNotFoundError:
        return ""


def _whole(reply: Reply) -> bool:
    try:
        return "def build" in reply.kernel()
    except NoKernel:
        return bool(reply.calls()) and reply.text.rstrip().endswith(("```", "~~~"))
