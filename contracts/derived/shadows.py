"""Behind each tensor that a function sees lies a shadow: its exact value, and how far a right kernel's may be from it.

The function's own tensors only lend their shapes and dtypes. A shadow belongs to a storage, so views and in-place
operations need no rules.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from tilewright.contracts.dtypes import FORMATS, Format
from tilewright.contracts.encodings import rounded


@dataclass
class Estimate:
    value: Tensor
    # None where the value is exact, and infinite where float32 says nothing about it.
    error: Tensor | None = None
    # For a centred number or a product of them: its size before the cancellation, which a one-pass sum would add up.
    bulk: Tensor | None = None
    # For a sum: how many terms it has, since what is added next may have been in the accumulator all along.
    terms: int = 0

    @cached_property
    def size(self) -> Tensor:
        """The magnitude, and 0 for an infinity, which no rounding changes."""
        return (self.value if is_real(self.value) else self.value.double()).abs().nan_to_num(posinf=0.0)

    @property
    def spread(self) -> Tensor | float:
        return 0.0 if self.error is None else self.error

    def rounded_to(self, form: Format) -> Estimate:
        """After a rounding that a kernel may make or leave out."""
        reach = self.size + self.spread
        loss = (form.unit * reach + reach.clamp(max=form.floor)).where(reach <= form.largest, math.inf)
        unchanged = self.value.to(getattr(torch, form.name)) == self.value
        # TF32 goes by float32's name, and has fewer bits.
        unchanged &= (self.value.frexp().mantissa / form.unit).frac() == 0
        loss = loss.where(~(unchanged & (self.spread == 0)), 0.0)
        return Estimate(self.value, loss + self.spread) if self.error is not None or loss.any() else self

    def quantised(self, form: Format) -> Estimate:
        """After a rounding that is part of what the function means."""
        value = rounded(self.value, form)
        if self.error is None:
            return Estimate(value)
        low, high = (rounded(self.value + sign * self.error, form) for sign in (-1, 1))
        return Estimate(value, (value - low).maximum(high - value))


def is_real(tensor: Tensor) -> bool:
    """Whether it holds real or complex numbers, and not integers or truth values."""
    return tensor.is_floating_point() or tensor.is_complex()


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def narrow_format(tensor: Tensor) -> Format | None:
    """Its format, if that is a float of 16 bits or fewer."""
    return FORMATS.get(dtype_of(tensor)) if tensor.is_floating_point() and tensor.itemsize <= 2 else None


@dataclass(eq=False)
class History:
    """What became of a storage. It outlives the values."""

    # The step of the function that made it, which is the same on a second run.
    step: int
    # The storages that it is a copy of, perhaps in another dtype.
    originals: set[History] = field(default_factory=set)
    was_read: bool = False
    # Whether an inexact value of it went into arithmetic with no rounding allowed.
    used_unrounded: bool = False
    changed: bool = False


@dataclass(eq=False)
class Shadow:
    history: History
    # By field of `Estimate`, as flat float64. Integers are exact, so they keep their value in their own storage.
    planes: dict[str, Tensor] = field(default_factory=dict)
    terms: int = 0
    # A rounding that has been allowed and not yet counted. If the value goes straight to an output, it is the output's.
    pending: Format | None = None

    def read(self, tensor: Tensor) -> Estimate:
        value, error, bulk = (
            _view(self.planes[name], tensor) if name in self.planes else None for name in ("value", "error", "bulk")
        )
        if tensor.is_complex():
            error, bulk = None if error is None else error.real + error.imag, None
        value = tensor if value is None else value.conj() if tensor.is_conj() else value
        return Estimate(value, error, bulk, self.terms)

    def write(self, tensor: Tensor, estimate: Estimate) -> None:
        self.terms = estimate.terms
        given = {"value": estimate.value if is_real(tensor) else None, "error": estimate.error, "bulk": estimate.bulk}
        length = tensor.untyped_storage().nbytes() // tensor.itemsize * (1 + tensor.is_complex())
        for name, part in given.items():
            if part is None and name != "error":
                self.planes.pop(name, None)
            elif part is not None or name in self.planes:
                if name not in self.planes:
                    make = torch.empty if length == tensor.numel() and tensor.is_contiguous() else torch.zeros
                    self.planes[name] = make(length, dtype=torch.float64)
                view = _view(self.planes[name], tensor)
                both_halves = part is not None and tensor.is_complex() and name != "value"
                view.zero_() if part is None else view.copy_(part * (1 + 1j) if both_halves else part)


def _view(plane: Tensor, tensor: Tensor) -> Tensor:
    flat = torch.view_as_complex(plane.view(-1, 2)) if tensor.is_complex() else plane
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
