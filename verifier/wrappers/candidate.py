"""A wrapper held to one contract on one target."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from tilewright.contracts.case import Shape
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import DEFAULT_TARGET, TARGETS, Target
from tilewright.verifier.backends import backend_for
from tilewright.verifier.candidate import Candidate, Declarations, KernelFile
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.dialects import check_dialect
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.reader import read
from tilewright.verifier.program import Program
from tilewright.verifier.wrappers import checks
from tilewright.verifier.wrappers.assembly import Assembly, given_view
from tilewright.verifier.wrappers.hints import hint_for
from tilewright.verifier.wrappers.program import Joined, Wrapped
from tilewright.verifier.wrappers.steps import Kernel, Trace

_JOB = "tilewright.verifier.wrappers.tracing.job:trace"
_REFUSALS = ("AssertionError", "ValueError", "TypeError", "NotImplementedError", "RuntimeError", "KeyError")
_OUT_OF_REACH = {
    "ModuleNotFoundError": "Install a version that has it, or give each folder of the package an __init__.py.",
    "PermissionError": "Data files, other processes and modules imported under a computed name stay closed.",
}
_MOST_NOTES = 5


def candidate_for(file: KernelFile, contract: Contract, target: Target, schedule: dict[str, Any] | None) -> Candidate:
    return (Wrapper if file.entry else Candidate)(file, contract, target, schedule)


class Wrapper(Candidate):
    def __init__(self, file: KernelFile, contract: Contract, target: Target, schedule: dict[str, Any] | None) -> None:
        assert file.entry
        self.file, self.contract, self.target, self.schedule = file, contract, target, schedule
        check_dialect(file.path, file.source, target)
        self.entry = file.entry
        self.declared = Declarations(parameters=[], defaults={}, domain=file.entry.fixed_attributes(contract))
        self._wrapped: dict[Shape, Wrapped] = {}
        # Kernels with run-time sizes are the same at every shape, and are read, checked and lowered once.
        self._kernels: dict[str, Program] = {}
        self._joined: dict[tuple[Program, ...], Joined] = {}

    def _request(self, shape: Shape) -> dict[str, Any]:
        contract, target = self.contract, self.target
        inputs = [(each.name, *given_view(contract, each, shape)) for each in contract.inputs]
        gpu = target if target.torch_device == "cuda" else TARGETS[DEFAULT_TARGET]
        return {
            "function": self.entry.function,
            "bind": self.entry.bind,
            "fixed": list(self.declared.domain),
            "sources": list(map(str, self.file.sources)),
            "fields": {**shape.dims, **shape.attributes, "dtype": shape.dtype},
            "inputs": [view.model_dump() | {"name": name, "elements": count} for name, view, count in inputs],
            "outputs": [
                {"name": o.name, "sizes": o.sizes(shape), "dtype": o.dtype_at(shape)} for o in contract.outputs
            ],
            "schedule": self.schedule or {},
            "target": target.model_dump(),
            "gpu": gpu.model_dump(),
        }

    def _trace(self, shape: Shape, before: Sequence[Shape] = ()) -> Trace:
        reply = self.file.ask(_JOB, **self._request(shape), before=list(map(self._request, before)))
        if "trace" not in reply:
            raise self._refusal(reply, shape)
        try:
            trace = Trace.model_validate(reply["trace"])
        except ValidationError as error:
            problem = error.errors()[0]
            where = shortened(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}", 200)
            raise Fault(
                "unsupported", f"What the wrapper does is not a program that can be checked ({where})."
            ) from None
        said = {
            name: tuple(shortened(each, 200) for each in getattr(trace, name)[:_MOST_NOTES])
            for name in ("calls", "spare")
        }
        return trace.model_copy(update=said)

    def _refusal(self, reply: dict[str, Any], shape: Shape) -> Exception:
        place = self.file.place_in_package(reply.get("place"))
        if "usage" in reply:
            return UsageError(shortened(str(reply["usage"])))
        if "gap" in reply:
            return Fault("unsupported", shortened(str(reply["gap"])), place)
        kind, calls = str(reply.get("raised")), reply.get("calls")
        message = shortened(f"{kind}: {reply.get('text')}".removesuffix(": ").rstrip(".")) + "."
        if kind in _OUT_OF_REACH:
            reach = "The sandbox holds installed libraries, and the modules that this package's imports lead to."
            return Fault("not-shown", f"{message} {reach} {_OUT_OF_REACH[kind]}", place)
        if calls and isinstance(calls, list):
            message += f" It was called as {shortened(' and then '.join(map(str, calls)), 300)}."
            if kind in _REFUSALS and not shape.layout and all(shape.dims.values()):
                message += " If it is not meant for such inputs, say what it is meant for with --domain."
        return Fault("python-error", message, place)

    def retraced(self, shape: Shape) -> str:
        return _text(self._trace(shape.shape))

    def program(self, shape: Shape) -> Wrapped:
        if (shape := shape.shape) not in self._wrapped:
            self._wrapped[shape] = self.after((), shape)
        return self._wrapped[shape]

    def after(self, before: Sequence[Shape], shape: Shape) -> Wrapped:
        """The program at a shape, in a process that has first made calls at others."""
        trace = self._trace(shape, before)
        try:
            return self._assembled(trace, shape)
        except Fault as fault:
            self._add_hint(fault, trace, shape)
            raise

    def _add_hint(self, fault: Fault, trace: Trace, shape: Shape) -> None:
        if fault.code == "wrong-signature":
            # The trace is untrusted, and has already been refused.
            with suppress(Exception):
                if hint := hint_for(trace, list(map(self._kernel, trace.kernels)), self.contract, shape):
                    fault.message += f" {shortened(hint)}"

    def _assembled(self, trace: Trace, shape: Shape) -> Wrapped:
        parts, kernels = Assembly(trace, self.contract, shape), tuple(map(self._kernel, trace.kernels))
        self.file.notes |= dict.fromkeys(shortened(each, 400) for each in trace.notes[:_MOST_NOTES])
        self.file.unbound = [each.name for each in self.contract.attributes if each.name not in trace.mentioned]
        return Wrapped(
            self._join(kernels, trace),
            _text(trace),
            {},
            self.schedule or {},
            self.target,
            trace=trace,
            launched=kernels,
            steps=parts.steps,
            memories=parts.memories,
            staging=parts.staging,
            frozen=parts.frozen,
        )

    def _kernel(self, kernel: Kernel) -> Program:
        if (key := kernel.model_dump_json()) not in self._kernels:
            text = self.rewritten(kernel.ir)
            function = backend_for(self.target).as_traced(read(text))
            self._kernels[key] = Program(function, text, kernel.options, {}, self.target)
        return self._kernels[key]

    def _join(self, kernels: Sequence[Program], trace: Trace) -> Joined:
        if (key := tuple(kernels)) not in self._joined:
            self._joined[key] = Joined.of([each.function for each in kernels], trace.place)
        return self._joined[key]

    def check(self, shape: Shape) -> None:
        program = self.program(shape)
        try:
            checks.check(program, self.contract, shape)
        except Fault as fault:
            self._add_hint(fault, program.trace, shape)
            raise


def _text(trace: Trace) -> str:
    return json.dumps(trace.model_dump(exclude={"notes", "calls", "mentioned", "given", "spare"}))
