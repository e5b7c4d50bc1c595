"""One lowered program at one shape: what each launch does, and how long that should take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from tilewright.contracts.case import Shape
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.inputs import LazyTensor, make_inputs
from tilewright.contracts.model import Contract
from tilewright.verifier.backends.base import Artifact
from tilewright.verifier.findings import Fault
from tilewright.verifier.host.arguments import compiled_sizes
from tilewright.verifier.ir.nodes import Function, Launch, Loop
from tilewright.verifier.ir.walk import find
from tilewright.verifier.performance.census import census
from tilewright.verifier.performance.estimate import Costs, LaunchEstimate, estimate_launch
from tilewright.verifier.performance.lanes import Memory
from tilewright.verifier.performance.work import BlockWork
from tilewright.verifier.program import Program
from tilewright.verifier.verdict import Resources
from tilewright.verifier.wrappers.program import Joined, Wrapped
from tilewright.verifier.wrappers.steps import View

_MOST_INDICES = 1 << 22
_LEAST_WARP = 32


@dataclass(frozen=True)
class Analysis:
    program: Program
    # For each launch: its source, what the compiler made of it, and what it does.
    launches: list[tuple[Launch, Resources, BlockWork]]

    def estimates(self, costs: Costs | None = None) -> list[LaunchEstimate]:
        return [
            estimate_launch(work, resources, self.program.target, _stages(launch), costs or Costs())
            for launch, resources, work in self.launches
        ]

    def microseconds(self, costs: Costs | None = None) -> float | None:
        """None where the target's peaks are not known."""
        return sum(each.microseconds or 0 for each in self.estimates(costs)) or None

    @property
    def guessed(self) -> bool:
        return any(work.guessed for _, _, work in self.launches)


def analyse(contract: Contract, shape: Shape, program: Program, artifact: Artifact) -> Analysis | None:
    """None for a chip without warps, or for code that cannot be followed. That is never a fault of the kernel's."""
    if program.target.warp < _LEAST_WARP or isinstance(function := artifact.function, Fault):
        return None
    inputs = iter(make_inputs(contract, shape.case(contract.values[0].name)))
    try:
        memories = []
        for each in program.allocations(contract, shape):
            size = math.prod(each.sizes) * getattr(FORMATS.get(each.dtype), "bytes", 4)
            memory = Memory(each.name, "global", size, cache(partial(_indices, next(inputs, None))))
            memories.append((memory, each.sizes))
        launches, works = list[Launch](), list[BlockWork]()
        for traced, compiled, arguments, sizes in _calls(program, function, memories):
            launches += find(traced, Launch)
            with np.errstate(all="ignore"):
                works += census(compiled, arguments, program.target.warp, sizes)
        return Analysis(program, list(zip(launches, artifact.launches, works, strict=True)))
    except (Fault, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return None


def _calls(program: Program, compiled: Function, memories: list[Any]) -> Iterator[tuple[Function, Function, Any, Any]]:
    """Each call of a kernel: as traced, as compiled, its tensors, and the numbers that it is given."""
    if not isinstance(program, Wrapped) or not isinstance(compiled, Joined):
        yield program.function, compiled, memories, {}
        return
    for each in program.calls.values():
        function, given = compiled.parts[each.call.kernel], each.call.arguments
        tensors = [(memories[a.memory][0], a.sizes) if isinstance(a, View) else (None, ()) for a in given]
        scalars = {param: a for param, a in zip(function.params, given, strict=True) if type(a) is int}
        yield each.kernel.function, function, tensors, compiled_sizes(function, each.sizes) | scalars


def _indices(tensor: LazyTensor | None) -> np.ndarray | None:
    """Lengths and offsets decide how much work there is, so those that the kernel is timed on are used."""
    if tensor is None or tensor.dtype not in ("int32", "int64") or math.prod(tensor.shape) > _MOST_INDICES:
        return None
    return tensor.whole().flatten().long().numpy()


def _stages(launch: Launch) -> int:
    return max((loop.stages for loop in find(launch, Loop)), default=0)
