"""What every kind of pool shares: which one is in use, trying again, and keeping it busy."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from typing import Any, ParamSpec, Self, TypeVar

from tilewright.contracts.errors import UsageError
from tilewright.verifier.installation import installation

Item = TypeVar("Item")
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
TRIES = 3


class WorkerLost(Exception):
    """The worker died, and gave no result."""


class GaveUp(UsageError):
    """No worker could finish one call. Others may still succeed."""


class Pool:
    size: int

    def __init__(self) -> None:
        self.closed = threading.Event()

    def __enter__(self) -> Self:
        self._token = _POOL.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        """Work that is still going on is ended."""
        _POOL.reset(self._token)
        self.closed.set()
        self.close()

    def attempt(self, work: partial[Value]) -> Value:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def installations(self) -> list[str]:
        return [installation()]


_POOL: ContextVar[Pool | None] = ContextVar("pool", default=None)


def count() -> int:
    return pool.size if (pool := _POOL.get()) else 1


def installations() -> list[str]:
    """Of the machines that do the work."""
    return pool.installations() if (pool := _POOL.get()) else [installation()]


def call(function: Callable[Arguments, Value], /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
    """On a worker, if there is a pool. The function may read the `Path`s that it is given, and must store nothing.

    An option `progress` stays behind, and hears only that the work has gone out.
    """
    if (pool := _POOL.get()) is None:
        return function(*arguments, **options)
    say: Any = options.pop("progress", None) or (lambda _: None)

    def attempt() -> Value:
        if pool.closed.is_set():
            raise CancelledError
        say("with a worker")
        return pool.attempt(partial(function, *arguments, **options))

    return persisting(attempt)


def persisting(attempt: Callable[[], Value]) -> Value:
    for _ in range(TRIES - 1):
        with suppress(WorkerLost):
            return attempt()
    try:
        return attempt()
    except WorkerLost as lost:
        raise GaveUp(f"Its worker died {TRIES} times ({lost}). If memory is short, run fewer at once.") from None


def start(function: Callable[[], Value]) -> Future[Value]:
    """In a thread that has the same pool. It is a daemon, so that Ctrl-C does not wait for it."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


def each(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Results as they finish. `function` runs here, and uses `call`. An item is taken only once a worker is free."""
    if (size := count()) == 1:
        yield from map(function, items)
        return
    waiting, running = iter(items), set[Future[Value]]()
    while running := running | {start(partial(function, item)) for item in islice(waiting, size - len(running))}:
        done, running = wait(running, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in sorted(done, key=lambda future: future.exception() is not None))
