"""Finds the serial loops whose iterations can run side by side: those that walk over a thread's own registers."""

import itertools
import math

import numpy as np

from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Bind, Call, Const, If, Loop, Statement, Store, Var, split_dtype
from tilewright.verifier.ir.walk import find
from tilewright.verifier.simulator.intervals import Interval, interval

_MOST_ITERATIONS = 1024
# Operations that involve other threads, or whose order matters.
_NOT_PURE = ("shfl", "warp", "atomic", "extern", "sync", "ballot", "activemask", "access_ptr", "address_of", "rng_")


def is_pure(loop: Loop) -> bool:
    return not any(word in call.op for call in find(loop, Call) for word in _NOT_PURE)


def independent(loop: Loop) -> bool:
    """Whether the loop writes only registers, and no two of its iterations touch one that either writes."""
    nest, used = find(loop, Loop), touches(loop)
    if not all(isinstance(each, Loop | Store | Bind | If) for each in find(loop, Statement)):
        return False
    if not all(isinstance(bound, Const) for each in nest for bound in (each.axis.start, each.axis.extent)):
        return False
    spans = [np.arange(each.axis.extent.value) + each.axis.start.value for each in nest]  # type: ignore[union-attr]
    if not 1 < len(spans[0]) <= math.prod(map(len, spans)) <= _MOST_ITERATIONS:
        return False
    if not is_pure(loop):
        return False
    grids = [grid.ravel().astype(float) for grid in np.meshgrid(*spans, indexing="ij")]
    known: dict[Var, Interval] = {each.axis.var: (grid, grid) for each, grid in zip(nest, grids, strict=True)}
    for bind in find(loop, Bind):
        known[bind.var] = interval(bind.value, known)
    for data in {touch.buffer.data for touch in used if touch.writes}:
        mine = [touch for touch in used if touch.buffer.data is data]
        kinds = {(touch.buffer.scope, touch.buffer.dtype, touch.buffer.static_shape) for touch in mine}
        if len(kinds) > 1 or mine[0].buffer.scope != "thread" or split_dtype(mine[0].buffer.dtype)[1] > 1:
            return False
        owners: dict[tuple[int, ...], float] = {}
        for touch in mine:
            bounds = np.broadcast_arrays(grids[0], *(end for index in touch.starts for end in interval(index, known)))
            if not all(np.isfinite(end).all() and end.min() >= 0 for end in bounds[1:]):
                return False
            for turn, *ends in np.unique(np.stack(bounds, 1), axis=0).astype(int).tolist():
                boxes = (range(low, high + 1) for low, high in zip(ends[::2], ends[1::2], strict=True))
                if (
                    math.prod(high - low + 1 for low, high in zip(ends[::2], ends[1::2], strict=True))
                    > _MOST_ITERATIONS
                ):
                    return False
                if any(owners.setdefault(element, turn) != turn for element in itertools.product(*boxes)):
                    return False
    return True
