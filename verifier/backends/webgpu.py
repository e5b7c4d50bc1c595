"""WebGPU: TileLang writes WGSL, and wgpu runs it on Mesa's software Vulkan driver."""

import math
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec

from tilewright.contracts.errors import extra
from tilewright.contracts.targets import Target
from tilewright.verifier.backends.base import Artifact
from tilewright.verifier.backends.packages import Packaging
from tilewright.verifier.backends.rules import placed, refuse_operations
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Body, Call, Const, Evaluate, Function, If, Launch, Loop, Statement, While
from tilewright.verifier.ir.walk import find
from tilewright.verifier.program import Program
from tilewright.verifier.simulator.intervals import interval
from tilewright.verifier.simulator.run import facts_of

_DTYPES = ("float16", "float32", "int32", "uint32")
_MOST_TENSORS = 8
# Lavapipe silently leaves every loop once a thread has gone round this often, in all its loops together.
_MOST_TURNS = 65535
_DYNAMIC = "shared.dyn"
_USE_STATIC = 'Allocate it with T.alloc_shared(..., scope="shared").'
_MISSING = {
    "tl.tileop.gemm": "WebGPU has no T.gemm. Multiply shared tiles in a T.serial loop, into T.alloc_local sums.",
    "tl.tileop.reduce": "WebGPU has no T.reduce_*. Give each thread a part, and combine the parts in a shared tile.",
    "tl.tileop.cum": "WebGPU has no scan. Write it as a loop over a shared tile.",
    **dict.fromkeys(("tl.tileop.atomic", "tl.atomic"), "TileLang has no atomics on WebGPU. Use a second launch."),
}
_INFINITY = "WGSL has no infinity or NaN, and TileLang prints one as `inff`. Use a finite number such as -3e38."
_UNPRINTABLE = {
    **dict.fromkeys(("tl.infinity", "tirx.isinf"), _INFINITY),
    **dict.fromkeys(("tirx.log10", "tirx.log1p"), "WGSL lacks this logarithm. Use T.log or T.log2."),
}


class WebGpu(Packaging):
    jobs = "tilewright.verifier.backends.webgpu_jobs"
    loader = "tilewright.verifier.backends.webgpu_runtime:load"
    no_toolchain = (
        "Mesa's software Vulkan driver was not found. On Debian: apt-get install mesa-vulkan-drivers libvulkan1"
        if find_spec("wgpu")
        else f"the wgpu package is missing. {extra('webgpu')}"
    )
    untimed = "it ran on a software Vulkan driver, whose times say nothing about a GPU"

    @property
    def torch_device(self) -> str:
        """Tensors stay on the host, and each call uploads them."""
        return "cpu"

    def missing_device(self) -> str | None:
        return _missing_driver(self.target)

    def check(self, program: Program) -> None:
        function = program.function
        refuse_operations(function, _MISSING)
        refuse_operations(function, _UNPRINTABLE, "compile-error")
        for constant, place in placed(function, Const):
            if isinstance(constant.value, float) and not math.isfinite(constant.value):
                raise Fault("compile-error", _INFINITY, place)
        for launch in find(function, Launch):
            for fault in _launch_faults(launch):
                raise fault

    def suspicions(self, program: Program) -> list[Fault]:
        reads = [touch for touch in touches(program.function) if touch.buffer.space == _DYNAMIC and touch.reads]
        message = "TileLang drops every barrier that it plans for `{}`, since that has the default scope. "
        return [Fault("race", message.format(t.buffer.name) + _USE_STATIC, t.statement.place) for t in reads[:1]]

    def as_generated(self, function: Function) -> Function:
        """The code generator prints nothing for a barrier of the default scope."""
        for statement in find(function.body, Statement):
            for part in ("body", "then", "otherwise"):
                if hasattr(statement, part):
                    setattr(statement, part, tuple(each for each in getattr(statement, part) if not _dropped(each)))
        return function

    def doubt_about_run(self, artifact: Artifact) -> str | None:
        if isinstance(function := artifact.function, Fault):
            return None
        if all(_turns(function, launch, launch.body) < _MOST_TURNS for launch in find(function, Launch)):
            return None
        return (
            f"Mesa's driver ends a thread's loops after {_MOST_TURNS} turns in all, and this kernel may take more. "
            "Spread the work over more threads."
        )


@cache
def _missing_driver(target: Target) -> str | None:
    return WebGpu(target).missing_toolchain()


def _launch_faults(launch: Launch) -> Iterator[Fault]:
    used = touches(launch)
    for touch in used:
        if touch.buffer.dtype not in _DTYPES and (touch.buffer.dtype != "bool" or touch.buffer.scope == "global"):
            message = f"`{touch.buffer.name}` is {touch.buffer.dtype}, and WGSL has only {', '.join(_DTYPES)}."
            yield Fault("target-limit", message, touch.statement.place)
    if len(launch.grid) > 2:
        yield Fault("target-limit", "A WebGPU grid has at most two axes. Fold the third into the first.", launch.place)
    if (count := len({touch.buffer.data for touch in used if touch.buffer.scope == "global"})) > _MOST_TENSORS:
        yield Fault("target-limit", f"A launch uses {count} tensors, and WebGPU binds {_MOST_TENSORS}.", launch.place)
    dynamic = {touch.buffer.data: touch for touch in reversed(used) if touch.buffer.space == _DYNAMIC}
    if len(dynamic) > 1:
        first = min(dynamic.values(), key=used.index)
        message = f"`{first.buffer.name}` and another tile have the default scope, for which TileLang drops every "
        message += f"barrier, and merges the tiles into an array of bytes, which WGSL lacks. {_USE_STATIC}"
        yield Fault("miscompiled", message, first.buffer.place or first.statement.place)


def _dropped(statement: Statement) -> bool:
    call = statement.value if isinstance(statement, Evaluate) else None
    return isinstance(call, Call) and call.op == "tirx.tvm_storage_sync" and call.args[0].value == _DYNAMIC


def _turns(function: Function, launch: Launch, body: Body) -> float:
    """The most that one thread can go round loops."""
    total = 0.0
    for statement in body:
        if isinstance(statement, Loop):
            most = max(float(interval(statement.axis.extent, facts_of(function, launch).ranges)[1]), 0)
            total += (most + 1) * (1 + _turns(function, launch, statement.body))
        elif isinstance(statement, If):
            total += _turns(function, launch, (*statement.then, *statement.otherwise))
        elif isinstance(statement, While):
            return math.inf
    return total


ADAPTER = WebGpu
