"""What tracing yields, and all that later stages work from."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.contracts.case import Shape
from tilewright.contracts.dtypes import SPELLINGS
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target
from tilewright.verifier.device.messages import Allocation
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Buffer, Call, Expr, Function, Launch, Loop, Statement, Var
from tilewright.verifier.ir.walk import calls, find, walk
from tilewright.verifier.simulator.intervals import Interval, interval
from tilewright.verifier.simulator.run import facts_of

MOST_SCRATCH_BYTES = 16 << 30


@dataclass(eq=False)
class Program:
    function: Function
    # TileLang's own serialised form, for its compiler.
    text: str
    declared_options: dict[str, Any]
    schedule: dict[str, Any]
    target: Target
    # The shapes at which the static checks have passed.
    checked: set[Shape] = field(default_factory=set)

    @property
    def kernels(self) -> Sequence["Program"]:
        """What is compiled on its own. A wrapper may have several."""
        return [self]

    @cached_property
    def pass_options(self) -> dict[str, Any]:
        annotated = [hint.value for hint in self.function.hints if hint.key == "tilelang_pass_configs"]
        inner = {key: getattr(value, "value", value) for options in annotated for key, value in options.items()}
        return inner | self.declared_options

    @property
    def has_wgmma(self) -> bool:
        return self.target.arch == "sm_90a" and not self.pass_options.get("tl.disable_wgmma")

    @cached_property
    def has_atomics(self) -> bool:
        return any("atomic" in call.op for _, call in calls(self.function))

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(json.dumps([self.text, self.pass_options], default=str).encode()).hexdigest()

    @cached_property
    def shared_elements(self) -> int:
        """Enough to tell which of two such programs takes more shared memory."""
        tiles = (buffer for launch in find(self.function, Launch) for buffer in launch.buffers)
        return sum(math.prod(each.static_shape or ()) for each in tiles if each.scope == "shared")

    def variant(self, dtype: str) -> tuple[Any, ...]:
        """Equal for programs that differ only in their sizes: the same algorithm, precisions and schedule."""
        parts: list[Any] = [json.dumps(self.schedule, sort_keys=True)]
        for node in walk(self.function):
            if isinstance(node, Statement):
                parts.append((type(node).__name__, node.place, isinstance(node, Loop) and node.stages > 0))
            elif isinstance(node, Call) and "float" in node.dtype:
                parts.append((node.op, node.dtype.replace(dtype, "")))
        return (*parts, *(touch.buffer.dtype.replace(dtype, "") for touch in touches(self.function)))

    def symbols(self, contract: Contract, shape: Shape) -> dict[Var, int]:
        """The run-time sizes, as a call with the contract's tensors binds them."""
        bound: dict[Var, int] = {}
        for param, operand in zip(self.function.params, contract.operands, strict=False):
            for size, actual in zip(getattr(param, "shape", ()), operand.sizes(shape), strict=False):
                if isinstance(size, Var):
                    bound.setdefault(size, actual)
        return bound

    def grids(self, contract: Contract, shape: Shape) -> list[tuple[int, ...] | None]:
        """Each launch's blocks along its axes, where they follow from the shape."""
        return grids_of(self.function, self.known_at(contract, shape))

    def known_at(self, contract: Contract, shape: Shape) -> dict[Var, Interval]:
        return with_host_values(self.function, known_sizes(self.symbols(contract, shape)))

    def axis_sizes(self, contract: Contract, shape: Shape) -> dict[Any, tuple[str, ...]]:
        """For each tensor parameter, the contract's formula for each of its axes."""
        return {param: each.shape for param, each in zip(self.function.params, contract.operands, strict=False)}

    def allocations(self, contract: Contract, shape: Shape) -> list[Allocation]:
        """The contract's inputs and outputs, then scratch."""
        known = known_sizes(self.symbols(contract, shape))
        buffers = [param for param in self.function.params if isinstance(param, Buffer)]
        return [
            Allocation(
                name=each.name, dtype=SPELLINGS.get(each.dtype, each.dtype), sizes=sizes_of(each, each.shape, known)
            )
            for each in buffers
        ]


def known_sizes(symbols: dict[Var, int]) -> dict[Var, Interval]:
    return {symbol: (np.float64(size), np.float64(size)) for symbol, size in symbols.items()}


def with_host_values(function: Function, known: dict[Var, Interval]) -> dict[Var, Interval]:
    """The run-time sizes, and what the host works out from them."""
    for var, value in facts_of(function).defined.items():
        known[var] = interval(value, known)
    return known


def grids_of(function: Function, known: dict[Var, Interval]) -> list[tuple[int, ...] | None]:
    bounds = ([interval(axis.extent, known) for axis in launch.grid] for launch in find(function, Launch))
    return [tuple(int(low) for low, _ in grid) if all(low == high for low, high in grid) else None for grid in bounds]


def sizes_of(buffer: Buffer, sizes: tuple[Expr, ...], known: dict[Var, Interval]) -> tuple[int, ...]:
    bounds = [interval(size, known) for size in sizes]
    if any(low != high or not 0 <= low < 2**62 for low, high in bounds):
        message = f"The size of `{buffer.name}` does not follow from the contract's dimensions."
        raise Fault("wrong-signature", message, buffer.place)
    return tuple(int(low) for low, _ in bounds)
