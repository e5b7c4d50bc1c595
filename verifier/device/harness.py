"""Calls a binary on tensors that lie between guard bands, and holds what it leaves to the contract."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.contracts.case import Case
from tilewright.contracts.inputs import Table, make_inputs
from tilewright.contracts.judging import as_tuple, exact, judge
from tilewright.contracts.model import Contract, Window
from tilewright.contracts.windows import covering_windows, window_around
from tilewright.verifier.device import hardware, turns
from tilewright.verifier.device.messages import Allocation
from tilewright.verifier.findings import Fault
from tilewright.verifier.mismatch import in_whole_tensor, wrong_value

_GUARD_BYTES = 1 << 16
# All ones is NaN in every float format. The second is a finite number, for code that drops a NaN.
POISONS = (0xFF, 0x5A)
_SAMPLED_WINDOWS = 6
# Windows grow until the reference of one would take about this much of the device's memory.
_REFERENCE_BYTES = 1 << 30


class Guarded:
    def __init__(self, allocation: Allocation, device: str) -> None:
        dtype = getattr(torch, allocation.dtype)
        self.name, size = allocation.name, math.prod(allocation.sizes) * dtype.itemsize
        self._memory = torch.full((size + 2 * _GUARD_BYTES,), POISONS[0], dtype=torch.uint8, device=device)
        self.bytes = self._memory[_GUARD_BYTES : _GUARD_BYTES + size]
        self.tensor = self.bytes.view(dtype).view(allocation.sizes)

    def guards_hold(self) -> bool:
        return all(
            bool((band == POISONS[0]).all()) for band in (self._memory[:_GUARD_BYTES], self._memory[-_GUARD_BYTES:])
        )


class Bench:
    """The inputs of one case on the device, which several binaries may share."""

    def __init__(self, contract: Contract, case: Case, allocations: Sequence[Allocation], device: str) -> None:
        self.contract, self.case, self.device = contract, case, device
        self.inputs = [Guarded(each, device) for each in allocations[: len(contract.inputs)]]
        self._drawn: dict[int, list[torch.Tensor]] = {}
        self.load(0)

    def load(self, draw: int) -> None:
        """Puts values in the same buffers: the case's own for draw 0, and others of the same kind after that."""
        if draw not in self._drawn:
            case = self.case.model_copy(update={"seed": self.case.seed + draw})
            self._drawn[draw] = [lazy.whole(self.device) for lazy in make_inputs(self.contract, case)]
        self._values = self._drawn[draw]
        for guarded, values in zip(self.inputs, self._values, strict=True):
            guarded.tensor.copy_(values)

    def keep_only(self, *draws: int) -> None:
        """Makes these ahead of time, in the memory that the others took."""
        self._drawn, self._values = {}, []
        for draw in draws:
            self.load(draw)

    def current(self, place: int) -> torch.Tensor:
        return self._values[place]

    def check(self, results: Sequence[Guarded], sampled: bool, poison: int) -> None:
        contract, case = self.contract, self.case
        if broken := next((each for each in (*self.inputs, *results) if not each.guards_hold()), None):
            raise Fault("out-of-bounds", f"The kernel wrote outside `{broken.name}`.")
        for operand, guarded, values in zip(contract.inputs, self.inputs, self._values, strict=True):
            if not operand.in_place and not torch.equal(guarded.bytes, values.view(-1).view(torch.uint8)):
                raise Fault("input-changed", f"`{guarded.name}` is an input, and the kernel changed it.")
        if sampled:
            draw = random.Random(str(case))
            points = [{name: draw.randrange(n) for name, n in case.dims.items()} for _ in range(_SAMPLED_WINDOWS)]
            windows = [window_around(contract, case, point) for point in (case.dims, {}, *points)]
        else:
            first, *windows = covering_windows(contract, case)
            taken = hardware.memory_taken(self.device, lambda: self._judge(results, first, poison))
            if windows and taken and (growth := _REFERENCE_BYTES // taken) > 1:
                windows = list(covering_windows(contract, case, growth))
        for window in windows:
            self._judge(results, window, poison)

    def largest_errors(self, results: Sequence[Guarded]) -> tuple[float, float]:
        """Absolute and relative, over the finite values of one window. They are for people, and judge nothing."""
        inputs, outputs = self._parts(results, window_around(self.contract, self.case, {}))
        wanted = as_tuple(self.contract.call(self.contract.reference, self.case, *map(exact, inputs)))
        got, want = (torch.cat([each.double().flatten().cpu() for each in parts]) for parts in (outputs, wanted))
        errors = (got - want).abs()
        return float(errors.nan_to_num(0, 0).max()), float((errors / want.abs()).nan_to_num(0, 0).max())

    def _parts(self, results: Sequence[Guarded], window: Window) -> tuple[list[Any], list[torch.Tensor]]:
        contract = self.contract
        parts = [(each, self._values[place][each.slices(window)]) for place, each in enumerate(contract.inputs)]
        inputs = [Table(part.shape, part.__getitem__) if each.gathered else part for each, part in parts]
        outputs = [result.tensor[each.slices(window)] for each, result in zip(contract.results, results, strict=False)]
        return inputs, outputs

    def _judge(self, results: Sequence[Guarded], window: Window, poison: int) -> None:
        contract = self.contract
        turns.give_way()
        inputs, outputs = self._parts(results, window)
        if miss := judge(contract, self.case, inputs, outputs):
            place, operand = next(pair for pair in enumerate(contract.results) if pair[1].name == miss.tensor)
            fault = wrong_value(miss, None)
            held = outputs[place][miss.index].reshape(1).view(torch.uint8)
            if held.numel() > 1 and bool((held == poison).all()) and not operand.in_place:
                fault.code, fault.message = "unwritten-output", f"Nothing writes this element of `{miss.tensor}`."
            raise in_whole_tensor(fault, operand, window)


class Entrant:
    """One binary, with outputs, scratch and the inputs that it updates all of its own."""

    def __init__(self, bench: Bench, function: Callable[..., Any], allocations: Sequence[Allocation]) -> None:
        self.bench, self._function = bench, function
        inputs, count = bench.contract.inputs, len(bench.contract.outputs)
        self._updated = {at: Guarded(allocations[at], bench.device) for at, each in enumerate(inputs) if each.in_place}
        self._written = [Guarded(each, bench.device) for each in allocations[len(inputs) :]]
        # In the order of the contract's results, then scratch.
        self.results = [*self._written[:count], *self._updated.values(), *self._written[count:]]
        given = [self._updated.get(place, each) for place, each in enumerate(bench.inputs)]
        self._arguments = [each.tensor for each in (*given, *self._written)]

    def poison(self, byte: int) -> None:
        for each in self._written:
            each.bytes.fill_(byte)
        for place, each in self._updated.items():
            each.tensor.copy_(self.bench.current(place))

    def __call__(self) -> None:
        self._function(*self._arguments)

    def check(self, sampled: bool, repeats: int = 0) -> None:
        """Runs on each kind of garbage. A repeat that gives the very same bits needs no second judgement."""
        passed: list[torch.Tensor] = []
        for byte in POISONS:
            outputs = self._outputs_over(byte)
            if not passed or not all(map(torch.equal, passed, outputs)):
                self.bench.check(self.results, sampled, byte)
                passed = [each.clone() for each in outputs]
        for _ in range(repeats):
            for operand, before, now in zip(self.bench.contract.results, passed, self._outputs_over(byte), strict=True):
                if not torch.equal(before, now):
                    message = f"Two calls on the same inputs give different bits in `{operand.name}`, and the kernel "
                    raise Fault("race", message + "has no atomics. Look for a missing barrier, wait or fence.")

    def _outputs_over(self, poison: int) -> list[torch.Tensor]:
        self.poison(poison)
        hardware.finish(self.bench.device, self)
        return [each.bytes for each in self.results[: len(self.bench.contract.results)]]
