"""One candidate under examination: its programs, checked statically and lowered on demand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.narrowing import Narrowing, together
from tilewright.contracts.targets import Target
from tilewright.verifier.backends import backend_for
from tilewright.verifier.backends.base import Artifact
from tilewright.verifier.builds import Builds
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.findings import Fault
from tilewright.verifier.plan import Plan
from tilewright.verifier.program import Program
from tilewright.verifier.record import Effort, Record
from tilewright.verifier.static import checks
from tilewright.verifier.verdict import Resources
from tilewright.verifier.wrappers.candidate import candidate_for
from tilewright.verifier.wrappers.plan import WrapperPlan


@contextmanager
def examine(
    file: KernelFile,
    whole: Domain,
    target: Target,
    schedule: dict[str, Any] | None,
    effort: Effort,
    record: Record,
    progress: Callable[[str], None] | None,
    device: bool,
    narrowing: Narrowing | None = None,
) -> Iterator["Examination"]:
    say, backend = progress or (lambda message: None), backend_for(target)
    say("tracing")
    candidate = candidate_for(file, whole.contract, target, schedule)
    try:
        domain = Domain(whole.contract, target, together(candidate.declared.domain, narrowing or {}), whole.asked)
    except (UsageError, TypeError, ValueError) as error:
        if file.entry:
            raise UsageError(f"The binding fixes an attribute outside the domain. {error}") from None
        raise Fault("bad-kernel-file", f"DOMAIN cannot be met. {error}", file.line_of("DOMAIN")) from None
    with Builds(backend, link=device and backend.missing_device() is None) as builds:
        yield Examination(candidate, domain, builds, effort, record, say)


class Examination:
    def __init__(
        self,
        candidate: Candidate,
        domain: Domain,
        builds: Builds,
        effort: Effort,
        record: Record,
        say: Callable[[str], None],
    ) -> None:
        self.candidate, self.contract, self.domain = candidate, candidate.contract, domain
        self.builds, self.effort, self.record, self.say = builds, effort, record, say
        self.kinds = [values.name for values in self.contract.values]
        # The shapes whose lowering has been asked for.
        self.lowered: list[Shape] = []

    def program(self, shape: Shape) -> Program:
        case = shape if isinstance(shape, Case) else shape.case(self.kinds[0])
        with self.record.stage("trace", case):
            program = self.candidate.program(shape)
        with self.record.stage("static", case):
            self.candidate.check(shape)
        return program

    @cached_property
    def plan(self) -> Plan:
        """Made from the program at a real size, where the kernel's tiles are its true ones."""
        domain = self.domain
        probe: Shape | None = max(domain.workloads, key=lambda each: min(each.dims.values()), default=None)
        if probe is None:
            probe = domain.shape({name: min(reach, 4096) for name, reach in domain.reach.items()})
        kind = WrapperPlan if self.candidate.file.entry else Plan
        return kind(self.candidate, domain, probe.shape, self.program(probe.shape))

    def check_stable(self, shape: Shape) -> None:
        """What is verified must be what the file gives again later."""
        with self.record.stage("trace", shape.case(self.kinds[0])):
            if self.candidate.program(shape).text != self.candidate.retraced(shape):
                message = "Tracing twice gave two programs. What is traced must depend on its arguments alone."
                raise Fault("unstable-build", message, self.candidate.file.line_of("def build"))

    def lower_soon(self, shapes: Sequence[Shape]) -> None:
        for shape in shapes:
            if shape not in self.lowered:
                self.builds.start(self.program(shape))
                self.lowered.append(shape)

    def launches(self, shape: Shape) -> list[Resources]:
        return self.artifact(shape).launches_on(self.program(shape).grids(self.contract, shape))

    def artifact(self, shape: Shape, compile: bool = False) -> Artifact:
        program, record = self.program(shape), self.record
        with record.stage("lower", shape.case(self.kinds[0])):
            try:
                artifact = self.builds.get(program, compile)
            except Fault as fault:
                if fault.code == "compile-error":
                    record.stage_of[fault] = "compile"
                elif "Pipeline planning error" in fault.message and (known := checks.suspicions(program.function)):
                    raise Fault(known[0].code, f"{known[0].message} {fault.message}", known[0].place) from None
                raise
        record.shapes[shape.shape] |= {"lowered": True} | ({"compiled": True} if artifact.compiled else {})
        record.warnings += [each for each in artifact.warnings if each not in record.warnings]
        record.unfenced |= artifact.unfenced
        if artifact.no_toolchain:
            record.skipped["compile"] = artifact.no_toolchain
        return artifact
