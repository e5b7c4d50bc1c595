"""Registers as values. A predicate has a bit for each byte, and a lane goes by the bit of its first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Const, Expr
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.scalars import lanes_of, reinterpreted
from tilewright.verifier.simulator.table import Model, operation
from tilewright.verifier.simulator.values import VECTOR, either_origin, joined, on_axis, ranked, rearranged, split

BYTES = 256


def simd(names: str) -> Callable[[Model], Model]:
    return operation(*(f"tl.simd.{name}" for name in names.split()))


def name_of(call: Call) -> str:
    return call.op.removeprefix("tl.simd.")


def words_of(call: Call) -> list[str]:
    """The modes that an operation is given as text."""
    return [arg.value for arg in call.args if isinstance(arg, Const) and arg.dtype == "text"]


def counting(count: int) -> np.ndarray:
    return on_axis(np.arange(count), VECTOR)


def lane_count(dtype: str) -> int:
    return BYTES * 8 // numbers.bits(dtype)


def active(frame: Frame, predicate: Expr, count: int) -> Any:
    """A predicate, as it applies to so many lanes."""
    return rearranged(lanes_of(frame, predicate), lambda bits: bits[..., :: BYTES // count])


def as_predicate(lanes: Any) -> Any:
    return rearranged(lanes, lambda array: spaced(array, BYTES // array.shape[-1]))


def spaced(array: np.ndarray, step: int, offset: int = 0) -> np.ndarray:
    """Each lane at one place of every `step`, and zeros between."""
    result = np.zeros((*array.shape[:-1], array.shape[-1] * step), array.dtype)
    result[..., offset::step] = array
    return result


def widened(value: Any, count: int, first: int = 0) -> Any:
    """Followed by zeros, and after `first` of them, to so many lanes."""

    def widen(array: np.ndarray) -> np.ndarray:
        result = np.zeros((*array.shape[:-1], count), array.dtype)
        result[..., first : first + array.shape[-1]] = array
        return result

    return rearranged(value, widen)


def chosen(condition: Any, yes: Any, no: Any) -> Any:
    (taken, origin), (a, a_origin), (b, b_origin) = split(condition), split(yes), split(no)
    if a_origin is not None or b_origin is not None:
        marks = (np.uint8(0) if each is None else each for each in (a_origin, b_origin))
        origin = either_origin(origin, np.where(taken, *marks))
    return joined(np.where(taken, a, b), origin if origin is not None and origin.any() else None)


def zeros_like(value: Any) -> np.ndarray:
    return ranked(np.zeros((), split(value)[0].dtype))


def predicated(frame: Frame, call: Call, result: Any, lanes: Any, before: Any = None) -> Any:
    """Idle lanes become 0, or in `MODE_MERGING` keep what the register that is assigned to holds."""
    if "MODE_MERGING" not in words_of(call):
        return chosen(lanes, result, zeros_like(result))
    if before is None and "assigned_to" not in call.options:
        raise frame.fault("lowering-error", "MODE_MERGING must be assigned straight to a T.simd.alloc_var register.")
    return chosen(lanes, result, lanes_of(frame, call.options["assigned_to"]) if before is None else before)


def viewed(value: Any, source: str, to: str) -> Any:
    """The same bytes as another type, each lane with the taint of its own."""
    data, origin = split(value)
    result = split(reinterpreted(data, source, to))[0]
    if origin is None:
        return result
    count, origin = result.shape[-1], np.broadcast_to(origin, np.broadcast_shapes(origin.shape, data.shape))
    if count >= origin.shape[-1]:
        return joined(result, origin.repeat(count // origin.shape[-1], -1))
    return joined(result, origin.reshape(*origin.shape[:-1], count, -1).max(-1))


def unsigned_of(dtype: str, times: float = 1) -> str:
    width = int(max(numbers.bits(dtype), 8) * times)
    return f"uint{width}x{BYTES * 8 // width}"
