"""What the verifier asks of a backend. As it stands it lowers; an adapter overrides what its chips do otherwise."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.contracts.targets import Target
from tilewright.verifier.compiler_text import line_in, shortened, warnings_in
from tilewright.verifier.devices import usable_devices
from tilewright.verifier.fences import unfenced_tiles
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Function, Launch, Place
from tilewright.verifier.ir.reader import read
from tilewright.verifier.ir.walk import calls, find
from tilewright.verifier.program import Program
from tilewright.verifier.sandbox import Grant, Job, Result, submit
from tilewright.verifier.simulator.run import unknown_construct
from tilewright.verifier.verdict import Resources

LOWER_SECONDS, COMPILE_SECONDS = 300.0, 450.0
# One device function, as `lowering.describe` gives it.
Kernel = dict[str, Any]


@dataclass
class Artifact:
    """A program as far as the compiler took it."""

    source: str
    launches: list[Resources]
    warnings: list[str]
    # The serialised host function and device functions, as the compiler's passes left them.
    host_ir: str | None
    device_ir: dict[str, str] = field(default_factory=dict)
    compiled: bool = False
    # Why it was not compiled, when that was asked for and is no fault of the kernel's.
    no_toolchain: str | None = None
    library: bytes | None = None
    as_generated: Callable[[Function], Function] = lambda function: function

    @cached_property
    def function(self) -> Function | Fault:
        """The compiled code for the simulator, or why it cannot run there."""
        if self.host_ir is None:
            return Fault("unsupported", "The simulator does not run this backend's lowered code.")
        try:
            function = self.as_generated(read(self.host_ir, self.device_ir))
        except Fault as gap:
            return gap
        return unknown_construct(function) or function

    @cached_property
    def unfenced(self) -> set[str]:
        return unfenced_tiles(self.source)

    def launches_on(self, grids: list[tuple[int, ...] | None]) -> list[Resources]:
        """With the grids of one call, which `Program.grids` gives. One binary may serve many sizes."""
        if len(grids) != len(self.launches):
            return self.launches
        return [each.model_copy(update={"grid": grid}) for each, grid in zip(self.launches, grids, strict=True)]


class Backend:
    # The module that runs in the sandbox. It has `build`, and `has_toolchain` if it can compile.
    jobs = "tilewright.verifier.backends.lowering"
    # Said when nothing was compiled: what to install, or why nothing would help.
    no_toolchain = "Tilewright knows no compiler for this target"
    # Errors of the compiler's that are no fault of the kernel's.
    toolchain_trouble = re.compile(r"No space left|No such file or directory")
    hardware = "such device"
    simulates_lowered_code = True
    # Whether a block is made of cores and vector functions, as Ascend's is, and not of threads.
    has_sections = False
    # What its runtime stops on. Elsewhere a grid of no blocks is a loop that does not run, or nothing is known.
    refuses_empty_grid = refuses_misaligned_access = False
    # Whether every machine can run the lowered code, so that the real run is the usual check of it.
    runs_anywhere = False
    # Why its runs are not timed, if they are not.
    untimed: str | None = None
    # In the device's process, this turns a library's path into a callable on tensors.
    loader = "tilewright.verifier.device.job:load_library"
    # What an author is told about the dialect, if it is not among the agent's own guides.
    guide: Path | None = None

    def __init__(self, target: Target) -> None:
        self.target = target

    @property
    def torch_device(self) -> str | None:
        return self.target.torch_device

    def missing_device(self) -> str | None:
        """Why this machine cannot run the target's code, if it cannot."""
        own = [each for each in usable_devices() if each.target.partition(":")[0] == self.target.backend]
        if not own:
            return f"this machine has no {self.hardware}"
        fits = any(each.target == self.target.name for each in own)
        return None if fits else f"this machine's {own[0].name} is {own[0].target}"

    def missing_lowering(self) -> str | None:
        """What to install so that this machine can lower for the target, if anything."""
        return None

    def missing_toolchain(self) -> str | None:
        """What to install so that this machine can compile for the target, if anything."""
        probe = Job(f"{self.jobs}:has_toolchain", self.payload(), LOWER_SECONDS, grants=frozenset({"toolchain"}))
        return None if submit(probe).result().value is True else self.no_toolchain

    def broken_toolchain(self) -> str | None:
        """Why a compiler that is there does not work, if it does not. Finding out may take seconds."""
        return None

    def as_traced(self, function: Function) -> Function:
        """What a traced function means on this backend, for the checks and the simulator."""
        return function

    def as_generated(self, function: Function) -> Function:
        """What code generation makes of a lowered function, where it does not follow the IR."""
        return function

    def check(self, program: Program) -> None:
        """The backend's own static rules, once for each traced program. Raises a `Fault` that names the line."""

    def suspicions(self, program: Program) -> list[Fault]:
        """What this backend's compiler may get wrong here. The simulation of the lowered code decides."""
        return []

    def doubt_about_run(self, artifact: Artifact) -> str | None:
        """Why a failure of this code on the device may be the device's own, if it may."""
        return None

    def payload(self) -> dict[str, Any]:
        """What every job of this backend is told."""
        return {"target": self.target.tilelang}

    def job(self, program: Program, compile: bool, link: bool) -> Job:
        """Lowers a program; with `compile`, builds the device code too; with `link`, a library that can be called."""
        asked = {"ir": program.text, "options": program.pass_options, "compile": compile, "link": link}
        grants: frozenset[Grant] = frozenset({"toolchain"} if compile else ())
        seconds = COMPILE_SECONDS if compile else LOWER_SECONDS
        return Job(f"{self.jobs}:build", self.payload() | asked, seconds, 8 << 30, grants=grants)

    def artifact(self, program: Program, result: Result) -> Artifact:
        """Reads what the job gave back, and raises the fault if the compiler or the target refuses the program."""
        if missing := self.missing_lowering():
            raise Fault("not-shown", f"Nothing can be lowered for {self.target.name}: {missing}.")
        reply = _reply(result, program.function)
        kernels, error = reply["kernels"], reply.get("compile_error", "")
        launches = [self.resources(kernel, result.log) for kernel in kernels]
        for launch, kernel, resources in zip(find(program.function, Launch), kernels, launches, strict=False):
            self.check_limits(launch, kernel, resources)
        if error and not self.toolchain_trouble.search(error):
            raise Fault("compile-error", shortened(error), program.function.place)
        if broken := reply.get("broken_toolchain"):
            error = f"the compiler fails even on an empty kernel: {broken}"
        return Artifact(
            source=reply["source"],
            launches=launches,
            warnings=warnings_in(result.log),
            host_ir=reply["host"] if self.simulates_lowered_code else None,
            device_ir={kernel["name"]: kernel["ir"] for kernel in kernels},
            compiled=reply.get("compiled", False),
            no_toolchain=self.no_toolchain if reply.get("no_toolchain") else shortened(error, 300) or None,
            library=base64.b64decode(reply["library"]) if "library" in reply else None,
            as_generated=self.as_generated,
        )

    def resources(self, kernel: Kernel, log: str) -> Resources:
        """What one launch takes. `log` holds what the compiler printed."""
        return Resources(threads=kernel["threads"], shared_bytes=kernel["dynamic_shared"] + kernel["static_shared"])

    def check_limits(self, launch: Launch, kernel: Kernel, resources: Resources) -> None:
        check_threads(resources.threads, self.target, launch)
        self.check_bytes(launch, "shared memory", resources.shared_bytes, self.target.shared_bytes_per_block)

    def check_bytes(self, launch: Launch, what: str, used: int, most: int) -> None:
        if used > most:
            message = f"A block takes {used} bytes of {what}, and {self.target.name} allows {most}. "
            raise Fault("target-limit", message + "Use smaller tiles or fewer stages.", launch.place)


def check_threads(threads: int, target: Target, launch: Launch) -> None:
    if not 0 < threads <= target.threads_per_block:
        message = f"A block has {threads} threads, and {target.name} allows {target.threads_per_block}."
        raise Fault("target-limit", message, launch.place)


def _reply(result: Result, function: Function) -> dict[str, Any]:
    """The job's answer, if it lowered the program."""
    place = function.place
    if result.end in ("timeout", "memory"):
        limit = "time" if result.end == "timeout" else "memory"
        raise Fault("timeout", f"The compiler ran past its limit of {limit}.", place)
    if result.end != "returned":
        raise Fault("lowering-error", f"TileLang crashed on this kernel: {shortened(result.error)}", place)
    if error := result.value.get("unknown_target"):
        raise Fault("not-shown", f"The installed TileLang cannot lower for this target: {shortened(error, 300)}")
    if error := result.value.get("lowering_error"):
        if unresolved := re.search(r"Unresolved call .*?\b((?:tl|tirx)\.\w+)", error, re.S):
            error = f"This backend generates no code for `{unresolved[1]}`. {error}"
            place = next((statement.place for statement, call in calls(function) if call.op == unresolved[1]), place)
        line = place and line_in(error, place.file)
        raise Fault("lowering-error", shortened(error), Place(place.file, line) if place and line else place)
    return result.value
