"""Simulates a wrapper step by step: whole, or as far as windows of the outputs depend on each step."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from tilewright.contracts.model import Operand
from tilewright.contracts.windows import window_around
from tilewright.verifier.findings import Fault
from tilewright.verifier.host.arguments import compiled_sizes
from tilewright.verifier.ir.nodes import Buffer, Launch, split_dtype
from tilewright.verifier.ir.walk import find
from tilewright.verifier.program import known_sizes
from tilewright.verifier.simulator import numbers
from tilewright.verifier.simulator.footprint import Footprints
from tilewright.verifier.simulator.memory import WRITTEN, Pointer
from tilewright.verifier.simulator.run import Tensor, execute, facts_of, host_frame
from tilewright.verifier.simulator.state import Run
from tilewright.verifier.trial import RowsOnDemand, TooMuchWork, Trial, box_of, configure, heaviest_share
from tilewright.verifier.wrappers import regions
from tilewright.verifier.wrappers.assembly import own_view
from tilewright.verifier.wrappers.program import Bound, Joined, Wrapped
from tilewright.verifier.wrappers.regions import Box
from tilewright.verifier.wrappers.steps import Call, Copy, Fill, View, views_of

_MOST_MOVED = 1 << 27


class WrapperTrial(Trial):
    program: Wrapped
    function: Joined
    # Where the outputs are sampled, by step: the blocks of each launch of a call, or the boxes of a fill or a copy.
    _blocks: dict[int, list[np.ndarray]]
    _boxes: dict[int, list[Box]]

    def sample(self, count: int) -> float:
        contract, case, calls = self.contract, self.case, self.program.calls
        footprints = {at: Footprints(each.kernel.function, known_sizes(each.sizes)) for at, each in calls.items()}
        if not all(footprints[at].in_sequence and _can_be_followed(each) for at, each in calls.items()):
            return 1.0
        self.windows = [
            window_around(contract, case, point) for point in self.points(self._may_write(footprints), count)
        ]
        needed: dict[int, dict[tuple[View, Box], None]] = defaultdict(dict)
        for operand in contract.results:
            view = own_view(contract, operand, case)
            needed[view.memory] |= dict.fromkeys((view, box_of(operand, case, window)) for window in self.windows)

        def wanted(view: View) -> list[Box]:
            boxes = (regions.seen_through(box, known, view) for known, box in needed[view.memory])
            return list(dict.fromkeys(box for box in boxes if box is not None))

        self.sampled, self._blocks, self._boxes = True, {}, {}
        heaviest, ran, every = 0.0, 0, 0
        for at, step in reversed(list(enumerate(self.program.steps))):
            if not isinstance(step, Call):
                self._boxes[at] = wanted(step.target)
                if isinstance(step, Copy):
                    needed[step.source.memory] |= dict.fromkeys((step.source, box) for box in self._boxes[at])
                continue
            views = {param.data: view for param, view in calls[at].tensors if isinstance(param, Buffer)}
            chosen = footprints[at].blocks_for({data: wanted(view) for data, view in views.items()})
            for data, reached in footprints[at].read_by(chosen):
                if data in views and (box := regions.clipped(reached, views[data])) is not None:
                    needed[views[data].memory][views[data], box] = None
            self._blocks[at] = [chosen[each] for each in footprints[at].launches]
            heaviest = max(heaviest, heaviest_share(footprints[at], chosen))
            ran, every = (
                ran + sum(map(len, chosen.values())),
                every + sum(map(math.prod, footprints[at].grids.values())),
            )
        self.share = ran / max(every, 1)
        if sum(math.prod(b - a + 1 for a, b in box) for each in self._boxes.values() for box in each) > _MOST_MOVED:
            raise TooMuchWork
        return heaviest

    def _may_write(self, footprints: dict[int, Footprints]) -> Callable[[Operand, list[int]], bool]:
        """Whether a kernel may make an element. One that only a fill makes is worth a look too."""

        def made(view: View, box: Box, end: int) -> bool:
            for at, step in reversed(list(enumerate(self.program.steps[:end]))):
                if isinstance(step, Call):
                    for param, other in self.program.calls[at].tensors:
                        seen = _shared(box, view, other)
                        if seen and footprints[at].may_write(param, [low for low, _ in seen]):  # type: ignore[arg-type]
                            return True
                elif isinstance(step, Copy) and (part := _shared(box, view, step.target)):
                    return made(step.source, part, at)
            return False

        def may_write(operand: Operand, point: list[int]) -> bool:
            view = own_view(self.contract, operand, self.case)
            return made(view, tuple(zip(point, point, strict=True)), len(self.program.steps))

        return may_write

    def granules(self) -> list[int]:
        widths = [numbers.bits(each.dtype) for each in self.allocations]
        widths[len(self.contract.operands) :] = [64] * (len(widths) - len(self.contract.operands))
        for view in (view for step in self.program.steps for view in views_of(step)):
            widths[view.memory] = min(widths[view.memory], 8 * view.item)
        for each in self.program.calls.values():
            for param, view in each.tensors:
                width = facts_of(each.kernel.function).granule(param) if isinstance(param, Buffer) else 8
                widths[view.memory] = min(widths[view.memory], width)
        return widths

    def perform(self, run: Run) -> None:
        for at, step in enumerate(self.program.steps):
            for memory in self.program.frozen if at == self.program.staging else ():
                self.storages[memory].read_only = True
            if isinstance(step, Call):
                self._launch(run, self.program.calls[at], self._blocks[at] if self.sampled else None)
                continue
            for box in self._boxes[at] if self.sampled else [regions.whole(step.target)]:
                if (count := math.prod(high - low + 1 for low, high in box)) > _MOST_MOVED:
                    raise Fault("timeout", f"PyTorch moves {count} elements here, too many to simulate.", step.place)
                run.check_time(step.place)
                self._move(step, box)
                run.work.global_bytes += count * sum(view.item for view in views_of(step))
            # A copy only passes values on, so the line to look at is still the one that made them.
            made = run.last_store.get(self.storages[step.source.memory]) if isinstance(step, Copy) else None
            if at >= self.program.staging:
                run.last_store[self.storages[step.target.memory]] = made or step.place

    def _launch(self, run: Run, bound: Bound, blocks: list[np.ndarray] | None) -> None:
        """One `Run` serves every call, since it knows where each taint began."""
        run.function = function = self.function.parts[bound.call.kernel]
        configure(run, bound.kernel)
        if blocks is not None:
            run.choose_blocks = dict(zip(find(function, Launch), blocks, strict=True)).__getitem__
        host = host_frame(run, list(self._arguments(bound)))
        host.env |= compiled_sizes(function, bound.sizes) | bound.sizes
        execute(host)

    def _arguments(self, bound: Bound) -> Iterator[Any]:
        for param, value in zip(bound.kernel.function.params, bound.call.arguments, strict=True):
            if isinstance(value, View):
                dtype = split_dtype(param.dtype)[0] if isinstance(param, Buffer) else "uint8"
                start = Pointer(self.storages[value.memory], 8 * value.item * value.offset, dtype)
                yield Tensor(start, value.sizes, value.strides)
            else:
                yield value

    def _move(self, step: Fill | Copy, box: Box) -> None:
        target = self.storages[step.target.memory]
        for view in views_of(step):
            # Rows that are made later would overwrite what is written here.
            if isinstance(rows := self.storages[view.memory].on_demand, RowsOnDemand):
                own = own_view(self.contract, self.contract.inputs[view.memory], self.case)
                if (part := regions.seen_through(box, view, own)) is not None:
                    rows.make_part(regions.slices(part))
        marks: Any = None
        if isinstance(step, Fill):
            self._words(step.target, box)[...] = step.word
        else:
            words = torch.from_numpy(self._words(step.source, box).copy())
            if step.source.dtype != step.target.dtype:
                converted = words.view(getattr(torch, step.source.dtype)).to(getattr(torch, step.target.dtype))
                words = converted.view(getattr(torch, f"int{8 * step.target.item}"))
            self._words(step.target, box)[...] = words.numpy()
            if (held := self._marks(step.source, box)) is not None:
                marks = np.where(held.max(-1) > WRITTEN, held.max(-1), held.min(-1))[..., None]
        if target.state is None and marks is not None and (marks != WRITTEN).any():
            target.state = target.plane(np.uint8)
            target.state[:] = WRITTEN
        if (states := self._marks(step.target, box)) is not None:
            states[...] = WRITTEN if marks is None else marks

    def _words(self, view: View, box: Box) -> np.ndarray:
        return _strided(self.storages[view.memory].data, view, view.item, box).view(f"int{8 * view.item}")[..., 0]

    def _marks(self, view: View, box: Box) -> np.ndarray | None:
        """With a last axis for the granules of an element."""
        storage = self.storages[view.memory]
        return None if storage.state is None else _strided(storage.state, view, 8 * view.item // storage.granule, box)


def _shared(box: Box, view: View, other: View) -> Box | None:
    return regions.seen_through(box, view, other) if view.memory == other.memory else None


def _strided(plane: np.ndarray, view: View, each: int, box: Box) -> np.ndarray:
    """A plane with so many bytes for each element, which become a last axis."""
    strides = (*(stride * each for stride in view.strides), 1)
    return np.ndarray((*view.sizes, each), np.uint8, plane, view.offset * each, strides)[regions.slices(box)]


def _can_be_followed(bound: Bound) -> bool:
    """Whether the kernel's indices are those of its arguments: no bare pointers, and nothing packed."""
    return all(
        isinstance(param, Buffer) and numbers.bits(param.dtype) * split_dtype(param.dtype)[1] == 8 * view.item
        for param, view in bound.tensors
    )
