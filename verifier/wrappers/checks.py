"""The static stage for a wrapper: each kernel as any other, each call, and what PyTorch is left to do."""

import math

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.verifier.backends import backend_for
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Launch
from tilewright.verifier.ir.walk import find
from tilewright.verifier.program import grids_of
from tilewright.verifier.simulator.run import facts_of
from tilewright.verifier.static import checks
from tilewright.verifier.wrappers.program import Bound, Wrapped
from tilewright.verifier.wrappers.steps import Call, Copy, Step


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
    function, strict = bound.kernel.function, backend_for(bound.kernel.target).refuses_empty_grid
    for launch, grid in zip(find(function, Launch), grids_of(function, bound.known), strict=True):
        if strict and grid and not math.prod(grid) and launch in function.body:
            message = f"This launch has a grid of {list(grid)}, and the driver refuses one of no blocks. "
            raise Fault("target-limit", message + "Return before it when there is nothing to do.", bound.call.place)


def _check_fall_back(program: Wrapped, contract: Contract) -> None:
    """Copies and casts alone can transpose or convert, and that is PyTorch's work and no kernel's."""
    inputs = {*range(len(contract.inputs)), *(step.target.memory for step in program.steps[: program.staging])}  # type: ignore[union-attr]
    # The memories that kernels wrote; and the last step of PyTorch's that filled one, or put an input's values in it.
    computed, filled, copied = set[int](), dict[int, Step](), dict[int, Step]()
    for at, step in list(enumerate(program.steps))[program.staging :]:
        if isinstance(step, Call):
            bound = program.calls[at]
            computed |= (written := {view.memory for view in bound.written()})
            read = {touch.buffer.data for touch in facts_of(bound.kernel.function).touches if touch.reads}
            # A kernel may update what was copied, as when it adds to a residual.
            for memory in written & {view.memory for p, view in bound.tensors if getattr(p, "data", p) in read}:
                copied.pop(memory, None)
            continue
        memory, source = step.target.memory, step.source.memory if isinstance(step, Copy) else None
        from_kernel, from_input = source in computed, source in copied or source in inputs - computed
        if step.target.elements * step.target.item == program.memories[memory]:
            computed.discard(memory)
            copied.pop(memory, None)
        computed |= {memory} if from_kernel else set()
        filled[memory] = step
        if from_input:
            copied[memory] = copied.get(source, step) if source is not None else step
    for operand in contract.results:
        memory = contract.operands.index(operand)
        if made := copied.get(memory) or (memory not in computed and filled.get(memory)):
            message = f"`{operand.name}`, or a part of it, is made by PyTorch's fills and copies alone, "
            raise Fault("unsupported", message + "and only kernels are verified.", made.place or program.function.place)
