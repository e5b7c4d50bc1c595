"""Lane by lane."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, split_dtype
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import store
from tilewright.verifier.simulator.addresses import locate
from tilewright.verifier.simulator.ascend.names import setting
from tilewright.verifier.simulator.ascend.simd.registers import (
    active,
    as_predicate,
    chosen,
    counting,
    lane_count,
    name_of,
    predicated,
    simd,
    unsigned_of,
    viewed,
    words_of,
    zeros_like,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.scalars import FUNCTIONS, apply, cast, lanes_of
from tilewright.verifier.simulator.values import either_origin, joined, rearranged, split

_KEEPS_SUBNORMALS = 2
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "vadd vadds": np.add,
    "vsub": np.subtract,
    "vmul vmuls": np.multiply,
    "vdiv": FUNCTIONS["Div"],
    "vmax vmaxs": np.maximum,
    "vmin vmins": np.minimum,
    "vabsdif": lambda a, b: np.abs(a - b),
    "vexpdif": lambda a, b: np.exp(a - b),
    "vlrelu vprelu": lambda a, slope: np.where(a >= 0, a, a * slope),
    "vshl vshls": np.left_shift,
    "vshr vshrs": np.right_shift,
    "vexp": np.exp,
    "vln": np.log,
    "vsqrt": np.sqrt,
    "vabs": np.abs,
    "vneg": np.negative,
    "vrelu": lambda a: np.maximum(a, 0),
}
_BY_NAME = {name: function for names, function in _FUNCTIONS.items() for name in names.split()}
_ON_BITS = {"vand": np.bitwise_and, "vor": np.bitwise_or, "vxor": np.bitwise_xor, "vnot": np.invert}
_FLUSHING = ("vdiv", "vexp", "vexpdif", "vln", "vsqrt")
# Given what the register holds, and the two operands.
_IN_PLACE: dict[str, Callable[[Any, Any, Any], tuple[Any, Any, Any]]] = {
    "vmula": lambda old, a, b: (a, b, old),
    "vaxpy": lambda old, a, b: (a, b, old),
    "vmadd": lambda old, a, b: (old, a, b),
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _operands(frame: Frame, args: tuple[Any, ...], dtype: str) -> tuple[list[Any], Any]:
    """Those before the predicate, as the register's type; and the lanes that are on."""
    count = next(place for place, arg in enumerate(args) if arg.dtype.startswith("bool"))
    element = split_dtype(dtype)[0]
    values = [cast(frame, lanes_of(frame, arg), split_dtype(arg.dtype)[0], element) for arg in args[:count]]
    return values, active(frame, args[count], lane_count(dtype))


def _flushed(value: Any) -> Any:
    data, origin = split(value)
    if not numbers.is_float(data.dtype):
        return value
    tiny = np.abs(numbers.widen(data)) < (2.0**-14 if data.dtype == np.float16 else 2.0**-126)
    return joined(np.where(tiny, data * data.dtype.type(0), data), origin)


@simd(" ".join(_BY_NAME))
def _lanewise(frame: Frame, call: Call) -> Any:
    values, lanes = _operands(frame, call.args, call.dtype)
    flushes = name_of(call) in _FLUSHING and setting(call, "precision") != _KEEPS_SUBNORMALS
    values = list(map(_flushed, values)) if flushes else values
    result = apply(frame, _BY_NAME[name_of(call)], values, [call.dtype] * len(values), call.dtype)
    return predicated(frame, call, _flushed(result) if flushes else result, lanes)


@simd(" ".join(_ON_BITS))
def _bitwise(frame: Frame, call: Call) -> Any:
    (values, lanes), plain = _operands(frame, call.args, call.dtype), unsigned_of(call.dtype)
    bits = [viewed(value, call.dtype, plain) for value in values]
    result = apply(frame, _ON_BITS[name_of(call)], bits, [plain] * len(bits), plain)
    return predicated(frame, call, viewed(result, plain, call.dtype), lanes)


@simd(" ".join(_IN_PLACE))
def _accumulate(frame: Frame, call: Call) -> None:
    register = call.args[0].args[0]
    (a, b), lanes = _operands(frame, call.args[1:], register.dtype)
    old = lanes_of(frame, register)
    fused = FUNCTIONS["tirx.fma"] if "float" in register.dtype else lambda x, y, z: x * y + z
    result = apply(frame, fused, _IN_PLACE[name_of(call)](old, a, b), [register.dtype] * 3, register.dtype)
    store(frame, locate(frame, register.buffer, register.indices), predicated(frame, call, result, lanes, old))


@simd("vcmp vcmps")
def _compare(frame: Frame, call: Call) -> Any:
    dtype = call.args[0].dtype
    values, lanes = _operands(frame, call.args, dtype)
    holds = apply(frame, _COMPARISONS[words_of(call)[0]], values, [dtype] * 2, "bool")
    return as_predicate(chosen(lanes, holds, False))


@simd("vsel")
def _select(frame: Frame, call: Call) -> Any:
    (yes, no), lanes = _operands(frame, call.args, call.dtype)
    return chosen(lanes, yes, no)


@simd("vdup vdupv")
def _duplicate(frame: Frame, call: Call) -> Any:
    (value,), lanes = _operands(frame, call.args, call.dtype)
    end = slice(-1, None) if "POS_HIGHEST" in words_of(call) else slice(1)
    return predicated(frame, call, rearranged(value, lambda array: array[..., end]), lanes)


@simd("vci")
def _ramp(frame: Frame, call: Call) -> Any:
    """Counting down, it ends at its argument."""
    steps = counting(lane_count(call.dtype))
    steps = steps[..., ::-1] if "DEC_ORDER" in words_of(call) else steps
    first = cast(frame, lanes_of(frame, call.args[0]), call.args[0].dtype, split_dtype(call.dtype)[0])
    return apply(frame, np.add, [first, steps], [call.dtype] * 2, call.dtype)


@simd("vaddc vsubc vaddcs vsubcs")
def _with_carry(frame: Frame, call: Call) -> tuple[Any, Any]:
    """A subtraction adds the complement, so its carry is 1 where nothing is borrowed."""
    count, subtracts = lane_count(call.dtype), "sub" in name_of(call)
    carried = active(frame, call.args[2], count) if name_of(call).endswith("s") else subtracts
    parts = [split(each) for each in (lanes_of(frame, call.args[0]), lanes_of(frame, call.args[1]), carried)]
    a, b = (data.astype(np.uint32) for data, _ in parts[:2])
    total = a.astype(np.uint64) + (~b if subtracts else b) + np.asarray(parts[2][0], np.uint64)
    origin, lanes = (
        either_origin(either_origin(parts[0][1], parts[1][1]), parts[2][1]),
        active(frame, call.args[-1], count),
    )
    result = joined(total.astype(parts[0][0].dtype), origin)
    return as_predicate(chosen(lanes, joined(total >> 32 != 0, origin), False)), chosen(
        lanes, result, zeros_like(result)
    )


@simd("vmull")
def _wide_product(frame: Frame, call: Call) -> tuple[Any, ...]:
    values, lanes = _operands(frame, call.args, call.dtype)
    wide = split_dtype(call.dtype)[0].replace("32", "64")
    product, origin = split(apply(frame, np.multiply, values, [wide] * 2, wide))
    halves = (joined(half.astype(numbers.numpy_dtype(call.dtype)), origin) for half in (product, product >> 32))
    return tuple(chosen(lanes, half, zeros_like(half)) for half in halves)


@simd("pair_get")
def _half_of_pair(frame: Frame, call: Call) -> Any:
    return frame.evaluate(call.args[0])[call.args[1].value]
