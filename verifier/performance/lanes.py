"""Integers as the threads of a few sampled blocks see them, and what a warp's addresses cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.verifier.ir.nodes import Scope

SECTOR_BYTES, LINE_BYTES = 32, 128
_BANKS, _BANK_BYTES = 32, 4
_IDLE = np.iinfo(np.int64).max


class Lanes(NamedTuple):
    """Broadcasts to (samples, threads). It is `guessed` if it depends on values that only a run would give."""

    values: Any
    guessed: bool = False


UNKNOWN = Lanes(np.int64(0), True)


@dataclass(eq=False)
class Memory:
    name: str
    scope: Scope
    bytes: int = 0
    # The flat contents of an integer input.
    contents: Callable[[], np.ndarray | None] = lambda: None

    @property
    def stays_cached(self) -> bool:
        """In each core's own cache."""
        return self.bytes <= 1 << 16


def _divisor(value: Any) -> Any:
    return np.where(value == 0, 1, value)


RULES: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "FloorDiv": lambda a, b: a // _divisor(b),
    "Div": lambda a, b: (a - np.fmod(a, _divisor(b))) // _divisor(b),
    "FloorMod": lambda a, b: a % _divisor(b),
    "Mod": lambda a, b: np.fmod(a, _divisor(b)),
    "Min": np.minimum,
    "Max": np.maximum,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Select": np.where,
    "tirx.if_then_else": np.where,
    "Cast": lambda value: value,
    "Ramp": lambda base, stride, lanes: base,
    "Broadcast": lambda value, lanes: value,
    "tirx.likely": lambda value: value,
    "tirx.shift_left": np.left_shift,
    "tirx.shift_right": np.right_shift,
    "tirx.bitwise_and": np.bitwise_and,
    "tirx.bitwise_or": np.bitwise_or,
    "tirx.bitwise_xor": np.bitwise_xor,
}


def scattered(index: Lanes) -> Lanes:
    """Stands in for an index that is read from memory: lanes that read one element agree, and others do not."""
    return Lanes(index.values * 2654435761 % 1021, True)


def _first_of_each(units: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(np.where(active, units, _IDLE), -1)
    first = ordered != _IDLE
    first[..., 1:] &= ordered[..., 1:] != ordered[..., :-1]
    return ordered, first


def distinct(addresses: np.ndarray, active: np.ndarray, unit: int) -> np.ndarray:
    """How many aligned pieces of `unit` bytes each warp touches. The last axis is a warp's lanes."""
    return _first_of_each(addresses // unit, active)[1].sum(-1)


def bank_passes(addresses: np.ndarray, active: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The passes that shared memory makes for each warp, and those that it would make with no conflict."""
    unit = min(max(1 << (width - 1).bit_length(), _BANK_BYTES), _BANKS * _BANK_BYTES)
    # Wide accesses are served a part of the warp at a time, and each then covers neighbouring banks.
    slots = _BANKS * _BANK_BYTES // unit
    parts = (*addresses.shape[:-1], -1, slots)
    words, first = _first_of_each((addresses // unit).reshape(parts), active.reshape(parts))
    bins = np.arange(words.size // slots).reshape(*words.shape[:-1], 1) * slots + words % slots
    passes = np.bincount(bins[first], minlength=words.size).reshape(words.shape).max(-1)
    return passes.sum(-1), (passes > 0).sum(-1)
