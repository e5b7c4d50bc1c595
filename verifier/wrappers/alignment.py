"""TileLang takes every tensor to start where an allocation does, and widens its accesses on that belief."""

from collections.abc import Iterator
from typing import Any

from tilewright.verifier.backends import backend_for
from tilewright.verifier.backends.base import Artifact
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Buffer, Call, Function, Var, split_dtype
from tilewright.verifier.ir.walk import calls, definitions, expanded, is_const
from tilewright.verifier.simulator import numbers
from tilewright.verifier.wrappers.program import Bound
from tilewright.verifier.wrappers.steps import View

_WIDEST_BYTES, _TMA_BYTES = 32, 16


def misalignment(view: View) -> int:
    return view.offset * view.item % _WIDEST_BYTES if view.elements else 0


def check_alignment(bound: Bound, artifact: Artifact) -> None:
    strict = backend_for(bound.kernel.target).refuses_misaligned_access
    if not strict or not any(misalignment(view) for _, view in bound.tensors):
        return
    if isinstance(function := artifact.function, Fault):
        message = "A view starts inside its tensor, and the compiled code does not show whether the kernel allows that."
        raise Fault("not-shown", f"{message} {function.message}", bound.call.place)
    for param, view in zip(function.params, bound.call.arguments, strict=True):
        if isinstance(view, View) and (off := misalignment(view)):
            data = param.data if isinstance(param, Buffer) else param
            if off % (width := max(_widths(function, data), default=1)):
                message = f"`{param.name}` starts {view.offset * view.item} bytes into its tensor, and the compiled "
                message += f"kernel needs a multiple of {width}. Copy a view whose `data_ptr()` is not one."
                raise Fault("undefined-operation", message, bound.call.place)


def _widths(function: Function, data: Var) -> Iterator[int]:
    """The bytes of each access to that memory."""
    defined = definitions(function)

    def is_it(expression: Any) -> bool:
        return any(node is data for node in expanded(expression, defined))

    for touch in (touch for touch in touches(function) if is_it(touch.buffer.data)):
        ramps = (at for at in touch.starts if isinstance(at, Call) and at.op == "Ramp" and is_const(at.args[1], 1))
        lanes = max((split_dtype(at.dtype)[1] for at in ramps), default=1) * split_dtype(touch.buffer.dtype)[1]
        yield max(lanes * numbers.bits(touch.buffer.dtype) // 8, 1)
    for _, call in calls(function):
        if call.op == "tirx.tvm_call_packed" and is_it(call.args[1:5]):
            yield _TMA_BYTES
