"""Making predicates, and combining them bit by bit."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.simulator.ascend.simd.registers import (
    BYTES,
    as_predicate,
    chosen,
    counting,
    name_of,
    simd,
    spaced,
    widened,
    words_of,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.scalars import apply, lanes_of
from tilewright.verifier.simulator.values import ranked, rearranged

# Given each lane's number, and how many there are.
_PATTERNS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "PAT_ALL": lambda lane, count: lane < count,
    "PAT_ALLF": lambda lane, count: lane < 0,
    "PAT_H": lambda lane, count: lane < count // 2,
    "PAT_Q": lambda lane, count: lane < count // 4,
    "PAT_M3": lambda lane, count: lane % 3 == 0,
    "PAT_M4": lambda lane, count: lane % 4 == 0,
    **{f"PAT_VL{n}": (lambda lane, count, n=n: lane < n) for n in (1, 2, 3, 4, 8, 16, 32, 64, 128)},
}
_LOGIC = {"pand": np.logical_and, "por": np.logical_or, "pxor": np.logical_xor, "pnot": np.logical_not}


@cache
def _pattern(name: str, count: int) -> np.ndarray:
    return as_predicate(_PATTERNS[name](counting(count), count))


@simd("pset pge")
def _set(frame: Frame, call: Call) -> np.ndarray:
    if (name := words_of(call)[0]) not in _PATTERNS:
        raise frame.fault("compile-error", f"There is no pattern {name}. These are: {', '.join(_PATTERNS)}.")
    return _pattern(name, BYTES * 8 // frame.number(call.args[0]))


@simd("update_mask")
def _first_lanes(frame: Frame, call: Call) -> Any:
    """The count is unsigned, so a negative one turns every lane on."""
    count = ranked(frame.clean(frame.evaluate(call.args[0]), "a predicate")).astype(np.uint32)
    return as_predicate(counting(BYTES * 8 // frame.number(call.args[1])) < count)


@simd(" ".join(_LOGIC))
def _combine(frame: Frame, call: Call) -> Any:
    *sides, mask = (lanes_of(frame, arg) for arg in call.args)
    return chosen(mask, apply(frame, _LOGIC[name_of(call)], sides, ["bool"] * len(sides), "bool"), False)


@simd("psel")
def _select(frame: Frame, call: Call) -> Any:
    yes, no, mask = (lanes_of(frame, arg) for arg in call.args)
    return chosen(mask, yes, no)


@simd("ppack punpack")
def _repack(frame: Frame, call: Call) -> Any:
    bits, first = lanes_of(frame, call.args[0]), BYTES // 2 * ("HIGHER" in words_of(call))
    if name_of(call) == "ppack":
        return widened(rearranged(bits, lambda array: array[..., ::2]), BYTES, first)
    return rearranged(bits, lambda array: spaced(array[..., first : first + BYTES // 2], 2))
