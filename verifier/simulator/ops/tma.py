"""The tensor memory accelerator as compiled code drives it: descriptors, boxes and swizzles."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Var
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import Address, offset_from, pointer_value
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import Pointer
from tilewright.verifier.simulator.ops.atomics import update
from tilewright.verifier.simulator.ops.barriers import barrier_at
from tilewright.verifier.simulator.ops.pointers import require_aligned
from tilewright.verifier.simulator.pending import Pending
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import VECTOR, Affine, both, first_where, on_axis, ranked, simplest

# By CUtensorMapDataType.
_DTYPES = [
    "uint8",
    "uint16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float32",
    "float32",
    "float32",
]


@dataclass(frozen=True)
class TensorMap:
    """Every list runs from the innermost axis outwards. Strides count elements."""

    start: Pointer
    dtype: str
    sizes: list[int]
    strides: list[int]
    box: list[int]
    swizzle_bytes: int


def swizzled(addresses: Any, span: int) -> Any:
    """Within each `span` bytes, the 16-byte pieces are permuted by the number of the 128-byte line."""
    return addresses ^ (addresses >> 7 & span // 16 - 1) << 4 if span > 16 else addresses


@operation("tirx.tvm_call_packed")
def _host_call(frame: Frame, call: Call) -> None:
    name = call.args[0].value
    if name != "__tvm_tensormap_create_tiled" or not frame.compiled:
        raise frame.fault("unsupported", f"The host function `{name}` is not modelled.")
    descriptor, code, rank, start, *rest = call.args[1:]
    figures, axes = [frame.number(each) for each in rest], frame.number(rank)
    sizes, strides, box, steps = (figures[part * axes : (part + 1) * axes] for part in range(4))
    interleave, swizzle = figures[4 * axes : 4 * axes + 2]
    if frame.number(code) >= len(_DTYPES) or interleave or swizzle > 3 or set(steps) != {1}:
        raise frame.fault("unsupported", "This kind of TMA descriptor is not modelled.")
    dtype = _DTYPES[frame.number(code)]
    if max(box) > 256 or any(stride % 16 for stride in strides[1:]) or box[0] * numbers.bits(dtype) % 128:
        message = f"The driver refuses a TMA descriptor with a box of {box} and strides of {strides[1:]} bytes."
        raise frame.fault("undefined-operation", message)
    elements = [stride * 8 // numbers.bits(dtype) for stride in strides]
    frame.env[descriptor] = TensorMap(pointer_value(frame, start), dtype, sizes, elements, box, 16 << swizzle)


def _one_thread(frame: Frame) -> tuple[Any, Any, int]:
    """The mask and the actor of the thread that issues a transfer, and how many issue it."""
    threads = np.flatnonzero(frame.threads())
    return frame.any_thread(), int(threads[0]), len(threads)


def _agreed(frame: Frame, value: Any) -> Any:
    if (agreed := frame.agreed(frame.clean(value, "an address"), frame.mask)) is None:
        raise frame.fault(
            "unsupported", "Several threads issue different TMA transfers at once, which is not modelled."
        )
    return ranked(agreed)


def _box(frame: Frame, tensor: TensorMap, shared: Any, corner: tuple[Any, ...]) -> tuple[Address, Address]:
    """The two ends of a transfer: in global memory, and in shared memory."""
    width, count = numbers.bits(tensor.dtype), math.prod(tensor.box)
    starts = [_agreed(frame, frame.evaluate(each)) for each in corner]
    if both(frame.any_thread(), simplest(starts[0] * width % 128 != 0)) is not False:
        column = first_where(starts[0], simplest(starts[0] * width % 128 != 0))
        message = f"A TMA transfer starts at column {column} of `{tensor.start.storage.name}`, which is not a multiple "
        raise frame.fault("undefined-operation", message + "of 16 bytes. Pass disable_tma=True to that T.copy.")
    order = on_axis(np.arange(count), VECTOR)
    at, inside = 0, True
    for axis, start in enumerate(starts):
        index = start + order // math.prod(tensor.box[:axis]) % tensor.box[axis]
        at, inside = (
            at + index * tensor.strides[axis],
            both(inside, simplest((index >= 0) & (index < tensor.sizes[axis]))),
        )
    pointer = pointer_value(frame, shared)
    places = swizzled(_agreed(frame, pointer.bits) // 8 + order * (width // 8), tensor.swizzle_bytes) // (width // 8)
    with frame.under(frame.any_thread()):
        outer = offset_from(frame, tensor.start, np.where(inside, at, 0), tensor.dtype)
        outer.inside = both(outer.inside, inside)
        return outer, offset_from(frame, Pointer(pointer.storage), places, tensor.dtype)


def _run(frame: Frame, pointers: tuple[Any, ...], size: Any) -> list[Address]:
    """The two ends of a flat transfer."""
    ends = [pointer_value(frame, each) for each in pointers]
    for end in ends:
        require_aligned(frame, end, 128, "A bulk copy")
    dtype = ends[0].dtype
    lanes = Affine.counting(VECTOR, frame.number(size) * 8 // numbers.bits(dtype))
    starts = [Pointer(end.storage, _agreed(frame, end.bits), dtype) for end in ends]
    with frame.under(frame.any_thread()):
        return [offset_from(frame, start, lanes) for start in starts]


def _descriptor(frame: Frame, expression: Any) -> TensorMap | None:
    value = frame.evaluate(expression) if isinstance(expression, Var) else None
    return value if isinstance(value, TensorMap) else None


@operation("tl.tma_load", kind="signals")
def _tma_load(frame: Frame, call: Call) -> None:
    if tensor := _descriptor(frame, call.args[0]):
        barrier, (source, target) = call.args[1], _box(frame, tensor, call.args[2], call.args[3:-1])
    else:
        barrier, (target, source) = call.args[2], _run(frame, call.args[:2], call.args[3])
    _deliver(frame, source, target, barrier)


def _deliver(frame: Frame, source: Address, target: Address, barrier: Any, rank: int | None = None) -> None:
    """With `rank`, to the same place and barrier in that block of the cluster."""
    completes_on, (mask, thread, issued) = barrier_at(frame, barrier, rank), _one_thread(frame)
    there = frame if rank is None else frame.in_block(rank)
    mine, theirs = frame.batch.clocks, there.batch.clocks
    if there.batch is not frame.batch:
        data = next(var for var, value in frame.batch.env.items() if getattr(value, "storage", None) is target.storage)
        target = replace(target, storage=there.batch.env[data].storage, _unmasked=None, _masked=None)
    visit = theirs.lent_to(mine, frame.warps()) if mine and theirs and mine is not theirs else nullcontext()
    with frame.under(mask, thread):
        value = load(frame, source)
    with visit, there.under(mask, thread):
        written = store(there, target, value)
        completes_on.pending.append(Pending(there, written))
    completes_on.advance(frame, 0, -issued * written.shape[VECTOR] * written.width // 8)


@operation("tl.tma_load_multicast", kind="signals")
def _tma_multicast(frame: Frame, call: Call) -> None:
    descriptor, barrier, shared, members, *corner, _ = call.args
    (source, target), mask = _box(frame, frame.evaluate(descriptor), shared, tuple(corner)), frame.number(members)
    for rank in (rank for rank in range(mask.bit_length()) if mask >> rank & 1):
        _deliver(frame, source, target, barrier, rank)


@operation("tl.tma_store")
def _tma_store(frame: Frame, call: Call) -> None:
    if tensor := _descriptor(frame, call.args[0]):
        target, source = _box(frame, tensor, call.args[1], call.args[2:-2])
    else:
        target, source = _run(frame, call.args[:2], call.args[2])
    mask, thread, _ = _one_thread(frame)
    with frame.under(mask, thread):
        if frame.number(call.args[-2]):
            update(frame, target, np.add, load(frame, source))
        else:
            store(frame, target, load(frame, source))
        frame.queues["tma store"].open.append(Pending(frame, None, (source.access(mask),)))
