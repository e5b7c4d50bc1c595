"""What has been released keeps working."""

import runpy
from pathlib import Path

import pytest

import tilewright
from tilewright.contracts.selftest import self_test

HERE = Path(__file__).parent


def test_the_public_surface_is_as_listed():
    reader = runpy.run_path(str(HERE / "surface.py"))
    listed, now, lacking = reader["recorded"](), reader["surface"](), reader["lacking"]

    assert lacking(listed, now) == [], "Users rely on these. Bring them back."
    assert lacking(now, listed) == [], "These are new. If they are meant to stay, run tests/public/surface.py."


def test_the_example_of_a_contract_written_by_hand_passes_its_own_test():
    contract = tilewright.load_contract(HERE.parents[1] / "examples/own_contract.py")

    assert contract.origin == "edited"
    assert [each for each in self_test(contract) if not each.passed] == []


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: tilewright.verify(__file__, "gemm", "H100", shapes="M=1"), "'M=1' gives no N or K"),
        (lambda: tilewright.verify(__file__, "gemm", "H100", case="M=1,N=1,K=1,values=tall"), "kind of values"),
        (lambda: tilewright.forge("gemm", "H100", shapes=["M=1"]), "gives no N or K"),
        (lambda: tilewright.forge("gemm", "H100", workloads=["M=1,N=1,K=1"]), "as `shapes`"),
        (lambda: tilewright.forge("gemm", "H100", atempts=2), "Did you mean attempts"),
    ],
)
def test_the_functions_read_text_as_the_commands_do(call, says):
    with pytest.raises(tilewright.UsageError, match=says):
        call()
