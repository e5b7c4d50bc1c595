"""Lowers and compiles programs in the background, each once."""

from collections import OrderedDict
from types import TracebackType
from typing import Self

from tilewright.verifier import sandbox
from tilewright.verifier.backends.base import Artifact, Backend
from tilewright.verifier.program import Program
from tilewright.verifier.wrappers.artifact import Artifacts
from tilewright.verifier.wrappers.program import Wrapped

# Libraries outlast a verdict, so that the binary that the tuner timed is the one that is then verified.
_KEPT = 128
_LIBRARIES: OrderedDict[tuple[str, str], Artifact] = OrderedDict()


class Builds:
    def __init__(self, backend: Backend, link: bool) -> None:
        self.backend, self._link = backend, link
        self._running: dict[tuple[str, bool], sandbox.Running] = {}
        self._done: dict[tuple[str, bool], Artifact] = {}

    def _key(self, program: Program, compile: bool) -> tuple[str, bool]:
        """A compilation lowers too, so it answers for both."""
        return program.hash, compile or (program.hash, True) in self._running.keys() | self._done.keys()

    def start(self, program: Program, compile: bool = False) -> None:
        for kernel in program.kernels:
            self._start(kernel, compile)

    def _start(self, program: Program, compile: bool) -> None:
        # With a device, all that is lowered is run too, and lowering it first would be done twice.
        compile = compile or self._link
        if kept := _LIBRARIES.get((program.hash, self.backend.target.name)):
            self._done[program.hash, True] = kept
        key = self._key(program, compile)
        if key not in self._running and key not in self._done:
            self._running[key] = sandbox.submit(self.backend.job(program, compile, compile and self._link))

    def get(self, program: Program, compile: bool = False) -> Artifact:
        if isinstance(program, Wrapped):
            return Artifacts.of(program, [self.get(kernel, compile) for kernel in program.kernels])
        lowering = (program.hash, False)
        if compile or not (lowering in self._running or lowering in self._done):
            self.start(program, compile)
        key = (
            lowering
            if not compile and (lowering in self._running or lowering in self._done)
            else self._key(program, compile)
        )
        if key not in self._done:
            artifact = self._done[key] = self.backend.artifact(program, self._running[key].result())
            if artifact.library:
                _LIBRARIES[program.hash, self.backend.target.name] = artifact
                while len(_LIBRARIES) > _KEPT:
                    _LIBRARIES.popitem(last=False)
        return self._done[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.cancel()

    def cancel(self) -> None:
        for running in reversed(self._running.values()):
            if not running.done():
                running.cancel()
