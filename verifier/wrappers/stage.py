"""What only a wrapper is put through: zero tokens, and a call that follows calls at other shapes."""

from contextlib import suppress

from tilewright.contracts.case import Case
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.simulation import TooMuchWork, simulate
from tilewright.verifier.wrappers import checks
from tilewright.verifier.wrappers.candidate import Wrapper
from tilewright.verifier.wrappers.plan import WrapperPlan


def check_wrapper(examination: Examination, replayed: Case | None) -> None:
    if not isinstance(wrapper := examination.candidate, Wrapper) or (replayed and replayed not in examination.domain):
        return
    if replayed and not all(replayed.dims.values()):
        _check_empty(examination, replayed)
        return
    try:
        plan, kind = examination.plan, examination.kinds[0]
    except Fault:
        return  # The stages find it again, and make it small.
    assert isinstance(plan, WrapperPlan)
    _check_after_others(examination, wrapper, plan, replayed or plan.whole_tiles().case(kind))
    for shape in () if replayed else plan.empties():
        _check_empty(examination, shape.case(kind))


def _check_empty(examination: Examination, case: Case) -> None:
    """There is nothing to time, so it is only traced and simulated."""
    program = examination.program(case)
    with examination.record.stage("simulate", case):
        simulate(program, examination.contract, case)
    examination.record.cases["traced"] += 1
    examination.record.shapes[case.shape]["simulated"] = "whole"


def _check_after_others(examination: Examination, wrapper: Wrapper, plan: WrapperPlan, case: Case) -> None:
    """Each shape is otherwise traced in a fresh process, where a cache whose key leaves something out is right."""
    contract, record = examination.contract, examination.record
    try:
        fresh = examination.program(case)
    except Fault:
        return
    for other in plan.neighbours(case.shape):
        try:
            with record.stage("trace", case):
                later = wrapper.after([other], case.shape)
            if later.text == fresh.text:
                continue
            with record.stage("static", case):
                checks.check(later, contract, case)
            for each in map(case.shape.case, examination.kinds):
                # Only a replayed case can be too large, and a replay accepts nothing.
                with record.stage("simulate", each), suppress(TooMuchWork):
                    simulate(later, contract, each)
            with record.stage("lower", case):
                examination.builds.get(later)
        except Fault as fault:
            fault.message += f" That is after a call at {other}, and a first call does something else. "
            fault.message += "Look for a cache whose key leaves something out."
            raise
