"""Workers on this machine. They share its GPU by taking turns."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import CancelledError, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.connection import Connection

from tilewright.verifier import sandbox
from tilewright.verifier.workers.base import Pool, Value, WorkerLost
from tilewright.verifier.workers.parcel import pack, unpack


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
            try:
                with self._lock:
                    if self.closed.is_set():
                        raise CancelledError
                    future = (worker := self._idle.pop() if self._idle else self._new()).submit(parcel.perform)
                if not isinstance(future.exception(), BrokenProcessPool):
                    self._idle.append(worker)
                return unpack(future.result())
            except BrokenProcessPool:
                raise WorkerLost("the process was killed, or crashed") from None

    def _new(self) -> ProcessPoolExecutor:
        self._all.append(ProcessPoolExecutor(1, self._context, _settle, (self._theirs, self.size)))
        return self._all[-1]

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
