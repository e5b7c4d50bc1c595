"""Contracts on the targets that have no bfloat16 and run on a processor."""

import pytest

from tilewright import UsageError
from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.domain import Domain, parse_workloads
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import judge
from tilewright.contracts.selftest import in_float32, trial_cases
from tilewright.contracts.targets import load_target


@pytest.mark.parametrize("target", ["cpu", "webgpu"])
def test_every_contract_gets_small_workloads_that_are_valid(target):
    target = load_target(target)
    for contract in map(load_contract, names()):
        domain = Domain(contract, target)
        assert "bfloat16" not in domain.dtypes
        assert domain.workloads, contract.name
        for workload in domain.workloads:
            assert workload.dtype == "float32" or "bfloat16" not in contract.dtypes
            assert contract.elements_at(workload) <= target.workload_elements, (contract.name, workload)


def test_a_users_shapes_keep_their_size_and_float32_is_only_for_targets_that_need_it():
    gemm = load_contract("gemm")
    asked = parse_workloads(["M=4096,N=4096,K=64,dtype=fp32"], gemm)

    assert Domain(gemm, load_target("cpu"), None, asked).workloads == asked
    assert Domain(gemm, load_target("cuda:sm_75")).dtypes == ["float16"]
    with pytest.raises(UsageError, match="not float32"):
        Domain(gemm, load_target("H100"), None, asked)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in names() if load_contract(name).has_dtype])
def test_plain_float32_is_right_when_the_dtype_is_float32_too(name):
    contract = load_contract(name)
    for case in dict.fromkeys(each.model_copy(update={"dtype": "float32"}) for each in trial_cases(contract)):
        inputs = [lazy.whole() for lazy in make_inputs(contract, case)]
        assert judge(contract, case, inputs, in_float32(contract, case, inputs)) is None, case
