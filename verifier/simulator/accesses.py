"""Loads and stores, with the checks that ride on them: taint, races, and inputs that must not change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer, Call, Load
from tilewright.verifier.simulator import numbers, races
from tilewright.verifier.simulator.addresses import Address, locate
from tilewright.verifier.simulator.memory import UNWRITTEN, WRITTEN, Access, Storage
from tilewright.verifier.simulator.values import (
    THREAD,
    Affine,
    both,
    either_origin,
    joined,
    negated,
    ranked,
    simplest,
    split,
)

if TYPE_CHECKING:
    from tilewright.verifier.simulator.frame import Frame


def typed(value: Any, dtype: str) -> Any:
    """Plain data as NumPy values of an IR dtype."""
    if type(value) is Affine:
        value = value.array()
    if type(value) is int and numbers.integer_range(dtype):
        return numbers.numpy_dtype(dtype).type(numbers.wrapped(value, dtype))
    return numbers.convert(value, numbers.numpy_dtype(dtype))


def plain(data: Any) -> Any:
    """One integer or truth value for all lanes becomes a Python one, which the fast paths look for."""
    return data.item() if data.size == 1 and data.dtype.kind in "iub" else data


def load_element(frame: Frame, node: Load) -> Any:
    data, origin = split(load(frame, locate(frame, node.buffer, node.indices), node.buffer))
    return joined(plain(data), origin)


def load(frame: Frame, address: Address, buffer: Buffer | None = None, *, even_in_flight: bool = False) -> Any:
    """The result may be a view of memory. `buffer` gives the value that pads lanes out of range."""
    storage, access = address.storage, address.access()
    if address.wild and storage.scope == "global":
        raise frame.fault("out-of-bounds", f"A read falls outside `{address.name}`, and nothing guards it.")
    dtype = numbers.numpy_dtype(address.dtype)
    if address.inside is False:
        data, origin = ranked(np.zeros((), dtype)), None
    else:
        if storage.on_demand:
            storage.on_demand(access)
        data, origin = access.read_bits().view(dtype), taint_at(frame, address, access, even_in_flight)
        if storage.scope == "global":
            frame.run.work.global_bytes += _traffic(frame, access)
        if _shadow(frame, storage):
            tracked(frame, address.access(frame.mask), "read")
    if address.inside is not True:
        padding = frame.facts.safe_values.get(buffer.data, 0) if buffer else 0
        padding = frame.evaluate(padding) if isinstance(padding, Call) else padding
        data = np.where(address.inside, data, typed(padding, address.dtype))
        if address.wild or frame.run.explain:
            code, what = ("out-of-bounds", "A read falls outside") if address.wild else ("padding", "padding beyond")
            mark = frame.run.mark(code, f"{what} `{address.name}`", frame.place)
            origin = either_origin(origin, ranked(negated(address.inside)) * mark)
    return joined(data, either_origin(origin, address.origin))


def _traffic(frame: Frame, access: Access) -> int:
    return access.size * frame.batch.size // access.shape[0] * access.width // 8


def taint_at(frame: Frame, address: Address, access: Access, even_in_flight: bool = False) -> np.ndarray | None:
    storage = address.storage
    origin: Any = None
    if storage.state is not None:
        marks = access.read_marks(storage.state)
        odd = marks != WRITTEN
        if np.count_nonzero(odd if frame.mask is True else odd & ranked(frame.mask)[..., None]):
            what = f"`{address.name}` is read before anything has written it"
            what += " (outputs and scratch arrive holding garbage)" if storage.scope == "global" else ""
            fresh = frame.run.mark("uninitialised-read", what, frame.place) if marks.min() == UNWRITTEN else WRITTEN
            origin = (np.where(marks == UNWRITTEN, np.uint8(fresh), marks) * odd).max(-1)
    if storage.in_flight is not None and not even_in_flight and (busy := access.read_marks(storage.in_flight)).any():
        what = f"`{address.name}` is read while an asynchronous operation is still writing it"
        origin = either_origin(origin, np.asarray(busy.any(-1)) * frame.run.mark("missing-wait", what, frame.place))
    return origin if origin is None or address.inside is True else origin * address.inside


def store(frame: Frame, address: Address, value: Any) -> Access:
    data, origin = split(value)
    data = ranked(typed(data, address.dtype))
    access = writable(frame, address).spread(data.shape)
    if access.valid is False:
        return access
    raw = data.view(numbers.unsigned(access.width))
    if _shadow(frame, address.storage):
        tracked(frame, access, "wrote", raw)
    else:
        access.write_bits(raw)
        if address.storage.scope == "fragment" and data.shape[THREAD] > 1 and not access.surely_distinct():
            _refuse_private_replicas(frame, address, access, raw)
    record_state(frame, access, either_origin(origin, frame.poison))
    return access


def _refuse_private_replicas(frame: Frame, address: Address, access: Access, raw: np.ndarray) -> None:
    if both(access.valid, simplest(access.read_bits() != raw)) is not False:
        message = f"Threads store different values to one element of the fragment `{address.name}`, which is not "
        raise frame.fault("unsupported", message + "modelled. Use T.alloc_local for what each thread keeps.")


def writable(frame: Frame, address: Address) -> Access:
    storage = address.storage
    if address.origin is not None:
        frame.clean(joined(0, address.origin), f"an index into `{address.name}`")
    # On sm_75 TileLang loads more registers than it declares. nvcc drops such stores, and so does `address.inside`.
    if address.wild and not (frame.compiled and storage.scope == "thread"):
        raise frame.fault("out-of-bounds", f"A write falls outside `{address.name}`, and nothing guards it.")
    access = address.access(frame.mask)
    if storage.scope == "global" and access.valid is not False:
        if storage.read_only:
            raise frame.fault("input-changed", f"`{storage.name}` is an input, and the kernel writes to it.")
        if storage.on_demand:
            storage.on_demand(access)
        frame.run.work.global_bytes += _traffic(frame, access)
        frame.run.last_store[storage] = frame.place
    return access


def record_state(frame: Frame, access: Access, origin: np.ndarray | None) -> None:
    storage = access.storage
    if origin is not None and both(access.valid, simplest(origin != 0)) is not False:
        if storage.state is None:
            storage.state = np.full(storage.entries, WRITTEN, np.uint8)
        access.spread(origin.shape).write_marks(storage.state, np.maximum(origin, np.uint8(WRITTEN)))
    elif storage.state is not None:
        if access.covers_storage():
            storage.state = None
        else:
            access.write_marks(storage.state, WRITTEN)


def _shadow(frame: Frame, storage: Storage) -> races.Shadow | None:
    if storage.scope == "global":
        return frame.batch.global_shadows.get(storage)
    if storage.scope != "shared" or not (frame.compiled or storage in frame.watched):
        return None
    if storage not in frame.batch.shadows:
        frame.batch.shadows[storage] = races.Shadow(storage)
    return frame.batch.shadows[storage]


def stamps(frame: Frame) -> Affine:
    batch = frame.batch
    epoch = batch.clocks.epoch_of(ranked(frame.actor)) if batch.clocks else batch.statement
    return races.stamp(races.on_core(batch.ids, batch.core), epoch, frame.actor)


def tracked(frame: Frame, access: Access, kind: str, raw: np.ndarray | None = None) -> None:
    """Records an access where races are looked for, making the store if it is one."""
    batch, shadow = frame.batch, _shadow(frame, access.storage)
    if shadow is None or access.valid is False:
        return
    barrier = batch.barrier if access.storage.scope == "global" else batch.statement
    within = batch.clocks.unordered if batch.clocks else races.since(barrier)
    order = races.across_blocks(races.since(0) if _never_ordered(frame, access.storage) else within, batch.heard)
    order = races.across_cores(order, batch.cube_statement) if batch.cube_statement or batch.core else order
    try:
        if raw is None:
            shadow.observe(access, stamps(frame), order, kind)
        else:
            shadow.write(access, stamps(frame), order, raw)
    except races.Conflict as conflict:
        fault = _race(frame, conflict)
        one_block = races.block_of(conflict.earlier) == races.block_of(conflict.later)
        if frame.compiled or not one_block or races.epoch_of(conflict.earlier) == batch.statement:
            raise fault from None
        frame.run.suspicions.append(fault)
        batch.barrier = batch.statement
        tracked(frame, access, kind, raw)


def _never_ordered(frame: Frame, storage: Storage) -> bool:
    """Only compiled code tells whether the two accesses are one thread's."""
    return frame.compiled and storage.scope == "global" and not frame.run.barriers_order_global


def _race(frame: Frame, conflict: races.Conflict) -> Fault:
    storage, batch = conflict.storage, frame.batch
    blocks = [races.block_of(each) for each in (conflict.later, conflict.earlier)]
    cores = [races.core_of(block) if batch.core else 0 for block in blocks]
    blocks = [block - races.on_core(0, core) for block, core in zip(blocks, cores, strict=True)]
    if blocks[0] == blocks[1] and cores[0] != cores[1]:
        me, them = (f"Vector core {core - 1}" for core in cores)
        advice = "Both run all of a block's vector code: give each its half, with T.dual_copy or T.MixedKernel's index."
    elif blocks[0] != blocks[1]:
        if frame.facts.signals_between_blocks and batch.heard is None:
            message = f"Blocks pass `{storage.name}` to each other and order that with atomics, which is not modelled."
            return frame.fault("unsupported", message + " Use a second launch.")
        me, them = (f"block {batch.coordinates(block)}" for block in blocks)
        advice = "Nothing orders the blocks of a launch: use T.atomic_add, or a further launch."
        if batch.heard is not None:
            advice = "No atomic that releases, read by one that acquires, stands between them."
    else:
        actors = [races.actor_of(each) for each in (conflict.later, conflict.earlier)]
        me, them = (f"{'iteration' if frame.in_parallel else 'thread'} {actor}" for actor in actors)
        if actors[1] >= batch.threads and frame.compiled:
            them = "an asynchronous copy"
        advice = (
            "No barrier stands between them: use an atomic, a reduction, or two loops with T.sync_threads() between."
        )
        if _never_ordered(frame, storage):
            advice = "This target's barriers order only shared memory: pass the value there, or use a further launch."
    where = f"byte {conflict.bit % max(storage.row_bits, 1) // 8} of `{storage.name}`"
    return frame.fault("race", f"At {where}, {me} {conflict.how.format(them)}. {advice}")
