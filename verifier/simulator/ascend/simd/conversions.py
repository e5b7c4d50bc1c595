"""`T.simd.vcvt`. Where the widths differ, `part` says which of each group of narrow lanes goes with a wide one."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.ascend.simd.registers import (
    BYTES,
    active,
    chosen,
    lane_count,
    predicated,
    simd,
    words_of,
    zeros_like,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.scalars import FUNCTIONS, lanes_of
from tilewright.verifier.simulator.values import joined, rearranged, split

_PARTS = {"PART_EVEN": 0, "PART_ODD": 1, **{f"PART_P{n}": n for n in range(4)}}
_TO_WHOLE: dict[str, Callable[[Any], Any]] = {
    "ROUND_R": np.rint,
    "ROUND_A": FUNCTIONS["tl.round_ties_away_from_zero"],
    "ROUND_F": np.floor,
    "ROUND_C": np.ceil,
    "ROUND_Z": np.trunc,
}
# Whether an inexact value goes away from zero, given it, its two neighbours' distances, and the inner one's bits.
_AWAY: dict[str, Callable[[Any, Any, Any, Any], Any]] = {
    "ROUND_A": lambda value, below, above, bits: above <= below,
    "ROUND_F": lambda value, below, above, bits: value < 0,
    "ROUND_C": lambda value, below, above, bits: value > 0,
    "ROUND_Z": lambda value, below, above, bits: False,
    "ROUND_O": lambda value, below, above, bits: bits & 1 == 0,
}


@simd("vcvt")
def _convert(frame: Frame, call: Call) -> Any:
    source, words = call.args[0], words_of(call)
    count, wanted = lane_count(source.dtype), lane_count(call.dtype)
    # Float4 comes in pairs, which move as one byte.
    pair = 2 if max(count, wanted) > BYTES else 1
    ratio, part = max(count, wanted) // min(count, wanted), next((_PARTS[w] for w in words if w in _PARTS), 0)
    lanes = rearranged(active(frame, call.args[1], min(count, BYTES)), lambda on: on.repeat(-(-count // BYTES), -1))
    value = lanes_of(frame, source)

    def groups(array: np.ndarray) -> np.ndarray:
        return array.reshape(*array.shape[:-1], -1, ratio, pair)

    def spread(array: np.ndarray) -> np.ndarray:
        result = np.zeros((*array.shape[:-1], wanted), array.dtype)
        groups(result)[..., part, :] = array.reshape(*array.shape[:-1], -1, pair)
        return result

    if count > wanted:
        value, lanes = (
            rearranged(each, lambda a: groups(a)[..., part, :].reshape(*a.shape[:-1], -1)) for each in (value, lanes)
        )
    data, origin = split(value)
    rounding = next((word for word in words if word.startswith("ROUND_")), "ROUND_R")
    if rounding not in (*_TO_WHOLE, *(_AWAY if "float" in call.dtype else ())):
        raise frame.fault("unsupported", f"{rounding} is not modelled for this conversion.")
    result = joined(_converted(data, numbers.numpy_dtype(call.dtype), rounding, "RS_ENABLE" in words), origin)
    if count >= wanted:
        return predicated(frame, call, result, lanes)
    if "MODE_MERGING" in words:
        raise frame.fault("unsupported", "A T.simd.vcvt to a narrower type is not modelled in MODE_MERGING.")
    return rearranged(chosen(lanes, result, zeros_like(result)), spread)


def _converted(data: np.ndarray, dtype: np.dtype, rounding: str, saturates: bool) -> np.ndarray:
    """Saturation keeps to the finite range, and makes 0 of a NaN."""
    exact = numbers.widen(data).astype(np.float64) if numbers.is_float(data.dtype) or numbers.is_float(dtype) else data
    if not numbers.is_float(dtype):
        limits = np.iinfo(dtype)
        whole = np.nan_to_num(_TO_WHOLE[rounding](exact)) if exact.dtype.kind == "f" else exact.astype(np.int64)
        if exact.dtype.kind == "f" and (saturates or dtype.itemsize > data.itemsize):
            return np.where(whole >= limits.max, limits.max, np.maximum(whole, limits.min).astype(np.int64)).astype(
                dtype
            )
        return (np.clip(whole, limits.min, limits.max) if saturates else whole).astype(np.int64).astype(dtype)
    if saturates:
        largest = float(ml_dtypes.finfo(dtype).max)
        exact = np.clip(np.where(np.isnan(exact), 0.0, exact), -largest, largest)
    nearest = exact.astype(np.float32).astype(dtype)
    if rounding == "ROUND_R":
        return nearest
    plain, size = numbers.unsigned(8 * dtype.itemsize), np.abs(exact)
    inner = nearest.view(plain) - (np.abs(nearest.astype(np.float64)) > size).astype(plain)
    below, above = (np.abs(np.abs(bits.view(dtype).astype(np.float64)) - size) for bits in (inner, inner + 1))
    return (inner + ((below > 0) & _AWAY[rounding](exact, below, above, inner)).astype(plain)).view(dtype)
