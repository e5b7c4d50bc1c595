"""Tensor-core instructions, with the register and shared-memory layouts that the PTX manual gives them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import Address, offset_from, pointer_value
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Pointer
from tilewright.verifier.simulator.ops.matrices import multiply
from tilewright.verifier.simulator.ops.pointers import require_aligned
from tilewright.verifier.simulator.ops.scalars import concatenated, lanes_of, reinterpreted
from tilewright.verifier.simulator.ops.tma import swizzled
from tilewright.verifier.simulator.pending import Pending
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import BLOCK, THREAD, VECTOR, Affine, on_axis, ranked, rearranged, simplest

_WARP, _WARPGROUP = 32, 128
_DTYPES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "tf32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "s8": "int8",
    "u8": "uint8",
    "s32": "int32",
}
_LANE = np.arange(_WARP)[:, None]


def _dtypes(frame: Frame, names: tuple[Any, ...]) -> list[str]:
    dtypes = [_DTYPES.get(name.value, name.value) for name in names]
    if any(dtype not in (*_DTYPES.values(), "int4", "uint4") for dtype in dtypes):
        raise frame.fault("unsupported", f"A tensor-core instruction on {dtypes} is not modelled.")
    return dtypes


def _shape(frame: Frame, name: Any, rows: int) -> tuple[int, int]:
    m, n, k = map(int, re.findall(r"\d+", name.value))
    if m != rows:
        raise frame.fault("unsupported", f"The tensor-core shape {name.value} is not modelled.")
    return n, k


@cache
def _layout(rows: int, columns: int, packed: int) -> np.ndarray:
    """For each lane and register element, its place in a row-major matrix.

    Four lanes share a row, `packed` neighbours each; further registers go down 8 rows first, then to the right.
    """
    element = np.arange(rows * columns // _WARP)[None, :]
    piece, down = element // packed, rows // 8
    row = _LANE // 4 + piece % down * 8
    return row * columns + piece // down * 4 * packed + _LANE % 4 * packed + element % packed


def _require_whole_warpgroups(frame: Frame) -> None:
    running = np.broadcast_to(ranked(frame.reaching).any(BLOCK).ravel(), frame.batch.threads)
    counts = np.add.reduceat(running.astype(int), np.arange(0, len(running), _WARPGROUP))
    if short := next((int(count) for count in counts if 0 < count < _WARPGROUP), None):
        message = f"wgmma takes a warpgroup of {_WARPGROUP} threads, and is issued by {short}. Use a multiple of that."
        raise frame.fault("undefined-operation", message)


def _by_warp(frame: Frame, array: np.ndarray, count: int) -> np.ndarray:
    threads = frame.batch.threads
    registers = np.broadcast_to(array.reshape(*array.shape[:2], -1), (len(array), threads, count))
    return registers[:, : threads // _WARP * _WARP].reshape(len(array), threads // _WARP, -1)


def _gathered(frame: Frame, registers: Any, rows: int, columns: int, packed: int) -> Any:
    """Each warp's registers as a matrix: (blocks, warps, 1, 1, 1, rows, columns)."""
    order = np.argsort(_layout(rows, columns, packed), axis=None)

    def gather(array: np.ndarray) -> np.ndarray:
        return _by_warp(frame, array, len(order) // _WARP)[..., order].reshape(len(array), -1, 1, 1, 1, rows, columns)

    return rearranged(registers, gather)


def _dealt(frame: Frame, matrices: Any) -> Any:
    """Each warp's accumulator matrix as its threads' registers."""

    def deal(array: np.ndarray) -> np.ndarray:
        places = _layout(*array.shape[-2:], 2).ravel()
        registers = array.reshape(*array.shape[:2], -1)[..., places].reshape(len(array), -1, len(places) // _WARP)
        if idle := frame.batch.threads % _WARP:
            registers = np.concatenate([registers, registers[:, :idle]], THREAD)
        return registers[:, :, None, None, None, None]

    return rearranged(matrices, deal)


def _registers(frame: Frame, where: Sequence[Any], count: int, dtype: str, step: int = 1) -> Address:
    data, offset = where
    first = frame.clean(frame.evaluate(offset), "an address")
    start = Affine.of(Affine.counting(VECTOR, count)).plus(first if step == 1 else ranked(first) * step)
    return offset_from(frame, pointer_value(frame, data), start, dtype)


@operation("tirx.ptx_mma")
def _mma(frame: Frame, call: Call) -> None:
    columns, depth = _shape(frame, call.args[0], 16)
    a_type, b_type, c_type = _dtypes(frame, call.args[3:6])
    packed = 32 // numbers.bits(a_type)
    a = load(frame, _registers(frame, call.args[6:8], 16 * depth // _WARP, a_type))
    b = load(frame, _registers(frame, call.args[8:10], columns * depth // _WARP, b_type))
    c = _registers(frame, call.args[10:12], 16 * columns // _WARP, c_type)
    b = rearranged(_gathered(frame, b, columns, depth, packed), lambda array: array.swapaxes(-1, -2))
    total = _gathered(frame, load(frame, c), 16, columns, 2)
    store(frame, c, _dealt(frame, multiply(frame, _gathered(frame, a, 16, depth, packed), b, total, c_type)))


def _matrix_rows(frame: Frame, expression: Any, matrices: int, transposed: bool) -> Address:
    """Lanes 8i to 8i+7 name the rows of 8×8 matrix i, and each lane holds two neighbours of every matrix."""
    pointer, thread = pointer_value(frame, expression), frame.batch.thread_ids
    lane, element = thread % _WARP, on_axis(np.arange(2 * matrices), VECTOR)
    row, column = lane // 4 + 0 * element, lane % 4 * 2 + element % 2
    row, column = (column, row) if transposed else (row, column)
    starts = ranked(pointer.bits) + 0 * thread
    named = np.take_along_axis(starts, np.minimum(thread - lane + element // 2 * 8 + row, thread.max()), THREAD)
    require_aligned(frame, Pointer(pointer.storage, named), 128, "A matrix load or store")
    return offset_from(frame, Pointer(pointer.storage), named // 16 + column, "uint16")


@operation("tl.ptx_ldmatrix")
def _ldmatrix(frame: Frame, call: Call) -> None:
    transposed, matrices = map(frame.number, call.args[:2])
    value = load(frame, _matrix_rows(frame, call.args[2], matrices, bool(transposed)))
    registers = offset_from(frame, pointer_value(frame, call.args[3]), Affine.counting(VECTOR, 2 * matrices), "uint16")
    store(frame, registers, value)


@operation("tl.ptx_stmatrix")
def _stmatrix(frame: Frame, call: Call) -> None:
    transposed, matrices = map(frame.number, call.args[:2])
    if any(arg.dtype == "text" and arg.value != "m8n8" for arg in call.args):
        raise frame.fault("unsupported", "Only the 8×8 form of stmatrix is modelled.")
    halves = [reinterpreted(lanes_of(frame, arg), arg.dtype, "uint16x2") for arg in call.args[3 : 3 + matrices]]
    store(frame, _matrix_rows(frame, call.args[2], matrices, bool(transposed)), concatenated(halves))


@dataclass(frozen=True)
class _Descriptor:
    """Where a wgmma operand lies in shared memory. Every figure is in bytes."""

    start: Pointer
    span: int
    leading: int
    stride: int


@operation("tl.initialize_wgmma_descriptor")
def _describe(frame: Frame, call: Call) -> None:
    layout, leading, stride = map(frame.number, call.args[2:])
    span = (16, 128, 64, 32)[layout]
    frame.env[call.args[0].buffer.data] = _Descriptor(
        pointer_value(frame, call.args[1]), span, leading * 16, stride * 16
    )


@operation("tl.increase_descriptor_offset")
def _move_descriptor(frame: Frame, call: Call) -> None:
    data = call.args[0].buffer.data
    start = frame.env[data].start
    moved = ranked(start.bits) + ranked(frame.evaluate(call.args[1])) // 16 * 128
    frame.env[data] = replace(frame.env[data], start=Pointer(start.storage, moved))


@cache
def _operand_bytes(length: int, depth: int, size: int, k_major: bool, span: int, leading: int, stride: int) -> Any:
    """The offset of each element of a (length, depth) operand, before the swizzle."""
    along, k = np.arange(length)[:, None], np.arange(depth)[None, :]
    if k_major:
        return along // 8 * stride + along % 8 * span + k * size // span * leading + k * size % span
    across, down = (stride, leading) if span == 16 else (leading, stride)
    return along * size // span * across + along * size % span + k // 8 * down + k % 8 * span


def _operand(frame: Frame, where: tuple[Any, Any], dtype: str, *shape: Any) -> Address:
    """One warpgroup's view of a shared operand, as (length, depth) on the last two axes."""
    descriptor, size = frame.env[where[0]], numbers.bits(dtype) // 8
    start = ranked(descriptor.start.bits) // 8 + ranked(frame.evaluate(where[1])) * 16
    if start.shape[THREAD] > 1:  # The group's other warps may be another role, whose registers are not this far yet.
        start = start[:, np.flatnonzero(frame.threads())[0], None]
    offsets = _operand_bytes(*shape[:2], size, bool(shape[2]), descriptor.span, descriptor.leading, descriptor.stride)
    with frame.under(frame.any_thread()):
        return offset_from(
            frame, Pointer(descriptor.start.storage), swizzled(start + offsets, descriptor.span) // size, dtype
        )


@operation("tl.ptx_wgmma_ss", "tl.ptx_wgmma_rs")
def _wgmma(frame: Frame, call: Call) -> None:
    _require_whole_warpgroups(frame)
    from_shared = call.op.endswith("ss")
    name, a_k_major, b_k_major, *args = call.args if from_shared else (call.args[0], call.args[1], *call.args[1:])
    (columns, depth), (a_type, b_type, c_type) = _shape(frame, name, 64), _dtypes(frame, tuple(args[:3]))
    keep = simplest(ranked(frame.agreed(frame.evaluate(args[9]), frame.mask)) != 0)
    if not all(map(frame.number, args[10:12])):
        raise frame.fault("unsupported", "A wgmma with a negated operand is not modelled.")
    everyone, running = frame.mask, frame.threads()
    for group in np.unique(np.flatnonzero(running) // _WARPGROUP).tolist():
        members = frame.batch.thread_ids // _WARPGROUP == group
        warps = slice(4 * group, 4 * group + 4)
        with frame.under(simplest(everyone & members)):
            c = _registers(frame, args[7:9], columns // 2, c_type)
            sources = [_operand(frame, tuple(args[5:7]), b_type, columns, depth, b_k_major.value)]
            if from_shared:
                sources.append(_operand(frame, tuple(args[3:5]), a_type, 64, depth, a_k_major.value))
            with frame.under(frame.any_thread(), int(np.flatnonzero(frame.threads())[0])):
                b, *tiles = (load(frame, source) for source in sources)
                reading = Pending(frame, None, tuple(source.access(frame.mask) for source in sources))
            if from_shared:
                a = rearranged(tiles[0], lambda array: array.reshape(len(array), 4, 1, 1, 1, 16, depth))
            else:
                # The generated C adds the offset to the array as it is declared, which a view can make wider.
                step = max(numbers.bits(pointer_value(frame, args[3]).dtype) // numbers.bits(a_type), 1)
                a = load(frame, _registers(frame, args[3:5], depth // 2, a_type, step))
                a = _of(_gathered(frame, a, 16, depth, 32 // numbers.bits(a_type)), warps)
            total = (
                None
                if keep is False
                else _of(_gathered(frame, load(frame, c, even_in_flight=True), 16, columns, 2), warps)
            )
            b = rearranged(b, lambda array: array.swapaxes(-1, -2))
            result = multiply(frame, a, b, total, c_type, keep, wgmma=True)
            repeats = frame.batch.threads // _WARPGROUP + 1
            everywhere = rearranged(
                result, lambda array, n=repeats: np.concatenate([array] * n, 1)[:, : frame.batch.threads // _WARP]
            )
            frame.queues["wgmma"].open += [reading, Pending(frame, store(frame, c, _dealt(frame, everywhere)))]


def _of(matrices: Any, warps: slice) -> Any:
    return rearranged(matrices, lambda array: array[:, warps])
