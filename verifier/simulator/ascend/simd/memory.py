"""Between registers and UB.

Loads and stores run in separate pipes. CANN orders them only by `T.simd.mem_bar`, or where the compiler happens to give
both one register, so a load of what the same VF stored with no barrier between has a value that cannot be known.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Expr, split_dtype
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import advanced, offset_from, pointer_value
from tilewright.verifier.simulator.ascend.names import BLOCK_BITS
from tilewright.verifier.simulator.ascend.simd.lanes import alternate, interleaved
from tilewright.verifier.simulator.ascend.simd.registers import (
    BYTES,
    active,
    chosen,
    counting,
    lane_count,
    name_of,
    simd,
    spaced,
    unsigned_of,
    viewed,
    words_of,
    zeros_like,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Pointer
from tilewright.verifier.simulator.ops.pointers import require_aligned
from tilewright.verifier.simulator.ops.scalars import cast, lanes_of
from tilewright.verifier.simulator.values import (
    VECTOR,
    Affine,
    Mask,
    both,
    either_origin,
    joined,
    ranked,
    rearranged,
    simplest,
    split,
)

_BLOCKS = 8
# Given the lanes of a register: how many elements a load reads, and how it deals them out.
_LOADS: dict[str, tuple[Callable[[int], int], Callable[[np.ndarray, int], np.ndarray]]] = {
    "NORM": (lambda n: n, lambda read, n: read),
    "BRC": (lambda n: 1, lambda read, n: read.repeat(n, -1)),
    "US": (lambda n: n // 2, lambda read, n: read.repeat(2, -1)),
    "DS": (lambda n: n * 2, lambda read, n: read[..., ::2]),
    "UNPK": (lambda n: n // 2, lambda read, n: spaced(read, 2)),
    "UNPK4": (lambda n: n // 4, lambda read, n: spaced(read, 4)),
    "BLK": (lambda n: n // _BLOCKS, lambda read, n: np.tile(read, _BLOCKS)),
    "E2B": (lambda n: _BLOCKS, lambda read, n: read.repeat(n // _BLOCKS, -1)),
}
# The width of the lanes that a packing store takes, and of the low part of each that it keeps.
_PACKING = {"PK_B16": (16, 8), "PK_B32": (32, 16), "PK4_B32": (32, 8)}
_ORDERS_LOADS = ("VST_VLD", "VV_ALL")


def _start(frame: Frame, pointer: Expr, dtype: str, alignment: int = BLOCK_BITS) -> Pointer:
    start = replace(pointer_value(frame, pointer), dtype=split_dtype(dtype)[0])
    if start.storage.scope != "shared":
        raise frame.fault(
            "lowering-error", f"T.simd loads and stores reach UB only, and `{start.storage.name}` is not."
        )
    require_aligned(frame, start, alignment, "This T.simd load or store")
    return start


def _read(frame: Frame, start: Pointer, places: Any, lanes: Mask = True) -> Any:
    with frame.under(both(frame.mask, lanes)):
        address = offset_from(frame, start, places)
        data, origin = split(load(frame, address))
    stored = frame.batch.sync.get(start.storage)
    if stored is not None and (early := address.access().read_marks(stored).max(-1)).any():
        what = f"`{address.name}` is loaded after a store to it in the same VF, with no T.simd.mem_bar('VST_VLD') "
        origin = either_origin(origin, early * frame.run.mark("not-shown", what + "between", frame.place))
    return joined(np.array(data), origin)


def _write(frame: Frame, start: Pointer, places: Any, value: Any, lanes: Any = True) -> None:
    on = simplest(ranked(frame.clean(lanes, "a store's predicate")))
    with frame.under(both(frame.mask, on)):
        if frame.mask is not False:
            access = store(frame, offset_from(frame, start, places), value)
            if start.storage not in frame.batch.sync:
                frame.batch.sync[start.storage] = start.storage.plane(np.uint8)
            access.write_marks(frame.batch.sync[start.storage], 1)


def _in_order(count: int) -> Any:
    return Affine.counting(VECTOR, count)


@simd("mem_bar")
def _barrier(frame: Frame, call: Call) -> None:
    if words_of(call)[0] in _ORDERS_LOADS:
        frame.batch.sync.clear()


@simd("vld")
def _load(frame: Frame, call: Call) -> Any:
    family, plain = words_of(call)[0].partition("_")[0], unsigned_of(call.dtype)
    if family not in _LOADS:
        raise frame.fault("unsupported", f"The distribution {words_of(call)[0]} is not modelled.")
    (reads, deal), count = _LOADS[family], lane_count(plain)
    start = _start(frame, call.args[0], plain, min(BLOCK_BITS, reads(count) * numbers.bits(plain)))
    value = rearranged(_read(frame, start, _in_order(reads(count))), lambda read: deal(read, count))
    value = viewed(value, plain, call.dtype)
    if len(call.args) < 3:
        return value
    return value, advanced(start, frame.clean(frame.evaluate(call.args[2]), "an address"), numbers.bits(plain))


@simd("vld2")
def _load_two(frame: Frame, call: Call) -> tuple[Any, ...]:
    if len(call.args) > 2:
        raise frame.fault("unsupported", "T.simd.vld2 is not modelled with `off`. Put the offset in the address.")
    return alternate(_read(frame, _start(frame, call.args[0], call.dtype), _in_order(2 * lane_count(call.dtype))))


@simd("vsts")
def _store(frame: Frame, call: Call) -> None:
    pointer, source, predicate, (mode,) = *call.args[:3], words_of(call)
    whole, kept = _PACKING.get(mode, (numbers.bits(unsigned_of(source.dtype)),) * 2)
    plain, count = f"uint{kept}x{BYTES * 8 // kept}", BYTES * 8 // whole
    value = viewed(lanes_of(frame, source), source.dtype, plain)
    if mode.startswith("ONEPT"):
        _write(frame, _start(frame, pointer, plain, kept), 0, rearranged(value, lambda array: array[..., :1]))
    elif mode.startswith(("NORM", "PK")):
        value = rearranged(value, lambda array: array[..., :: whole // kept])
        _write(frame, _start(frame, pointer, plain), _in_order(count), value, active(frame, predicate, count))
    else:
        raise frame.fault("unsupported", f"The distribution {mode} is not modelled.")


@simd("vst2")
def _store_two(frame: Frame, call: Call) -> None:
    dtype, value = call.args[1].dtype, interleaved(*(lanes_of(frame, arg) for arg in call.args[1:]))
    _write(frame, _start(frame, call.args[0], dtype), _in_order(2 * lane_count(dtype)), value)


@simd("vsstb")
def _store_blocks(frame: Frame, call: Call) -> Pointer:
    """The stride's high half is the step between blocks, and its low half moves the pointer; both count blocks."""
    source, pointer, stride, predicate = call.args[:4]
    step, onward = divmod(frame.number(stride, "a stride") % (1 << 32), 1 << 16)
    start, count = _start(frame, pointer, source.dtype), lane_count(source.dtype)
    moves, lane, width = "POST_UPDATE" in words_of(call), counting(count), count // _BLOCKS
    places = (lane // width * step + (0 if moves else onward)) * width + lane % width
    on = frame.clean(lanes_of(frame, predicate), "a store's predicate")
    blocks = on.reshape(*on.shape[:-1], _BLOCKS, -1).any(-1).repeat(width, -1)
    _write(frame, start, places, lanes_of(frame, source), blocks)
    return advanced(start, onward, BLOCK_BITS)


def _indices(frame: Frame, index: Expr, lanes: Any) -> tuple[np.ndarray, Mask]:
    on = simplest(ranked(frame.clean(lanes, "a predicate")))
    with frame.under(both(frame.mask, on)):
        places = frame.clean(viewed(lanes_of(frame, index), index.dtype, unsigned_of(index.dtype)), "an address")
    return places.astype(np.int64), on


@simd("vgather2")
def _gather(frame: Frame, call: Call) -> Any:
    """Bytes are widened to 16 bits, with zeros."""
    element, count = call.args[0].args[0].dtype, lane_count(call.dtype)
    if lane_count(call.args[1].dtype) != count:
        raise frame.fault("unsupported", "T.simd.vgather2 is modelled only with indices as wide as its results.")
    places, on = _indices(frame, call.args[1], active(frame, call.args[2], count))
    narrow, wide = unsigned_of(element), unsigned_of(call.dtype)
    value = cast(frame, _read(frame, _start(frame, call.args[0], narrow), places, on), narrow, wide)
    return viewed(chosen(on | np.zeros(places.shape, bool), value, zeros_like(value)), wide, call.dtype)


@simd("vscatter")
def _scatter(frame: Frame, call: Call) -> None:
    source, pointer, index, predicate = call.args
    if lane_count(index.dtype) != (count := lane_count(source.dtype)):
        raise frame.fault("unsupported", "T.simd.vscatter is modelled only with indices as wide as its elements.")
    places, on = _indices(frame, index, active(frame, predicate, count))
    _write(frame, _start(frame, pointer, source.dtype), places, lanes_of(frame, source), on)


@simd("pld pst")
def _move_predicate(frame: Frame, call: Call) -> Any:
    """Eight bits to a byte. US doubles each bit on the way in; DS and PK keep every other."""
    mode = words_of(call)[0]
    size = {"NORM": 32, "US": 16, "DS": 64, "PK": 16}[mode]
    start = _start(frame, call.args[0], "uint8", min(BLOCK_BITS, size * 8))
    if name_of(call) == "pst":
        bits, origin = split(rearranged(lanes_of(frame, call.args[1]), lambda array: array[..., :: 32 // size]))
        origin = None if origin is None else origin.reshape(*origin.shape[:-1], size, 8).max(-1)
        return _write(frame, start, _in_order(size), joined(np.packbits(bits, -1, bitorder="little"), origin))
    data, origin = split(rearranged(_read(frame, start, _in_order(size)), np.asarray))
    value = joined(np.unpackbits(data, -1, bitorder="little") != 0, None if origin is None else origin.repeat(8, -1))
    return rearranged(value, lambda array: _LOADS[mode][1](array, BYTES))
