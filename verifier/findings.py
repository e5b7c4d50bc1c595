"""What the verifier can find, and what each kind of finding does to a verdict."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from tilewright.contracts.case import Case
from tilewright.verifier.ir.nodes import Place

# An error rejects the kernel. A gap is something that could not be shown, and makes the verdict inconclusive.
Severity = Literal["error", "gap", "warning"]

CODES: dict[str, tuple[Severity, str]] = {
    "python-error": (
        "error",
        "The file, its `build` or the wrapper raised an exception, or ended the tracing process.",
    ),
    "bad-kernel-file": ("error", "`build` is missing, or a declaration such as `DOMAIN` is malformed."),
    "wrong-signature": ("error", "The parameters are not the contract's inputs, then its outputs, then scratch."),
    "forbidden-option": ("error", "A pass option, compiler flag or annotation is not on the allowed list."),
    "unstable-build": ("error", "`build` gives different programs for the same arguments."),
    "target-limit": ("error", "Shared memory, threads or the grid exceed what the target can launch."),
    "pipeline-double-load": ("error", "A pipelined loop loads one shared tile twice in an iteration."),
    "pipeline-read-before-load": ("error", "A pipelined loop reads a shared tile before it loads it."),
    "fragment-partly-held": ("error", "A thread indexes a fragment of which it holds only a part."),
    "replicated-update": ("error", "An update of memory runs once for each replica of a fragment."),
    "safe-value-lost": ("error", "A TMA load pads with 0 whatever `T.annotate_safe_value` says."),
    "wrong-encoding": ("error", "An FP8 type is converted or multiplied on a chip that encodes FP8 in another way."),
    "warp-width": ("error", "The kernel is right with 32 lanes to a warp, and the target has more."),
    "miscompiled": ("error", "The source is right, and TileLang compiles it to a different program."),
    "lowering-error": ("error", "TileLang cannot lower the kernel at a shape in its domain."),
    "compile-error": ("error", "The device compiler refuses the generated source."),
    "wrong-value": ("error", "An output element is outside the contract's error bound."),
    "out-of-bounds": ("error", "An access that TileLang does not guard leaves its buffer."),
    "uninitialised-read": ("error", "A value that nothing wrote reaches an output or an address."),
    "stale-tail": ("error", "On Ascend, a copy cut short at an edge leaves old contents in a tile, and they are used."),
    "unwritten-output": ("error", "An output element is never written."),
    "input-changed": ("error", "The kernel writes to an input."),
    "race": ("error", "Blocks, threads or parallel iterations conflict on an element, with nothing to order them."),
    "missing-wait": ("error", "The target of an asynchronous copy is used before the wait for it."),
    "divergent-barrier": ("error", "Only some of a block's threads reach a barrier."),
    "deadlock": ("error", "Every role of a block waits, and none can go on."),
    "undefined-operation": ("error", "A failed assertion, a false assumption or a misaligned access."),
    "device-error": ("error", "The compiled kernel fails to launch, faults or hangs on the device."),
    "impossible-time": ("error", "The measured time is below what the hardware can do."),
    "unsupported": ("gap", "The kernel uses a construct that is not modelled, or embedded C that is not allowed."),
    "timeout": ("gap", "A stage ran past its limit of time or memory."),
    "not-shown": ("gap", "Less was shown than was asked for."),
    "compiler-warning": ("warning", "TileLang warned while it traced or lowered the kernel."),
    "one-thread-tile": ("warning", "The layout of a fragment puts all of it on one thread, which then works alone."),
    "missing-fence": ("warning", "A tile that TMA fills seems to be freed while loads from it are still in flight."),
    "source-only": ("warning", "The compiled code could not be simulated, so only what the source means was checked."),
    "narrowed-domain": ("warning", "The kernel's `DOMAIN` is narrower than the contract's."),
    "kernel-reference": ("warning", "The contract's reference is another kernel, whose own mistakes count as right."),
    "weak-sandbox": ("warning", "This machine lacks one of the means that confine a candidate."),
}


class Counterexample(Case):
    """The case that shows a fault and, for a wrong output, the worst element."""

    tensor: str | None = None
    index: tuple[int, ...] | None = None
    # JSON has no NaN or infinity, so those are spelt out.
    got: float | str | None = None
    want: float | str | None = None
    bound: float | str | None = None
    replay: str | None = None


class Finding(BaseModel, frozen=True):
    code: str
    message: str
    severity: Severity = "error"
    line: int | None = None
    # Set where the line is not the kernel file's own, but in a module that it imports.
    file: str | None = Field(None, exclude_if=lambda file: file is None)
    counterexample: Counterexample | None = None

    @property
    def where(self) -> str:
        return f"at line {self.line}" + f" of {self.file}" * bool(self.file) if self.line else ""

    @model_validator(mode="before")
    @classmethod
    def _severity_from_code(cls, fields: Any) -> Any:
        """A stored one has its own, and may have a code that a later release added."""
        if not isinstance(fields, dict) or "severity" in fields or "code" not in fields:
            return fields
        return {"severity": CODES[fields["code"]][0], **fields}


class Fault(Exception):
    """Ends a check with a finding. `element` holds fields of the counterexample, such as `index` and `got`."""

    def __init__(self, code: str, message: str, place: Place | None = None, **element: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.place, self.element = code, message, place, element
        self.case: Case | None = None
        # Improves the message and the line at some cost, so it is called only for the fault that is reported.
        # Its argument tells whether the fault goes away on whole tiles.
        self.explain: Callable[[Callable[[], bool]], None] | None = None

    @property
    def severity(self) -> Severity:
        return CODES[self.code][0]

    def at(self, case: Case) -> "Fault":
        self.case = self.case or case
        return self

    def finding(self, replay: Callable[[Case], str] | None = None) -> Finding:
        example = None
        if self.case:
            case = Case(**self.case.model_dump() | self.element)
            example = Counterexample(**case.model_dump() | self.element, replay=replay(case) if replay else None)
        line = self.place.line if self.place else None
        return Finding(code=self.code, message=self.message, line=line, counterexample=example)
