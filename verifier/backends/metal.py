"""Apple's GPUs. Only a Mac can compile or run Metal source, through PyTorch."""

from tilewright.verifier.backends.packages import Packaging
from tilewright.verifier.backends.rules import refuse_operations
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import Buffer
from tilewright.verifier.ir.walk import calls
from tilewright.verifier.program import Program

_GEMM, _COPY, _FILL = (f"tl.tileop.{name}" for name in ("gemm", "copy", "fill"))
_MISSING = {
    "tl.tileop.reduce": "Metal has no T.reduce_*. Give each thread a part, and combine the parts in a shared tile.",
    "tl.tileop.cum": "Metal has no scan. Write it as a loop over a shared tile.",
}
_UNPRINTABLE = {"tirx.log1p": "TileLang prints T.log1p as C's `log1pf`, which Metal lacks. Use T.log."}
_BY_WAY_OF_SHARED = "Copy it to a shared tile of its own dtype, and go on from there."


class Metal(Packaging):
    jobs = "tilewright.verifier.backends.metal_jobs"
    loader = "tilewright.verifier.backends.metal_runtime:load"
    no_toolchain = "Metal source compiles only on a Mac whose PyTorch has the mps device"
    hardware = "Apple GPU"

    def check(self, program: Program) -> None:
        refuse_operations(program.function, _MISSING)
        refuse_operations(program.function, _UNPRINTABLE, "compile-error")
        for touch in _of_accumulators(program):
            name, other = f"`{touch.buffer.name}`", _copied_to(touch)
            if other and other.dtype != touch.buffer.dtype:
                message = f"{name} is {touch.buffer.dtype} and `{other.name}` is {other.dtype}. TileLang stores an "
                message += "accumulator with `simdgroup_store`, which cannot convert."
            elif not other and (touch.call is None or touch.call.op not in (_GEMM, _FILL)):
                message = f"T.gemm's accumulator {name} becomes 8×8 matrices, whose elements cannot be reached."
            else:
                continue
            raise Fault("compile-error", f"{message} {_BY_WAY_OF_SHARED}", touch.statement.place)

    def suspicions(self, program: Program) -> list[Fault]:
        message = "On Metal this copy of the accumulator `{}` has no guards, so a ragged tile overruns its rows. "
        return [
            Fault("miscompiled", message.format(touch.buffer.name) + _BY_WAY_OF_SHARED, touch.statement.place)
            for touch in _of_accumulators(program)
            if (other := _copied_to(touch)) and other.scope == "global"
        ]


def _of_accumulators(program: Program) -> list[Touch]:
    sums = (call.args[2].buffer for _, call in calls(program.function) if call.op == _GEMM)
    held = {buffer.data for buffer in sums if buffer.scope == "fragment"}
    return [touch for touch in touches(program.function) if touch.buffer.data in held]


def _copied_to(touch: Touch) -> Buffer | None:
    """The memory that this use copies the accumulator to, if it does."""
    if touch.call is None or touch.call.op != _COPY or touch.writes:
        return None
    return target if (target := touch.call.args[1].buffer).scope in ("shared", "global") else None


ADAPTER = Metal
