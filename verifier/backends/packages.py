"""A library for a backend whose kernels TileLang's runtime cannot call: the device's code, and the host's IR.

The host's part is followed once for each set of sizes, which leaves a plain list of calls.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.verifier.backends.base import Artifact, Backend
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Bind, Body, Call, Evaluate, If, Loop
from tilewright.verifier.ir.reader import read
from tilewright.verifier.program import Program
from tilewright.verifier.sandbox import Result
from tilewright.verifier.simulator.run import Tensor, host_frame
from tilewright.verifier.simulator.state import Run

if TYPE_CHECKING:
    import torch

_FORMAT = 1


class Packaging(Backend):
    """Its job answers with `Lowered.with_code`, and its loader opens a `Package`."""

    def payload(self) -> dict[str, Any]:
        return super().payload() | self.target.compile_options

    def artifact(self, program: Program, result: Result) -> Artifact:
        artifact = super().artifact(program, result)
        if "code" in result.value:
            artifact.library = packaged(result.value)
        return artifact


def packaged(reply: dict[str, Any]) -> bytes:
    kernels = {kernel["name"]: kernel["ir"] for kernel in reply["kernels"]}
    return json.dumps({"format": _FORMAT, "host": reply["host"], "kernels": kernels, "code": reply["code"]}).encode()


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor, by its place among the arguments and then the function's own buffers."""

    place: int


@dataclass(frozen=True)
class KernelCall:
    name: str
    # Each with the dtype of its parameter.
    arguments: list[tuple[Any, str]]
    grid: tuple[int, ...]
    threads: tuple[int, ...]

    @property
    def tensors(self) -> list[int]:
        return [value.place for value, _ in self.arguments if isinstance(value, Slot)]

    @property
    def scalars(self) -> list[tuple[Any, str]]:
        return [(value, dtype) for value, dtype in self.arguments if not isinstance(value, Slot)]


def _layout(argument: Any) -> Any:
    """A wrapper's kernels may take numbers too."""
    return (tuple(argument.shape), argument.stride()) if hasattr(argument, "shape") else argument


class Package:
    def __init__(self, path: str) -> None:
        fields = json.loads(Path(path).read_bytes())
        self.code, self._host = base64.b64decode(fields["code"]), read(fields["host"], {})
        self._kernels = {name: read(text, {}) for name, text in fields["kernels"].items()}
        self._plans: dict[Any, tuple[list[torch.Tensor], list[KernelCall]]] = {}

    def calls(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], list[KernelCall]]:
        """What the slots stand for, and the calls to make."""
        if (shapes := tuple(map(_layout, tensors))) not in self._plans:
            self._plans[shapes] = self._plan(tensors)
        own, calls = self._plans[shapes]
        return [*tensors, *own], calls

    def _plan(self, tensors: Sequence[Any]) -> tuple[list[torch.Tensor], list[KernelCall]]:
        import torch

        slots: list[Any] = [Slot(place) for place in range(len(tensors) + len(self._host.buffers))]
        given = [
            Tensor(slot, *_layout(each)) if hasattr(each, "shape") else each
            for slot, each in zip(slots, tensors, strict=False)
        ]
        self._frame, own = host_frame(Run(self._host), given), []
        for slot, buffer in zip(slots[len(tensors) :], self._host.buffers, strict=True):
            self._frame.env[buffer.data] = slot
            own.append(
                tensors[0].new_empty([*map(self._frame.number, buffer.shape)], dtype=getattr(torch, buffer.dtype))
            )
        return own, list(self._follow(self._host.body))

    def _follow(self, body: Body) -> Iterator[KernelCall]:
        frame = self._frame
        for statement in body:
            match statement:
                case Bind(value=Call() as call) | Evaluate(value=Call() as call) if call.op in self._kernels:
                    yield self._call(call)
                case Evaluate(value=Call(op="assert")):
                    pass  # The simulator has held the author's, and the compiler's own are about error codes.
                case Bind(var=var, value=value):
                    frame.env[var] = frame.evaluate(value)
                case If(condition=condition, then=then, otherwise=otherwise):
                    yield from self._follow(then if frame.number(condition) else otherwise)
                case Loop(axis=axis, body=inner):
                    for step in range(frame.number(axis.extent)):
                        frame.env[axis.var] = frame.number(axis.start) + step
                        yield from self._follow(inner)
                case _:
                    raise Fault("unsupported", "This code outside any T.Kernel cannot be run.", statement.place)

    def _call(self, call: Call) -> KernelCall:
        frame, kernel = self._frame, self._kernels[call.op]
        values = dict[Any, Any](zip(kernel.params, map(frame.evaluate, call.args), strict=True))
        frame.env |= values
        extents: dict[str, Any] = next((hint.value for hint in kernel.hints if hint.key == "thread_extent"), {})
        grid, threads = (
            tuple(frame.number(extents[kind + axis]) if kind + axis in extents else 1 for axis in "xyz")
            for kind in ("blockIdx.", "threadIdx.")
        )
        return KernelCall(call.op, [(value, param.dtype) for param, value in values.items()], grid, threads)
