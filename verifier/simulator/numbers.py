"""Number formats, and conversions between them as CUDA makes them."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import split_dtype

FLOAT32 = np.dtype(np.float32)
_FLOAT16, _BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
_ALIASES = {
    "float8_e4m3": "float8_e4m3fn",
    "float4_e2m1_unpacked": "float4_e2m1fn",
    "custom[float4_e2m1_unpacked]": "float4_e2m1fn",
    "custom[float4_e2m1_unpacked]8": "float4_e2m1fn",
    "tfloat32": "float32",
    "custom[tfloat32]": "float32",
    "handle": "uint64",
}
_PACKED = {"int4", "uint4", "float4_e2m1fn"}
_TORCH = {_FLOAT16: torch.float16, _BFLOAT16: torch.bfloat16}
# PyTorch converts 16-bit floats with vector instructions, which pays from about this many elements.
_WORTH_TORCH = 2048


@cache
def numpy_dtype(dtype: str) -> np.dtype:
    name = split_dtype(dtype)[0]
    name = _ALIASES.get(name, name)
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        raise Fault("unsupported", f"The dtype {dtype} is not modelled.") from None


@cache
def bits(dtype: str) -> int:
    """The width of one lane in memory."""
    return 4 if split_dtype(dtype)[0] in _PACKED else 8 * numpy_dtype(dtype).itemsize


@cache
def unsigned(width: int) -> np.dtype:
    return np.dtype(f"uint{max(width, 8)}")


@cache
def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


@cache
def is_narrow(dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


@cache
def integer_range(dtype: str) -> tuple[int, int] | None:
    if "int" not in numpy_dtype(dtype).name:
        return None
    limits = ml_dtypes.iinfo(numpy_dtype(dtype))
    return int(limits.min), int(limits.max)


def wrapped(value: int, dtype: str) -> int:
    low, high = integer_range(dtype) or (0, 1)
    return value if low <= value <= high else (value - low) % (high - low + 1) + low


def widen(values: Any) -> Any:
    """Narrow floats become float32, exactly. Everything else stays."""
    dtype = getattr(values, "dtype", None)
    if dtype is None or not is_narrow(dtype):
        return values
    if values.size >= _WORTH_TORCH and dtype in _TORCH and _torch_can_view(values):
        return torch.from_numpy(values.view(np.int16)).view(_TORCH[dtype]).float().numpy()
    if values.size >= _WORTH_TORCH and dtype.itemsize == 1:
        return _every_value(dtype).take(values.view(np.uint8))
    return values.astype(FLOAT32)


@cache
def _every_value(dtype: np.dtype) -> np.ndarray:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(FLOAT32)


def convert(values: Any, dtype: np.dtype) -> Any:
    if getattr(values, "dtype", None) == dtype:
        return values
    typed_integers = getattr(values, "dtype", None) in (np.int32, np.uint32)
    values = np.asarray(widen(values))
    if dtype == _BFLOAT16 and typed_integers:
        # CUTLASS makes a float32 of the integer, and cuts off its low half.
        return np.asarray(values.astype(FLOAT32).view(np.uint32) >> 16).astype(np.uint16).view(dtype)
    if is_narrow(dtype):
        return _narrow(values.astype(FLOAT32, copy=False), dtype)
    if values.dtype.kind == "f" and "int" in dtype.name:
        # The hardware converts to 32 or 64 bits, saturating, with NaN as 0; narrower types keep the low bits.
        wide = np.dtype(dtype if dtype.itemsize >= 4 else np.uint32 if dtype.kind == "u" else np.int32)
        limits = np.iinfo(wide)
        # From or to 64 bits, though, a NaN gives the top bit alone.
        top_bit = float(limits.min or limits.max // 2 + 1)
        exact = np.nan_to_num(values.astype(np.float64), nan=top_bit if 8 in (values.itemsize, wide.itemsize) else 0.0)
        values = np.where(exact >= limits.max, wide.type(limits.max), np.maximum(exact, limits.min).astype(wide))
    return values.astype(dtype, copy=False)


def _narrow(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        return np.asarray(np.clip(values, -largest, largest)).astype(dtype)
    if values.size >= _WORTH_TORCH and _torch_can_view(values):
        return torch.from_numpy(values).to(_TORCH[dtype]).view(torch.int16).numpy().view(dtype)
    return values.astype(dtype)


def _torch_can_view(values: np.ndarray) -> bool:
    return values.flags.writeable and min(values.strides) >= 0


def without_low_bits(values: np.ndarray, count: int = 13) -> np.ndarray:
    """Float32 with the end of its mantissa cut off: by default to TF32, as tensor cores read it."""
    return (np.ascontiguousarray(values).view(np.uint32) & np.uint32(2**32 - 2**count)).view(FLOAT32)


def from_torch(tensor: torch.Tensor) -> np.ndarray:
    """The bytes of a contiguous CPU tensor, shared with it."""
    return tensor.detach().reshape(-1).view(torch.uint8).numpy()
