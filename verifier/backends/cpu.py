"""The machine's own processor, through TileLang's LLVM backend if it was built with one, and otherwise its C++."""

import math

from tilewright.verifier.backends.base import Kernel
from tilewright.verifier.backends.cpu_loops import widen_loops
from tilewright.verifier.backends.packages import Packaging
from tilewright.verifier.backends.rules import placed, refuse_operations
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Buffer, Function, Launch, Loop, Parallel, Var
from tilewright.verifier.ir.reader import read
from tilewright.verifier.ir.walk import definitions, expanded, find
from tilewright.verifier.program import Program
from tilewright.verifier.simulator import numbers
from tilewright.verifier.verdict import Resources

_MISSING = {"tl.tileop.cum": "The CPU backend has no scan. Carry the running value through a T.serial loop."}
_ON_LOCALS = ("tl.tileop.reduce", "tl.tileop.gemm")


class Cpu(Packaging):
    jobs = "tilewright.verifier.backends.cpu_jobs"
    loader = "tilewright.verifier.backends.cpu_runtime:load"
    no_toolchain = "no C++ compiler was found. Install g++ or clang++"
    # It is one serial loop over every element. The real run checks it in far less time.
    simulates_lowered_code, runs_anywhere = False, True

    def missing_device(self) -> str | None:
        return self.missing_toolchain()

    def as_traced(self, function: Function) -> Function:
        """A block is one thread, so its local arrays are its tiles, and nothing is pipelined."""
        # Bodies are searched, since `find` remembers the nodes of a function or a launch.
        for launch in find(function.body, Launch):
            used = touches(launch.body)
            arrays = (t for t in used if t.buffer.static_shape != (1,) or (t.call and "tileop" in t.call.op))
            tiles = {touch.buffer.data for touch in arrays if touch.buffer.scope == "thread"}
            for buffer in (*launch.buffers, *(touch.buffer for touch in used)):
                buffer.scope = "fragment" if buffer.data in tiles else buffer.scope
            for loop in find(launch.body, Loop):
                loop.stages = 0
            widen_loops(launch)
            launch.threads = ()
        return function

    def check(self, program: Program) -> None:
        refuse_operations(function := read(program.text), _MISSING)
        launches = find(function, Launch)
        for loop in find(function, Parallel):
            for touch in (touch for touch in touches(loop) if touch.buffer.space == "local"):
                if any(axis.var in expanded(touch.starts, definitions(loop)) for axis in loop.axes):
                    message = f"T.Parallel cannot index the local array `{touch.buffer.name}`. Use T.serial or T.grid."
                    raise Fault("lowering-error", message, touch.statement.place)
        for launch in launches:
            indices = {axis.var for axis in launch.threads}
            for _, place in (use for use in placed(launch.body, Var) if use[0] in indices):
                raise Fault("lowering-error", "A CPU block has no threads. Loop with T.Parallel or T.serial.", place)
        for touch in touches(function):
            if touch.call and touch.call.op in _ON_LOCALS and touch.buffer.space == "local.fragment":
                message = f"`{touch.buffer.name}` is a fragment, and on the CPU T.gemm and T.reduce_* take buffers "
                raise Fault("lowering-error", message + "from T.alloc_local.", touch.statement.place)
        # All launches become one function, with one stack frame.
        used = sum(_bytes(buffer) for launch in launches for buffer in launch.buffers)
        self.check_bytes(launches[-1], "stack", used, self.target.shared_bytes_per_block)

    def resources(self, kernel: Kernel, log: str) -> Resources:
        return Resources(threads=1, shared_bytes=sum(kernel["bytes_by_scope"].values()))


def _bytes(buffer: Buffer) -> int:
    return math.prod(buffer.static_shape or ()) * numbers.bits(buffer.dtype) // 8


ADAPTER = Cpu
