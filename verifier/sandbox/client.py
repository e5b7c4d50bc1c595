"""The process-wide queue of jobs, and the server behind it."""

import contextlib
import functools
import json
import os
import socket
import threading
from collections import deque
from concurrent.futures import Future
from pathlib import Path

from tilewright.verifier.sandbox.connection import CANCELLED, Connection
from tilewright.verifier.sandbox.model import Job, Protection, Result, SandboxError

# Each protection: what it means, and the means of confinement that it rests on.
_PROTECTIONS = {
    "files": ("reads only Python, its libraries and the kernel's sources; writes only its scratch", ["landlock"]),
    "network": ("opens no connection", ["seccomp"]),
    "processes": ("starts, signals and traces no other process", ["seccomp", "privileges"]),
    "environment": ("sees none of the user's variables, not even through /proc", ["landlock"]),
    "time": ("is killed at its wall-clock limit", []),
    "memory": ("has a capped address space", ["address space", "privileges"]),
}
_REMEDIES = {
    "landlock": "needs Linux 5.13 or later with Landlock enabled, and `pip install landlock`",
    "seccomp": "needs Linux, libseccomp and `pip install pyseccomp`",
    "address space": "needs Linux with /proc mounted",
    "privileges": "needs a user other than root",
}


class Running:
    """A submitted job."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._payload = json.dumps(job.payload)
        self._future: Future[Result] = Future()
        self._cancel: socket.socket | None = None

    def result(self) -> Result:
        """Waits until the job's processes and scratch folder are gone. Raises SandboxError if it could not start."""
        return self._future.result()

    def done(self) -> bool:
        return self._future.done()

    def cancel(self) -> None:
        """Unqueues the job or kills its processes; it then ends as "crashed". Does nothing to a finished job."""
        with _state.lock:
            if self in _state.queue:
                _state.queue.remove(self)
                self._future.set_result(CANCELLED)
            elif self._cancel:
                with self._cancel, contextlib.suppress(OSError):
                    self._cancel.shutdown(socket.SHUT_WR)

    def _launch(self) -> None:
        try:
            cancelled, self._cancel = socket.socketpair()
            threading.Thread(target=self._run, args=[cancelled], name="tilewright-job", daemon=True).start()
        except (OSError, RuntimeError) as error:
            self._future.set_exception(SandboxError(f"The job could not be started: {error}"))
        else:
            _state.busy += not self._job.urgent

    def _run(self, cancelled: socket.socket) -> None:
        try:
            with cancelled:
                try:
                    result = _connection().run(self._job, self._payload, cancelled)
                except SandboxError:  # the server may have died just before the job reached it
                    result = _connection().run(self._job, self._payload, cancelled)
            self._future.set_result(result)
        except Exception as error:
            self._future.set_exception(error)
        finally:
            self._payload = ""
            self.cancel()
            with _state.lock:
                _state.busy -= not self._job.urgent
                _advance_queue()


class _State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.connection: Connection | None = None
        self.queue: deque[Running] = deque()
        self.busy, self.sharers = 0, 1


_state = _State()
os.register_at_fork(after_in_child=_state.reset)  # a forked client gets a server of its own


def start() -> None:
    """Begins to warm the server in the background, unless one is alive."""
    _connection()


def restart() -> None:
    """The next job gets a new server, which sees the environment as it is then. No job may be running."""
    with _state.lock:
        if _state.connection:
            _state.connection.close()
        _state.connection = None


def submit(job: Job) -> Running:
    start()
    running = Running(job)
    with _state.lock:
        if job.urgent:
            running._launch()
        else:
            _state.queue.append(running)
            _advance_queue()
    return running


def share_cores(processes: int) -> None:
    """For one of several processes that each queue jobs."""
    _state.sharers = processes


def workers() -> int:
    """How many jobs run at once. A share is rounded up generously, since the others often have none queued."""
    return min(cores(), cores() // _state.sharers + 2)


@functools.cache
def cores() -> int:
    """The cores that this process may use, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, round(quota / period)))


def protections() -> list[Protection]:
    """What confines a job without grants on this machine, as found in a real one."""
    missing = _missing_means()
    partial = {"environment": "the variables are cleared, but hiding those of other processes "}
    if "network namespace" not in missing:
        partial["network"] = "a namespace cuts off TCP and UDP, but closing sockets in the file system "
    found = []
    for name, (meaning, means) in _PROTECTIONS.items():
        gaps = [f"{_REMEDIES[each]} ({missing[each]})" for each in means if each in missing]
        partly = partial.get(name, "")
        found.append(Protection(name, not gaps, partly + "; ".join(gaps) if gaps else f"a job {meaning}"))
    return found


@functools.cache
def _missing_means() -> dict[str, str]:
    result = submit(Job("tilewright.verifier.sandbox.child:missing_means", {}, seconds=60, urgent=True)).result()
    if result.end != "returned":
        raise SandboxError(f"The sandbox cannot run a job: {result.error}\n{result.log}")
    return dict(result.value)


def _connection() -> Connection:
    with _state.lock:
        if _state.connection and not _state.connection.alive():
            _state.connection.close()
            _state.connection = None
        if _state.connection is None:
            _state.connection = Connection()
        return _state.connection


def _advance_queue() -> None:
    while _state.queue and _state.busy < workers():
        _state.queue.popleft()._launch()
