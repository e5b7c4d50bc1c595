"""Workers on this machine. They share its GPU by taking turns."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from tilewright.verifier import sandbox
from tilewright.verifier.workers.base import Pool, Value, WorkerLost
from tilewright.verifier.workers.parcel import Parcel, pack, unpack


class Processes(Pool):
    """Each has an executor of its own, since one death breaks a whole executor. None starts before it is needed."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self._idle, self._all = size, list[ProcessPoolExecutor](), list[ProcessPoolExecutor]()
        self._free, self._lock = threading.Semaphore(size), threading.Lock()
        self._context = multiprocessing.get_context("spawn")
        # The workers end when our end of this closes, which also happens if this process is killed.
        self._theirs, self._lifeline = self._context.Pipe(duplex=False)

    def attempt(self, work: partial[Value]) -> Value:
        parcel = pack(work, with_files=False)
        with self._free:
            worker, future = self._submit(parcel)
            if isinstance(future.exception(), BrokenProcessPool):
                raise WorkerLost("the process was killed, or crashed")
            self._idle.append(worker)
            return unpack(future.result())

    def _submit(self, parcel: Parcel) -> tuple[ProcessPoolExecutor, Future[bytes]]:
        with self._lock:
            if self.closed.is_set():
                raise CancelledError
            while self._idle:
                # One that died while it was idle costs this call no try.
                with suppress(BrokenProcessPool):
                    return (worker := self._idle.pop()), worker.submit(parcel.perform)
            self._all.append(worker := ProcessPoolExecutor(1, self._context, _settle, (self._theirs, self.size)))
            return worker, worker.submit(parcel.perform)

    def close(self) -> None:
        with self._lock, self._theirs:
            self._lifeline.close()
            for worker in self._all:
                worker.shutdown()


def _settle(lifeline: Connection, workers: int) -> None:
    def end_with_pool() -> None:
        # The sandbox's server ends with this process, and takes its jobs along.
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=end_with_pool, daemon=True).start()
    signal.signal(signal.SIGINT, lambda *_: None)
    sandbox.share_cores(workers)
