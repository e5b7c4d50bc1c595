"""`T.copy` between Ascend's memories. Each path has its own rule for a tile that overhangs a tensor.

Sources: TileLang's `src/ascend/op/copy.cc` and `oob_padding.cc`, and CANN's reference for `asc_copy_gm2ub_align`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Const
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, record_state, store
from tilewright.verifier.simulator.addresses import Address, offset_from
from tilewright.verifier.simulator.ascend import cube
from tilewright.verifier.simulator.ascend.boxes import (
    Box,
    Lanes,
    anywhere,
    as_mask,
    count_of,
    long_axes,
    matrix_axes,
    recalled,
    remember,
    rounded_up,
    settled,
)
from tilewright.verifier.simulator.ascend.names import BLOCK_BITS, COPY, path_of, setting
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import UNWRITTEN
from tilewright.verifier.simulator.ops.atomics import update
from tilewright.verifier.simulator.ops.pointers import require_aligned
from tilewright.verifier.simulator.ops.scalars import cast
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import (
    VECTOR,
    Affine,
    Mask,
    both,
    first_where,
    joined,
    negated,
    ranked,
    rearranged,
    split,
)

_STORE_MODES = {"add": np.add, "max": np.maximum, "min": np.minimum}
_MOST_BURSTS = 4095
_SCALED_DEPTH = 64


@operation(COPY, kind="together")
def _copy(frame: Frame, call: Call) -> None:
    if (model := PATHS.get(path_of(call))) is None:
        raise frame.fault("unsupported", "A copy from {} to {} is not modelled.".format(*path_of(call)))
    with frame.under(frame.any_thread()):
        model(frame, call)


def _clamped(frame: Frame, source: Box, target: Box, extents: list[Any]) -> tuple[list[Any], Mask]:
    """How much of each axis lies inside both buffers, and the blocks whose other indices do. Only ends are cut."""
    counts, present = list(extents), True
    for box in (source, target):
        for axis, room in enumerate(box.room()):
            if axis in box.axes:
                place = box.axes.index(axis)
                counts[place] = settled(frame, np.clip(room, 0, np.maximum(counts[place], 0)))
            else:
                present = both(present, as_mask(room > 0))
    return counts, present


def _inside(frame: Frame, box: Box, lanes: Lanes, why: str) -> Address:
    address = box.address(lanes)
    if anywhere(frame, negated(address.inside)):
        raise frame.fault("out-of-bounds", f"This copy leaves `{box.name}`: {why}.")
    return address


_ONLY_ENDS = "a transfer is cut short at the end of an axis, but nothing guards its start"
_ON_CHIP = "nothing guards a copy between on-chip memories"


def _move(frame: Frame, source: Box, target: Box, counts: list[Any], why: str, by_threads: bool = False) -> None:
    lanes = Lanes(frame, counts)
    if lanes.empty or (mask := both(frame.mask, lanes.below(counts))) is False:
        return
    with frame.under(mask, lanes.numbers() if by_threads else 0):
        value = load(frame, _inside(frame, source, lanes, why))
        value = cast(frame, value, source.region.dtype, target.region.dtype)
        _put(frame, _inside(frame, target, lanes, why), value)


def _put(frame: Frame, address: Address, value: Any) -> None:
    """After `T.set_atomic`, the engines combine what they store to global memory with what is there."""
    modes = recalled(frame, "store mode") if address.storage.scope == "global" else 0
    for number, combine in enumerate((None, *_STORE_MODES.values())):
        if (mask := both(frame.mask, as_mask(modes == number))) is False:
            continue
        with frame.under(mask):
            if combine is None:
                store(frame, address, value)
            elif frame.batch.sync["store dtype"] != address.dtype:
                raise frame.fault("undefined-operation", f"T.set_atomic named another dtype than {address.dtype}.")
            else:
                update(frame, address, combine, value)


@operation("tl.ascend_set_atomic")
def _set_atomic(frame: Frame, call: Call) -> None:
    remember(frame, "store mode", list(_STORE_MODES).index(call.args[0].value) + 1)
    frame.batch.sync["store dtype"] = call.args[1].dtype


@operation("tl.ascend_set_atomic_none")
def _set_plain_stores(frame: Frame, call: Call) -> None:
    remember(frame, "store mode", 0)


@operation("tl.ascend_set_copy_pad_value")
def _set_padding(frame: Frame, call: Call) -> None:
    frame.batch.sync["padding"] = cast(frame, frame.evaluate(call.args[0]), call.args[0].dtype, call.args[0].dtype)


def _between_gm_and_ub(frame: Frame, call: Call) -> None:
    source, target = (Box(frame, region, long_axes(region)) for region in call.args[:2])
    loading, by_threads = path_of(call)[1] == "UB", bool(setting(call, "by_threads"))
    alike = len(source.axes) == len(target.axes)
    if not alike or any(anywhere(frame, a != b) for a, b in zip(source.extents, target.extents, strict=True)):
        _reshaping(frame, call, source, target)
        return
    counts, present = _clamped(frame, source, target, source.extents)
    if loading:
        _mark_tail(frame, target, counts, present)
    for count in counts:
        present = both(present, as_mask(count > 0))
    if (mask := both(frame.mask, present)) is False:
        return
    with frame.under(mask):
        if by_threads:
            _move(frame, source, target, counts, _ONLY_ENDS, by_threads=True)
        else:
            rows = _Bursts(frame, target if loading else source, counts)
            _move(frame, source, target, counts, _ONLY_ENDS)
            if loading:
                rows.pad(call)


def _reshaping(frame: Frame, call: Call, source: Box, target: Box) -> None:
    """Sides of different shapes are paired element by element."""
    shapes = [
        [frame.number(box.region.extents[axis], "a tile's size") for axis in box.axes] for box in (source, target)
    ]
    if setting(call, "by_threads"):
        raise frame.fault("unsupported", "In a SimtVF, a copy between GM and UB is modelled only for equal extents.")
    if math.prod(shapes[0]) != math.prod(shapes[1]):
        message = f"This copies {shapes[0]} elements of `{source.name}` to {shapes[1]} of `{target.name}`. "
        raise frame.fault("lowering-error", message + "Give both sides the same extents.")
    if min(shapes[0], default=1) <= 0:
        return
    loading, why = path_of(call)[1] == "UB", "only a copy whose sides have the same shape is cut short at an edge"
    rows = _Bursts(frame, *((target, shapes[1]) if loading else (source, shapes[0])))
    value = load(frame, _inside(frame, source, Lanes(frame, shapes[0]), why))
    ones = (1,) * (VECTOR - len(shapes[1]))
    value = rearranged(value, lambda array: array.reshape(len(array), *ones, *shapes[1]))
    _put(frame, _inside(frame, target, Lanes(frame, shapes[1]), why), value)
    if loading:
        rows.pad(call)


def _mark_tail(frame: Frame, target: Box, counts: list[Any], present: Mask) -> None:
    """What a short load leaves keeps its value. If it has none, or a wrong value is being explained, this is why."""
    lanes = Lanes(frame, target.extents)
    if lanes.empty or (moved := both(present, lanes.below(counts))) is True:
        return
    address = target.address(lanes)
    state, left = address.storage.state, both(frame.mask, both(lanes.below(target.extents), negated(moved)))
    if left is not False and not frame.run.explain:
        unwritten = state is not None and as_mask(address.access().read_marks(state).min(-1) == UNWRITTEN)
        left = both(left, unwritten)
    if left is not False:
        tail = f"stale tail in `{target.name}` (past a tensor's edge it writes nothing, where CUDA writes zeros)"
        what = f"a copy that leaves a {tail}" if frame.run.explain else f"This copy leaves a {tail}"
        record_state(frame, address.access(left), ranked(frame.run.mark("stale-tail", what, frame.place)))


class _Bursts:
    """The UB side of a transfer: so many rows of so many elements, a pitch apart."""

    def __init__(self, frame: Frame, box: Box, counts: list[Any]) -> None:
        self._frame, self._box, self._start = frame, box, box.start()
        self._unit = BLOCK_BITS // numbers.bits(box.region.dtype)
        length: Any = 1
        rows: Any = 1
        pitch: Any = 0
        for count, stride in zip(counts[::-1], box.strides()[::-1], strict=True):
            joins = (rows == 1) & ((count == 1) | (stride == length))
            pitch = np.where((rows == 1) & np.logical_not(joins), stride, pitch)
            length, rows = np.where(joins, length * count, length), np.where(joins, rows, rows * count)
        self._length, self._rows, self._pitch = (settled(frame, each) for each in (length, rows, pitch))
        require_aligned(frame, self._start, BLOCK_BITS, "A transfer between GM and UB")
        if anywhere(frame, self._pitch % self._unit != 0):
            message = (
                f"A transfer leaves gaps between the rows of `{box.name}`, and then their pitch must be a multiple "
            )
            raise frame.fault("undefined-operation", message + "of 32 bytes. Widen the tile's last axis.")
        if anywhere(frame, self._rows > _MOST_BURSTS):
            raise frame.fault("undefined-operation", f"One transfer moves at most {_MOST_BURSTS} separate rows.")

    def pad(self, call: Call) -> None:
        """A load writes whole blocks of 32 bytes: the rest of a row's last one gets the pad value, or dummy bytes."""
        frame, counts = self._frame, [self._rows, -self._length % self._unit]
        if (lanes := Lanes(frame, counts)).empty:
            return
        places = ranked(lanes.positions[0]) * self._pitch + self._length + ranked(lanes.positions[1])
        with frame.under(False):
            # An allocation is rounded up to 32 bytes, so what falls beyond its last element is harmless.
            address = offset_from(frame, self._start, Affine(places, {}))
        with frame.under(both(frame.mask, lanes.below(counts))):
            if setting(call, "data_select") and "padding" in frame.batch.sync:
                store(frame, address, frame.batch.sync["padding"])
                return
            what = (
                f"This copy overwrites `{self._box.name}` with dummy bytes from the end of a row to the next 32 bytes"
            )
            record_state(frame, address.access(frame.mask), ranked(frame.run.mark("stale-tail", what, frame.place)))


def _matrices(frame: Frame, call: Call) -> tuple[Box, Box]:
    """Both sides, with the source's axes in the order of the target's."""
    source, target = call.args[:2]
    axes, last = matrix_axes(source), len(target.extents)
    if min(axes) < 0 or last < len(axes):
        raise frame.fault("lowering-error", "A copy to or from a Cube core's memory needs two axes on each side.")
    turned = [*axes[:-2], *axes[:-3:-1]] if setting(call, "transpose") else axes
    own = matrix_axes(target) if path_of(call)[0] == "L0C" else range(last - len(axes), last)
    return Box(frame, source, turned, call.options.get("place 0")), Box(frame, target, own, call.options.get("place 1"))


def _require_fit(frame: Frame, inner: Box, outer: Box) -> None:
    if any(anywhere(frame, a > b) for a, b in zip(inner.extents, outer.extents, strict=True)):
        sizes = [[first_where(n, frame.mask) for n in box.extents] for box in (inner, outer)]
        raise frame.fault("lowering-error", f"{sizes[0]} of `{inner.name}` does not fit {sizes[1]} of `{outer.name}`.")


def _into_l1(frame: Frame, call: Call) -> None:
    """Cut short at an edge, it fills the rest of the target with zeros; scale factors are left stale."""
    source, target = _matrices(frame, call)
    _require_fit(frame, source, target)
    counts, present = _clamped(frame, source, target, source.extents)
    cube.note_work(frame)
    if setting(call, "scales"):
        _scales_into_l1(frame, call, source, target, counts, present)
        return
    short = np.any(np.broadcast_arrays(*(a < b for a, b in zip(counts, source.extents, strict=True))), 0)
    padded = [*counts[:-1], rounded_up(counts[-1], BLOCK_BITS // numbers.bits(target.region.dtype))]
    if (depth := setting(call, "depth_axis", None)) is not None:
        padded[depth - 2] = rounded_up(padded[depth - 2], _SCALED_DEPTH)
    padded[-2:] = [
        settled(frame, np.where(short, np.maximum(whole, least), least))
        for least, whole in zip(padded[-2:], target.extents[-2:], strict=True)
    ]
    size, extent = source.region.buffer.shape[source.axes[-2]], source.extents[-2]
    if isinstance(size, Const) and type(extent) is int and size.value % max(extent, 1) == 0:
        # The compiler adds no fill for rows that are either all there or all missing.
        present = both(present, as_mask(counts[-2] > 0))
    padded = [
        settled(frame, np.minimum(count, target.room()[axis])) for count, axis in zip(padded, target.axes, strict=True)
    ]
    lanes = Lanes(frame, padded)
    if lanes.empty or (mask := both(frame.mask, both(present, lanes.below(padded)))) is False:
        return
    real = lanes.below(counts)
    with frame.under(both(mask, real), 0):
        address = _inside(frame, source, lanes, _ONLY_ENDS)
        if real is not True:
            address = Address(address.name, address.storage, address.dtype, address.at, both(address.inside, real))
        value = load(frame, address)
    with frame.under(mask):
        store(frame, target.address(lanes), value)


def _scales_into_l1(frame: Frame, call: Call, source: Box, target: Box, counts: list[Any], present: Mask) -> None:
    if numbers.bits(target.region.dtype) == 8:
        if setting(call, "transpose"):
            raise frame.fault("unsupported", "Scale factors are modelled as transposed only in 16-bit pairs.")
        counts = [*counts[:-1], counts[-1] // 2 * 2]  # They move in pairs, and an odd one is dropped.
    _mark_tail(frame, target, counts, present)
    with frame.under(both(frame.mask, present)):
        _move(frame, source, target, counts, _ONLY_ENDS)


def _into_l0(frame: Frame, call: Call) -> None:
    source, target = _matrices(frame, call)
    lanes = Lanes(frame, source.extents)
    cube.note_work(frame)
    cube.lay_out(frame, call, target)
    if not lanes.empty and (mask := both(frame.mask, lanes.below(source.extents))) is not False:
        # Allocations are padded to whole fractals, which a region may name and no product can use.
        with frame.under(mask):
            address = source.address(lanes)
            data, origin = split(load(frame, address))
            if address.inside is not True:
                mark = frame.run.mark("uninitialised-read", f"The padding of `{source.name}` is read", frame.place)
                origin = np.where(address.inside, np.uint8(0) if origin is None else origin, mark)
            store(frame, target.address(lanes), joined(data, origin))


def _from_l0c(frame: Frame, call: Call) -> None:
    source, target = _matrices(frame, call)
    _require_fit(frame, target, source)
    conversion = source.region.dtype, target.region.dtype
    if conversion[0] != conversion[1] and conversion not in (("float32", "float16"), ("float32", "bfloat16")):
        raise frame.fault("unsupported", "A copy from L0C that turns {} into {} is not modelled.".format(*conversion))
    if "rows_in_l0c" not in call.options and any(
        anywhere(frame, count_of(frame, n) != 0) for n in source.region.starts[-2:]
    ):
        raise frame.fault("lowering-error", f"A copy from `{source.name}` must start at its first row and column.")
    cube.drain(frame, call, source)
    if path_of(call)[1] == "UB" and target.layout:
        _move(frame, source, target, target.extents, _ON_CHIP)
        return
    if path_of(call)[1] == "UB":
        require_aligned(frame, target.start(), BLOCK_BITS, "A copy from L0C")
        if anywhere(
            frame, (target.strides()[0] * numbers.bits(conversion[1]) % BLOCK_BITS != 0) & (target.extents[0] > 1)
        ):
            raise frame.fault(
                "undefined-operation", f"The rows of `{target.name}` must be a multiple of 32 bytes apart."
            )
        _move(frame, source, target, target.extents, _ON_CHIP)
        return
    alike = not any(anywhere(frame, a != b) for a, b in zip(source.extents, target.extents, strict=True))
    counts, present = _clamped(frame, source, target, target.extents) if alike else (target.extents, True)
    with frame.under(both(frame.mask, present)):
        why = _ONLY_ENDS if alike else "only a copy whose sides have the same extents is cut short at an edge"
        _move(frame, source, target, counts, why)


def _from_ub(frame: Frame, call: Call) -> None:
    source, target = _matrices(frame, call)
    if setting(call, "transpose"):
        raise frame.fault("miscompiled", "TileLang ignores `transpose` on a copy from UB. Transpose on the way to L0.")
    _require_fit(frame, source, target)
    _move(frame, source, target, source.extents, _ON_CHIP)


PATHS: dict[tuple[str, str], Callable[[Frame, Call], None]] = {
    ("GM", "UB"): _between_gm_and_ub,
    ("UB", "GM"): _between_gm_and_ub,
    ("GM", "L1"): _into_l1,
    ("UB", "L1"): _from_ub,
    ("UB", "UB"): _from_ub,
    ("L0C", "UB"): _from_l0c,
    ("L0C", "GM"): _from_l0c,
    **{("L1", memory): _into_l0 for memory in ("L0A", "L0B", "L0A scales", "L0B scales")},
}
