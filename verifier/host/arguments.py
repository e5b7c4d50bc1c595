"""Binds a call's arguments as TileLang's launcher would."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilewright.verifier.ir.nodes import Buffer, Expr, Function, Var, split_dtype
from tilewright.verifier.ir.walk import find
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.run import facts_of, host_frame
from tilewright.verifier.simulator.state import Run

_ALSO_TAKES = {"bool": (torch.int8, torch.uint8), "int8": (torch.bool,)}


def _element_bits(buffer: Buffer) -> int:
    return numbers.bits(buffer.dtype) * split_dtype(buffer.dtype)[1]


class Binding:
    """One call. `values` has an entry for each parameter, with the outputs allocated."""

    def __init__(
        self, function: Function, dtypes: Sequence[Any], outputs: Sequence[int], inputs: Sequence[Any], on: str = "cpu"
    ) -> None:
        expected = len(function.params) - len(outputs)
        if len(inputs) != expected:
            raise ValueError(f"Kernel expected {expected} inputs, but {len(inputs)} are provided.")
        self.function, self._on, given = function, on, iter(inputs)
        self.values = [None if at in outputs else next(given) for at in range(len(function.params))]
        self._host = host_frame(Run(function), [None] * len(function.params))
        self.sizes = self._host.env
        claims = []
        for param, value, dtype in zip(function.params, self.values, dtypes, strict=True):
            if isinstance(param, Buffer) and value is not None:
                claims += self._claims(param, value, dtype)
            elif isinstance(param, Var) and param.dtype != "handle":
                self._bind_scalar(param, value)
        self._settle(claims)
        for at in outputs:
            self.values[at] = self._allocate(function.params[at], dtypes[at])
        used = {touch.buffer.data for touch in facts_of(function).touches}
        for param, value in zip(function.params, self.values, strict=True):
            if isinstance(param, Buffer) and value is None and param.data in used:
                raise self._refusal(param, "expected a non-NULL pointer")

    def _refusal(self, param: Buffer | Var, what: str) -> RuntimeError:
        return RuntimeError(f"kernel {self.function.name} input {param.name} {what}")

    def _bind_scalar(self, param: Var, value: Any) -> None:
        kinds = (int, float, np.number) if "float" in param.dtype else (int, np.integer)
        if not isinstance(value, kinds):
            raise self._refusal(param, f"expected a scalar of type {param.dtype}, but got {type(value).__name__}")
        if "int" in param.dtype:
            self.sizes[param] = int(value)

    def _claims(self, param: Buffer, value: Any, dtype: torch.dtype) -> list[tuple[Buffer, str, Expr, int]]:
        """Each size and stride that the kernel declares, with what the tensor has there."""
        if not isinstance(value, torch.Tensor):
            raise self._refusal(param, f"expected a tensor, but got {type(value).__name__}")
        if value.device.type != self._on:
            raise self._refusal(param, f"is on {value.device}, and the simulator takes CPU tensors")
        packed = numbers.bits(param.dtype) < 8
        if not packed and value.dtype != dtype and value.dtype not in _ALSO_TAKES.get(param.dtype, ()):
            raise self._refusal(param, f"dtype mismatch, expected {param.dtype}, but got {value.dtype}")
        if value.ndim != len(param.shape):
            raise self._refusal(param, f"ndim mismatch, expected {len(param.shape)}, but got {value.ndim}")
        shape, strides = list(value.shape), list(value.stride())
        if packed:
            each = 8 * value.itemsize // _element_bits(param)
            shape[-1], strides[:-1] = shape[-1] * each, [stride * each for stride in strides[:-1]]
        if not param.strides and not value.is_contiguous():
            raise self._refusal(param, "strides mismatch, expected a contiguous tensor")
        claims = [(param, f"shape[{axis}]", size, shape[axis]) for axis, size in enumerate(param.shape)]
        for axis, stride in enumerate(param.strides):
            if (shape[axis] > 1 and value.numel()) or (isinstance(stride, Var) and stride not in param.shape):
                claims.append((param, f"strides[{axis}]", stride, strides[axis]))
        return claims

    def _unknown(self, expression: Expr) -> list[Var]:
        return [var for var in find(expression, Var) if var not in self.sizes]

    def _settle(self, claims: list[tuple[Buffer, str, Expr, int]]) -> None:
        """Plain names first, then sizes such as `n + 1`, which are solved for their one unknown."""
        for param, what, declared, actual in sorted(claims, key=lambda c: ("strides" in c[1], type(c[2]) is not Var)):
            if len(unknown := self._unknown(declared)) == 1:
                self.sizes[unknown[0]] = 0
                start = self._host.number(declared)
                self.sizes[unknown[0]] = 1
                self.sizes[unknown[0]] = (actual - start) // (self._host.number(declared) - start or 1)
            if not self._unknown(declared) and (wanted := self._host.number(declared)) != actual:
                raise self._refusal(param, f"{what} mismatch, expected {wanted}, but got {actual}")

    def _allocate(self, param: Buffer | Var, dtype: torch.dtype) -> torch.Tensor:
        if not isinstance(param, Buffer) or any(map(self._unknown, param.shape)):
            raise ValueError(f"The shape of the output {param.name} does not follow from the inputs.")
        shape = [self._host.number(size) for size in param.shape]
        for axis, stride in enumerate(param.strides):
            if isinstance(stride, Var):
                self.sizes.setdefault(stride, math.prod(shape[axis + 1 :]))
        if shape:
            shape[-1] = -(-shape[-1] * _element_bits(param) // (8 * dtype.itemsize))
        return torch.empty(shape, dtype=dtype, device=self._on)


def compiled_sizes(function: Function, sizes: dict[Var, Any]) -> dict[Var, Any]:
    """A compiled function has variables of its own for the sizes that the traced one was bound to."""
    named = {var.name: size for var, size in sizes.items()}
    layouts = tuple((*each.shape, *each.strides, each.offset) for each in function.params if isinstance(each, Buffer))
    return {var: named.get(var.name, 0) for var in find(layouts, Var)} if function.compiled else {}
