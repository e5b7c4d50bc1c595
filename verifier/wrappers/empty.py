"""Zero tokens. There is nothing to compute or to time, so these cases are only traced and simulated."""

from tilewright.contracts.case import Case
from tilewright.verifier.examination import Examination
from tilewright.verifier.simulation import simulate
from tilewright.verifier.wrappers.plan import WrapperPlan


def check_empty(examination: Examination, replayed: Case | None) -> None:
    if replayed:
        cases = [] if all(replayed.dims.values()) else [replayed]
    elif examination.contract.empty and isinstance(plan := examination.plan, WrapperPlan):
        cases = [shape.case(examination.kinds[0]) for shape in plan.empties()]
    else:
        cases = []
    for case in cases:
        program = examination.program(case)
        with examination.record.stage("simulate", case):
            simulate(program, examination.contract, case)
        examination.record.cases["traced"] += 1
        examination.record.shapes[case.shape]["simulated"] = "whole"
