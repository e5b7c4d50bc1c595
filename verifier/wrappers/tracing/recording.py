"""What one call of a wrapper has done so far, in the form that `steps.py` reads."""

import sys
import traceback
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

Data = dict[str, Any]
# Mirrors the limit that the verifier holds a program to, so that a loop over tokens ends early and is named.
MOST_STEPS = 256


class Stopped(BaseException):
    """Not an `Exception`, so that a wrapper's fall-back does not swallow it."""


@dataclass(eq=False)
class Memory:
    # Held, so that no later one gets its identity.
    storage: Any
    number: int
    call: int
    filled_on_import: bool = False


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Recording:
    def __init__(self, sources: Collection[str]) -> None:
        self.sources = sources
        # Where a step is put that no line of the candidate's made, such as the launch of a bare kernel.
        self.home: tuple[str, int] | None = None
        # The first reason why nothing can be shown. It outlasts its exception.
        self.gap: Data | None = None
        self.notes: dict[str, None] = {}
        # The parameters that an autotuner chose.
        self.tuned: set[str] = set()
        self.kernels: list[Data] = []
        self._known: dict[int, Memory] = {}
        # 0 is the import.
        self._call = -1
        self.begin(())

    def begin(self, inputs: Iterable[torch.Tensor]) -> None:
        self._call += 1
        self.steps: list[Data] = []
        self.memories = [self.memory(each) for each in inputs]
        self._inputs = len(self.memories)

    def place_in(self, frames: Iterable[tuple[Any, int]]) -> tuple[str, int] | None:
        """The first of these that is the candidate's."""
        places = ((frame.f_code.co_filename, line) for frame, line in frames)
        return next((place for place in places if place[0] in self.sources), self.home)

    def place(self) -> tuple[str, int] | None:
        return self.place_in(traceback.walk_stack(sys._getframe()))

    def stop(self, message: str) -> NoReturn:
        self.gap = self.gap or {"gap": message, "place": self.place()}
        raise Stopped

    def allocated(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        self._known[storage._cdata] = Memory(storage, len(self._known), self._call)
        return tensor

    def memory(self, tensor: torch.Tensor) -> Memory:
        if (found := self._known.get(tensor.untyped_storage()._cdata)) is None:
            self.stop("The wrapper uses a tensor that is neither an input nor one that it allocated.")
        return found

    def view(self, tensor: torch.Tensor) -> Data:
        """Memories are numbered as they are first used, so that two calls that do the same read the same."""
        memory = self.memory(tensor)
        if memory not in self.memories:
            self.memories.append(memory)
        return {
            "memory": self.memories.index(memory),
            "dtype": dtype_name(tensor.dtype),
            "sizes": list(tensor.shape),
            "strides": list(tensor.stride()),
            "offset": tensor.storage_offset(),
        }

    def add(self, kind: str, **fields: Any) -> None:
        if len(self.steps) == MOST_STEPS:
            self.stop(f"The wrapper makes more than {MOST_STEPS} launches, fills and copies, which is the limit.")
        self.steps.append({"kind": kind, "place": self.place(), **fields})
        for memory in self.memories if self._call == 0 else ():
            memory.filled_on_import = True

    def kept(self) -> list[Memory]:
        """What this call uses of what was allocated before it."""
        return [each for each in self.memories[self._inputs :] if each.call != self._call]
