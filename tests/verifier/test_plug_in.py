"""The example plug-in, installed by pip into a folder of its own and used through the command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.contracts.targets import plug_ins

EXAMPLE = Path(__file__).parents[2] / "examples/plug_in"
JUDGE = """
import json, sys
from tilewright import verify

case = "M=2,N=300"
pairs = json.loads(sys.argv[1])
print(json.dumps([verify(path, "swiglu", target, case=case).model_dump(mode="json") for path, target in pairs]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plug_in")
    source = shutil.copytree(EXAMPLE, folder / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "-t", folder / "site", source], check=True)
    return folder / "site"


def python(site, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


def tilewright(site, *arguments):
    return json.loads(python(site, "-m", "tilewright", *arguments, "--json").stdout)


def test_its_own_kernels_come_before_the_library(site):
    rows = {row["contract"]: row for row in tilewright(site, "kernels", "list", "--target", "A1000")}

    assert Path(rows["swiglu"]["path"]) == site.resolve() / "tilewright_acme/kernels/swiglu.py"
    assert (rows["gemm"]["backend"], Path(rows["gemm"]["path"]).parent.name) == ("acme", "cuda")
    assert rows["swiglu"]["targets"]["acme:a1"]["state"] == "unverified"


@pytest.mark.sweep
def test_its_limits_rules_and_gaps_reach_the_verdict(site, tmp_path):
    kernel = site / "tilewright_acme/kernels/swiglu.py"
    (wide := tmp_path / "wide.py").write_text(kernel.read_text().replace("width=256", "width=1024"))
    (double := tmp_path / "double.py").write_text(kernel.read_text().replace("float32", "float64"))
    pairs = [(kernel, "acme:a1"), (wide, "acme:a1"), (double, "acme:a1"), (kernel, "acme:a2"), (kernel, "acme:npu")]
    verdicts = json.loads(python(site, "-c", JUDGE, json.dumps(pairs, default=str)).stdout)
    messages = [each["findings"][0]["message"] for each in verdicts]

    assert [each["status"] for each in verdicts[1:]] == ["rejected", "rejected", "inconclusive", "inconclusive"]
    assert "passes at" in messages[0] and verdicts[0]["simulated_ir"] == ["traced", "compiled"]
    assert "allows 512" in messages[1] and "no float64" in messages[2]
    assert "cannot lower for this target" in messages[3] and "is not simulated" in messages[4]


def test_a_broken_plug_in_is_named_and_stops_nothing(site, tmp_path):
    broken = shutil.copytree(site, tmp_path / "site")
    file = broken / "tilewright_acme/targets.toml"
    file.write_text(file.read_text().replace("warp = 64", "wrap = 64"))
    refusal = python(broken, "-m", "tilewright", "kernels", "list", "--target", "acme:a1")

    assert refusal.returncode == 2 and "plug-in acme" in refusal.stderr and "target.0.wrap" in refusal.stderr
    assert tilewright(broken, "kernels", "list", "--target", "H100")


def test_a_plug_in_cannot_say_that_the_simulator_was_checked_on_its_chip(site, tmp_path, monkeypatch):
    file = shutil.copytree(site, tmp_path / "site") / "tilewright_acme/targets.toml"
    file.write_text(file.read_text() + 'simulator_checked_on = "an A1000"\n')
    monkeypatch.syspath_prepend(tmp_path / "site")
    targets = {}

    assert "only Tilewright sets `simulator_checked_on`" in plug_ins.add_to(targets)["acme"]
    assert not targets


@pytest.mark.sweep
def test_its_kernel_is_swept_and_shown(site):
    (verdict,) = tilewright(site, "kernels", "sweep", "swiglu", "--target", "acme:a1")
    targets = {row["name"]: row for row in tilewright(site, "targets", "--target", "acme")}

    assert (verdict["status"], verdict["evidence"]) == ("accepted", "simulated")
    assert verdict["stages"]["compile"] == "skipped"
    assert targets["acme:a1"]["operators"]["swiglu"]["state"] == "accepted"
    assert [each["evidence"] for each in targets.values()] == ["simulated", "none", "none"]
