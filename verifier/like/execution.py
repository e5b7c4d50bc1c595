"""A widened program at one shape, as plain data, and one run of it on the simulator."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer, Function, Var, split_dtype
from tilewright.verifier.like import noise
from tilewright.verifier.like.widening import is_float
from tilewright.verifier.program import Program
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.memory import Pointer, Storage
from tilewright.verifier.simulator.run import Tensor, execute, facts_of, host_frame
from tilewright.verifier.wrappers import steps
from tilewright.verifier.wrappers.program import Wrapped

_SECONDS = 120.0


class Part(NamedTuple):
    """A view of a memory, with the dtype that the wrapper gave it."""

    memory: int
    dtype: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass
class _Launch:
    function: Function
    arguments: list[Any]
    sizes: dict[Var, int]
    guards: bool


@dataclass
class _Move:
    target: Part
    # A number, for a fill.
    source: Part | np.ndarray


@dataclass
class Widened:
    # The bytes of each, in which a float takes 8.
    memories: list[int]
    granules: list[int]
    steps: list[_Launch | _Move]
    inputs: list[Part]
    results: list[Part]
    terms: int
    warp: int
    has_tf32: bool

    def run(self, inputs: Sequence[np.ndarray], draw: int) -> tuple[list[np.ndarray], noise.NoisyRun]:
        pairs = zip(self.memories, self.granules, strict=True)
        storages = [Storage("a tensor", "global", 8 * size, granule, written=True) for size, granule in pairs]

        def array(part: Part) -> np.ndarray:
            dtype = _kept_as(part.dtype)
            strides = tuple(each * dtype.itemsize for each in part.strides)
            return np.ndarray(part.sizes, dtype, storages[part.memory].data, part.offset * dtype.itemsize, strides)

        for part, values in zip(self.inputs, inputs, strict=True):
            array(part)[...] = values
        first = next(step.function for step in self.steps if isinstance(step, _Launch))
        run = noise.NoisyRun(first, _SECONDS, self.warp, has_tf32=self.has_tf32, draw=draw, terms=self.terms)
        for step in self.steps:
            if isinstance(step, _Move):
                array(step.target)[...] = _moved(step, array, run)
                continue
            run.function, run.guards = step.function, step.guards
            host = host_frame(run, list(_arguments(step, storages)))
            host.env |= step.sizes
            execute(host)
        return [array(part) for part in self.results], run


def _kept_as(dtype: str) -> np.dtype:
    return np.dtype(np.float64) if is_float(dtype) else numbers.numpy_dtype(dtype)


def _moved(step: _Move, array: Callable[[Part], np.ndarray], run: noise.NoisyRun) -> np.ndarray:
    if not isinstance(step.source, Part):
        return step.source
    values, source = array(step.source).copy(), step.source.dtype
    with np.errstate(all="ignore"):
        if is_float(source) and source != step.target.dtype:
            values = noise.moved(values, run, "held", 0, source) if numbers.bits(source) < 32 else values
            values = values if is_float(step.target.dtype) else noise.moved(values, run, "step", 0, source)
        return numbers.convert(values, _kept_as(step.target.dtype))


def _arguments(step: _Launch, storages: list[Storage]) -> Iterator[Any]:
    for param, value in zip(step.function.params, step.arguments, strict=True):
        if isinstance(value, Part):
            dtype = split_dtype(param.dtype)[0] if isinstance(param, Buffer) else "uint8"
            start = 8 * _kept_as(value.dtype).itemsize * value.offset
            yield Tensor(Pointer(storages[value.memory], start, dtype), value.sizes, value.strides)
        else:
            yield value


def widened_at(program: Program, contract: Contract, shape: Shape, widen: Callable[[Program], Function]) -> Widened:
    allocations = program.allocations(contract, shape)
    whole = [_part(steps.View.whole(at, each.dtype, each.sizes)) for at, each in enumerate(allocations)]
    if isinstance(program, Wrapped):
        actions = [_action(program, at, widen) for at in range(len(program.steps))]
    else:
        actions = [_launch(program, whole, {}, widen)]
    if not any(isinstance(each, _Launch) for each in actions):
        raise Fault("unsupported", "It launches no kernel.")
    dtypes: dict[int, set[str]] = defaultdict(set)
    granules = [64] * len(allocations)
    for action in actions:
        for param, part in _parts(action):
            dtypes[part.memory].add(part.dtype)
            if isinstance(action, _Launch):
                if is_float(part.dtype) != is_float(param.dtype):
                    raise Fault("unsupported", f"`{param.name}` is not taken as the {part.dtype} that it is given.")
                width = facts_of(action.function).granule(param) if isinstance(param, Buffer) else 8
                granules[part.memory] = min(granules[part.memory], width)
    memories = []
    for at, each in enumerate(allocations):
        seen = dtypes[at] | ({each.dtype} if at < len(contract.operands) else set())
        if len(seen) > 1 and any(map(is_float, seen)):
            raise Fault("unsupported", f"`{each.name}` is seen as both {' and '.join(sorted(seen))}.")
        size, dtype = math.prod(each.sizes) * steps.ITEM_BYTES[each.dtype], min(seen, default="uint8")
        memories.append(size // steps.ITEM_BYTES[dtype] * 8 if is_float(dtype) else size)
    results = [whole[contract.operands.index(each)] for each in contract.results]
    inputs, target = whole[: len(contract.inputs)], program.target
    return Widened(memories, granules, actions, inputs, results, _terms(contract, shape), target.warp, target.has_tf32)


def _part(view: steps.View) -> Part:
    return Part(view.memory, view.dtype, view.sizes, view.strides, view.offset)


def _parts(action: _Launch | _Move) -> list[tuple[Any, Part]]:
    if isinstance(action, _Move):
        return [(None, each) for each in (action.target, action.source) if isinstance(each, Part)]
    return [
        (param, each)
        for param, each in zip(action.function.params, action.arguments, strict=True)
        if isinstance(each, Part)
    ]


def _launch(
    kernel: Program, arguments: list[Any], sizes: dict[Var, int], widen: Callable[[Program], Function]
) -> _Launch:
    return _Launch(widen(kernel), arguments, sizes, not kernel.pass_options.get("tl.disable_safe_memory_legalize"))


def _action(program: Wrapped, at: int, widen: Callable[[Program], Function]) -> _Launch | _Move:
    step = program.steps[at]
    if isinstance(step, steps.Copy):
        return _Move(_part(step.target), _part(step.source))
    if isinstance(step, steps.Fill):
        number = np.array(step.word, f"int{8 * step.target.item}").view(numbers.numpy_dtype(step.target.dtype))
        return _Move(_part(step.target), number.astype(_kept_as(step.target.dtype)))
    arguments = [_part(each) if isinstance(each, steps.View) else each for each in step.arguments]
    return _launch(program.calls[at].kernel, arguments, program.calls[at].sizes, widen)


def _terms(contract: Contract, shape: Shape) -> int:
    """The longest axis along which results depend on each other, or as many inputs as there are to one result."""
    alone = shape.model_copy(update={"dims": shape.dims | {dim.name: 1 for dim in contract.dims if dim.window}})
    inputs, results = ([each.sizes(alone) for each in side] for side in (contract.inputs, contract.results))
    return max(
        *(max(sizes) for sizes in inputs), max(map(math.prod, inputs)) // max(min(map(math.prod, results)), 1), 1
    )
