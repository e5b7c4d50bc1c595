"""The simulate stage: runs cases, keeps track of what each algorithm has been through, and fills the gaps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from tilewright.contracts.case import Case, Shape
from tilewright.verifier import search
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import touches
from tilewright.verifier.ir.nodes import Function, Place
from tilewright.verifier.ir.walk import calls
from tilewright.verifier.plan import Trial
from tilewright.verifier.program import Program
from tilewright.verifier.reuse import simulate_source
from tilewright.verifier.simulation import Simulated, TooMuchWork, expected_cost, simulate
from tilewright.verifier.simulator.ops.warps import SPAN_THE_WARP
from tilewright.verifier.static.checks import suspicions

# In compiled code these are still the author's own faults. Any other is a difference that the compiler made.
_OWN_FAULTS = ("race", "divergent-barrier", "deadlock", "out-of-bounds", "undefined-operation", "missing-wait")
# Times the budget: even the kinds of values that a shape is meant to get stop there, for a very slow kernel.
_WANTED_KINDS_GET = 30
_STAND_IN_COST = 1.5
# Beyond this a smaller stand-in is looked for. Compiled code takes several times as long, and would run out of time.
_DEAR_COST = 15.0


class Coverage:
    """A variant is a set of programs that differ only in their sizes."""

    def __init__(self, examination: Examination, really_run: bool = False) -> None:
        """With `really_run`, the compiled code is left to the run stage, which gets every shape that was lowered."""
        self._really_run = really_run
        self._examination, self._record, self._kinds = examination, examination.record, examination.kinds
        self.simulated: dict[Shape, Simulated] = {}
        self._variant_of: dict[tuple[Program, str], Any] = {}
        self._shapes: dict[Any, list[Shape]] = defaultdict(list)
        self._kinds_tried: dict[Any, set[str]] = defaultdict(set)
        self._as_compiled: set[Shape] = set()
        # Faults of compiled code, where each smaller shape would cost a lowering.
        self._unshrinkable: set[Fault] = set()

    def _variant(self, shape: Shape) -> Any:
        key = self._examination.program(shape), shape.dtype
        if key not in self._variant_of:
            self._variant_of[key] = key[0].variant(shape.dtype)
        return self._variant_of[key]

    def _suspected(self, shape: Shape) -> list[Fault]:
        seen = self.simulated[shape].suspicions[:1] if shape in self.simulated else []
        program = self._examination.program(shape)
        return [*self._examination.builds.backend.suspicions(program), *suspicions(program.function), *seen]

    def check_case(self, case: Case, windows: int = 1, budget: float = math.inf) -> Simulated:
        """The property: at this case the program passes the static checks, and its simulation meets the contract."""
        program, shape = self._examination.program(case), case.shape
        with self._record.stage("simulate", case):
            result = simulate_source(program, self._examination.contract, case, windows, budget)
        self._record.cases["traced"] += 1
        self._record.shapes[shape]["simulated"] = "whole" if result.whole else "sampled"
        self._kinds_tried[self._variant(shape)].add(case.values)
        if shape not in self.simulated:
            self.simulated[shape] = result
            self._shapes[self._variant(shape)].append(shape)
        return result

    def check_if_feasible(self, case: Case) -> None:
        with suppress(TooMuchWork):
            self.check_case(case, self._examination.effort.windows)

    def run(self, trial: Trial) -> None:
        try:
            self._with_kinds(trial)
        except TooMuchWork:
            self._by_stand_in(trial)

    def _with_kinds(self, trial: Trial, budget: float = math.inf) -> None:
        """`budget` is for the first case, which tells what the others will cost."""
        examination, shape, (first, *rest) = self._examination, trial.shape, self._kinds
        examination.say(f"simulating {shape}")

        def cost_of(result: Simulated) -> float:
            return result.cost + expected_cost(examination.contract, shape) * result.share

        # Each shape starts at another kind of values, so that the budget does not always leave out the same ones.
        turn = 0 if trial.kinds > 3 else len(self.simulated) % max(len(rest), 1)
        spent = cost_of(self.check_case(shape.case(first), examination.effort.windows, budget))
        for number, kind in enumerate([*rest[turn:], *rest[:turn]], 1):
            if spent < examination.effort.budget * (_WANTED_KINDS_GET if number < trial.kinds else 1):
                spent += cost_of(self.check_case(shape.case(kind)))

    def _by_stand_in(self, trial: Trial) -> None:
        """Every block may touch every output, so the real size is only lowered, and a smaller one is simulated."""
        examination, plan = self._examination, self._examination.plan

        def alike(smaller: Shape) -> bool:
            return self._variant(smaller) == self._variant(trial.shape)

        slow = None
        # The second search stops short of the sizes at which `build` changes its mind, and traces at every step.
        for smaller in chain(plan.stand_ins(trial.shape), plan.stand_ins(trial.shape, alike)):
            affordable = smaller != trial.shape and expected_cost(examination.contract, smaller) <= _STAND_IN_COST
            if affordable and alike(smaller):
                with suppress(TooMuchWork):
                    return self._with_kinds(Trial(smaller, kinds=trial.kinds), _DEAR_COST)
                slow = min(smaller, slow or smaller, key=examination.contract.flops_at)
        if slow:
            return self._with_kinds(Trial(slow, kinds=trial.kinds))
        message = "The blocks that one window of the output depends on are too many to simulate, and at smaller sizes "
        with self._record.stage("simulate", trial.shape.case(self._kinds[0])):
            raise Fault("unsupported", message + "`build` gives another kernel. Let this one serve smaller sizes too.")

    def scout(self, shapes: Sequence[Shape]) -> None:
        """Only traces, which is cheap, and simulates where `build` turns out to choose something new."""
        for shape in shapes:
            if self._variant(shape) not in self._shapes:
                self.run(Trial(shape))

    def check_compiled(self, shape: Shape, case: Case | None = None) -> None:
        """Simulates the code as the compiler left it, where the source has already passed."""
        examination, suspected = self._examination, self._suspected(shape)
        examination.lower_soon([shape])
        self._as_compiled.add(shape)
        if self._really_run:
            return
        examination.say(f"simulating the compiled code at {shape}")
        program, function = examination.program(shape), examination.artifact(shape).function
        # A lost padding value shows only on some kinds of values. Every other miscompilation moves or drops data.
        every_kind = any(each.code == "safe-value-lost" for each in suspected)
        for each in [case] if case else map(shape.case, self._kinds if every_kind else self._kinds[:1]):
            if (fault := self._run_compiled(program, function, each)) is None:
                self._record.cases["compiled"] += 1
                self._record.shapes[shape]["simulated_as_compiled"] = True
            elif fault.severity == "gap" and not suspected and fault.__cause__ is None:
                self._record.source_only = f"At {shape} the compiled code was not simulated. {fault.message}"
            else:
                # The source gets the same values first, so that the compiler is never blamed for the author's mistake.
                self.check_if_feasible(each)
                self._unshrinkable.add(blamed := _blame(fault, suspected, program.function))
                with self._record.stage("simulate", each):
                    raise blamed

    def make_up_for_no_run(self) -> None:
        if self._really_run:
            self._really_run = False
            for shape in list(self._as_compiled):
                self.check_compiled(shape)

    def _run_compiled(self, program: Program, function: Function | Fault, case: Case) -> Fault | None:
        if isinstance(function, Fault):
            return function
        try:
            simulate(program, self._examination.contract, case, compiled=function)
        except TooMuchWork:
            return Fault("not-shown", "Its blocks are too many to simulate.")
        except Fault as fault:
            return fault
        return None

    def complete(self) -> None:
        """Each variant gets every kind of values, and it and each suspicion in it are simulated as compiled."""
        examination = self._examination
        for variant, shapes in list(self._shapes.items()):
            cheapest = sorted(shapes, key=lambda shape: self.simulated[shape].cost)
            untried = [kind for kind in self._kinds if kind not in self._kinds_tried[variant]]
            cheap = self._cheap_for(cheapest[0], runs=len(untried))
            for kind in untried:
                self.check_if_feasible(cheap.case(kind))
            examination.lower_soon([max(cheapest, key=lambda shape: examination.program(shape).shared_elements)])
            settled: set[Any] = set()
            for shape in sorted(
                cheapest, key=lambda each: (each not in self._as_compiled, each not in examination.lowered)
            ):
                concerns = self._concerns(shape)
                thorough = examination.effort.thorough and shape in examination.lowered
                if shape not in self._as_compiled and (thorough or concerns - settled):
                    self.check_compiled(shape if thorough else self._cheap_for(shape))
                settled |= concerns

    def _concerns(self, shape: Shape) -> set[Any]:
        return {self._variant(shape), *((each.code, each.place) for each in self._suspected(shape))}

    def _cheap_for(self, shape: Shape, runs: int = 1) -> Shape:
        """Itself, or if so many runs of it are dear, the smallest stand-in with the same variant and suspicions."""
        if self.simulated[shape].cost * runs <= _DEAR_COST:
            return shape
        concerns = self._concerns(shape)
        stand_ins = self._examination.plan.stand_ins(shape, lambda each: self._concerns(each) >= concerns)
        if not (smaller := list(stand_ins)):
            return shape
        self.check_if_feasible(smaller[-1].case(self._kinds[0]))
        return smaller[-1]

    def smallest(self, fault: Fault) -> Fault:
        examination, record = self._examination, self._record
        cheap = record.stage_of.get(fault) in ("trace", "static", "simulate") and fault not in self._unshrinkable
        if cheap and fault.severity == "error":
            examination.say("shrinking the counterexample")
            examination.builds.cancel()
            return search.shrink(examination.domain, fault, self.check_if_feasible)
        return fault

    def explain(self, fault: Fault) -> None:
        def passes_on_whole_tiles() -> bool:
            assert fault.case
            with suppress(Fault, TooMuchWork):
                case = fault.case.model_copy(update={"dims": self._examination.plan.filled_up(fault.case)})
                return bool(simulate(self._examination.program(case), self._examination.contract, case))
            return False

        if not self._blame_warp_width(fault) and fault.explain:
            fault.explain(passes_on_whole_tiles)

    def _blame_warp_width(self, fault: Fault) -> bool:
        """Where the same case passes with 32 lanes, the finding moves to the first operation that spans the warp."""
        if fault.case is None or self._record.stage_of.get(fault) != "simulate" or fault.severity != "error":
            return False
        program, contract = self._examination.program(fault.case), self._examination.contract
        spanning = [statement.place for statement, call in calls(program.function) if call.op in SPAN_THE_WARP]
        if program.target.warp <= 32 or not spanning or fault in self._unshrinkable:
            return False
        try:
            simulate(replace(program, target=program.target.model_copy(update={"warp": 32})), contract, fault.case)
        except (Fault, TooMuchWork):
            return False
        width = f"This spans {program.target.warp} lanes on this target, and the kernel is right only with 32."
        fault.code, fault.message, fault.place = "warp-width", f"{width} {fault.message}", spanning[0]
        return True


def _blame(fault: Fault, suspected: list[Fault], function: Function) -> Fault:
    """Words for a fault that shows only in the compiled code."""
    if fault.severity == "gap" and not suspected:
        # The simulator broke on code that it should know, which says that the code is not what TileLang usually makes.
        return Fault("not-shown", f"The compiled code could not be simulated. {fault.message}", function.place)
    if fault.severity == "gap":
        message = f"This may be so: {suspected[0].message} The compiled code could not be simulated to settle it. "
        return Fault("not-shown", message + fault.message, suspected[0].place)
    seen = f"As TileLang compiles it: {fault.message}"
    # A pattern that predicts a race or a divergent barrier explains nothing else.
    fitting = [each for each in suspected if each.code == fault.code or each.code not in _OWN_FAULTS]
    if known := min(fitting, key=lambda each: each.code != fault.code, default=None):
        return Fault(known.code, f"{known.message} {seen}", known.place, **fault.element)
    if fault.code in _OWN_FAULTS:
        return Fault(fault.code, seen, _source_of(fault, function), **fault.element)
    message = f"The source is right here, and the compiler's output is not. {seen}"
    return Fault("miscompiled", message, _source_of(fault, function), **fault.element)


def _source_of(fault: Fault, function: Function) -> Place | None:
    """The compiler drops the lines of what it rewrites. Then the last use of the buffer that is named must do."""
    used = touches(function)
    if any(touch.statement.place == fault.place for touch in used):
        return fault.place
    named = [touch.statement.place for touch in used if f"`{touch.buffer.name}`" in fault.message]
    return named[-1] if named else fault.place or function.place
