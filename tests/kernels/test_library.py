import pytest

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import TARGETS
from tilewright.kernels import library


def test_each_kernel_is_named_after_an_operator_and_serves_some_target():
    for target in TARGETS.values():
        library.check_names(target)
    served = {entry.path for target in TARGETS.values() for entry in library.serving(target).values()}

    assert [entry.path for entry in library.entries() if entry.path not in served] == []


def test_finds_by_contract_and_target():
    assert library.find("softmax", "H100").parts[-2:] == ("cuda", "softmax.py")


def test_says_what_to_do_when_it_has_no_kernel():
    with pytest.raises(UsageError, match=r"no mine kernel for cuda:sm_80.*forge --model"):
        library.find(load_contract("softmax").model_copy(update={"name": "mine"}), "cuda:sm_80")


def test_nearest_puts_the_own_kernel_first_unless_it_is_withheld():
    def nearest(name, withhold):
        return [entry.contract for entry in library.nearest(name, "cuda:sm_90a", withhold)]

    assert nearest("softmax", False)[0] == "softmax"
    assert "attention_fwd" not in (others := nearest("attention_fwd", True))
    assert {load_contract(name).family for name in others} == {"attention"}
    assert nearest("gemm", set(names()) - {"swiglu"}) == ["swiglu"]
