"""`T.gemm` and its asynchronous and block-scaled forms."""

import math
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Load, Region
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import Address
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Access
from tilewright.verifier.simulator.ops.barriers import commit_tensor_memory
from tilewright.verifier.simulator.ops.copies import long_extents, working_on
from tilewright.verifier.simulator.ops.scalars import overflow
from tilewright.verifier.simulator.ops.scales import scale_factors, scaled, unpacked
from tilewright.verifier.simulator.pending import Pending
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import either_origin, joined, ranked, rearranged, simplest, split

# A tensor core adds this many products before it rounds to the accumulator's type.
_INSTRUCTION_DEPTH = 16
# `wgmma` adds this many float8 products, and drops this many bits of the float32 sum. It cuts each product too, which
# is too dear to model, so the chip may lose more.
_FLOAT8_DEPTH, _FLOAT8_LOST_BITS = 32, 10


def multiply(frame: Frame, a: Any, b: Any, total: Any, dtype: str, keep: Any = True, wgmma: bool = False) -> Any:
    """`a @ b`, plus `total` where `keep`, over the last two axes and in the accumulator's type."""
    (a, a_origin), (b, b_origin), (start, origin) = split(a), split(b), split(total)
    accumulator = numbers.numpy_dtype(dtype)
    exact = np.float64 if accumulator.kind in "iu" or accumulator.itemsize == 8 else np.float32
    truncates = wgmma and frame.run.has_wgmma and a.dtype.name.startswith("float8") and accumulator == np.float32
    if frame.run.has_tf32:
        a, b = (numbers.without_low_bits(side) if side.dtype == np.float32 else side for side in (a, b))
    a, b = (numbers.widen(side).astype(exact, copy=False) for side in (a, b))
    if keep is False:
        start, origin = None, None
    elif keep is not True:
        start, origin = np.where(keep, start, np.zeros((), start.dtype)), None if origin is None else origin * keep
    depth = _FLOAT8_DEPTH if truncates else _INSTRUCTION_DEPTH if numbers.is_narrow(accumulator) else a.shape[-1]
    result = start
    for first in range(0, a.shape[-1], depth):
        product = a[..., first : first + depth] @ b[..., first : first + depth, :]
        if accumulator.kind in "iu":
            product = product.astype(np.int64)
        if result is not None:
            fits = product.shape == np.broadcast_shapes(product.shape, result.shape)
            product = np.add(product, numbers.widen(result), out=product if fits else None)
        result = numbers.convert(product, accumulator)
        result = numbers.without_low_bits(result, _FLOAT8_LOST_BITS) if truncates else result
    frame.run.work.matrix_flops += 2 * a.shape[-1] * result[0].size * frame.batch.size
    for side, axis in ((a_origin, -1), (b_origin, -2)):
        origin = origin if side is None else either_origin(origin, side.max(axis, keepdims=True))
    if frame.run.explain:
        sizes = [np.abs(a).max(-1, keepdims=True), np.abs(b).max(-2, keepdims=True)]
        sizes += [] if start is None else [numbers.widen(start)]
        origin = either_origin(origin, overflow(frame, sizes, result, dtype))
    return joined(result, origin if origin is None else np.broadcast_to(origin, result.shape))


def _matrix(
    frame: Frame, address: Address, rows: int, columns: int, transposed: bool, even_in_flight: bool = False
) -> Any:
    """A tile as (blocks, 1, 1, 1, 1, rows, columns)."""

    def shaped(array: np.ndarray) -> np.ndarray:
        if array[0].size != rows * columns:
            raise frame.fault("unsupported", f"`{address.name}` is not a {rows}×{columns} operand of this T.gemm.")
        lead = (len(array), 1, 1, 1, 1)
        return (
            array.reshape(*lead, columns, rows).swapaxes(-1, -2) if transposed else array.reshape(*lead, rows, columns)
        )

    return rearranged(load(frame, address, even_in_flight=even_in_flight), shaped)


def _queue(call: Call) -> str | None:
    """The queue of a GEMM that is still running when its statement ends."""
    return next((name for name in ("wgmma", "tcgen05") if call.op.startswith(f"tl.tileop.{name}")), None)


def _keeps(frame: Frame, clear: Any) -> Any:
    return simplest(ranked(frame.agreed(frame.clean(frame.evaluate(clear), "`clear_accum`"), frame.mask)) == 0)


def _operand(frame: Frame, region: Region, rows: int, columns: int, transposed: Any, reads: list[Access]) -> Any:
    with working_on(frame, [region]) as (address,):
        reads += [address.access(frame.mask)] if address.storage.scope == "shared" else []
        return _matrix(frame, address, rows, columns, bool(transposed))


def _fits_wgmma(frame: Frame, call: Call) -> bool:
    """TileLang's conditions for giving a dense product of 8-bit operands to `wgmma`."""
    turn_a, turn_b, rows, _, depth = map(frame.number, call.args[3:8])
    shaped = rows >= 64 and depth % _FLOAT8_DEPTH == 0 and turn_b and not turn_a
    return bool(shaped and call.args[1].buffer.scope == "shared" and frame.batch.threads % 128 == 0)


def _waits_for_wgmma(frame: Frame, call: Call) -> bool:
    """Given a shape that fits, whether a plain T.gemm is sure to become a `wgmma` and a wait."""
    a, b, c = (region.dtype for region in call.args[:3])
    typed = a == b and ((c == "float32" and "float" in a and numbers.bits(a) in (8, 16)) or (a, c) == ("int8", "int32"))
    return typed and frame.run.has_wgmma and "wg_wait" not in call.options


def _accumulate(
    frame: Frame, call: Call, region: Region, a: Any, b: Any, keep: Any, reads: list[Access], wgmma: bool = False
) -> None:
    queue, rows, columns = _queue(call), split(a)[0].shape[-2], split(b)[0].shape[-1]
    if queue is None and wgmma and _waits_for_wgmma(frame, call):
        # It runs behind the products that are in flight, and then waits for them all.
        frame.queues["wgmma"].wait(0)
    with working_on(frame, [region]) as (c,):
        total = None if keep is False else _matrix(frame, c, rows, columns, False, even_in_flight=bool(queue))
        result = multiply(frame, a, b, total, region.dtype, keep, wgmma)
        shape = c.access().shape[1:]
        written = store(frame, c, rearranged(result, lambda array: array.reshape(len(array), *shape)))
        if queue:
            frame.queues[queue].open.append(Pending(frame, written, tuple(reads)))
    if queue == "wgmma":
        frame.queues[queue].commit()


def _side_by_side(halves: list[Any]) -> Any:
    parts = [split(half) for half in halves]
    data = np.concatenate([data for data, _ in parts], -1)
    if all(origin is None for _, origin in parts):
        return data
    origins = [np.broadcast_to(np.uint8(0) if origin is None else origin, half.shape) for half, origin in parts]
    return joined(data, np.concatenate(origins, -1))


def _turned(matrix: Any) -> Any:
    return rearranged(matrix, lambda array: array.swapaxes(-1, -2))


@operation("tl.tileop.gemm", "tl.tileop.wgmma_gemm", "tl.tileop.tcgen05_gemm", kind="together")
@operation("tl.tileop.gemm_blockscaled", "tl.tileop.tcgen05_gemm_blockscaled", kind="together")
def _gemm(frame: Frame, call: Call) -> None:
    """With `use_2cta`, each block of a pair has its own rows of A and C, and half of the columns of B."""
    turn_a, turn_b, rows, columns, depth = map(frame.number, call.args[3:8])
    keep, paired, reads = _keeps(frame, call.args[9]), "use_2cta" in call.options, list[Access]()
    blocks = frame.pair() if paired else [frame]
    halves = [_operand(there, call.args[1], depth, columns // len(blocks), turn_b, reads) for there in blocks]
    whole = _side_by_side(halves) if paired else halves[0]
    for there in blocks:
        a, b = _operand(there, call.args[0], rows, depth, turn_a, reads), whole
        if call.op.endswith("blockscaled"):
            a = scaled(a, scale_factors(there, call, "a", rows, depth))
            b = scaled(b, _turned(scale_factors(there, call, "b", columns, depth)))
        _accumulate(there, call, call.args[2], a, b, keep, reads, _fits_wgmma(there, call))
    if isinstance(barrier := call.args[10], Load | Call):
        commit_tensor_memory(frame, barrier, paired)


@operation("tl.tileop.gemm_sp", "tl.tileop.wgmma_gemm_sp", kind="together")
def _sparse_gemm(frame: Frame, call: Call) -> None:
    turn_a, turn_places, turn_b, rows, columns, depth = map(frame.number, call.args[4:10])
    reads, words = list[Access](), math.prod(long_extents(frame, call.args[1])) // rows
    kept = _operand(frame, call.args[0], rows, depth // 2, turn_a, reads)
    a = unpacked(kept, _operand(frame, call.args[1], rows, words, turn_places, []))
    b = _operand(frame, call.args[2], depth, columns, turn_b, reads)
    _accumulate(frame, call, call.args[3], a, b, _keeps(frame, call.args[11]), reads)
