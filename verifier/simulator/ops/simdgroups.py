"""Metal's 8×8 matrices. Apple does not say which lane holds which element, so right code cannot tell ours from its."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.simulator.accesses import load, store
from tilewright.verifier.simulator.addresses import Address, offset_from, pointer_value
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.ops.matrices import multiply
from tilewright.verifier.simulator.table import operation
from tilewright.verifier.simulator.values import VECTOR, Affine, on_axis, rearranged

_LANES, _SIDE, _HELD = 32, 8, 2


def _registers(frame: Frame, matrix: Sequence[Any]) -> Address:
    """Each lane holds two neighbours, in row-major order."""
    data, index = matrix
    start = Affine.of(Affine.counting(VECTOR, _HELD)).plus(frame.evaluate(index), _HELD)
    return offset_from(frame, pointer_value(frame, data), start)


def _memory(frame: Frame, call: Call) -> Address:
    pointer, stride, rows, columns, transposed = call.args[2:]
    if (frame.number(rows), frame.number(columns)) != (_SIDE, _SIDE) or frame.batch.threads % _LANES:
        raise frame.fault("unsupported", "Only 8×8 matrices in whole SIMD groups are modelled.")
    place = divmod(frame.batch.thread_ids % _LANES * _HELD + on_axis(np.arange(_HELD), VECTOR), _SIDE)
    row, column = place[::-1] if frame.number(transposed) else place
    return offset_from(frame, pointer_value(frame, pointer), row * frame.number(stride) + column)


@operation("tirx.make_filled_simdgroup_matrix")
def _fill(frame: Frame, call: Call) -> None:
    store(frame, _registers(frame, call.args[:2]), frame.evaluate(call.args[2]))


@operation("tirx.simdgroup_load")
def _load(frame: Frame, call: Call) -> None:
    store(frame, _registers(frame, call.args[:2]), load(frame, _memory(frame, call)))


@operation("tirx.simdgroup_store")
def _store(frame: Frame, call: Call) -> None:
    store(frame, _memory(frame, call), load(frame, _registers(frame, call.args[:2])))


@operation("tirx.simdgroup_multiply_accumulate")
def _multiply(frame: Frame, call: Call) -> None:
    result, *operands = (_registers(frame, call.args[at : at + 2]) for at in range(0, 8, 2))

    def as_matrices(array: np.ndarray) -> np.ndarray:
        held = np.broadcast_to(array, (len(array), frame.batch.threads, 1, 1, 1, 1, _HELD))
        return held.reshape(len(array), -1, 1, 1, 1, _SIDE, _SIDE)

    a, b, total = (rearranged(load(frame, each), as_matrices) for each in operands)
    product = multiply(frame, a, b, total, result.dtype)
    store(frame, result, rearranged(product, lambda array: array.reshape(len(array), -1, 1, 1, 1, 1, _HELD)))
