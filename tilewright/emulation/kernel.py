"""A kernel that runs on the simulator, in the place of one of TileLang's compiled adapters."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tilelang import tvm
from tilelang.engine.param import KernelParam

from tilewright.contracts.primitives import by_operation
from tilewright.contracts.targets import TARGETS
from tilewright.emulation import externs, garbage, inspection
from tilewright.emulation.arguments import Memory
from tilewright.emulation.budget import LEAST_SECONDS, SECONDS_PER_UNIT, over_budget
from tilewright.emulation.comparison import first_difference, rearranged_tensors
from tilewright.emulation.fragments import fit_to_loops
from tilewright.emulation.lowering import Lowered, lower
from tilewright.emulation.session import Session, described
from tilewright.verifier.backends import backend_for
from tilewright.verifier.findings import Fault
from tilewright.verifier.host.arguments import Binding, compiled_sizes
from tilewright.verifier.ir.nodes import Buffer, Call, Function, Launch, Section, Var
from tilewright.verifier.ir.reader import read
from tilewright.verifier.ir.walk import find
from tilewright.verifier.program import Program
from tilewright.verifier.simulator.memory import UNWRITTEN
from tilewright.verifier.simulator.run import execute, facts_of, first_garbage, host_frame, unknown_construct
from tilewright.verifier.simulator.state import OverBudget, Run
from tilewright.verifier.static import patterns
from tilewright.verifier.static.checks import refuse_sections

# Compiled code is many times dearer to simulate, so unless asked it runs only after a cheap source, and not for long.
_SETTLES_UP_TO, _SETTLING_BUDGET = 0.5, 5.0


class Kernel:
    def __init__(self, session: Session, prim_func: Any, out_idx: Any, target: Any, options: dict[str, Any]) -> None:
        self.session, self.prim_func, self.target, self.options = session, prim_func, target, options
        buffers = prim_func.buffer_map
        self.params = [
            KernelParam.from_buffer(buffers[each]) if each in buffers else KernelParam.from_var(each)
            for each in prim_func.params
        ]
        wanted, count = [] if out_idx is None else np.ravel(out_idx).tolist(), len(self.params)
        if any(not -count <= int(at) < count for at in wanted):
            raise ValueError(f"result_idx should be an integer between {-count} and {count - 1}")
        self.result_idx = [int(at) % count for at in wanted]
        self.func = self.__call__
        self._settled = False
        self._undersized: list[Fault] = []
        # The digest of the last call's arguments, and what it left in the memory that it wrote.
        self._last: tuple[bytes, dict[int, np.ndarray]] = (b"", {})

    @cached_property
    def function(self) -> Function:
        function = read(tvm.ir.save_json(self.prim_func))
        if self.session.on_npu:
            function = self._on_ascend(function)
        else:
            refuse_sections(function)
        if gap := unknown_construct(function):
            gap.message += " Register a model with tilewright.extern." if "C function" in gap.message else ""
            raise gap
        self._undersized = fit_to_loops(function)
        for call in find(function, Call):
            primitive = by_operation().get(call.op)
            if primitive and self._target_name in set(TARGETS) - set(primitive.targets):
                self.session.note(f"{primitive.name} was simulated, but runs only on {', '.join(primitive.targets)}.")
        for name in rearranged_tensors(function):
            self.session.note(f"`{name}` is simulated as row-major. On a GPU, its annotated layout reorders it.")
        if hint := next((hint for hint in function.hints if hint.key == "tl.ws_schedule"), None):
            where = f" at {hint.place.file}:{hint.place.line}" if hint.place else ""
            self.session.note(f"The source is simulated in its own order, not that of the warp schedule{where}.")
        return function

    @property
    def _target_name(self) -> str:
        if self.session.on_npu:
            return "pto" if "pto" in self.target.keys else "ascend"
        return f"cuda:{self.target.attrs['arch']}"

    def _on_ascend(self, traced: Function) -> Function:
        needs_flags = any(
            len(launch.body) > 1 or not isinstance(launch.body[0], Section) for launch in find(traced, Launch)
        )
        if needs_flags and not self.options.get("tl.enable_auto_schedule", True):
            raise Fault("unsupported", "A kernel that is synchronised by hand is not modelled.", traced.place)
        backend = backend_for(TARGETS[self._target_name])
        program = Program(backend.as_traced(traced), "", self.options, {}, backend.target)
        backend.check(program)
        self.session.note("The Ascend simulator follows TileLang's source and CANN's reference. It has met no NPU.")
        for each in backend.suspicions(program)[:1]:
            self.session.note(f"Suspected, and not settled: {described(each)}")
        return program.function

    @cached_property
    def name(self) -> str:
        place = next((launch.place for launch in find(self.function, Launch)), None)
        return self.function.name + (f" ({Path(place.file).name}:{place.line})" if place else "")

    @cached_property
    def lowered(self) -> Lowered:
        return lower(self.prim_func, self.target, self.options)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self.lowered.source if kernel_only else f"{self.lowered.source}\n\n{self.get_host_source()}"

    def get_host_source(self) -> str:
        return self.lowered.host_source

    def __call__(self, *inputs: Any) -> Any:
        try:
            with torch._C.DisableTorchFunction(), externs.in_force():
                values = self._call(inputs)
        except Fault as fault:
            raise self.session.stop(fault) from fault.__cause__
        self.session.launches[self.name] += 1
        results = [values[at] for at in self.result_idx]
        return results[0] if len(results) == 1 else results

    def _call(self, inputs: Sequence[Any]) -> list[Any]:
        pairs = zip(self.function.params, self.params, strict=True)
        dtypes = [param.torch_dtype() if isinstance(ours, Buffer) else None for ours, param in pairs]
        binding = Binding(self.function, dtypes, self.result_idx, inputs)
        for at in self.result_idx:
            garbage.blanked(binding.values[at])  # type: ignore[arg-type]
        memory = Memory(binding)
        digest = _digest(memory)
        if digest == self._last[0]:
            # A timing loop repeats one call, and the simulator would repeat itself.
            for at, data in self._last[1].items():
                memory.all()[at].storage.data[:] = data
                garbage.remember(memory.all()[at].tensor, None, None)
            return binding.values
        spare = Memory(binding, copy=True) if self.session.compiled or not self._settled else None
        said: list[str] = []
        run = self._run(self.function, memory, self.session.budget, said)
        self._check_results(run, memory)
        if spare:
            self._check_compiled(run, memory, spare)
        written = {at: each for at, each in enumerate(memory.all()) if each.storage in run.last_store}
        if not (said or self.session.inspect or memory.used_addresses) and all(
            each.unwritten_bytes() is None for each in written.values()
        ):
            self._last = (digest, {at: each.storage.data.copy() for at, each in written.items()})
        return binding.values

    def _run(self, function: Function, memory: Memory, budget: float, said: list[str] | None = None) -> Run:
        """Only the run that is given `said` prints and is inspected."""
        session = self.session
        seconds = max(budget * SECONDS_PER_UNIT, LEAST_SECONDS)
        run = Run(function, seconds, budget=budget, guards=not self.options.get("tl.disable_safe_memory_legalize"))
        run.follows_signals, run.has_tf32 = not session.on_npu, session.target.has_tf32
        run.memory_at = partial(memory.at_address, session.addresses)
        if said is not None:
            run.say = partial(_say, said)
            run.after_statement = partial(inspection.look, session) if session.inspect else None
        try:
            host = host_frame(run, memory.arguments())
            host.env |= compiled_sizes(function, memory.binding.sizes) | memory.binding.sizes
            execute(host)
        except OverBudget as over:
            raise Fault("timeout", over_budget("This launch", over.cost, budget), over.place) from None
        except Fault:
            raise
        except MemoryError:
            raise Fault("timeout", "The simulation ran out of memory.", function.place) from None
        except Exception as error:
            message = f"The simulator cannot follow this kernel ({type(error).__name__}: {error})."
            raise Fault("unsupported", message, function.place) from error
        return run

    def _is_scratch(self, param: Buffer | Var) -> bool:
        """Whether one launch writes it for a later one to read. Garbage there counts only if it reaches a result."""
        launches = [facts_of(self.function, launch) for launch in find(self.function, Launch)]
        data = getattr(param, "data", param)
        last = max((at for at, facts in enumerate(launches) if data in facts.written), default=len(launches))
        return any(touch.buffer.data is data for facts in launches[last + 1 :] for touch in facts.touches)

    def _check_results(self, run: Run, memory: Memory) -> None:
        returned = [self.function.params[at] for at in self.result_idx]
        for lent in memory.all() if memory.used_addresses else ():
            states = lent.storage.state if lent.storage in run.last_store else None
            if states is not None and (fault := first_garbage(run, lent.storage.name, states, unwritten_too=False)):
                raise fault
        for param, tensor in memory.tensors:
            lent, gap = memory.lend(tensor), None
            if lent.storage not in run.last_store and param not in returned:
                continue
            if (states := lent.states(tensor)) is not None and not self._is_scratch(param):
                gap = first_garbage(run, param.name, states)
            if gap and gap.code != "unwritten-output":
                raise gap
            if gap and states is not None:
                gap.place = run.last_store.get(lent.storage) or self.function.place
                count = f"{np.count_nonzero(states == UNWRITTEN)} of the {states.size} elements of `{param.name}`"
                gap.message = f"Nothing writes {count}, and the script goes on to use them."
                self.session.note(f"{self.name} leaves {count} unwritten.")
            garbage.remember(tensor, lent.unwritten_bytes(), gap)

    def _check_compiled(self, run: Run, memory: Memory, spare: Memory) -> None:
        """Some patterns are right or wrong depending on what the compiler makes of them, so that is simulated too."""
        launches = find(self.function, Launch)
        suspected = [each for at in launches for each in patterns.suspicions(at, facts_of(self.function, at))]
        suspected, self._settled = [*self._undersized, *suspected, *run.suspicions], True
        # Only compiled code shows which accesses to shared memory hand-written barriers leave unordered.
        by_hand = any(facts_of(self.function, launch).barrier_control for launch in launches)
        worth_it = self.session.compiled or ((suspected or by_hand) and run.work.cost <= _SETTLES_UP_TO)
        if memory.used_addresses or not worth_it:
            if suspected:
                self.session.note(f"Suspected, and not settled (try --compiled): {described(suspected[0])}")
            return
        budget = self.session.budget if self.session.compiled else min(self.session.budget, _SETTLING_BUDGET)
        try:
            function = self._compiled_function()
            fault = first_difference(self._run(function, spare, budget), memory, spare)
        except Fault as raised:
            fault = raised
        if fault is None:
            self.session.as_compiled[self.name] += 1
        elif fault.severity == "gap":
            self.session.note(f"The compiled code of {self.name} was not simulated. {fault.message}")
            if suspected:
                self.session.note(f"Suspected, and not settled: {described(suspected[0])}")
        elif fault.code == "lowering-error":
            raise fault
        else:
            # A race or a deadlock speaks for itself, and may have nothing to do with the pattern that was suspected.
            fitting = (each for each in suspected if each.code == fault.code or fault.code not in ("race", "deadlock"))
            blamed = next(fitting, Fault(fault.code, "The source alone does not show this.", fault.place))
            message = f"{blamed.message} In the code compiled for {self.target.attrs['arch']}: {fault.message}"
            raise Fault(blamed.code, message, blamed.place or self.function.place, **fault.element)

    def _compiled_function(self) -> Function:
        if self.session.on_npu:
            raise Fault("unsupported", "The simulator does not run Ascend's lowered code.")
        try:
            lowered = self.lowered
        except Exception as error:
            message = f"TileLang cannot lower this kernel: {str(error).strip().splitlines()[-1][:400]}"
            raise Fault("lowering-error", message, self.function.place) from error
        function = lowered.function()
        if gap := unknown_construct(function):
            raise gap
        return function


def _say(said: list[str], line: str) -> None:
    said[:] = [line]
    print(line)


def _digest(memory: Memory) -> bytes:
    lent, values = memory.all(), memory.binding.values
    places = {id(each.storage): at for at, each in enumerate(lent)}
    layout = [
        (places[id(memory.lend(each).storage)], each.storage_offset(), each.shape, each.stride())
        if isinstance(each, torch.Tensor)
        else each
        for each in values
    ]
    digest = hashlib.sha256(repr(layout).encode())
    for each in lent:
        digest.update(each.storage.data.data)
    return digest.digest()
