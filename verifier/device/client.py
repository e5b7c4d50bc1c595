"""Sends tasks to a process that holds the device."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.verifier import sandbox
from tilewright.verifier.backends.base import Artifact, Backend
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device import turns
from tilewright.verifier.device.messages import Binary, Failure, Outcome, Reply, Task
from tilewright.verifier.program import Program

# These leave room to compile peers and to wait for other processes. Each call of a binary has a short limit of its own.
_START_SECONDS, _SECONDS_EACH, _SECONDS_EACH_TIMED = 120.0, 2.0, 300.0
_MARK = re.compile(r"tilewright-running (\d+) (\d+)")


class DeviceClient:
    def __init__(self, contract: Contract, backend: Backend) -> None:
        self.contract, self.backend = contract, backend
        self._folder = tempfile.TemporaryDirectory(prefix="tilewright-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._folder.cleanup()

    def binary(self, program: Program, artifact: Artifact, shape: Shape) -> Binary:
        path = Path(self._folder.name) / f"{program.hash}.so"
        if not path.exists():
            path.write_bytes(artifact.library or b"")
        return Binary(library=str(path), allocations=program.allocations(self.contract, shape))

    def run(self, tasks: Sequence[Task], stop_early: bool) -> Reply:
        contract, locks = self.contract, turns.lock_files(str(self.backend.torch_device))
        own = contract.origin == "catalogue"
        payload = {
            "contract": contract.address,
            "device": self.backend.torch_device,
            "loader": self.backend.loader,
            "locks": [str(file) for file in locks],
            "tasks": [task.model_dump(mode="json") for task in tasks],
            "stop_early": stop_early,
        }
        seconds = _START_SECONDS + sum(_SECONDS_EACH_TIMED if task.timed else _SECONDS_EACH for task in tasks)
        sources = () if own else sandbox.readable_sources(contract.file)
        readable = (Path(self._folder.name), *locks, *sources, *contract.files)
        grants: frozenset[sandbox.Grant] = frozenset({"device", "toolchain"})
        job = sandbox.Job("tilewright.verifier.device.job:run", payload, seconds, None, readable, grants, urgent=True)
        result = sandbox.submit(job).result()
        if result.end == "returned":
            return Reply.model_validate(result.value)
        marks = _MARK.findall(result.log)
        if not marks or result.end == "raised":
            return Reply(unavailable=f"the device's process failed: {shortened(result.error or result.end, 400)}")
        number, place = map(int, marks[-1])
        if "SIGALRM" in result.error:
            failure = Failure(code="timeout", message="One call of the kernel did not end within its time limit.")
        elif result.end == "crashed":
            failure = Failure(
                code="device-error", message=f"The process that ran the kernel died: {shortened(result.error, 300)}"
            )
        else:
            failure = Failure(code="timeout", message=f"The device had not finished after {seconds:.0f} s.")
        return Reply(outcomes=[*(Outcome() for _ in range(number)), Outcome(failures={place: failure}, fatal=place)])
