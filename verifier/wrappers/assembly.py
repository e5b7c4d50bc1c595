"""Checks a trace, which is untrusted, and arranges it as every program is: inputs, then outputs, then scratch."""

import math
from collections.abc import Callable
from typing import Any

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract, Operand
from tilewright.verifier.findings import Fault
from tilewright.verifier.wrappers import regions
from tilewright.verifier.wrappers.steps import Call, Copy, Fill, Step, Trace, View, views_of


def own_view(contract: Contract, operand: Operand, shape: Shape) -> View:
    """An operand in the memory that the verifier fills or judges."""
    return View.whole(contract.operands.index(operand), operand.dtype_at(shape), operand.sizes(shape))


def given_view(contract: Contract, operand: Operand, shape: Shape) -> tuple[View, int]:
    """An input as the wrapper gets it, and how many elements its memory has."""
    view = own_view(contract, operand, shape)
    sizes, strides, count = view.sizes, view.strides, view.elements
    if shape.layout is None or operand.name not in contract.views or not sizes:
        return view, count
    if shape.layout == "offset":
        offset = strides[0] if len(sizes) > 1 else count
        return view.model_copy(update={"offset": offset}), count + 2 * offset
    if shape.layout != "transposed":
        place = contract.views.index(operand.name)
        times = {"sliced": 3, "first": 0 if place else 3, "others": place and 2 + place}[shape.layout]
        wider = (*(times * stride for stride in strides[:-1]), 1)
        return (
            (view.model_copy(update={"strides": wider, "offset": sizes[-1]}), times * count) if times else (view, count)
        )
    if len(sizes) == 1:
        return view.model_copy(update={"strides": (2,)}), 2 * count
    return view.model_copy(update={"strides": (*strides[:-2], 1, sizes[-2])}), count


class Assembly:
    """An input that is a view is first copied into place, with garbage between its elements, and an output that is
    one is copied out at the end. So the stages that fill inputs and judge outputs need know nothing of views.
    """

    def __init__(self, trace: Trace, contract: Contract, shape: Shape) -> None:
        self._trace, self._contract = trace, contract
        inputs = [given_view(contract, each, shape) for each in contract.inputs]
        self._sizes = [*(count * view.item for view, count in inputs), *trace.memories[len(inputs) :]]
        if len(trace.outputs) != len(contract.outputs):
            raise _malformed("another number of outputs")
        for step in trace.steps:
            self._check(step)
        own = [own_view(contract, each, shape) for each in contract.operands]
        self.memories = [view.end for view in own]
        self._numbers = {
            view.memory: view.memory for view, count in inputs if (view, count) == (own[view.memory], view.elements)
        }
        leaving = [
            self._output(*each) for each in zip(contract.outputs, own[len(inputs) :], trace.outputs, strict=True)
        ]
        staged = [(own[view.memory], view) for view, _ in inputs if view.memory not in self._numbers]
        self.steps: list[Step] = [Copy(target=self._moved(view), source=mine) for mine, view in staged]
        # Those that stand for inputs, and may not be written once the staging steps have run.
        self.staging, self.frozen = (
            len(staged),
            {self._numbers[at]: each.name for at, each in enumerate(contract.inputs) if not each.in_place},
        )
        self.steps += [_with_views(step, self._moved) for step in trace.steps]
        back = [(mine, view) for mine, view in staged if contract.inputs[mine.memory].in_place]
        for mine, view in (*filter(None, leaving), *back):
            self.steps.append(Copy(target=mine, source=self._moved(view), place=trace.place))

    def _check(self, step: Step) -> None:
        for view in views_of(step):
            self._check_view(view, step)
        if isinstance(step, Call):
            if step.kernel >= len(self._trace.kernels):
                raise _malformed("a call of no kernel")
            return
        if not step.target.is_nested or not step.target.elements:
            raise Fault("unsupported", "PyTorch writes to a view whose elements may overlap.", step.place)
        if isinstance(step, Copy) and step.source.sizes != step.target.sizes:
            raise _malformed("a copy between two shapes")
        if isinstance(step, Copy) and step.source.memory == step.target.memory and step.source != step.target:
            _refuse_overlap(step)
        if isinstance(step, Fill) and not -(half := 1 << 8 * step.target.item - 1) <= step.word < half:
            raise _malformed("a fill that its dtype cannot hold")
        inputs = self._contract.inputs
        if step.target.memory < len(inputs) and not inputs[step.target.memory].in_place:
            message = f"`{inputs[step.target.memory].name}` is an input, and the wrapper writes to it."
            raise Fault("input-changed", message, step.place)

    def _check_view(self, view: View, step: Step | Trace) -> None:
        if view.memory >= len(self._sizes) or len(view.sizes) != len(view.strides) or math.prod(view.sizes) >> 40:
            raise _malformed("a view of no memory")
        if view.end > self._sizes[view.memory]:
            message = f"A view reaches byte {view.end} of a tensor that has {self._sizes[view.memory]}."
            raise Fault("out-of-bounds", message, step.place)

    def _output(self, operand: Operand, mine: View, view: View | None) -> tuple[View, View] | None:
        """The copy that it needs, if it is not the whole of a memory that can be the verifier's own."""
        trace, inputs, name = self._trace, self._contract.inputs, operand.name
        called = f"It was called as {' and then '.join(trace.calls)}."
        if view is None:
            message = f"The wrapper returns no tensor on the device for `{name}`. {called} If it takes the output as "
            raise Fault("wrong-signature", f"{message}an argument, say --bind 'PARAMETER={name}'.", trace.place)
        self._check_view(view, trace)
        if (view.sizes, view.dtype) != (mine.sizes, mine.dtype):
            message = f"The wrapper gives {view.dtype}{list(view.sizes)} for `{name}`, which is {mine.dtype}"
            message += f"{list(mine.sizes)}. {called}"
            message += "".join(f" To take another tensor, say --bind '{name}={each}'." for each in trace.spare[:1])
            raise Fault("wrong-signature", message, trace.place)
        if not view.elements:
            return None
        if view.memory < len(inputs):
            message = f"`{name}` shares its memory with the input `{inputs[view.memory].name}`, and is to be its own."
            raise Fault("wrong-signature", message, trace.place)
        if (
            view.memory in self._numbers
            or not view.is_contiguous
            or view.offset
            or self._sizes[view.memory] != mine.end
        ):
            return mine, view
        self._numbers[view.memory] = mine.memory
        return None

    def _moved(self, view: View) -> View:
        if view.memory not in self._numbers:
            self._numbers[view.memory] = len(self.memories)
            self.memories.append(self._sizes[view.memory])
        return view.model_copy(update={"memory": self._numbers[view.memory]})


def _refuse_overlap(step: Copy) -> None:
    if regions.seen_through(regions.whole(step.source), step.source, step.target) is not None:
        raise Fault("unsupported", "PyTorch copies between views that may overlap. Clone the source.", step.place)


def _with_views(step: Step, change: Callable[[View], View]) -> Step:
    def changed(value: Any) -> Any:
        return (
            change(value) if isinstance(value, View) else tuple(map(changed, value)) if type(value) is tuple else value
        )

    return step.model_copy(update={name: changed(value) for name, value in step})


def _malformed(what: str) -> Fault:
    return Fault("python-error", f"The tracing process sent something that is not a program: it holds {what}.")
