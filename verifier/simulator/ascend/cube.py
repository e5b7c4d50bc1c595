"""The Cube core's products, and the layout of the L0 tiles that they read and write.

An L0 tile is packed for the extents that it was written with. The simulator keeps it as a plain matrix, and refuses a
use that would take it to be packed otherwise.
"""

from typing import Any

import ml_dtypes
import numpy as np

from tilewright.verifier.ir.nodes import Call, Region
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.ascend.boxes import (
    Box,
    Lanes,
    anywhere,
    as_mask,
    count_of,
    recalled,
    remember,
    rounded_up,
)
from tilewright.verifier.simulator.ascend.names import (
    BLOCK_BITS,
    FRACTAL_ROWS,
    GEMM,
    SCALED_GEMM,
    memory_of,
    setting,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.matrices import multiply
from tilewright.verifier.simulator.ops.scales import scaled
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import both, first_where, joined, ranked, rearranged, split

_SCALE_SPAN = 32
# Values of `unit_flag_ctrl`: the hardware orders a product against its drain, and the last of each says so.
_MORE_TO_COME, _LAST = 2, 3
_HF32_LOST_BITS = 13


def note_work(frame: Frame) -> None:
    """Only a dependence through the Cube core orders one Vector core against the other."""
    frame.batch.cube_statement = frame.batch.statement


def _key(frame: Frame, region: Region, what: Any) -> tuple[Any, ...]:
    plane = (first_where(count_of(frame, start), frame.mask) for start in region.starts[:-2])
    return what, region.buffer.data, *plane


def _annotation(frame: Frame, call: Call, name: str) -> Any:
    value = setting(call, name)
    return value if isinstance(value, int) else count_of(frame, value, f"`{name}`")


def lay_out(frame: Frame, copy: Call, tile: Box) -> None:
    """Notes the pitch that a load gives an L0A or L0B tile, for either axis that a product may take as its rows."""
    for axis, extent in enumerate(tile.extents[-2:]):
        given = _annotation(frame, copy, "l0_pitch") * FRACTAL_ROWS
        remember(frame, _key(frame, tile.region, axis), given if np.any(given) else rounded_up(extent, FRACTAL_ROWS))


def _require_pitch(frame: Frame, tile: Box, axis: int, rows: Any, matters: Any) -> None:
    written, used = recalled(frame, _key(frame, tile.region, axis)), rounded_up(rows, FRACTAL_ROWS)
    if (wrong := both(frame.mask, as_mask((written != 0) & (written != used) & (used > 0) & matters))) is not False:
        message = (
            f"`{tile.name}` was written packed for {first_where(written, wrong)} rows, and this reads it as packed for "
            f"{first_where(used, wrong)}. Name the same rows in both places, or give the copy `l0_pitch`."
        )
        raise frame.fault("undefined-operation", message)


def drain(frame: Frame, copy: Call, tile: Box) -> None:
    """Checks a copy from L0C against the product that wrote the tile."""
    note_work(frame)
    given = _annotation(frame, copy, "l0_pitch") * FRACTAL_ROWS
    whole = _annotation(frame, copy, "rows_in_l0c") if "rows_in_l0c" in copy.options else tile.extents[0]
    _require_pitch(frame, tile, 0, given if np.any(given) else whole, tile.extents[1] > FRACTAL_ROWS)
    key, flag = _key(frame, tile.region, "unit flag"), _annotation(frame, copy, "unit_flag_ctrl")
    if frame.batch.core < 2:  # The second half of a dual copy is the same instruction.
        _require_flags(frame, tile, recalled(frame, key) == np.where(flag == 0, 0, _LAST))
        remember(frame, key, np.where(flag == _LAST, 0, recalled(frame, key)))


def _require_flags(frame: Frame, tile: Box, paired: Any) -> None:
    if anywhere(frame, np.logical_not(paired)):
        message = (
            f"`unit_flag_ctrl` on `{tile.name}` is modelled only as 2 on each product but the last, and 3 on that "
        )
        raise frame.fault("unsupported", message + "and on the copy. Without it the compiler synchronises them.")


def _matrix(frame: Frame, region: Region, turned: bool = False) -> Box:
    last = len(region.extents) - 1
    return Box(frame, region, [last, last - 1] if turned else [last - 1, last])


def _read(frame: Frame, tile: Box, extents: list[Any]) -> Any:
    """With zeros where a block's own extents end."""
    lanes = Lanes(frame, extents)
    real = lanes.below(extents)
    with frame.under(both(frame.mask, real)):
        data, origin = split(load(frame, tile.address(lanes)))
    if real is True:
        return joined(data, origin)
    return joined(np.where(real, data, np.zeros((), data.dtype)), None if origin is None else origin * real)


def _factors(frame: Frame, region: Region, rows: Any, depth: Any) -> Any:
    """One E8M0 byte for every 32 elements along K, as (rows, depth). A 16-bit element holds two."""
    span = _SCALE_SPAN * numbers.bits(region.dtype) // 8
    data, origin = split(_read(frame, _matrix(frame, region), [rows, -(-depth // span)]))
    factors = np.ascontiguousarray(data).view(ml_dtypes.float8_e8m0fnu).astype(np.float32).repeat(_SCALE_SPAN, -1)
    most = int(np.max(np.where(frame.mask, depth, 0)))
    origin = None if origin is None else np.broadcast_to(origin, data.shape).repeat(span, -1)[..., :most]
    return joined(factors[..., :most], origin)


def _as_read(frame: Frame, matrix: Any) -> Any:
    """Float32 is multiplied in full, unless `T.set_hf32_mode` says to cut or round it."""
    data, origin = split(matrix)
    if data.dtype != np.float32:
        return matrix
    if np.any(mode := recalled(frame, "hf32")):
        bits, half = np.ascontiguousarray(data).view(np.uint32), np.uint32(1 << _HF32_LOST_BITS - 1)
        nearest = bits + (half - np.uint32(1)) + (bits >> _HF32_LOST_BITS & 1)
        cut = numbers.without_low_bits(np.where(mode == 2, nearest, bits).view(np.float32), _HF32_LOST_BITS)
        data = np.where(mode == 0, data, cut)
    return joined(data, origin)


@operation("tl.ascend_set_hf32_mode")
def _set_precision(frame: Frame, call: Call) -> None:
    remember(frame, "hf32", call.args[0].value)


@operation("tl.ascend_set_mmad_direction", "tl.ascend_pipe_barrier")
def _changes_no_value(frame: Frame, call: Call) -> None:
    return None


@operation(GEMM, SCALED_GEMM, kind="together")
def _product(frame: Frame, call: Call) -> None:
    turn_a, turn_b = (bool(flag.value) for flag in call.args[3:5])
    a, b, c = (
        _matrix(frame, call.args[0], turn_a),
        _matrix(frame, call.args[1], not turn_b),
        _matrix(frame, call.args[2]),
    )
    (rows, columns), depth = c.extents, a.extents[1]
    note_work(frame)
    if (running := both(frame.mask, as_mask((rows > 0) & (columns > 0) & (depth > 0)))) is False:
        return
    keep = as_mask(ranked(frame.clean(frame.evaluate(call.args[9]), "`clear_accum`")) == 0)
    with frame.under(running):
        _check_layouts(frame, call, a, b, c, keep)
        left, right = (_as_read(frame, _read(frame, *side)) for side in ((a, [rows, depth]), (b, [columns, depth])))
        if call.op == SCALED_GEMM:
            left = scaled(left, _factors(frame, call.args[13], rows, depth))
            right = scaled(right, _factors(frame, call.args[14], columns, depth))
        total = None if keep is False else _read(frame, c, c.extents)
        right = rearranged(right, lambda array: array.swapaxes(-1, -2))
        result, lanes = multiply(frame, left, right, total, c.region.dtype, keep), Lanes(frame, c.extents)
        with frame.under(both(frame.mask, lanes.below(c.extents))):
            store(frame, c.address(lanes), result)


def _check_layouts(frame: Frame, call: Call, a: Box, b: Box, c: Box, keep: Any) -> None:
    if memory_of(a.region.buffer) == "L0A":
        several_columns = a.extents[1] * numbers.bits(a.region.dtype) > BLOCK_BITS
        for tile in (a, b):
            _require_pitch(frame, tile, tile.axes[0] - min(tile.axes), tile.extents[0], several_columns)
    elif call.op == SCALED_GEMM:
        first, second = ((count_of(frame, each.starts[-1]), each.buffer.static_shape[-1]) for each in call.args[13:15])
        if any(anywhere(frame, ours != theirs) for ours, theirs in zip(first, second, strict=True)):
            message = "TileLang finds the scale factors of B by the offset and the width of A's. Make them the same."
            raise frame.fault("miscompiled", message)
    _require_pitch(frame, c, 0, c.extents[0], keep & (c.extents[1] > FRACTAL_ROWS))
    remember(frame, _key(frame, c.region, 0), rounded_up(c.extents[0], FRACTAL_ROWS))
    key, flag = _key(frame, c.region, "unit flag"), _annotation(frame, call, "unit_flag_ctrl")
    _require_flags(frame, c, (recalled(frame, key) != _LAST) & np.isin(flag, (0, _MORE_TO_COME, _LAST)))
    remember(frame, key, flag)
