"""Inputs made on demand from a seed. Any rows of a tensor can be had without the rest, on any device."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.patterns import normal

if TYPE_CHECKING:
    from tilewright.contracts.case import Case
    from tilewright.contracts.model import Contract, Operand, Window

# A larger tensor takes each row from a random place in a pool of this many numbers.
_POOL = 1 << 20
_ROWS_AT_ONCE = 1 << 24
# The largest magnitude within float16's range that each dtype holds.
_LARGEST = {"float16": 65504.0, "bfloat16": 65280.0, "float32": 65504.0}


class Rows:
    """What a pattern sees: some rows of one tensor, a row being its last axis. Everything broadcasts to their shape."""

    def __init__(self, tensor: LazyTensor, numbers: torch.Tensor) -> None:
        # `numbers` gives each row's place among all the leading axes.
        self.tensor, self.numbers = tensor, numbers
        self.width = tensor.shape[-1]

    def __getitem__(self, name: str) -> Any:
        """A dimension or attribute of the case, or its dtype."""
        return self.tensor[name]

    @cached_property
    def normal(self) -> torch.Tensor:
        pool = self.tensor.pool(self.numbers.device)
        whole = math.prod(self.tensor.shape) <= _POOL
        starts = self.numbers * self.width if whole else self._hashed(self.numbers, 0) % _POOL
        return pool.unfold(0, self.width, 1).index_select(0, starts)

    def below(self, limit: Any, salt: int = 0) -> torch.Tensor:
        """A whole number in [0, limit) for each element, for a limit of up to 2³¹."""
        return self._hashed(self._hashed(self.numbers, salt + 64)[:, None] + self.column, salt) % limit

    @cached_property
    def column(self) -> torch.Tensor:
        return torch.arange(self.width, device=self.numbers.device)[None, :]

    def chance(self, salt: int) -> torch.Tensor:
        """One number in [0, 1) for each row. Each salt gives others."""
        return (self._hashed(self.numbers, salt + 1) >> 7).float()[:, None] / 2**24

    def chosen_column(self, salt: int) -> torch.Tensor:
        """One column for each row; often the first or the last, which kernels drop most."""
        return (self.chance(salt) * 1.5 * self.width - 0.25 * self.width).long().clamp(0, self.width - 1)

    def index(self, axis: int) -> torch.Tensor:
        """Each row's index along a leading axis."""
        shape = self.tensor.shape
        return (self.numbers // math.prod(shape[axis + 1 : -1]) % shape[axis])[:, None]

    def along(self, axis: int) -> torch.Tensor:
        """Each row's place along a leading axis, from 0 to 1."""
        return self.index(axis).float() / self.tensor.shape[axis]

    def _hashed(self, numbers: torch.Tensor, salt: int) -> torch.Tensor:
        mask = 2**31 - 1
        mixed = (numbers + (self.tensor.seed + salt * 0x3C6EF372 & mask)) & mask
        for multiplier in (0x45D9F3B, 0x2C1B3C6D, 0x297A2D39):
            mixed = (mixed ^ mixed >> 15) * multiplier & mask
        return mixed ^ mixed >> 16 if numbers.dim() > 1 else mixed


Pattern = Callable[[Rows], torch.Tensor]


class LazyTensor:
    """One input of one case. `others` holds all the inputs of that case, by name."""

    def __init__(self, operand: Operand, case: Case, pattern: Pattern, others: dict[str, LazyTensor]) -> None:
        self.shape, self.dtype = operand.sizes(case), operand.dtype_at(case)
        self.pattern, self.others, self._fields = pattern, others, case.fields()
        self.seed = zlib.crc32(f"{operand.name} {case.values} {case.seed}".encode())
        self._kept: dict[tuple[Any, torch.device], torch.Tensor] = {}

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def once(self, make: Callable[[LazyTensor], Any], device: torch.device | str = "cpu") -> torch.Tensor:
        """What `make` gives for this input on the CPU, kept for the next rows that need it."""
        key, cpu = (make, torch.device(device)), torch.device("cpu")
        if key not in self._kept:
            self._kept[key] = torch.as_tensor(make(self)) if key[1] == cpu else self.once(make).to(device)
        return self._kept[key]

    def random(self, salt: int = 0) -> np.random.Generator:
        """The same stream on each call."""
        return np.random.default_rng([self.seed, salt] if salt else self.seed)

    def pool(self, device: torch.device) -> torch.Tensor:
        return self.once(_normal_pool, device)

    def rows(self, numbers: torch.Tensor) -> torch.Tensor:
        """Rows by their place among all the leading axes, in the tensor's own dtype."""
        if not len(numbers) * self.shape[-1]:
            return numbers.new_empty(len(numbers), self.shape[-1], dtype=getattr(torch, self.dtype))
        values, form = self.pattern(Rows(self, numbers)), FORMATS[self.dtype]
        if form.is_float:
            values, largest = values.float(), _LARGEST.get(self.dtype, form.largest)
            values = torch.where(values.isinf() & (form.bytes > 1), values, values.clamp(-largest, largest))
        return values.to(getattr(torch, self.dtype)).expand(len(numbers), self.shape[-1]).contiguous()

    def part(self, slices: tuple[slice, ...], first: torch.Tensor | None = None) -> torch.Tensor:
        """With `first`, those indices along the first axis, whose axes then lead the result."""
        numbers = torch.zeros((), dtype=torch.long)
        for axis, (size, span) in enumerate(zip(self.shape[:-1], slices, strict=False)):
            picked = axis == 0 and first is not None
            numbers = first.long() % size if picked else numbers[..., None] * size + torch.arange(size)[span]  # type: ignore[union-attr]
        return self.rows(numbers.flatten()).view(*numbers.shape, self.shape[-1])[..., slices[-1]]

    def whole(self, device: torch.device | str = "cpu") -> torch.Tensor:
        numbers = torch.arange(math.prod(self.shape[:-1]), device=device)
        whole = torch.empty(len(numbers), self.shape[-1], dtype=getattr(torch, self.dtype), device=device)
        step = max(1, _ROWS_AT_ONCE // max(self.shape[-1], 1))
        for start in range(0, len(numbers), step):
            whole[start : start + step] = self.rows(numbers[start : start + step])
        return whole.view(self.shape)

    def for_reference(self, operand: Operand, window: Window) -> torch.Tensor | Table:
        slices = operand.slices(window)
        if not operand.gathered:
            return self.part(slices)
        sizes = [len(range(size)[span]) for size, span in zip(self.shape, slices, strict=True)]
        return Table(sizes, lambda index: self.part(slices, torch.as_tensor(index)))


def _normal_pool(tensor: LazyTensor) -> np.ndarray:
    return tensor.random().standard_normal(min(math.prod(tensor.shape), _POOL + tensor.shape[-1]), dtype=np.float32)


class Table:
    """Stands in for a large input of which a reference only picks entries, so that only those are made and widened."""

    def __init__(self, sizes: Any, pick: Callable[[Any], torch.Tensor]) -> None:
        self.shape, self._pick = torch.Size(sizes), pick

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | torch.Tensor) -> torch.Tensor:
        entries = self._pick(index)
        return entries.double() if entries.is_floating_point() else entries

    def is_floating_point(self) -> bool:
        return False


def make_inputs(contract: Contract, case: Case) -> list[LazyTensor]:
    patterns = next(values.patterns for values in contract.values if values.name == case.values)
    made: dict[str, LazyTensor] = {}
    for each in contract.inputs:
        made[each.name] = LazyTensor(each, case, patterns.get(each.name) or each.usual or normal(), made)
    return list(made.values())
