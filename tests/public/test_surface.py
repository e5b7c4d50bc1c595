"""What has been released keeps working."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tilewright
from tilewright.cli import app
from tilewright.contracts.selftest import self_test
from tilewright.verifier.bundle import making

HERE = Path(__file__).parent
BY_HAND = HERE.parents[1] / "examples/own_contract.py"


@pytest.fixture(scope="module")
def reader():
    return runpy.run_path(str(HERE / "surface.py"))


def test_the_public_surface_is_as_listed(reader):
    listed, now, lacking = reader["recorded"](), reader["surface"](), reader["lacking"]

    assert lacking(listed, now) == [], "Users rely on these. Bring them back."
    # A new operator, target or finding is one file, and needs no entry.
    del now["names"], now["operators"]
    assert lacking(now, listed) == [], "These are new. If they are meant to stay, `make docs` lists them."


def test_every_command_that_prints_json_has_its_keys_listed(reader):
    listed = reader["recorded"]()
    printing = {name.removeprefix("tilewright ") for name, flags in listed["commands"].items() if "--json" in flags}

    assert len(printing) > 20 and printing - listed["json"].keys() == set()


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("contracts list", ""),
        ("knowledge list", ""),
        ("kernels list", "--target cpu"),
        pytest.param("targets", "--target cpu", marks=pytest.mark.sweep),
    ],
)
def test_what_is_printed_has_the_listed_keys(reader, command, arguments):
    printed = json.loads(CliRunner().invoke(app, f"{command} {arguments} --json", catch_exceptions=False).stdout)

    assert printed[0].keys() == {each.partition("=")[0] for each in reader["recorded"]()["json"][command]}


def test_the_example_of_a_contract_written_by_hand_passes_its_own_test():
    contract = tilewright.load_contract(BY_HAND)

    assert contract.origin == "edited"
    assert [each for each in self_test(contract) if not each.passed] == []


def test_such_a_contract_loads_from_what_a_bundle_carries(tmp_path):
    making._copy_runtime(tmp_path)
    script = f"import tilewright; print(tilewright.load_contract({str(BY_HAND)!r}).name)"
    # Without `site`, nothing that is installed can be imported.
    there = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=tmp_path / "runtime", text=True)

    assert there.strip() == "centre"


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: tilewright.verify(__file__, "gemm", "H100", shapes="M=1"), "'M=1' gives no N or K"),
        (lambda: tilewright.verify(__file__, "gemm", "H100", case="M=1,N=1,K=1,values=tall"), "kind of values"),
        (lambda: tilewright.verify(print, "gemm", "H100"), "FILE.py:function"),
        (lambda: tilewright.forge("gemm", "H100", shapes=["M=1"]), "gives no N or K"),
        (lambda: tilewright.forge("gemm", "H100", workloads=["M=1,N=1,K=1"]), "as `shapes`"),
        (lambda: tilewright.forge("gemm", "H100", atempts=2), "Did you mean attempts"),
    ],
)
def test_the_functions_read_text_as_the_commands_do(call, says):
    with pytest.raises(tilewright.UsageError, match=says):
        call()
