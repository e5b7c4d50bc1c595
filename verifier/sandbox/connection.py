"""The client's side of one server: starts it, and sees one job through."""

import contextlib
import json
import os
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

import tilewright
from tilewright.verifier.sandbox import environment
from tilewright.verifier.sandbox.cleanup import kill_group, remove_tree
from tilewright.verifier.sandbox.model import MAX_RESULT_BYTES, Job, Result, SandboxError
from tilewright.verifier.sandbox.outcome import CappedText, interpret

CANCELLED = Result("crashed", error="the job was cancelled")

_WARM_UP_SECONDS = 600.0
_DYING_SECONDS = 10.0
_LEAST_ROOM_BYTES = 1 << 20
# Imports this very copy of Tilewright, without leaving the folder that holds it on the path.
_BOOT = """\
import sys
sys.path.insert(0, sys.argv[1]); import tilewright; del sys.path[0]
from tilewright.verifier.sandbox.server import main
main(int(sys.argv[2]), int(sys.argv[3]))
"""


class Connection:
    def __init__(self) -> None:
        self._home = Path(tempfile.mkdtemp(prefix="tilewright-")).resolve()
        self._control, theirs = socket.socketpair()
        root = Path(tilewright.__file__).absolute().parent.parent
        with theirs, (self._home / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, root, str(theirs.fileno()), str(os.getpid())],
                cwd=self._home,
                env=environment.for_server(self._home),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # it must survive whatever kills the client, to clean up after it
            )
            self._log = Path(log.name).open("rb")  # noqa: SIM115 - has to outlast the folder

    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        """Discards a server that has died."""
        self._control.close()
        self._log.close()
        remove_tree(self._home)

    def run(self, job: Job, payload: str, cancelled: socket.socket) -> Result:
        """Blocks until the job is over and gone. `cancelled` becomes readable to end it early."""
        with contextlib.ExitStack() as stack:
            try:
                scratch = Path(tempfile.mkdtemp(prefix="job-", dir=self._home))
                stack.callback(remove_tree, scratch)
                reply = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
                lifeline, their_lifeline = map(stack.enter_context, socket.socketpair())
                log_fd, their_log_fd = os.pipe()
                log = stack.enter_context(os.fdopen(log_fd, "rb", buffering=0))
                with their_lifeline, os.fdopen(their_log_fd, "wb"), _request(job, payload, scratch) as request:
                    descriptors = [their_lifeline.fileno(), request.fileno(), reply.fileno(), their_log_fd]
                    socket.send_fds(self._control, [b"j"], descriptors)
            except OSError as error:
                if isinstance(error, ConnectionError | FileNotFoundError) or not self.alive():
                    raise self._failure(str(error)) from error
                raise SandboxError(f"The job could not be started: {error}") from error
            result = self._watch(job, lifeline, log, reply, cancelled)
            self._check_room(result)
            return result

    def _check_room(self, result: Result) -> None:
        """A job that could not write its files or its reply says nothing about a kernel."""
        with contextlib.suppress(OSError):
            room = shutil.disk_usage(self._home)
            if result is not CANCELLED and room.total and room.free < _LEAST_ROOM_BYTES:
                raise SandboxError(f"The disk of {self._home.parent} is full. Free some of it, or set TMPDIR")

    def _watch(
        self, job: Job, lifeline: socket.socket, log: IO[bytes], reply: IO[bytes], cancelled: socket.socket
    ) -> Result:
        output, told = CappedText(), b""
        stopped: Result | None = None
        deadline = time.monotonic() + _WARM_UP_SECONDS
        os.set_blocking(log.fileno(), False)
        with selectors.DefaultSelector() as selector:
            for source in (lifeline, log, cancelled):
                selector.register(source, selectors.EVENT_READ)
            while told.count(b"\n") < 2:
                ready = [key.fileobj for key, _ in selector.select(min(deadline - time.monotonic(), 3600))]
                if log in ready:
                    output.add(chunk := log.read(1 << 16) or b"")
                    if not chunk:
                        selector.unregister(log)
                if lifeline in ready:
                    if not (news := _receive(lifeline)):
                        break
                    if not told:
                        deadline = time.monotonic() + job.seconds
                    told += news
                elif cancelled in ready or time.monotonic() >= deadline:
                    if cancelled in ready and not told:
                        return CANCELLED
                    if stopped or not told:
                        break
                    late = Result("timeout", error=f"the job did not finish in {job.seconds:g} s")
                    stopped = CANCELLED if cancelled in ready else late
                    selector.unregister(cancelled)
                    with contextlib.suppress(OSError):
                        lifeline.shutdown(socket.SHUT_WR)
                    deadline = time.monotonic() + _DYING_SECONDS
        if not told:
            raise self._failure("it did not start the job")
        output.add(log.read(1 << 20) or b"")
        pid, *exit_code = map(int, told.split())
        if not exit_code:
            kill_group(pid)
            stopped = stopped or Result("crashed", error="the sandbox's server died during the job")
        if stopped:
            return Result(stopped.end, error=stopped.error, log=str(output))
        size = min(os.fstat(reply.fileno()).st_size, MAX_RESULT_BYTES + 1)
        return interpret(exit_code[0], os.pread(reply.fileno(), size, 0), str(output))

    def _failure(self, cause: str) -> SandboxError:
        """Gives this server up, so that the next job gets a new one."""
        self._process.kill()
        self._process.wait()
        output = b""
        with contextlib.suppress(OSError, ValueError):
            output = os.pread(self._log.fileno(), 1 << 20, 0)
        return SandboxError(f"The sandbox's server failed: {cause}.\n{CappedText(output)}".strip())


def _receive(lifeline: socket.socket) -> bytes:
    try:
        return lifeline.recv(64)
    except ConnectionError:
        return b""


def _request(job: Job, payload: str, scratch: Path) -> IO[bytes]:
    settings = {
        "function": job.function,
        "seconds": job.seconds,
        "memory_bytes": job.memory_bytes,
        "readable": [str(Path(path).absolute()) for path in job.readable],
        "grants": list(job.grants),
        "urgent": job.urgent,
        "scratch": str(scratch),
        "import_path": [str(Path(entry).absolute()) for entry in sys.path],
    }
    stream = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 - the caller closes it
    stream.write(f'{json.dumps(settings)[:-1]}, "payload": {payload}}}'.encode())
    stream.seek(0)
    return stream
