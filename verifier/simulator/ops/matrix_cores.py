"""AMD's MFMA instructions, with the register layouts of the CDNA instruction set manuals."""

import re
from functools import cache
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call, split_dtype
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import Address, offset_from, pointer_value
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.matrices import multiply
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import VECTOR, Affine, rearranged

_WAVE, _SIDE = 64, 16


@cache
def _layout(count: int) -> np.ndarray:
    """Each register's place in a matrix of 16 rows. Lane l has `count` neighbours in row l % 16."""
    lane, element = np.arange(_WAVE)[:, None], np.arange(count)[None, :]
    return (lane % _SIDE * (_WAVE // _SIDE * count) + lane // _SIDE * count + element).ravel()


def _registers(frame: Frame, dtype: Any, data: Any, vector: Any) -> tuple[Address, int]:
    """An operand is named by a buffer and by an offset that counts whole vectors."""
    element, count = split_dtype(dtype.value)
    at = Affine.of(Affine.counting(VECTOR, count)).plus(frame.clean(frame.evaluate(vector), "an address"), count)
    return offset_from(frame, pointer_value(frame, data), at, element), count


def _gathered(frame: Frame, address: Address, count: int) -> Any:
    """Each wave's registers as a matrix: (blocks, waves, 1, 1, 1, 16, 4 * count)."""
    threads, order = frame.batch.threads, np.argsort(_layout(count))

    def gather(array: np.ndarray) -> np.ndarray:
        registers = np.broadcast_to(array.reshape(*array.shape[:2], -1), (len(array), threads, count))
        waves = registers.reshape(len(array), threads // _WAVE, -1)[..., order]
        return waves.reshape(len(array), threads // _WAVE, 1, 1, 1, _SIDE, -1)

    return rearranged(load(frame, address), gather)


@operation("tl.tvm_mfma")
def _mfma(frame: Frame, call: Call) -> None:
    """D += A Bᵀ, where a lane holds part of a column of D. So, laid out as the inputs are, it is Dᵀ += B Aᵀ."""
    name = call.args[0].value
    if not re.search(rf"_{_SIDE}x{_SIDE}x\d", name) or frame.batch.threads % _WAVE:
        raise frame.fault("unsupported", f"The MFMA `{name}` is modelled only as 16×16, and in whole waves.")
    a, b, d = (_registers(frame, call.args[3 + n], *call.args[6 + 2 * n : 8 + 2 * n]) for n in range(3))
    turned = rearranged(_gathered(frame, *a), lambda array: array.swapaxes(-1, -2))
    result = multiply(frame, _gathered(frame, *b), turned, _gathered(frame, *d), d[0].dtype)

    def deal(array: np.ndarray) -> np.ndarray:
        registers = array.reshape(*array.shape[:2], -1)[..., _layout(d[1])]
        return registers.reshape(len(array), frame.batch.threads, 1, 1, 1, 1, d[1])

    store(frame, d[0], rearranged(result, deal))
