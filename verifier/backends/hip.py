"""AMD's Instinct GPUs, through TileLang's ROCm backend and hipcc."""

import math
import re

from tilewright.verifier.backends.base import Backend, Kernel
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Call, Const, Function, Launch, Place
from tilewright.verifier.ir.walk import calls, find
from tilewright.verifier.program import Program
from tilewright.verifier.static.encodings import check_encodings
from tilewright.verifier.verdict import Resources

_SIMDS = 4
_MASKED_VOTES = ("tl.any_sync", "tl.all_sync", "tl.ballot_sync")


class Hip(Backend):
    jobs = "tilewright.verifier.backends.hip_jobs"
    no_toolchain = "hipcc was not found. Install ROCm 6.4 or later, and set ROCM_PATH if it is not in /opt/rocm"
    toolchain_trouble = re.compile(
        r"invalid target ID|cannot find (ROCm|HIP)|' file not found|unable to execute command"
        r"|No space left|No such file or directory"
    )
    hardware = "AMD GPU"
    refuses_empty_grid = True

    def as_traced(self, function: Function) -> Function:
        """A vote takes in the whole wave, whatever its mask says."""
        for call in find(function, Call):
            if call.op in _MASKED_VOTES:
                call.args = (Const(2**self.target.warp - 1, "uint64"), *call.args[1:])
        return function

    def as_generated(self, function: Function) -> Function:
        """There is one barrier, for the whole block. Those that name a number and a count become that one."""
        for call in find(function, Call):
            if call.op == "tirx.tvm_storage_sync":
                call.args = call.args[:1]
            elif call.op.endswith(".ptx_cp_async"):
                call.options = {**call.options, "words_by_lane": True}
        return self.as_traced(function)

    def check(self, program: Program) -> None:
        check_encodings(program.function, self.target)
        for launch in find(program.function, Launch):
            for statement, call in calls(launch):
                if call.op == "tl.tileop.gemm":
                    self._check_gemm(launch, call.args[0].dtype, statement.place)

    def _check_gemm(self, launch: Launch, dtype: str, place: Place | None) -> None:
        target = self.target
        threads = math.prod(axis.extent.value for axis in launch.threads if isinstance(axis.extent, Const))
        if threads % target.warp:
            message = f"T.gemm takes whole waves, of {target.warp} lanes on {target.name}, and the block has {threads} "
            raise Fault("warp-width", f"{message}threads. Use a multiple of {target.warp}.", place)
        if target.arch == "gfx90a" and re.match("float8|u?int8", dtype):
            message = f"T.gemm on {dtype} becomes an instruction that {target.name} lacks. "
            raise Fault("target-limit", message + "Copy the operands to float16 tiles first.", place)

    def resources(self, kernel: Kernel, log: str) -> Resources:
        lowered, remarks = super().resources(kernel, log), kernel.get("remarks")
        if not remarks:
            return lowered
        target, waves = self.target, -(-lowered.threads // self.target.warp)
        blocks = min(
            int(remarks["Occupancy [waves/SIMD]"]) * _SIMDS // waves,
            target.shared_bytes_per_core // max(lowered.shared_bytes, 1),
        )
        figures = {
            "registers": int(remarks["VGPRs"]) + int(remarks.get("AGPRs", 0)),
            "spill_bytes": 4 * int(remarks["VGPRs Spill"]),
            "occupancy": round(blocks * waves * target.warp / target.threads_per_core, 3),
        }
        return lowered.model_copy(update=figures)


ADAPTER = Hip
