"""Simulates one case and judges the outputs: whole where that is cheap, and by windows at real sizes."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.inputs import LazyTensor, make_inputs
from tilewright.contracts.judging import judge
from tilewright.contracts.model import Contract, Operand, Window
from tilewright.contracts.windows import window_around
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer, Function, Launch
from tilewright.verifier.ir.walk import find
from tilewright.verifier.mismatch import in_whole_tensor, wrong_value
from tilewright.verifier.program import Allocation, Program, known_sizes
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.footprint import Box, Footprints
from tilewright.verifier.simulator.memory import WRITTEN, Access, Pointer, Storage
from tilewright.verifier.simulator.run import Tensor, execute, facts_of, first_garbage, host_frame
from tilewright.verifier.simulator.state import Run, Work

SHORT_SECONDS, LONG_SECONDS = 30.0, 120.0
_LONG = 4096
# In the units of `cost`.
_WHOLE_UP_TO, _SAMPLED_UP_TO = 0.25, 6.0
_PROBES = 48


class TooMuchWork(Exception):
    """Even a window of the outputs depends on more blocks than can be simulated."""


@dataclass
class Simulated:
    whole: bool
    work: Work
    # The share of all blocks that ran.
    share: float
    suspicions: list[Fault] = field(default_factory=list)

    @property
    def cost(self) -> float:
        """Roughly seconds on one core, but counted, so that budgets come out the same on every machine."""
        return self.work.steps * 2e-4 + self.work.global_bytes * 3e-9 + self.work.matrix_flops * 5e-11


def expected_cost(contract: Contract, shape: Shape) -> float:
    return contract.elements_at(shape) * 5e-8 * contract.judging_cost + contract.flops_at(shape) * 2e-10


def simulate(
    program: Program, contract: Contract, case: Case, compiled: Function | None = None, windows: int = 1
) -> Simulated:
    """Raises the first fault. With `compiled`, that function runs in place of the program's own."""
    try:
        trial = _Trial(program, contract, case, compiled or program.function, windows)
        run = trial.execute(explain=False)
        trial.judge(run)
    except (Fault, TooMuchWork):
        raise
    except MemoryError:
        raise Fault("timeout", "The simulation ran out of memory.") from None
    except Exception as error:
        raise Fault(
            "unsupported", f"The simulator cannot follow this kernel ({type(error).__name__}: {error})."
        ) from error
    return Simulated(trial.blocks is None, run.work, trial.share, run.suspicions)


def output_bits(program: Program, contract: Contract, case: Case) -> list[bytes]:
    """What the outputs of a small case hold after the simulation, unjudged."""
    trial = _Trial(program, contract, case, program.function, windows=1)
    trial.execute(explain=False)
    return [each.data[: each.bits // 8].tobytes() for _, each in trial.results()]


class _Trial:
    def __init__(self, program: Program, contract: Contract, case: Case, function: Function, windows: int) -> None:
        self.program, self.contract, self.case, self.function = program, contract, case, function
        self.inputs = make_inputs(contract, case)
        self.allocations = program.allocations(contract, case)
        self.windows: list[Window] = [{}]
        self.blocks: dict[Launch, np.ndarray] | None = None
        self.share = 1.0
        self.storages: list[Storage] = []
        if expected_cost(contract, case) > _WHOLE_UP_TO:
            self._sample(windows)

    def _sample(self, count: int) -> None:
        contract, case, traced = self.contract, self.case, self.program.function
        footprints = Footprints(traced, known_sizes(self.program.symbols(contract, case)))
        if footprints.in_sequence:
            outputs = [
                (each, buffer)
                for each, buffer in zip(contract.operands, traced.params, strict=False)
                if each in contract.results
            ]
            self.windows = [window_around(contract, case, point) for point in self._points(footprints, outputs, count)]
            wanted = {buffer.data: [_box(each, case, window) for window in self.windows] for each, buffer in outputs}  # type: ignore[union-attr]
            chosen = footprints.blocks_for(wanted)
            self.share = sum(map(len, chosen.values())) / max(sum(map(math.prod, footprints.grids.values())), 1)
            heaviest = max(
                min(len(ids) * _cluster_size(launch) / max(math.prod(footprints.grids[launch]), 1), 1)
                for launch, ids in chosen.items()
            )
            self.blocks = dict(
                zip(find(self.function, Launch), (chosen[each] for each in footprints.launches), strict=True)
            )
        if expected_cost(contract, case) * (heaviest if footprints.in_sequence else 1) > _SAMPLED_UP_TO:
            raise TooMuchWork

    def _points(self, footprints: Footprints, outputs: list[tuple[Operand, Any]], count: int) -> list[dict[str, int]]:
        """The last corner, random places and the first corner; but before those, any place that no block can write."""
        draw, dims = random.Random(str(self.case)), self.case.dims
        anywhere = [{name: draw.randrange(size) for name, size in dims.items()} for _ in range(_PROBES + count)]
        last, first = {name: size - 1 for name, size in dims.items()}, dict.fromkeys(dims, 0)
        for point in (last, *anywhere[:_PROBES]) if count > 1 else ():
            if not all(
                footprints.may_write(buffer, [point.get(size, 0) for size in each.shape]) for each, buffer in outputs
            ):
                return [point]
        return [last, first, *anywhere][:count] if count > 1 else anywhere[-1:]

    def execute(self, explain: bool) -> Run:
        sampled = self.blocks is not None
        run = Run(
            self.function,
            seconds=LONG_SECONDS if sampled or max(self.case.dims.values()) > _LONG else SHORT_SECONDS,
            guards=not self.program.pass_options.get("tl.disable_safe_memory_legalize"),
            warp=self.program.target.warp,
            has_wgmma=self.program.has_wgmma,
            barriers_order_global=self.program.target.barriers_order_global,
            has_tf32=self.program.target.has_tf32,
            explain=explain,
            choose_blocks=None if self.blocks is None else self.blocks.__getitem__,
        )
        lazy = [*self.inputs, *[None] * len(self.allocations)]
        buffers = [param for param in self.program.function.params if isinstance(param, Buffer)]
        granules = map(facts_of(self.program.function).granule, buffers)
        self.storages = [_storage(*each, sampled) for each in zip(self.allocations, lazy, granules, strict=False)]
        for operand, storage in zip(self.contract.inputs, self.storages, strict=False):
            storage.read_only = not operand.in_place
        arguments = [
            Tensor(
                Pointer(storage, 0, each.dtype),
                each.sizes,
                tuple(math.prod(each.sizes[n + 1 :]) for n in range(len(each.sizes))),
            )
            for storage, each in zip(self.storages, self.allocations, strict=True)
        ]
        execute(host_frame(run, arguments))
        return run

    def results(self) -> list[tuple[Operand, Storage]]:
        return [(each, self.storages[self.contract.operands.index(each)]) for each in self.contract.results]

    def _part(self, operand: Operand, plane: np.ndarray, window: Window) -> np.ndarray:
        sizes = operand.sizes(self.case)
        return plane[: math.prod(sizes)].reshape(sizes)[operand.slices(window)]

    def _states(self, operand: Operand, storage: Storage, window: Window) -> np.ndarray | None:
        if storage.state is None:
            return None
        return self._part(
            operand, storage.state[:: numbers.bits(operand.dtype_at(self.case)) // storage.granule], window
        )

    def judge(self, run: Run) -> None:
        for window in self.windows:
            outputs = []
            for operand, storage in self.results():
                states = self._states(operand, storage, window)
                if states is not None and (fault := first_garbage(run, operand.name, states)):
                    fault.place = fault.place or run.last_store.get(storage) or self.function.place
                    raise in_whole_tensor(fault, operand, window)
                if isinstance(storage.on_demand, _RowsOnDemand):
                    storage.on_demand.make_part(operand.slices(window))
                dtype = operand.dtype_at(self.case)
                raw = np.ascontiguousarray(self._part(operand, storage.words(numbers.bits(dtype)), window))
                outputs.append(torch.from_numpy(raw.view(np.uint8)).view(getattr(torch, dtype)))
            inputs = [
                lazy.for_reference(each, window) for lazy, each in zip(self.inputs, self.contract.inputs, strict=True)
            ]
            if miss := judge(self.contract, self.case, inputs, outputs):
                operand, storage = next(pair for pair in self.results() if pair[0].name == miss.tensor)
                fault = wrong_value(miss, run.last_store.get(storage))
                fault.explain = partial(self._explain, fault, operand, window, miss.index)
                raise in_whole_tensor(fault, operand, window)

    def _explain(
        self,
        fault: Fault,
        operand: Operand,
        window: Window,
        index: tuple[int, ...],
        padding_matters: Callable[[], bool],
    ) -> None:
        """Runs again with padding and overflow tainted, and sees whether either reaches the wrong element."""
        try:
            run = self.execute(explain=True)
        except Fault:
            return
        states = self._states(operand, self.storages[self.contract.operands.index(operand)], window)
        if states is not None and states[index] > WRITTEN and (origin := run.origin(int(states[index]))).place:
            fault.message += f" On its way lies {origin.what}, at line {origin.place.line}."
            fault.place = origin.place if origin.code == "overflow" or padding_matters() else fault.place


def _cluster_size(launch: Launch) -> int:
    """A chosen block brings its whole cluster along."""
    return math.prod(int(getattr(each, "value", each)) for each in launch.options.get("cluster_dims", ()))


def _box(operand: Operand, shape: Shape, window: Window) -> Box:
    spans = (range(size)[part] for size, part in zip(operand.sizes(shape), operand.slices(window), strict=True))
    return tuple((span[0], span[-1]) for span in spans)


def _storage(allocation: Allocation, lazy: LazyTensor | None, granule: int, sparse: bool) -> Storage:
    bits = math.prod(allocation.sizes) * numbers.bits(allocation.dtype)
    storage = Storage(allocation.name, "global", bits, granule, written=lazy is not None, sparse=sparse)
    if lazy is not None:
        if sparse:
            storage.on_demand = _RowsOnDemand(storage, lazy)
        else:
            storage.data[: bits // 8] = numbers.from_torch(lazy.whole())
    return storage


class _RowsOnDemand:
    """Makes the rows of an input when a block first touches them."""

    def __init__(self, storage: Storage, lazy: LazyTensor) -> None:
        self.lazy, self.present = lazy, np.zeros(math.prod(lazy.shape[:-1]), bool)
        self.rows = storage.data[: storage.bits // 8].reshape(len(self.present), -1)

    def __call__(self, access: Access) -> None:
        length = self.rows.shape[1] * 8 // access.width
        at = access.at.folded([axis for axis, (step, _) in access.at.steps.items() if abs(step) >= length])
        low, high = at.reach()
        first, last = (np.ravel(at.base + end) // length for end in (low, high))
        touched = np.concatenate([np.minimum(first + more, last) for more in range(int((last - first).max()) + 1)])
        self._make(touched)

    def make_part(self, slices: tuple[slice, ...]) -> None:
        self._make(np.arange(len(self.present)).reshape(self.lazy.shape[:-1])[slices[:-1]].ravel())

    def _make(self, rows: np.ndarray) -> None:
        if len(missing := np.unique(rows[~self.present[rows]])):
            self.rows[missing] = numbers.from_torch(self.lazy.rows(torch.from_numpy(missing))).reshape(len(missing), -1)
            self.present[missing] = True
