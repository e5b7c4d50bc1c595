"""Sends tasks to a process that holds the device."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.verifier import sandbox
from tilewright.verifier.backends import backend_for
from tilewright.verifier.backends.base import Artifact, Backend
from tilewright.verifier.device import turns
from tilewright.verifier.device.endings import reply_from, seconds_for
from tilewright.verifier.device.messages import Binary, Reply, Task
from tilewright.verifier.devices import run_on_device
from tilewright.verifier.like.carrying import carried
from tilewright.verifier.program import Program
from tilewright.verifier.wrappers.program import Wrapped

_REPEATS = 6


def binary_of(program: Program, contract: Contract, shape: Shape, libraries: list[str]) -> Binary:
    steps = list(program.steps) if isinstance(program, Wrapped) else None
    allocations = program.allocations(contract, shape)
    return Binary(libraries=libraries, allocations=allocations, steps=steps, repeats=_repeats(program))


def _repeats(program: Program) -> int:
    """Atomics may add in any order. A device made of software is slow, and has no timing to lose a race by."""
    atomics = any(kernel.has_atomics for kernel in program.kernels)
    return 0 if atomics or backend_for(program.target).runs_anywhere else _REPEATS


class DeviceClient:
    def __init__(self, contract: Contract, backend: Backend) -> None:
        self.contract, self.backend = contract, backend
        self._folder = tempfile.TemporaryDirectory(prefix="tilewright-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._folder.cleanup()

    def binary(self, program: Program, artifact: Artifact, shape: Shape) -> Binary:
        paths = [Path(self._folder.name) / f"{kernel.hash}.so" for kernel in program.kernels]
        for path, built in zip(paths, getattr(artifact, "parts", [artifact]), strict=True):
            if not path.exists():
                path.write_bytes(built.library or b"")
        return binary_of(program, self.contract, shape, list(map(str, paths)))

    def run(self, tasks: Sequence[Task], stop_early: bool) -> Reply:
        contract, locks = self.contract, turns.lock_files(str(self.backend.torch_device))
        own, (tasks, references) = contract.origin == "catalogue", carried(contract, tasks)
        if references:
            Path(self._folder.name, "references").write_bytes(references)
        payload = {
            "contract": contract.address,
            "references": references and str(Path(self._folder.name, "references")),
            "device": self.backend.torch_device,
            "loader": self.backend.loader,
            "locks": [str(file) for file in locks],
            "tasks": [task.model_dump(mode="json") for task in tasks],
            "stop_early": stop_early,
        }
        seconds = seconds_for(tasks)
        sources = () if own else sandbox.readable_sources(contract.file)
        readable = (Path(self._folder.name), *locks, *sources, *contract.files)
        grants: frozenset[sandbox.Grant] = frozenset({"device", "toolchain"})
        job = sandbox.Job("tilewright.verifier.device.job:run", payload, seconds, None, readable, grants, urgent=True)
        return reply_from(run_on_device(job, self.backend.target), seconds)
