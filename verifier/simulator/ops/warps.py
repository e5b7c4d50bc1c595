"""What the threads of a warp or a block exchange through registers."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, Const, split_dtype
from tilewright.verifier.ir.walk import expanded
from tilewright.verifier.simulator.accesses import load, store, typed
from tilewright.verifier.simulator.addresses import offset_from, pointed_at, pointer_value
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.barriers import synchronise
from tilewright.verifier.simulator.ops.reductions import COMBINE, reduced
from tilewright.verifier.simulator.ops.scalars import apply
from tilewright.verifier.simulator.table import EXTERNS, operation
from tilewright.verifier.simulator.values import (
    THREAD,
    VECTOR,
    Affine,
    either_origin,
    joined,
    on_axis,
    ranked,
    rearranged,
    split,
)

# The lane that each lane reads, from its own lane, the argument, and the first lane of its group of `width`.
_SOURCES: dict[str, Callable[[Any, Any, Any, int], Any]] = {
    "tl.shfl_sync": lambda lane, arg, first, width: first + arg % width,
    "tl.shfl_xor_sync": lambda lane, arg, first, width: np.where(lane ^ arg < first + width, lane ^ arg, lane),
    "tl.shfl_down_sync": lambda lane, arg, first, width: np.where(lane + arg < first + width, lane + arg, lane),
    "tl.shfl_up_sync": lambda lane, arg, first, width: np.where(lane - arg >= first, lane - arg, lane),
}
_SOURCES |= {f"tirx.tvm_warp_shuffle{way}": _SOURCES[f"tl.shfl{way}_sync"] for way in ("", "_up", "_down")}
# Their results depend on how wide the chip's warps are. A shuffle states its own width.
SPAN_THE_WARP = (
    *("tl.any_sync", "tl.all_sync", "tl.ballot", "tl.ballot_sync", "tl.activemask", "tirx.tvm_warp_activemask"),
    *("tl.get_lane_idx", "tl.get_warp_idx", "tl.get_warp_idx_sync", "tl.get_warp_group_idx"),
)


def _from_threads(frame: Frame, value: Any, sources: np.ndarray) -> Any:
    """Each thread takes another's value, which is garbage if that one is not running."""
    threads = frame.batch.threads

    def taken(array: np.ndarray) -> np.ndarray:
        return (
            array if array.shape[THREAD] == 1 else np.take_along_axis(array, np.minimum(sources, threads - 1), THREAD)
        )

    data, origin = split(rearranged(value, taken))
    absent = (sources >= threads) | ~taken(ranked(frame.mask))
    if (absent & frame.mask).any():
        mark = frame.run.mark("uninitialised-read", "A shuffle reads a lane that is not running", frame.place)
        origin = either_origin(origin, absent * mark)
    return joined(data, origin)


def _typed_value(frame: Frame, expression: Any) -> Any:
    data, origin = split(frame.evaluate(expression))
    return joined(typed(data, expression.dtype), origin)


@operation(*_SOURCES)
def _shuffle(frame: Frame, call: Call) -> Any:
    _, value, argument, width = call.args[:4]
    thread, size = frame.batch.thread_ids, frame.number(width)
    lane = thread % frame.run.warp
    moved = ranked(frame.clean(frame.evaluate(argument), "a lane")).astype(np.int64) % frame.run.warp
    source = _SOURCES[call.op](lane, moved, lane - lane % size, size)
    return _from_threads(frame, _typed_value(frame, value), thread - lane + source)


def _butterfly(frame: Frame, value: Any, dtype: str, combine: np.ufunc, span: int, stride: int, first: int = 0) -> Any:
    while (span := span // 2) >= stride:
        partner = _from_threads(frame, value, np.maximum((frame.batch.thread_ids - first ^ span) + first, 0))
        value = apply(frame, combine, [value, partner], [dtype] * 2, dtype)
    return value


@operation(*(f"tl.warp_reduce_{kind}" for kind in ("sum", "max", "min", "bitand", "bitor")))
def _warp_reduce(frame: Frame, call: Call) -> Any:
    """Over 32 lanes on every chip: each half of a wider wave gets a result of its own."""
    combine = COMBINE[call.op.rpartition("_")[2]]
    return _butterfly(frame, _typed_value(frame, call.args[0]), call.dtype, combine, min(frame.run.warp, 32), 1)


@operation("tl::AllReduce", kind="together", table=EXTERNS)
def _all_reduce(frame: Frame, call: Call) -> Any:
    """Beyond a warp it goes through shared memory, between two barriers."""
    name, operand, *workspace = call.args
    reducer, *rest = re.sub(r"tl::\w+Barrier(<\d+>)?", "", name.value).partition("<")[2].split(",")
    figures = [int(each) for each in re.findall(r"-?\d+", ",".join(rest))]
    span, stride, first, count, pitch = figures + [0, 1, 0][len(figures) - 2 :]
    kind = reducer.removeprefix("tl::").lower()
    keeps_nan = {"maxopnan": np.maximum, "minopnan": np.minimum}
    combine = keeps_nan.get(kind) or COMBINE.get(kind.removesuffix("op"))
    if combine is None:
        raise frame.fault("unsupported", f"The reduction `{reducer}` is not modelled.")
    in_place = pointed_at(frame, operand, count) if name.value.endswith("run_batch") else None
    value = load(frame, in_place) if in_place else _typed_value(frame, operand)
    dtype = in_place.dtype if in_place else call.dtype
    if span > frame.run.warp and span > stride:
        lanes = Affine.counting(VECTOR, count if in_place else split_dtype(dtype)[1])
        thread = Affine.of(Affine.counting(THREAD, frame.batch.threads)).plus(-first)
        slots = thread.plus(lanes, pitch) if in_place else Affine.of(lanes).plus(thread, split_dtype(dtype)[1])
        scratch = offset_from(frame, pointer_value(frame, workspace[0]), slots)
        synchronise(frame)
        store(frame, scratch, value)
        synchronise(frame)
        load(frame, scratch)
    value = _butterfly(frame, value, dtype, combine, span, stride, first)
    return store(frame, in_place, value) if in_place else value


@operation("tirx.tvm_thread_allreduce")
def _reduce_over_threads(frame: Frame, call: Call) -> None:
    """Combines along the thread axes that it names."""
    _, operand, condition, target, *named = call.args
    combine = {"Add": np.add, "Max": np.fmax, "Min": np.fmin}.get(call.options["combiner"])
    if combine is None or frame.evaluate(condition) is not True or not frame.threads().all() or frame.in_parallel:
        raise frame.fault("unsupported", "Only a sum, maximum or minimum that all threads take part in is modelled.")
    axes, used = getattr(frame.batch.launch, "threads", ()), set(expanded(tuple(named), frame.facts.defined))
    value, thread, stride = _typed_value(frame, operand), frame.batch.thread_ids, 1
    for axis in axes:
        extent = frame.number(axis.extent)
        if axis.var in used:
            peers = thread + (on_axis(np.arange(extent), VECTOR) - thread // stride % extent) * stride
            everyone = rearranged(
                value, lambda array, at=peers: np.take_along_axis(array, at % array.shape[THREAD], THREAD)
            )
            value = reduced(frame, combine, everyone, VECTOR, operand.dtype)
        stride *= extent
    store(frame, pointed_at(frame, target), value)


def _votes(frame: Frame, expression: Any, group: int) -> tuple[np.ndarray, np.ndarray, Any]:
    """Who votes yes and who votes at all, as (blocks, groups, members); and the taint of the votes."""
    data, origin = split(frame.evaluate(expression))
    shape = np.broadcast_shapes(ranked(data).shape, ranked(frame.mask).shape, frame.batch.thread_ids.shape)
    if np.prod(shape[2:]) > 1:
        raise frame.fault("unsupported", "A vote inside T.Parallel is not modelled.")
    padding = ((0, 0), (0, -frame.batch.threads % group))

    def grouped(array: Any) -> np.ndarray:
        return np.pad(np.broadcast_to(array, shape).reshape(shape[:2]), padding).reshape(shape[0], -1, group)

    present = grouped(frame.mask)
    taint = None if origin is None else _to_members(frame, (grouped(origin) * present).max(-1), group)
    return grouped(ranked(data) != 0) & present, present, taint


def _to_members(frame: Frame, results: np.ndarray, group: int) -> np.ndarray:
    return results.repeat(group, 1)[:, : frame.batch.threads].reshape(len(results), -1, *(1,) * 5)


def _as_bits(votes: np.ndarray) -> np.ndarray:
    return (votes.astype(np.uint64) << np.arange(votes.shape[-1], dtype=np.uint64)).sum(-1)


_TALLIES: dict[str, Callable[[np.ndarray, np.ndarray], Any]] = {
    "tl.any_sync": lambda yes, present: yes.any(-1),
    "tl.all_sync": lambda yes, present: (yes == present).all(-1),
    "tl.ballot": lambda yes, present: _as_bits(yes),
    "tl.ballot_sync": lambda yes, present: _as_bits(yes),
    "tl.syncthreads_or": lambda yes, present: yes.any(-1),
    "tl.syncthreads_and": lambda yes, present: (yes == present).all(-1),
    "tl.syncthreads_count": lambda yes, present: yes.sum(-1),
}


@operation(*_TALLIES)
def _vote(frame: Frame, call: Call) -> Any:
    whole_block = "syncthreads" in call.op
    group = frame.batch.threads if whole_block else frame.run.warp
    yes, present, origin = _votes(frame, call.args[-1], group)
    if call.op.endswith("_sync"):
        named = np.uint64(frame.number(call.args[0])) >> np.arange(group, dtype=np.uint64) & np.uint64(1) != 0
        yes, present = yes & named, present & named
    if whole_block:
        synchronise(frame)
    return joined(typed(_to_members(frame, _TALLIES[call.op](yes, present), group), call.dtype), origin)


@operation("tl.activemask", "tirx.tvm_warp_activemask")
def _active(frame: Frame, call: Call) -> Any:
    return typed(
        _to_members(frame, _as_bits(_votes(frame, Const(1, "int32"), frame.run.warp)[1]), frame.run.warp), call.dtype
    )


@operation("tl.sync_warp")
def _warp_barrier(frame: Frame, call: Call) -> None:
    frame.batch.barrier = frame.batch.statement
    if frame.batch.clocks:
        frame.batch.clocks.release(frame.warps())


@operation("tl.get_lane_idx", "tl.get_warp_idx", "tl.get_warp_idx_sync", "tl.get_warp_group_idx")
def _position(frame: Frame, call: Call) -> Any:
    warp, group = [*map(frame.number, call.args), *(frame.run.warp, 4)[len(call.args) :]]
    thread = frame.batch.thread_ids.astype(np.int32)
    return thread % warp if "lane" in call.op else thread // (warp * group if "group" in call.op else warp)


@operation("tl.tl_shuffle_elect")
def _elect(frame: Frame, call: Call) -> Any:
    """The first thread of every so many, or of the block."""
    extent = frame.number(call.args[0])
    return frame.batch.thread_ids % (-(-extent // frame.run.warp) * frame.run.warp or frame.batch.threads) == 0
