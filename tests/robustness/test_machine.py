"""What `doctor` and a verdict say about a machine that lacks something."""

import json
import shutil

import pytest

from tilewright.cli import doctor
from tilewright.contracts.targets import load_target
from tilewright.verifier import devices, drivers, sandbox, versions
from tilewright.verifier.backends import backend_for, cuda


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_driver_that_is_broken_or_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(devices, "local_devices", list)
    monkeypatch.setattr(drivers, "_BUS", tmp_path)
    assert doctor._gpu().detail.startswith("none")
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    assert "Install NVIDIA's driver" in doctor._gpu().detail
    program(tmp_path / "nvidia-smi", "echo Driver/library version mismatch; exit 18")
    assert "version mismatch" in doctor._gpu().detail


def test_missing_models_an_untested_tilelang_and_a_closed_store(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TILEWRIGHT_EMBEDDER", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_HOME", "/dev/null/store")
    monkeypatch.setattr(versions, "tilelang_version", lambda: "0.2.0")
    advice = {
        doctor._author: "set OPENAI_API_KEY",
        doctor._search_model: "lacks tokenizer.json",
        doctor._store: "TILEWRIGHT_HOME",
        doctor._tilelang: "0.2.0 is untested",
    }
    assert all(not check().ok and words in check().detail for check, words in advice.items())
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    assert doctor._author().ok and "made-up" not in doctor._author().detail


def test_a_missing_compiler_and_a_missing_means_of_the_sandbox(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(devices, "local_devices", list)
    monkeypatch.setattr(cuda, "_architectures", lambda: None)
    monkeypatch.setattr(cuda.Cuda, "broken_toolchain", lambda self: None)
    host, device = doctor._compilers()
    assert not host.ok and "Install g++" in host.detail
    assert not device.ok and "tilewright[nvcc]" in device.detail

    monkeypatch.setattr(sandbox.client, "_missing_means", lambda: {"landlock": "OSError: not implemented"})
    lacking = {each.name: each.detail for each in sandbox.protections() if not each.in_force}
    assert lacking.keys() == {"files", "environment"} and "Linux 5.13" in lacking["files"]


def test_an_nvcc_of_another_release_than_its_headers_names_the_extra():
    error = '#error "CUDA compiler and CUDA toolkit headers are incompatible, please check your include paths"'
    said = cuda.explained(
        "In file included from cuda_capabilities.h:24,\n" * 20 + f"cuda_toolkit.h:41:8: error: {error}"
    )
    assert error in said and "tilewright[nvcc]" in said and "included from" not in said


@pytest.mark.sweep
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_compiler_that_cannot_work_is_no_fault_of_the_kernel(user, swiglu):
    (user.folder / "k.py").write_text(swiglu.right)
    broken = {"NVCC_APPEND_FLAGS": "--of-another-version"}
    verdict = json.loads(user.run("verify", "k.py", "--contract", "swiglu", "--target", "H100", "--json", **broken).out)
    assert verdict["status"] == "accepted" and "of-another-version" in verdict["skipped"]["compile"]
    checks = json.loads(user.run("doctor", "--json", **broken).out)
    [compiler] = [each for each in checks if each["name"] == "compiler"]
    rows = [each["detail"] for each in checks if each["name"].startswith("target cuda:")]
    assert rows and all(each.startswith("simulated, lowered") for each in rows)
    assert not compiler["ok"] and "of-another-version" in compiler["detail"]
    assert backend_for(load_target("H100")).broken_toolchain() is None
