"""Across a register's lanes: reductions and permutations."""

from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, split_dtype
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import store
from tilewright.verifier.simulator.addresses import locate
from tilewright.verifier.simulator.ascend.simd.registers import (
    BYTES,
    active,
    chosen,
    counting,
    lane_count,
    name_of,
    predicated,
    simd,
    unsigned_of,
    viewed,
    widened,
    words_of,
    zeros_like,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.reductions import identity
from tilewright.verifier.simulator.ops.scalars import apply, cast, concatenated, lanes_of
from tilewright.verifier.simulator.values import either_origin, joined, ranked, rearranged, split

_COMBINE = {"add": np.add, "max": np.maximum, "min": np.minimum}
_BLOCKS, _BINS = 8, 128


@simd("vcadd vcmax vcmin vcgadd vcgmax vcgmin vcpadd")
def _reduce(frame: Frame, call: Call) -> Any:
    """A tree over neighbours, down to one result for the register, each block of 32 bytes, or each pair."""
    source, kind, count = call.args[0], name_of(call)[-3:], lane_count(call.args[0].dtype)
    whole = cast(frame, lanes_of(frame, source), split_dtype(source.dtype)[0], split_dtype(call.dtype)[0])
    value = whole = chosen(active(frame, call.args[1], count), whole, identity(kind, call.dtype))
    results = {"vcg": _BLOCKS, "vcp": count // 2}.get(name_of(call)[:3], 1)
    while split(value)[0].shape[-1] > results:
        pairs = [rearranged(value, lambda array, at=at: array[..., at::2]) for at in (0, 1)]
        value = apply(frame, _COMBINE[kind], pairs, [call.dtype] * 2, call.dtype)
    if results == 1 and kind != "add":
        # The next lane gets the place of the first extreme, as an integer's bits.
        place = (np.argmax if kind == "max" else np.argmin)(numbers.widen(split(whole)[0]), -1, keepdims=True)
        data, origin = split(value)
        value = concatenated([value, joined(place.astype(f"uint{data.itemsize * 8}").view(data.dtype), origin)])
    written = counting(lane_count(call.dtype)) < split(value)[0].shape[-1]
    return predicated(frame, call, widened(value, lane_count(call.dtype)), written)


def interleaved(first: Any, second: Any, group: int = 1) -> Any:
    def deal(array: np.ndarray) -> np.ndarray:
        return array.reshape(*array.shape[:-1], 2, -1, group).swapaxes(-2, -3).reshape(array.shape)

    return rearranged(concatenated([first, second]), deal)


def alternate(value: Any, group: int = 1) -> tuple[Any, ...]:
    """The even lanes, and the odd."""

    def every_other(array: np.ndarray, at: int) -> np.ndarray:
        return array.reshape(*array.shape[:-1], -1, 2, group)[..., at, :].reshape(*array.shape[:-1], -1)

    return tuple(rearranged(value, lambda array, at=at: every_other(array, at)) for at in (0, 1))


@simd("vintlv vdintlv pintlv pdintlv")
def _shuffle_two(frame: Frame, call: Call) -> tuple[Any, ...]:
    first, second = (lanes_of(frame, arg) for arg in call.args[:2])
    group = frame.number(call.args[2]) // 8 if len(call.args) > 2 else 1
    if "dintlv" in name_of(call):
        return alternate(concatenated([first, second]), group)
    both = interleaved(first, second, group)
    return tuple(rearranged(both, lambda array, at=at: np.split(array, 2, -1)[at]) for at in (0, 1))


@simd("vpack")
def _pack(frame: Frame, call: Call) -> Any:
    halves = viewed(lanes_of(frame, call.args[0]), call.args[0].dtype, call.dtype)
    count = lane_count(call.dtype)
    return widened(alternate(halves)[0], count, count // 2 * ("HIGHER" in words_of(call)))


@simd("vunpack")
def _unpack(frame: Frame, call: Call) -> Any:
    half = rearranged(lanes_of(frame, call.args[0]), lambda array: np.split(array, 2, -1)["HIGHER" in words_of(call)])
    return cast(frame, half, call.args[0].dtype, call.dtype)


def _picked(value: Any, places: Any) -> Any:
    at, origin = split(places)
    data, taint = split(rearranged(value, lambda array: np.take_along_axis(array, at.astype(np.int64), -1)))
    return joined(data, either_origin(taint, origin))


@simd("vselr")
def _permute(frame: Frame, call: Call) -> Any:
    places, origin = split(viewed(lanes_of(frame, call.args[1]), call.args[1].dtype, unsigned_of(call.dtype)))
    return _picked(lanes_of(frame, call.args[0]), joined(places.astype(np.int64) % lane_count(call.dtype), origin))


def _spreading(lanes: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Where a lane's taint may reach any other."""
    data, origin = split(lanes)
    return data, None if origin is None else origin.max(-1, keepdims=True)


@simd("vsqz")
def _squeeze(frame: Frame, call: Call) -> Any:
    count = lane_count(call.dtype)
    on, origin = _spreading(active(frame, call.args[1], count))
    value = _picked(lanes_of(frame, call.args[0]), np.argsort(~on, -1, kind="stable"))
    return chosen(joined(counting(count) < on.sum(-1, keepdims=True), origin), value, zeros_like(value))


@simd("vusqz")
def _count_earlier(frame: Frame, call: Call) -> Any:
    on, origin = _spreading(active(frame, call.args[0], lane_count(call.dtype)))
    return joined((on.cumsum(-1) - on).astype(numbers.numpy_dtype(call.dtype)), origin)


@simd("dhistv2 chistv2")
def _histogram(frame: Frame, call: Call) -> None:
    register, beyond = call.args[0].args[0], ranked(np.int32(BYTES))
    wide = cast(frame, lanes_of(frame, call.args[1]), "uint8", "int32")
    data, origin = _spreading(chosen(active(frame, call.args[2], BYTES), wide, beyond))
    bins = np.arange(_BINS)[:, None] + _BINS * frame.number(call.args[3])
    counts = (np.equal if name_of(call) == "dhistv2" else np.less_equal)(data[..., None, :], bins).sum(-1)
    total = apply(frame, np.add, [lanes_of(frame, register), joined(counts, origin)], ["uint16"] * 2, "uint16")
    store(frame, locate(frame, register.buffer, register.indices), total)
