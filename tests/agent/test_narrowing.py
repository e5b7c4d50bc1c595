import pytest

from tilewright.agent.narrowing import needed_domain, objection_to
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Workload
from tilewright.contracts.targets import load_target


def domain(narrowing, workloads=None):
    return needed_domain(load_contract("gemm"), load_target("cuda:sm_90a"), narrowing, workloads)


@pytest.mark.parametrize(
    ("declared", "allowed", "refused"),
    [
        ({}, None, False),
        ({"K": {"multiple_of": 8}}, None, True),
        ({"K": {"multiple_of": 8}}, {"K": {"multiple_of": 8}}, False),
        ({"K": {"multiple_of": 4}}, {"K": {"multiple_of": 8}}, False),
        ({"K": {"multiple_of": 16}}, {"K": {"multiple_of": 8}}, True),
        ({"K": {"multiple_of": 8, "min": 8}}, {"K": {"multiple_of": 8}}, False),
        ({"K": {"multiple_of": 8, "min": 16}}, {"K": {"multiple_of": 8}}, True),
        ({"K": {"max": 96}}, {"K": {"multiple_of": 8, "max": 100}}, False),
        ({"K": {"max": 4096}}, {"K": {"multiple_of": 8}}, True),
        ({"N": {"multiple_of": 8}}, {"K": {"multiple_of": 8}}, True),
        ({"K": {"multiple_of": 64}}, {"K": [64, 128]}, False),
        ({"K": [64]}, {"K": {"multiple_of": 64}}, True),
        ({"dtype": ["bfloat16"]}, {"dtype": "bfloat16"}, False),
        ({"dtype": ["float16"]}, {"dtype": ["bfloat16"]}, True),
    ],
)
def test_a_kernel_may_leave_out_only_what_was_allowed(declared, allowed, refused):
    assert bool(objection_to(domain(declared).narrowed, domain(allowed))) == refused


@pytest.mark.parametrize("allowed", [{"Q": 8}, {"K": {"multiple": 8}}, {"dtype": ["int4"]}, ["K"]])
def test_a_malformed_allowance_is_a_usage_error(allowed):
    with pytest.raises(UsageError):
        domain(allowed)


def test_an_allowance_cannot_drop_the_users_own_workload():
    with pytest.raises(UsageError, match="leaves out the workload"):
        domain({"K": {"multiple_of": 8}}, [Workload(name="mine", dims={"M": 4, "N": 4, "K": 7})])


def test_a_projects_constraint_is_not_offered_since_no_kernel_file_can_declare_it():
    square = [Workload(name="mine", dims={"M": 8, "N": 8, "K": 8})]

    assert domain({"constraints": ["M==N"], "K": {"multiple_of": 8}}, square).narrowed.keys() == {"K"}
