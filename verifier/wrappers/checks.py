"""The static stage for a wrapper: each kernel as any other, each call, and what PyTorch is left to do."""

import math

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Launch
from tilewright.verifier.ir.walk import find
from tilewright.verifier.program import grids_of
from tilewright.verifier.static import checks
from tilewright.verifier.wrappers.program import Bound, Wrapped
from tilewright.verifier.wrappers.steps import Call, Copy

# Their runtimes refuse a grid of no blocks. Elsewhere it is a loop that does not run, or nothing is known.
_NEEDS_A_BLOCK = ("cuda", "hip", "cutedsl")


def check(program: Wrapped, contract: Contract, shape: Shape) -> None:
    if shape.shape in program.checked:
        return
    with checks.of_untrusted_ir():
        for kernel in (each for each in program.kernels if not each.checked):
            checks.check_what_is_allowed(kernel, program.target)
            checks.check_structure(kernel.function)
            checks.check_meaning(kernel, program.target)
            kernel.checked.add(shape.shape)
        scratch = sum(program.memories[len(contract.operands) :])
        for each in program.calls.values():
            checks.check_limits(each.kernel.function, each.known, program.target)
            checks.check_scratch(each.kernel.function, each.known, scratch)
            _check_grids(each)
        if all(shape.dims.values()):
            _check_fall_back(program, contract)
    program.checked.add(shape.shape)


def _check_grids(bound: Bound) -> None:
    function = bound.kernel.function
    for launch, grid in zip(find(function, Launch), grids_of(function, bound.known), strict=True):
        if grid and not math.prod(grid) and launch in function.body and bound.kernel.target.backend in _NEEDS_A_BLOCK:
            message = f"This launch has a grid of {list(grid)}, and the driver refuses one of no blocks. "
            raise Fault("target-limit", message + "Return before it when there is nothing to do.", bound.call.place)


def _check_fall_back(program: Wrapped, contract: Contract) -> None:
    """Copies and casts alone can transpose or convert, and that is PyTorch's work and no kernel's."""
    computed: set[int] = set()
    last = {}
    for at, step in enumerate(program.steps):
        if isinstance(step, Call):
            computed |= {view.memory for view in program.calls[at].written()}
            continue
        target = step.target
        if isinstance(step, Copy) and step.source.memory in computed:
            computed.add(target.memory)
        elif target.elements * target.item == program.memories[target.memory]:
            computed.discard(target.memory)
        last[target.memory] = step.place
    for operand in contract.results:
        if (memory := contract.operands.index(operand)) in last and memory not in computed:
            message = f"`{operand.name}` is made by PyTorch's fills and copies alone, and only kernels are verified."
            raise Fault("unsupported", message, last[memory] or program.function.place)
