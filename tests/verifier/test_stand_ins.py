"""The smaller shapes that are simulated in place of a workload."""

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier import coverage
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.examination import examine
from tilewright.verifier.plan import Plan, Trial
from tilewright.verifier.record import EFFORTS, Record


@pytest.fixture(scope="module")
def plan():
    contract, target = load_contract("gemm"), load_target("cuda:sm_90a")
    candidate = Candidate(KernelFile(library.find("gemm", target.name)), contract, target, None)
    workload = contract.workloads[0].shape
    return Plan(candidate, Domain(contract), workload, candidate.program(workload))


def test_they_shrink_without_leaving_the_workloads_schedule(plan):
    contract, candidate, workload = plan.contract, plan.candidate, plan.contract.workloads[0].shape
    shapes = list(plan.stand_ins(workload))

    assert all(candidate.schedule_at(shape) == candidate.schedule_at(workload) for shape in shapes)
    assert contract.flops_at(shapes[-1]) * 1000 < contract.flops_at(workload)


def test_they_stop_short_of_a_size_at_which_the_kernel_changes(plan):
    workload = plan.contract.workloads[0].shape

    assert list(plan.stand_ins(workload))[-1].dims["N"] < 512
    smallest = list(plan.stand_ins(workload, lambda shape: shape.dims["N"] >= 512))[-1]
    assert smallest.dims["N"] == 512
    assert smallest.dims["K"] < 512


def test_compiled_code_that_was_met_only_at_a_dear_shape_is_simulated_at_a_cheap_one(monkeypatch):
    monkeypatch.setattr(coverage, "_DEAR_COST", 0)
    contract, target, record = load_contract("swiglu"), load_target("cuda:sm_80"), Record()
    file, dear = KernelFile(library.find(contract, target)), contract.workloads[0].shape
    with examine(file, Domain(contract, target), target, None, EFFORTS["default"], record, None, False) as examination:
        covered = coverage.Coverage(examination)
        covered.run(Trial(dear))
        covered.complete()

    (compiled,) = (shape for shape, how in record.shapes.items() if how.get("simulated_as_compiled"))
    assert contract.elements_at(compiled) * 100 < contract.elements_at(dear)


def test_a_stand_in_that_turns_out_dear_gives_way_to_a_smaller_one(monkeypatch):
    contract, target = load_contract("swiglu"), load_target("cuda:sm_80")
    file, workload = KernelFile(library.find(contract, target)), contract.workloads[0].shape

    def stand_in():
        with examine(file, Domain(contract, target), target, None, EFFORTS["default"], Record(), None, False) as each:
            covered = coverage.Coverage(each)
            covered._by_stand_in(Trial(workload))
        ((shape, result),) = covered.simulated.items()
        return contract.flops_at(shape), result.cost

    flops, cost = stand_in()
    monkeypatch.setattr(coverage, "_DEAR_COST", cost / 2)
    assert 0 < stand_in()[0] < flops < contract.flops_at(workload)
