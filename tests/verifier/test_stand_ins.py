"""The smaller shapes that are simulated in place of a workload."""

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.plan import Plan


def test_they_shrink_without_leaving_the_workloads_schedule():
    contract, target = load_contract("gemm"), load_target("cuda:sm_90a")
    candidate = Candidate(KernelFile(library.find("gemm", target.name)), contract, target, None)
    workload = contract.workloads[0].shape
    plan = Plan(candidate, Domain(contract), workload, candidate.program(workload))
    shapes = list(plan.stand_ins(workload))

    assert all(candidate.schedule_at(shape) == candidate.schedule_at(workload) for shape in shapes)
    assert contract.flops_at(shapes[-1]) * 1000 < contract.flops_at(workload)


def test_they_stop_short_of_a_size_at_which_the_kernel_changes():
    contract, target = load_contract("gemm"), load_target("cuda:sm_90a")
    candidate = Candidate(KernelFile(library.find("gemm", target.name)), contract, target, None)
    workload = contract.workloads[0].shape
    plan = Plan(candidate, Domain(contract), workload, candidate.program(workload))

    assert list(plan.stand_ins(workload))[-1].dims["N"] < 512
    smallest = list(plan.stand_ins(workload, lambda shape: shape.dims["N"] >= 512))[-1]
    assert smallest.dims["N"] == 512
    assert smallest.dims["K"] < 512
