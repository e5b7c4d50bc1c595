"""The simulator's operations that move a float64 value as far as a right port's rounding could.

A draw is a function of the value and the place in the kernel, as rounding is. So threads that agree go on agreeing,
and a window of the inputs meets the same noise as the whole.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from tilewright.contracts.bounds import FEW_OPERATIONS, summation
from tilewright.contracts.dtypes import FLOAT32, FORMATS, SPELLINGS, Format
from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.state import Run
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import joined, split

MOVE, MOVE_TILE, RESTORE_TILE, TIP = "like.move", "like.move_tile", "like.restore_tile", "like.tip"
# How far all the terms of one sum lean the same way. Each sum takes these in an order of its own, one in each draw.
_LEANS = (1.0, -1.0, 0.8, -0.8, 0.6, -0.6)
DRAWS = len(_LEANS)
# The hardware's approximate `exp2`, `rsqrt` and reciprocal are within 2 ulps.
_OPERATION = 4 * FLOAT32.unit
_TF32 = 2.0**-10
_MIXERS = (np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9))


@dataclass
class NoisyRun(Run):
    # Draw 0 has no noise.
    draw: int = 0
    # Of the longest sum that the operator can hold at this shape, however a port divides it.
    terms: int = 1
    # Whether a value that had been rounded to 16 bits was used.
    used_rounded: bool = False
    moved: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)


def _scatter(values: np.ndarray, run: NoisyRun, site: int) -> np.ndarray:
    """Uniform between -1 and 1."""
    bits = (values.view(np.uint64) + np.uint64(site * DRAWS + run.draw)) * _MIXERS[0]
    return ((bits ^ bits >> np.uint64(32)) * _MIXERS[1]).view(np.int64) * 2.0**-63


@cache
def _leans(site: int) -> list[float]:
    return random.Random(site).sample(_LEANS, DRAWS)


def _within(values: np.ndarray, form: Format) -> np.ndarray:
    size = np.abs(values)
    return np.where(size > form.largest, values * np.inf, values * (size >= form.floor))


def _computed(values: np.ndarray, run: NoisyRun, site: int, form: Format) -> np.ndarray:
    return _within(values * (1 + _OPERATION * _scatter(values, run, site)), FLOAT32)


def _near_one(values: np.ndarray, run: NoisyRun, site: int, form: Format) -> np.ndarray:
    """Functions that are usually worked out from numbers near 1 err by the spacing there, however small they are."""
    return values + _OPERATION * np.maximum(np.abs(values), 0.5) * _scatter(values, run, site)


def _term(values: np.ndarray, run: NoisyRun, site: int, form: Format) -> np.ndarray:
    """Half of the worst case for any order, since a kernel usually sums twice: along a loop, then across a tile."""
    share = summation(run.terms) / 2 if form.bytes >= 4 else math.sqrt(run.terms) * form.unit
    return values * (1 + share * (_leans(site)[run.draw - 1] + _scatter(values, run, site)))


def _held(values: np.ndarray, run: NoisyRun, site: int, form: Format) -> np.ndarray:
    """A value that the kernel kept in fewer bits and now uses. An input fits them, and so stays as it is."""
    dtype = numbers.numpy_dtype(form.name)
    if form.bytes == 1:
        # Quantising is what such an operator is for, and no liberty.
        return numbers.convert(_tipped(values, run), dtype).astype(np.float64)
    if (fits := numbers.convert(values, dtype).astype(np.float64) == values).all():
        return values
    run.used_rounded = True
    moved = values + (form.unit * np.abs(values) + form.floor / 2) * _scatter(values, run, 0)
    return np.where(fits, values, np.where(np.abs(moved) > form.largest, moved * np.inf, moved))


def _cut_to_tf32(values: np.ndarray, run: NoisyRun, site: int, form: Format) -> np.ndarray:
    return values * (1 - _TF32 * np.abs(_scatter(values, run, 0))) if run.has_tf32 else values


def _tipped(values: np.ndarray, run: NoisyRun) -> np.ndarray:
    """Before a step, such as a comparison or a floor: up in one draw and down in the next, so both sides are met."""
    reach = FEW_OPERATIONS + (run.terms > 1) * summation(run.terms)
    computed = values.astype(np.float32) != values
    return values + np.abs(values).clip(max=FLOAT32.largest) * computed * ((-1) ** run.draw * reach * bool(run.draw))


_KINDS: dict[str, Callable[[np.ndarray, NoisyRun, int, Format], np.ndarray]] = {
    "computed": _computed,
    "near one": _near_one,
    "term": _term,
    "held": _held,
    "tf32": _cut_to_tf32,
    "step": lambda values, run, site, form: _tipped(values, run),
}


def format_of(dtype: str) -> Format | None:
    return FORMATS.get(SPELLINGS.get(dtype, dtype))


def moved(values: np.ndarray, run: NoisyRun, kind: str, site: int, dtype: str) -> np.ndarray:
    form = format_of(dtype) or FLOAT32
    return _KINDS[kind](values, run, site, form) if run.draw or (kind == "held" and form.bytes == 1) else values


def _moved(values: np.ndarray, frame: Frame, call: Call) -> np.ndarray:
    assert isinstance(frame.run, NoisyRun)
    return moved(values, frame.run, *(each.value for each in call.args[-3:]))


def _as_array(data: Any) -> np.ndarray:
    return np.asarray(data, np.float64)


@operation(MOVE)
def _move(frame: Frame, call: Call) -> Any:
    data, origin = split(frame.evaluate(call.args[0]))
    return joined(np.asarray(_moved(_as_array(data), frame, call))[()], origin)


@operation(TIP)
def _tip(frame: Frame, call: Call) -> Any:
    """One side of a comparison. Equal sides, such as a row's maximum and one of its elements, stay equal."""
    assert isinstance(frame.run, NoisyRun)
    (data, origin), (other, _) = (split(frame.evaluate(each)) for each in call.args)
    return joined(np.where(data == other, data, _tipped(_as_array(data), frame.run))[()], origin)


@operation(MOVE_TILE, kind="together")
def _move_tile(frame: Frame, call: Call) -> None:
    """For the next tile operation alone."""
    assert isinstance(frame.run, NoisyRun)
    memory = frame.env[call.args[0]].storage.words(64).view(np.float64)
    before = memory.copy()
    memory[:] = after = _moved(before, frame, call)
    frame.run.moved.append((memory, before, after))


@operation(RESTORE_TILE, kind="together")
def _restore_tile(frame: Frame, call: Call) -> None:
    """What has been written meanwhile stays."""
    assert isinstance(frame.run, NoisyRun)
    while frame.run.moved:
        memory, before, after = frame.run.moved.pop()
        np.copyto(memory, before, where=memory == after)
