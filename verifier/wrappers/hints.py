"""The next step for a wrapper whose tensors do not fit, where the command may be at fault and not the code."""

from collections.abc import Sequence
from itertools import islice, permutations

from tilewright.contracts.case import Shape
from tilewright.contracts.domain import other_dtype
from tilewright.contracts.model import Contract
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer
from tilewright.verifier.program import Program
from tilewright.verifier.wrappers.assembly import given_view
from tilewright.verifier.wrappers.program import bound_call
from tilewright.verifier.wrappers.steps import Call, Trace

_MOST_ORDERS = 720
_MAIN_DTYPES = ("float16", "bfloat16", "float32", "float64")


def hint_for(trace: Trace, kernels: Sequence[Program], contract: Contract, shape: Shape) -> str | None:
    return _fixed_dtype(kernels, contract, shape) or _other_order(trace, kernels, contract, shape)


def _fixed_dtype(kernels: Sequence[Program], contract: Contract, shape: Shape) -> str | None:
    used = {param.dtype for each in kernels for param in each.function.params if isinstance(param, Buffer)}
    own = next((dtype for dtype in _MAIN_DTYPES if dtype in used), None)
    if not own or shape.dtype in used or not contract.has_dtype:
        return None
    step = f"Say so with --domain dtype={own}." if own in contract.dtypes else other_dtype(contract, own)
    return f"No kernel here takes {shape.dtype}. Is it meant for {own} alone? {step}"


def _other_order(trace: Trace, kernels: Sequence[Program], contract: Contract, shape: Shape) -> str | None:
    """Deals the inputs out to their parameters anew, until the launcher would take every call."""
    views = {each.name: given_view(contract, each, shape)[0] for each in contract.inputs}
    given = {parameter: name for parameter, name in trace.given.items() if name in views}
    calls = [step for step in trace.steps if isinstance(step, Call) and step.kernel < len(kernels)]

    def fits(order: Sequence[str]) -> bool:
        moved: dict[object, object] = {views[old]: views[new] for old, new in zip(given.values(), order, strict=True)}
        try:
            for call in calls:
                arguments = tuple(moved.get(each, each) for each in call.arguments)
                bound_call(call.model_copy(update={"arguments": arguments}), kernels[call.kernel])
        except Fault:
            return False
        return True

    order = next(filter(fits, islice(permutations(given.values()), _MOST_ORDERS)), None)
    if order is None or order == tuple(given.values()):
        return None
    binding = ",".join(f"{parameter}={name}" for parameter, name in zip(given, order, strict=True))
    inputs = ", ".join(map(str, contract.inputs))
    return f"The contract's inputs are {inputs}, in that order. They would fit with --bind '{binding}'."
