"""NVIDIA GPUs, through TileLang's CUDA backend and nvcc."""

import re
from functools import cache

from tilewright.contracts.errors import extra
from tilewright.verifier.backends.base import LOWER_SECONDS, Backend, Kernel
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.ir.nodes import Launch
from tilewright.verifier.sandbox import Job, submit
from tilewright.verifier.verdict import Resources

_STATIC_SHARED_BYTES = 48 << 10


class Cuda(Backend):
    jobs = "tilewright.verifier.backends.cuda_jobs"
    no_toolchain = f"nvcc was not found. {extra('nvcc')}"
    toolchain_trouble = re.compile(
        r"Unsupported gpu architecture|unsupported GNU version|Failed to preprocess host compiler|No space left"
        r"|No such file or directory|Cannot find compiler"
    )
    hardware = "NVIDIA GPU"
    refuses_empty_grid = refuses_misaligned_access = True

    def missing_toolchain(self) -> str | None:
        known, arch = _architectures(), self.target.arch
        if known is None:
            return self.broken_toolchain() or self.no_toolchain
        if arch.removesuffix("a") in known:
            return None
        return f"this nvcc does not compile for {arch}. Set CUDA_HOME to a toolkit that does"

    def broken_toolchain(self) -> str | None:
        probe = Job(f"{self.jobs}:trouble", self.payload(), LOWER_SECONDS, 8 << 30, grants=frozenset({"toolchain"}))
        if not (trouble := submit(probe).result().value):
            return None
        return explained(trouble)

    def resources(self, kernel: Kernel, log: str) -> Resources:
        report = re.search(rf"Function properties for {re.escape(kernel['name'])}\n(.*\n.*Used (\d+) registers.*)", log)
        if report is None:
            return super().resources(kernel, log)
        static, spills = (re.search(rf"(\d+) bytes {what}", report[1]) for what in ("smem", "spill stores"))
        shared, registers = kernel["dynamic_shared"] + (int(static[1]) if static else 0), int(report[2])
        target, threads = self.target, kernel["threads"]
        warps = -(-threads // target.warp)
        blocks = min(
            target.threads_per_core // (warps * target.warp),
            # Registers are handed out to warps in units of 256, and the driver keeps 1 KiB of shared memory a block.
            target.registers_per_core // (warps * -(-max(registers, 1) * target.warp // 256) * 256),
            max(target.shared_bytes_per_core // (shared + 1024), 1),
        )
        occupancy = round(blocks * warps * target.warp / target.threads_per_core, 3)
        spilled = int(spills[1]) if spills else 0
        return Resources(
            threads=threads, shared_bytes=shared, registers=registers, spill_bytes=spilled, occupancy=occupancy
        )

    def check_limits(self, launch: Launch, kernel: Kernel, resources: Resources) -> None:
        super().check_limits(launch, kernel, resources)
        self.check_bytes(launch, "static shared memory", kernel["static_shared"], _STATIC_SHARED_BYTES)


def explained(trouble: str) -> str:
    """nvcc's first error, which may stand far down a chain of includes, and what to do about it."""
    error = re.search(r"\berror: (.*)", trouble)
    advice = "CXX picks its host compiler, and CUDA_HOME the toolkit"
    if "toolkit headers are incompatible" in trouble:
        advice = f"It needs to be of the headers' release. {extra('nvcc')}"
    return f"nvcc fails on an empty kernel ({shortened(error[1] if error else trouble, 300)}). {advice}"


@cache
def _architectures() -> list[str] | None:
    probe = Job(f"{Cuda.jobs}:architectures", {}, LOWER_SECONDS, grants=frozenset({"toolchain"}))
    return submit(probe).result().value


ADAPTER = Cuda
