"""The command as users run it: its exit codes and its JSON."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def tilewright(*arguments, python=("-m", "tilewright")):
    return subprocess.run([sys.executable, *python, *map(str, arguments)], capture_output=True, text=True, check=False)


def test_verify_prints_json_alone_and_exits_with_the_status():
    done = tilewright(
        "verify", ROOT / "examples/softmax_unmasked.py", "--contract", "softmax", "--target", "H100", "--json"
    )
    verdict = json.loads(done.stdout)

    assert (done.returncode, verdict["status"], verdict["stages"]["simulate"]) == (1, "rejected", "failed")
    assert {"evidence", "domain", "profile"} <= verdict.keys()
    assert {"code", "message", "line", "counterexample"} <= verdict["findings"][0].keys()
    assert [card["id"] for card in verdict["cards"]] == ["padding-in-max-and-softmax"]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["verify", "absent.py", "--contract", "gemm"], "no kernel file"),
        (["verify", __file__, "--contract", "gem"], "Did you mean gemm"),
        (["verify", __file__, "--contract", "gemm", "--target", "abacus"], "cuda:sm_90a"),
        (["verify", __file__, "--contract", "gemm", "--schedule", "rows=1"], "not JSON"),
        (["forge", "gemm", "--shape", "M=1"], "gives no N or K"),
        (["contracts", "show", "T.gem"], "T.gemm"),
    ],
)
def test_a_usage_error_exits_with_2_and_says_what_to_do(arguments, says):
    done = tilewright(*arguments)

    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_look_ups_give_their_documented_keys_without_heavy_imports():
    lean = ("-c", "import sys; sys.modules.update(torch=None, tilelang=None); from tilewright.cli import main; main()")
    contracts, kernels = (
        json.loads(tilewright(what, "list", "--json", python=lean).stdout) for what in ("contracts", "kernels")
    )

    assert {"name": "gemm", "family": "gemm"}.items() <= next(
        each for each in contracts if each["name"] == "gemm"
    ).items()
    assert {each["contract"] for each in kernels} == {each["name"] for each in contracts}
    assert all(Path(each["path"]).is_absolute() and each["targets"] for each in kernels)
    assert {"cuda", "hip", "cutedsl"} <= {each["backend"] for each in kernels}
    assert "aligned bottom right" in tilewright("contracts", "show", "attention_fwd", python=lean).stdout
    assert "fragment" in tilewright("contracts", "show", "T.gemm", python=lean).stdout


def test_doctor_names_each_protection():
    done = tilewright("doctor", "--json")

    assert done.returncode == 0
    assert {"tilelang", "sandbox: files", "sandbox: network", "compiler", "GPU"} <= {
        c["name"] for c in json.loads(done.stdout)
    }


@pytest.mark.sweep
def test_the_demo_refuses_one_kernel_and_forges_another(tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py"], capture_output=True, text=True, cwd=tmp_path, check=True
    )

    assert "counterexample: M=1,N=1" in done.stdout
    assert f"kernel: {tmp_path / 'forged/softmax.py'}" in done.stdout


def test_a_page_prints_in_an_ascii_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")

    assert "Σ" in tilewright("contracts", "show", "gemm").stdout
