"""Runs a function on memory that the caller provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer, Call, Function, Launch, Statement, Var
from tilewright.verifier.ir.walk import find, own_nodes
from tilewright.verifier.simulator import accesses, ops, statements  # noqa: F401 (ops fills the table)
from tilewright.verifier.simulator.ascend import sections, simd, transfers, versions  # noqa: F401 (so do these)
from tilewright.verifier.simulator.facts import Facts
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.launches import allocate, run_launch
from tilewright.verifier.simulator.memory import UNWRITTEN, WRITTEN, Pointer
from tilewright.verifier.simulator.state import Batch, Run
from tilewright.verifier.simulator.table import extern_name, lookup


@dataclass
class Tensor:
    """An argument: memory, and the sizes and strides (in elements) that it is passed with."""

    pointer: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def facts_of(function: Function, launch: Launch | None = None) -> Facts:
    if launch not in function.analyses:
        function.analyses[launch] = Facts(function, launch)
    return function.analyses[launch]


def unknown_construct(function: Function) -> Fault | None:
    """The first operation that has no model, whether or not it would run."""
    for statement in find(function, Statement):
        for call in (node for node in own_nodes(statement) if isinstance(node, Call)):
            if call.op != "layout" and lookup(call) is None:
                name = extern_name(call)
                what = f"The C function `{name}`" if name is not None else f"The operation `{call.op}`"
                return Fault("unsupported", f"{what} is not modelled by the simulator.", statement.place)
    return None


def host_frame(run: Run, arguments: Sequence[Tensor | int | float | None]) -> Frame:
    """The frame of the code around the launches, with the parameters and the run-time sizes bound."""
    frame = Frame(Batch(run, None, np.zeros(1, int), (1,), 1), facts_of(run.function))
    for param, argument in zip(run.function.params, arguments, strict=True):
        if isinstance(param, Buffer) and isinstance(argument, Tensor):
            frame.env[param.data] = argument.pointer
            sizes = (
                *zip(param.shape, argument.shape, strict=True),
                *zip(param.strides, argument.strides, strict=False),
            )
            frame.env |= {name: size for name, size in sizes if isinstance(name, Var) and name not in frame.env}
        elif isinstance(param, Var) and isinstance(argument, Tensor):
            frame.env[param] = argument.pointer
        elif isinstance(param, Var) and argument is not None:
            frame.env[param] = accesses.plain(accesses.typed(argument, param.dtype))
    return frame


def execute(host: Frame) -> None:
    function = host.run.function
    for buffer in function.buffers:
        host.env[buffer.data] = allocate(host, buffer, host.facts, sparse=host.run.choose_blocks is not None)
    try:
        with np.errstate(all="ignore"):
            for reason in statements.execute(host, function.body):
                raise host.fault("unsupported", f"Code outside any T.Kernel waits for {reason}.")
    except RecursionError:
        raise host.fault("unsupported", "The kernel is nested too deeply to simulate.") from None


def _launch(host: Frame, launch: Launch) -> Any:
    run_launch(host, launch, facts_of(host.run.function, launch))
    return ()


statements.CONTROL[Launch] = _launch


def first_garbage(run: Run, name: str, states: np.ndarray, unwritten_too: bool = True) -> Fault | None:
    """Looks through the states of an output's elements for one that is tainted, or that nothing wrote."""
    if states.min(initial=WRITTEN) == WRITTEN == states.max(initial=WRITTEN):
        return None
    tainted = states > WRITTEN
    bad = tainted if tainted.any() or not unwritten_too else states == UNWRITTEN
    if not bad.any():
        return None
    index = tuple(int(at) for at in np.unravel_index(bad.argmax(), bad.shape))
    if states[index] == UNWRITTEN:
        return Fault("unwritten-output", f"Nothing writes this element of `{name}`.", None, tensor=name, index=index)
    origin = run.origin(int(states[index]))
    return Fault(
        origin.code, f"{origin.what}, and that value reaches `{name}`.", origin.place, tensor=name, index=index
    )
