"""One case of one program on the simulator: its memory, the blocks that must run, and the judgement."""

import math
import random
from collections.abc import Callable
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
from tilewright.verifier.simulator.state import Run

SHORT_SECONDS, LONG_SECONDS, CASE_SECONDS = 30.0, 120.0, 600.0
_LONG = 4096
# In the units of `cost`.
_WHOLE_UP_TO, _SAMPLED_UP_TO = 0.25, 6.0
_PROBES = 48


class TooMuchWork(Exception):
    """Even a window of the outputs depends on more blocks than can be simulated."""


def expected_cost(contract: Contract, shape: Shape) -> float:
    return contract.elements_at(shape) * 5e-8 * contract.judging_cost + contract.flops_at(shape) * 2e-10


class Trial:
    def __init__(self, program: Program, contract: Contract, case: Case, function: Function, windows: int) -> None:
        self.program, self.contract, self.case, self.function = program, contract, case, function
        self.inputs = make_inputs(contract, case)
        self.allocations = program.allocations(contract, case)
        self.windows: list[Window] = [{}]
        self.sampled, self.share = False, 1.0
        self.storages: list[Storage] = []
        if (cost := expected_cost(contract, case)) > _WHOLE_UP_TO and cost * self.sample(windows) > _SAMPLED_UP_TO:
            raise TooMuchWork

    def sample(self, count: int) -> float:
        """Picks windows and the blocks that they need, if it can. Gives the largest share of a launch that runs."""
        contract, case, traced = self.contract, self.case, self.program.function
        footprints = Footprints(traced, known_sizes(self.program.symbols(contract, case)))
        if not footprints.in_sequence:
            return 1.0
        buffers: dict[str, Any] = dict(zip((each.name for each in contract.operands), traced.params, strict=False))
        points = self.points(lambda operand, point: footprints.may_write(buffers[operand.name], point), count)
        self.windows = [window_around(contract, case, point) for point in points]
        wanted = {buffers[each.name].data: [box_of(each, case, w) for w in self.windows] for each in contract.results}
        chosen = footprints.blocks_for(wanted)
        self.sampled = True
        self.share = sum(map(len, chosen.values())) / max(sum(map(math.prod, footprints.grids.values())), 1)
        self._chosen = dict(zip(find(self.function, Launch), map(chosen.get, footprints.launches), strict=True))
        return heaviest_share(footprints, chosen)

    def points(self, may_write: Callable[[Operand, list[int]], bool], count: int) -> list[dict[str, int]]:
        """The last corner, random places and the first corner; but before those, any place that no block can write."""
        draw, dims = random.Random(str(self.case)), self.case.dims
        anywhere = [{name: draw.randrange(size) for name, size in dims.items()} for _ in range(_PROBES + count)]
        last, first = {name: size - 1 for name, size in dims.items()}, dict.fromkeys(dims, 0)
        for point in (last, *anywhere[:_PROBES]) if count > 1 else ():
            if not all(may_write(each, [point.get(size, 0) for size in each.shape]) for each in self.contract.results):
                return [point]
        return [last, first, *anywhere][:count] if count > 1 else anywhere[-1:]

    def execute(self, explain: bool, budget: float = math.inf) -> Run:
        sampled = self.sampled
        run = Run(
            self.function,
            seconds=CASE_SECONDS,
            batch_seconds=LONG_SECONDS if sampled or max(self.case.dims.values()) > _LONG else SHORT_SECONDS,
            budget=budget,
            warp=self.program.target.warp,
            barriers_order_global=self.program.target.barriers_order_global,
            has_tf32=self.program.target.has_tf32,
            explain=explain,
        )
        lazy = [*self.inputs, *[None] * len(self.allocations)]
        layouts = zip(self.allocations, lazy, self.granules(), strict=False)
        self.storages = [_storage(*each, sampled) for each in layouts]
        for operand, storage in zip(self.contract.inputs, self.storages, strict=False):
            storage.read_only = not operand.in_place
        self.perform(run)
        return run

    def granules(self) -> list[int]:
        """For each allocation, the width of the narrowest type that it is seen as."""
        function = self.program.function
        return [facts_of(function).granule(param) for param in function.params if isinstance(param, Buffer)]

    def perform(self, run: Run) -> None:
        configure(run, self.program)
        run.choose_blocks = self._chosen.__getitem__ if self.sampled else None  # type: ignore[assignment]
        arguments = [
            Tensor(
                Pointer(storage, 0, each.dtype),
                each.sizes,
                tuple(math.prod(each.sizes[n + 1 :]) for n in range(len(each.sizes))),
            )
            for storage, each in zip(self.storages, self.allocations, strict=True)
        ]
        execute(host_frame(run, arguments))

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
        for window in self.windows if any(each.bytes(self.case) for each in self.contract.results) else ():
            outputs = []
            for operand, storage in self.results():
                states = self._states(operand, storage, window)
                if states is not None and (fault := first_garbage(run, operand.name, states)):
                    fault.place = fault.place or run.last_store.get(storage) or self.function.place
                    raise in_whole_tensor(fault, operand, window)
                if isinstance(storage.on_demand, RowsOnDemand):
                    storage.on_demand.make_part(operand.slices(window))
                dtype = operand.dtype_at(self.case)
                raw = np.ascontiguousarray(self._part(operand, storage.words(numbers.bits(dtype)), window))
                outputs.append(torch.from_numpy(raw).view(getattr(torch, dtype)))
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
        origin = run.origin(int(states[index])) if states is not None and states[index] > WRITTEN else None
        if origin and origin.place and (origin.code == "overflow" or padding_matters()):
            fault.message += f" On its way lies {origin.what}, at line {origin.place.line}."
            fault.place = origin.place


def configure(run: Run, kernel: Program) -> None:
    """What depends on a kernel's own pass options."""
    run.guards, run.has_wgmma = not kernel.pass_options.get("tl.disable_safe_memory_legalize"), kernel.has_wgmma


def heaviest_share(footprints: Footprints, chosen: dict[Launch, np.ndarray]) -> float:
    shares = (len(ids) * _cluster_size(at) / max(math.prod(footprints.grids[at]), 1) for at, ids in chosen.items())
    return min(max(shares), 1)


def _cluster_size(launch: Launch) -> int:
    """A chosen block brings its whole cluster along."""
    return math.prod(int(getattr(each, "value", each)) for each in launch.options.get("cluster_dims", ()))


def box_of(operand: Operand, shape: Shape, window: Window) -> Box:
    spans = (range(size)[part] for size, part in zip(operand.sizes(shape), operand.slices(window), strict=True))
    return tuple((span[0], span[-1]) for span in spans)


def _storage(allocation: Allocation, lazy: LazyTensor | None, granule: int, sparse: bool) -> Storage:
    bits = math.prod(allocation.sizes) * numbers.bits(allocation.dtype)
    storage = Storage(allocation.name, "global", bits, granule, written=lazy is not None, sparse=sparse)
    if lazy is not None:
        if sparse:
            storage.on_demand = RowsOnDemand(storage, lazy)
        elif bits:
            storage.data[: bits // 8] = numbers.from_torch(lazy.whole())
    return storage


class RowsOnDemand:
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
