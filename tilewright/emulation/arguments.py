"""Lends the memory of a call's arguments to the simulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilewright.emulation import garbage
from tilewright.verifier.host.arguments import Binding
from tilewright.verifier.ir.nodes import Buffer, Var, split_dtype
from tilewright.verifier.simulator.memory import UNWRITTEN, Pointer, Storage
from tilewright.verifier.simulator.run import Tensor, facts_of


@dataclass
class Lent:
    """One PyTorch storage in the simulator's hands. Arguments that alias each other share it."""

    tensor: torch.Tensor
    storage: Storage

    def unwritten_bytes(self) -> np.ndarray | None:
        state, granule = self.storage.state, self.storage.granule
        if state is None or not (blank := state[: self.storage.bits // granule] == UNWRITTEN).any():
            return None
        return blank[::2] if granule < 8 else blank.repeat(granule // 8)

    def states(self, tensor: torch.Tensor) -> np.ndarray | None:
        """The state of each element of a tensor in this storage."""
        if self.storage.state is None or not tensor.numel():
            return None
        step = 8 * tensor.itemsize // self.storage.granule
        start = self.storage.state[tensor.storage_offset() * step :]
        return np.lib.stride_tricks.as_strided(start, tensor.shape, [stride * step for stride in tensor.stride()])


class Memory:
    """The tensors of a call as the simulator's arguments: in place, or as copies that leave the tensors alone."""

    def __init__(self, binding: Binding, copy: bool = False) -> None:
        self.binding, self._copy, self.used_addresses = binding, copy, False
        self._lent: dict[int, Lent] = {}
        params, facts = binding.function.params, facts_of(binding.function)
        pairs = zip(params, binding.values, strict=True)
        self.tensors = [(param, value) for param, value in pairs if isinstance(value, torch.Tensor)]
        widths = [facts.granule(param) if isinstance(param, Buffer) else 8 for param, _ in self.tensors]
        # The narrowest view of a storage decides how finely it is tracked, so that one comes first.
        for width, (param, value) in sorted(zip(widths, self.tensors, strict=True), key=lambda pair: pair[0]):
            self.lend(value, param.name, min(width, 8 * value.itemsize))

    def lend(self, tensor: torch.Tensor, name: str = "", granule: int = 8) -> Lent:
        key = id(tensor.untyped_storage())
        if key not in self._lent:
            data, blank = garbage.bytes_of(tensor), garbage.unwritten_bytes(tensor)
            data = data.copy() if self._copy else data
            storage = Storage(name, "global", 8 * len(data), granule, data=data, written=blank is None)
            if blank is not None and storage.state is not None:
                marks = blank.repeat(2) if granule < 8 else blank[:: granule // 8]
                storage.state[: len(marks)] = ~marks
            self._lent[key] = Lent(tensor, storage)
        return self._lent[key]

    def at_address(self, known: Mapping[int, Any], address: int) -> Pointer | None:
        for start, storage in known.items():
            if 0 <= address - start < storage.nbytes():
                self.used_addresses = True
                whole = torch.empty(0, dtype=torch.uint8).set_(storage)
                return Pointer(self.lend(whole, f"the tensor at {start:#x}").storage, 8 * (address - start))
        return None

    def all(self) -> list[Lent]:
        return list(self._lent.values())

    def arguments(self) -> list[Any]:
        pairs = zip(self.binding.function.params, self.binding.values, strict=True)
        return [self._argument(param, value) if isinstance(value, torch.Tensor) else value for param, value in pairs]

    def _argument(self, param: Buffer | Var, tensor: torch.Tensor) -> Tensor:
        dtype = split_dtype(param.dtype)[0] if isinstance(param, Buffer) else "uint8"
        start = Pointer(self.lend(tensor).storage, 8 * tensor.itemsize * tensor.storage_offset(), dtype)
        return Tensor(start, tuple(tensor.shape), tensor.stride())
