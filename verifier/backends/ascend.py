"""Huawei's Ascend 950, through TileLang's AscendC backend and CANN's bisheng."""

import re
from dataclasses import replace

from tilewright.verifier.backends.base import Artifact, Backend, Kernel
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Function, Launch, Section
from tilewright.verifier.ir.walk import calls, find
from tilewright.verifier.program import Program
from tilewright.verifier.sandbox import Job, Result
from tilewright.verifier.simulator.ascend.meaning import as_on_ascend
from tilewright.verifier.simulator.ascend.names import SCALED_GEMM, SIMT, memory_named
from tilewright.verifier.simulator.ascend.sections import facts_of_section
from tilewright.verifier.static import ascend, ascend_simd, patterns
from tilewright.verifier.verdict import Resources

# TileLang searches for each loop's schedule with a solver, which is slow when the loop has many steps.
_SCHEDULING_SECONDS = 240.0
_SCHEDULER_OVERFLOW = re.compile(r'scope "([\w.]+)" capacity \d+ is insufficient for minimum buffer usage (\d+)')
_SCALED_SLICE = re.compile(r"ascend_blockscaled_gemm_l1<\d+, \d+, \d+, (\d+)")


class Ascend(Backend):
    jobs = "tilewright.verifier.backends.ascend_jobs"
    hardware = "Ascend NPU"
    no_toolchain = "CANN's bisheng was not found. Install the CANN toolkit, and put its bin folder on PATH"
    toolchain_trouble = re.compile(r"No space left|No such file or directory|file not found|Cannot find the bisheng")
    simulates_lowered_code = False
    has_sections = True

    def as_traced(self, function: Function) -> Function:
        return as_on_ascend(function)

    def check(self, program: Program) -> None:
        for launch in find(program.function, Launch):
            ascend.check_launch(launch, self.target)
            self.check_simd(launch)

    def check_simd(self, launch: Launch) -> None:
        ascend_simd.check_lowering(launch)

    def suspicions(self, program: Program) -> list[Fault]:
        """A SimtVF goes through the passes that lay fragments out on CUDA, and shares their faults."""
        function = program.function
        if Ascend not in function.analyses:
            found = function.analyses[Ascend] = []
            for launch in find(function, Launch):
                for section in (each for each in find(launch, Section) if each.kind == SIMT):
                    facts = facts_of_section(function, launch, section)
                    found += patterns.suspicions(facts.root, facts)
                found += ascend_simd.unfenced(launch)
        return function.analyses[Ascend]

    def job(self, program: Program, compile: bool, link: bool) -> Job:
        job = super().job(program, compile, link)
        return replace(job, seconds=job.seconds + _SCHEDULING_SECONDS)

    def artifact(self, program: Program, result: Result) -> Artifact:
        launches = find(program.function, Launch)
        try:
            artifact = super().artifact(program, result)
        except Fault as fault:
            if (found := _SCHEDULER_OVERFLOW.search(fault.message)) and (memory := memory_named(found[1])):
                fullest = max(launches, key=lambda launch: ascend.allocated(launch, memory))
                ascend.check_capacity(fullest, self.target, memory, int(found[2]))
            raise
        if depth := next((n for n in map(int, _SCALED_SLICE.findall(artifact.source)) if n % 64), None):
            place = next(statement.place for statement, call in calls(program.function) if call.op == SCALED_GEMM)
            message = (
                f"TileLang takes this product's K in slices of {depth}, and its own template asserts multiples of "
            )
            raise Fault("compile-error", message + "64. Make the tile's K a power of two.", place)
        widest = (max(map(ascend.threads_of, find(launch, Section)), default=1) for launch in launches)
        counted = [each.model_copy(update={"threads": n}) for each, n in zip(artifact.launches, widest, strict=False)]
        return replace(artifact, launches=counted)

    def check_limits(self, launch: Launch, kernel: Kernel, resources: Resources) -> None:
        used = {"UB": resources.shared_bytes}
        for space, size in kernel["bytes_by_scope"].items():
            if (memory := memory_named(space)) and memory != "UB":
                used[memory] = used.get(memory, 0) + size
        for memory, size in used.items():
            ascend.check_capacity(launch, self.target, memory, size)


ADAPTER = Ascend
