"""Tile copies and fills, at once or asynchronously."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tilewright.verifier.ir.nodes import Call, Expr, Region
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import (
    Address,
    for_the_block,
    locate,
    pointed_at,
    pointer_value,
    tile,
)
from tilewright.verifier.simulator.frame import Frame, Narrowed
from tilewright.verifier.simulator.ops.barriers import barrier_at, meet_warpgroups
from tilewright.verifier.simulator.ops.pointers import predicate, require_aligned
from tilewright.verifier.simulator.ops.scalars import cast
from tilewright.verifier.simulator.pending import Pending
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import THREAD, Affine, both, joined, ranked, rearranged, split

_DEPTH = {"global": 0, "shared": 1, "fragment": 2, "thread": 2}


def long_extents(frame: Frame, region: Region) -> list[int]:
    return [frame.number(n, "a tile's size") for n in region.extents if getattr(n, "value", None) != 1]


def working_on(
    frame: Frame,
    regions: Sequence[Region],
    extents: Sequence[Sequence[int] | None] | None = None,
    clipped: bool = False,
) -> Narrowed[list[Address]]:
    """The addresses of a tile operation's operands. Its threads act as one, unless an operand is each thread's own."""
    sizes = extents or [None] * len(regions)
    addresses = [tile(frame, region, size, clipped) for region, size in zip(regions, sizes, strict=True)]
    if any(address.storage.scope == "thread" for address in addresses):
        return Narrowed(frame, frame.mask, frame.actor, addresses)
    position = _positions(frame.next_axis, tuple(sizes[0] or long_extents(frame, regions[0])))
    if frame.in_parallel:
        position = position.plus(frame.actor, position.bounds()[1] + 1)
    return Narrowed(frame, frame.any_thread(), position, [for_the_block(frame, each, frame.mask) for each in addresses])


@lru_cache(maxsize=1024)
def _positions(first_axis: int, extents: tuple[int, ...]) -> Affine:
    position = Affine(0, {})
    for place, extent in enumerate(extents):
        position = Affine.of(Affine.counting(first_axis + place, extent)).plus(position, extent)
    return position


def paired_extents(frame: Frame, source: Region, target: Region) -> list[int]:
    """The side in the innermost scope decides how much moves, whatever the other says."""
    inner = source if _DEPTH[source.buffer.scope] >= _DEPTH[target.buffer.scope] else target
    return long_extents(frame, inner)


def copy(frame: Frame, call: Call, kind: str | None = None, rank: int | None = None) -> Pending | None:
    """With `rank`, the target is in that block of the cluster."""
    source, target = call.args[:2]
    extents = paired_extents(frame, source, target)
    if min(extents, default=1) <= 0:
        return None
    with working_on(frame, [source, target], [extents] * 2, clipped=True) as (origin, destination):
        # What lands outside the target is never read from the source.
        with frame.under(both(frame.mask, destination.inside)):
            value = load(frame, origin, source.buffer)
        there = frame if rank is None else frame.in_block(rank)
        if rank is not None:
            destination = replace(
                destination, storage=there.env[target.buffer.data].storage, _unmasked=None, _masked=None
            )
        written = store(there, destination, cast(frame, value, source.dtype, target.dtype))
        if kind == "load":
            return Pending(there, written)
        return Pending(frame, None, (origin.access(frame.mask),)) if kind == "store" else None


@operation("tl.tileop.copy", kind="together")
def _copy(frame: Frame, call: Call) -> None:
    if "cluster_mask" in call.options:
        raise frame.fault("unsupported", "A multicast with no barrier of its own is not modelled; T.tma_copy is.")
    rank = _setting(frame, call, "dst_block")
    if rank is None or "barrier" not in call.options:
        copy(frame, call, rank=rank)
    elif pending := copy(frame, call, "load", rank):
        barrier = barrier_at(frame, call.options["barrier"], rank)
        barrier.pending.append(pending)
        barrier.advance(frame, 1)


def _setting(frame: Frame, call: Call, name: str) -> int | None:
    value = call.options.get(name)
    return value if value is None or type(value) is int else frame.number(value, f"`{name}`")


def _multicast(frame: Frame, call: Call, members: list[int]) -> None:
    """The first member loads for all. Each expects the transfer at its own barrier, which counts it as one byte."""
    barrier_at(frame, call.options["barrier"]).advance(frame, 0, 1)
    for rank in members if frame.rank == members[0] else ():
        barrier, pending = barrier_at(frame, call.options["barrier"], rank), copy(frame, call, "load", rank)
        barrier.pending += [pending] if pending else []
        barrier.advance(frame, 0, -1)


@operation("tl.tileop.async_copy", kind="together")
def _async_copy(frame: Frame, call: Call) -> None:
    pending = copy(frame, call, "load")
    frame.queues["cp.async"].open += [pending] if pending else []
    frame.queues["cp.async"].commit()


@operation("tl.tileop.tma_copy", kind="together")
def _tma_copy(frame: Frame, call: Call) -> None:
    if (mask := _setting(frame, call, "cluster_mask") or 0) >> frame.rank & 1:
        _multicast(frame, call, [rank for rank in range(mask.bit_length()) if mask >> rank & 1])
    elif call.args[1].buffer.scope == "global":
        pending = copy(frame, call, "store")
        frame.queues["tma store"].open += [pending] if pending else []
        frame.queues["tma store"].commit()
    elif pending := copy(frame, call, "load"):
        paired = "use_2cta" in call.options or call.options["barrier"].buffer.space == "shared.cluster_barrier"
        leader = frame.rank & ~1 if paired else None
        barrier_at(frame, call.options["barrier"], leader).pending.append(pending)


def _require_words_by_lane(frame: Frame, *addresses: Expr) -> None:
    """AMD's 4-byte copy takes its addresses from a wave's first lane, and gives lane n the nth word after them."""
    thread = frame.batch.thread_ids
    lane = thread % frame.run.warp
    for address in addresses:
        start, running = np.broadcast_arrays(ranked(pointer_value(frame, address).bits) - 32 * lane, ranked(frame.mask))
        first, first_runs = (np.take_along_axis(each, thread - lane, THREAD) for each in (start, running))
        if (running & ((start != first) | ~first_runs)).any():
            message = "A 4-byte asynchronous copy on HIP moves one run of words for each wave, and these are not one. "
            raise frame.fault("miscompiled", message + "Use 0 stages unless rows are aligned to 8 bytes.")


@operation("tl.ptx_cp_async", "tirx.ptx_cp_async")
def _cp_async(frame: Frame, call: Call) -> None:
    target, source, count = call.args[:3]
    dtype, size = pointer_value(frame, target).dtype, frame.number(count)
    # TVM's own form counts bytes, and TileLang's elements.
    elements = size if call.op.startswith("tl.") else size * 8 // numbers.bits(dtype)
    taken = predicate(frame, call.args[3:])
    with frame.under(both(frame.mask, taken)):
        require_aligned(frame, pointer_value(frame, source), elements * numbers.bits(dtype), "cp.async")
        if "words_by_lane" in call.options and elements * numbers.bits(dtype) == 32:
            _require_words_by_lane(frame, target, source)
        data, origin = split(load(frame, pointed_at(frame, source, elements, dtype)))
    value = joined(np.where(taken, data, np.zeros((), data.dtype)), None if origin is None else origin * taken)
    written = store(frame, pointed_at(frame, target, elements), value)
    frame.queues["cp.async"].open.append(Pending(frame, written))


_QUEUES = {
    "tirx.ptx_commit_group": "cp.async",
    "tirx.ptx_wait_group": "cp.async",
    "tl.tma_store_arrive": "tma store",
    "tl.tma_store_wait": "tma store",
    "tl.warpgroup_commit_batch": "wgmma",
    "tl.warpgroup_wait": "wgmma",
    "tl.wait_wgmma": "wgmma",
}


@operation(*_QUEUES)
def _commit_or_wait(frame: Frame, call: Call) -> Iterator[str] | None:
    queue = frame.queues[_QUEUES[call.op]]
    if "wait" not in call.op:
        queue.commit()
        return None
    queue.wait(frame.number(call.args[0]) if call.args else 0)
    if frame.batch.clocks and _QUEUES[call.op] == "wgmma":
        frame.batch.clocks.release(frame.warps())
        return meet_warpgroups(frame)
    return None


@operation("tl.tileop.fill", kind="together")
def _fill(frame: Frame, call: Call) -> None:
    region, filler = call.args
    value, threads = frame.evaluate(filler), frame.mask
    if min(long_extents(frame, region), default=1) <= 0:
        return
    with working_on(frame, [region]) as (target,):
        agreed = value if target.storage.scope == "thread" else frame.agreed(value, threads)
        if agreed is None:
            raise frame.fault("unsupported", "T.fill with a value that differs between threads is not modelled.")
        store(frame, target, cast(frame, agreed, filler.dtype, region.dtype))


@operation("tl.tileop.transpose", kind="together")
def _transpose(frame: Frame, call: Call) -> None:
    source, target = call.args[:2]
    extents, first = long_extents(frame, source), frame.next_axis
    turned = long_extents(frame, target)
    both_long = all(getattr(n, "value", None) != 1 for n in source.extents[-2:])
    with working_on(frame, [target, source], [turned, extents], clipped=True) as (destination, origin):
        value = cast(frame, load(frame, origin, source.buffer), source.dtype, target.dtype)
        last = first + len(extents) - 1
        store(frame, destination, rearranged(value, lambda a: a.swapaxes(last - 1, last)) if both_long else value)


@operation("tl.tileop.im2col", "tl.tileop.c2d_im2col", kind="together")
def _im2col(frame: Frame, call: Call) -> None:
    image, target, pixel_step, channel_step = call.args[:4]
    kernel, stride, dilation, pad = (frame.number(arg) for arg in call.args[4:8])
    _, height, width, channels = (frame.number(size) for size in image.buffer.shape)
    rows, columns = long_extents(frame, target)
    out_height, out_width = ((n + 2 * pad - (kernel - 1) * dilation - 1) // stride + 1 for n in (height, width))
    steps = [ranked(frame.agreed(frame.evaluate(step), frame.mask)) for step in (pixel_step, channel_step)]
    pixel = steps[0] * rows + ranked(Affine.counting(frame.next_axis, rows))
    tap = steps[1] * columns + ranked(Affine.counting(frame.next_axis + 1, columns))
    y = pixel // out_width % out_height * stride + tap // channels // kernel * dilation - pad
    x = pixel % out_width * stride + tap // channels % kernel * dilation - pad
    lanes = [pixel // (out_height * out_width), y, x, tap % channels]
    with working_on(frame, [target]) as (destination,):
        store(frame, destination, load(frame, locate(frame, image.buffer, image.starts, lanes, clipped=True)))
