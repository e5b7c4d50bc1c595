"""A wrapper at one shape, as a program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.verifier.device.messages import Allocation
from tilewright.verifier.findings import Fault
from tilewright.verifier.host.arguments import Binding
from tilewright.verifier.ir.nodes import Buffer, Function, Place, Var
from tilewright.verifier.program import Program, grids_of, known_sizes, with_host_values
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.intervals import Interval
from tilewright.verifier.simulator.run import facts_of
from tilewright.verifier.wrappers.steps import Call, Step, Trace, View, views_of


@dataclass(eq=False)
class Joined(Function):
    """Several kernels side by side, for whatever looks through all of a program. It is never run as one."""

    parts: Sequence[Function] = ()

    @staticmethod
    def of(parts: Sequence[Function], place: Place | None) -> "Joined":
        fields: dict[str, Any] = {name: sum((getattr(part, name) for part in parts), ()) for name in _JOINED}
        return Joined("wrapper", place=place, parts=parts, **fields)


_JOINED = ("params", "buffers", "body", "hints")


@dataclass(eq=False)
class Bound:
    """One call of a kernel, with the run-time sizes that TileLang's launcher would take from its arguments."""

    call: Call
    kernel: Program
    sizes: dict[Var, int]

    @property
    def tensors(self) -> Iterator[tuple[Buffer | Var, View]]:
        pairs = zip(self.kernel.function.params, self.call.arguments, strict=True)
        return ((param, value) for param, value in pairs if isinstance(value, View))

    @property
    def known(self) -> dict[Var, Interval]:
        return with_host_values(self.kernel.function, known_sizes(self.sizes))

    def written(self) -> list[View]:
        """A bare pointer may be."""
        changed = facts_of(self.kernel.function).written
        return [view for param, view in self.tensors if isinstance(param, Var) or param.data in changed]


@dataclass(eq=False, kw_only=True)
class Wrapped(Program):
    """`function` joins the kernels, and `text` is the whole trace."""

    trace: Trace
    launched: Sequence[Program]
    steps: Sequence[Step]
    # The bytes of each: the contract's inputs, its outputs, then scratch.
    memories: Sequence[int]
    # After so many steps, these memories hold the inputs that they are named for, and may not be written.
    staging: int = 0
    frozen: dict[int, str] = field(default_factory=dict)

    @property
    def kernels(self) -> Sequence[Program]:
        return self.launched

    @cached_property
    def calls(self) -> dict[int, Bound]:
        """By the number of the step."""
        steps = ((at, step) for at, step in enumerate(self.steps) if isinstance(step, Call))
        return {at: bound_call(step, self.launched[step.kernel]) for at, step in steps}

    def variant(self, dtype: str) -> tuple[Any, ...]:
        options = (sorted(each.pass_options.items()) for each in self.launched)
        steps = dict.fromkeys((step.kind, step.place, *_precision(step, dtype)) for step in self.steps)
        # The simulator holds asynchronous copies to their alignment, in compiled code.
        aligned = all(view.offset * view.item % 16 == 0 for each in self.calls.values() for _, view in each.tensors)
        return (*super().variant(dtype), *steps, *map(str, options), aligned)

    def grids(self, contract: Contract, shape: Shape) -> list[tuple[int, ...] | None]:
        return [grid for each in self.calls.values() for grid in grids_of(each.kernel.function, each.known)]

    def allocations(self, contract: Contract, shape: Shape) -> list[Allocation]:
        names = {view.memory: param.name for each in self.calls.values() for param, view in each.tensors} | self.frozen
        own = [Allocation(name=o.name, dtype=o.dtype_at(shape), sizes=o.sizes(shape)) for o in contract.operands]
        scratch = list(enumerate(self.memories))[len(own) :]
        return own + [Allocation(name=names.get(at, "a copy"), dtype="uint8", sizes=(size,)) for at, size in scratch]

    def axis_sizes(self, contract: Contract, shape: Shape) -> dict[Any, tuple[str, ...]]:
        """A view does not say which dimension an axis is, so any of the same size may be."""
        formulas: dict[int, list[str]] = {}
        for operand in contract.operands:
            for written, size in zip(operand.shape, operand.sizes(shape), strict=True):
                formulas.setdefault(size, []).append(written)
        found = {}
        for param, view in (pair for each in self.calls.values() for pair in each.tensors):
            own = contract.operands[view.memory : view.memory + 1]
            if own and view.sizes == own[0].sizes(shape) and view.is_contiguous:
                found[param] = own[0].shape
            else:
                found[param] = tuple(" + ".join(formulas.get(size, ["0"])) for size in view.sizes)
        return found


def _precision(step: Step, dtype: str) -> list[Any]:
    """A call's dtypes are its kernel's. A fill's number may follow from the sizes, so only whether it is 0 counts."""
    dtypes = [] if isinstance(step, Call) else [view.dtype.replace(dtype, "") for view in views_of(step)]
    return [*dtypes, bool(getattr(step, "word", 0))]


def bound_call(call: Call, kernel: Program) -> Bound:
    function = kernel.function
    dtypes = [
        getattr(torch, numbers.numpy_dtype(each.dtype).name, None) if isinstance(each, Buffer) else None
        for each in function.params
    ]
    try:
        binding = Binding(function, dtypes, (), list(map(_without_values, call.arguments)), on="meta")
    except (RuntimeError, ValueError) as error:
        raise Fault("wrong-signature", f"TileLang would refuse this call: {error}.", call.place) from None
    return Bound(call, kernel, dict(binding.sizes))


def _without_values(argument: Any) -> Any:
    if not isinstance(argument, View):
        return argument
    return torch.empty_strided(argument.sizes, argument.strides, dtype=getattr(torch, argument.dtype), device="meta")
