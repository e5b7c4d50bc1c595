"""Borrowed hardware. The processor stands in for it, in a Python that has none of Tilewright's other packages."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright import forge, load_contract
from tilewright.contracts.catalogue import names
from tilewright.contracts.domain import parse_workloads
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.bundle import evidence
from tilewright.verifier.bundle.importing import import_results
from tilewright.verifier.bundle.making import make_bundle
from tilewright.verifier.bundle.model import Manifest, Ran, Results, sealed
from tilewright.verifier.device.messages import Failure, Outcome, Reply
from tilewright.verifier.subject import Subject

SWIGLU = load_contract("swiglu")
WORKLOADS = tuple(parse_workloads(["M=64,N=512"], SWIGLU))
ABSENT = (
    "pydantic",
    "pydantic_core",
    "hypothesis",
    "threadpoolctl",
    "yaml",
    "typer",
    "landlock",
    "pyseccomp",
    "filelock",
)


def elsewhere(folder, *words, path=""):
    (stubs := folder.parent / "absent").mkdir(exist_ok=True)
    for name in ABSENT:
        (stubs / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}', name='{name}')")
    variables = os.environ | {"PYTHONPATH": str(stubs), "PATH": f"{path}{os.environ['PATH']}"}
    return subprocess.run([sys.executable, *words], cwd=folder, env=variables, capture_output=True, text=True)


def bundled(folder, target="cpu", contract="swiglu", change=("", "")):
    kernel = folder / "swiglu.py"
    kernel.write_text(library.find(SWIGLU, load_target(target)).read_text().replace(*change))
    subject = Subject(kernel=str(kernel), contract=contract, target=target, domain="N=512", workloads=WORKLOADS)
    return subject, make_bundle([subject], folder / "bundle")


def answer(folder, manifest, reply):
    """Results as a device would have sent them."""
    results = Results(bundle=manifest, torch="2", date="today", runs={manifest.kernels[0].name: Ran(reply=reply)})
    (file := folder / "results.json").write_text(sealed(results))
    return file


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))


def test_results_are_kept_only_if_they_are_intact_and_about_the_same_sources(tmp_path, command):
    subject, manifest = bundled(tmp_path)
    kernel, passed = Path(subject.kernel), Reply(device="a chip", outcomes=[Outcome()] * len(manifest.kernels[0].tasks))
    file = answer(tmp_path, manifest, passed)
    text = file.read_text()
    assert [each.refused for each in import_results(file)] == [None]

    for spoilt, says in ((text.replace("a chip", "another"), "edited or damaged"), (text[:-99], "is not a file of")):
        file.write_text(spoilt)
        code, printed = command("bundle", "--import", file)
        assert code == 2 and says in printed

    other = manifest.kernels[0].model_copy(update={"contract_hash": "0" * 16})
    (taken,) = import_results(answer(tmp_path, manifest.model_copy(update={"kernels": [other]}), passed))
    assert "The contract swiglu has changed" in taken.refused
    assert "no cuda" in import_results(answer(tmp_path, manifest, Reply(unavailable="no cuda")))[0].refused

    gap = Reply(outcomes=[Outcome(failures={0: Failure(code="timeout", message="Too little memory.")})])
    assert "not judged there" in import_results(answer(tmp_path, manifest, gap))[0].refused

    failed = Reply(device="a chip", outcomes=[Outcome(failures={0: Failure(code="wrong-value", message="")})])
    for reply in (failed, passed):
        assert import_results(answer(tmp_path, manifest, reply))[0].refused is None
    assert [each.ran.failed for each in evidence.find(subject.file().hash, SWIGLU.hash, "cpu")] == [True, False]

    kernel.write_text(kernel.read_text() + "# Changed.\n")
    code, printed = command("bundle", "--import", file)
    assert code == 2 and "has changed since it was bundled" in printed

    (tmp_path / "bundle/runtime/tilewright/contracts/bounds.py").write_text("")
    assert "bounds.py is missing, or is not as it was bundled" in elsewhere(tmp_path / "bundle", "run.py").stderr
    assert "may hold results" in command("bundle", kernel, "--target", "cpu", "--out", tmp_path / "bundle")[1]


EVERY_CONTRACT = """
import json, sys
sys.path[0] = "runtime"
from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.domain import Domain
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import exact, judge, stored
import tilewright.verifier.device.job, tilewright.verifier.like.carrying, tilewright.contracts.derived.api

from tilewright.contracts.primitives import by_operation

assert by_operation()
found = {}
for contract in map(load_contract, names()):
    case = Domain(contract).shape({dim.name: 5 for dim in contract.dims}).case(contract.values[0].name)
    inputs = [each.whole() for each in make_inputs(contract, case)]
    right = contract.call(contract.reference, case, *(exact(each).clone() for each in inputs))
    wrong = [exact(each).flip(-1) for each in stored(contract, case, right)]
    found[contract.name] = [str(case), str(judge(contract, case, inputs, wrong))]
print(json.dumps(found))
"""


@pytest.mark.sweep
def test_every_contract_judges_there_as_it_does_here(tmp_path):
    bundled(tmp_path)
    there = elsewhere(tmp_path / "bundle", "-c", EVERY_CONTRACT)
    here = subprocess.run([sys.executable, "-c", EVERY_CONTRACT], cwd=tmp_path, capture_output=True, text=True)

    assert there.returncode == 0, there.stderr
    assert json.loads(there.stdout) == json.loads(here.stdout) and list(json.loads(here.stdout)) == names()


PROFILER = """#!{python}
import subprocess, sys
from pathlib import Path
words = sys.argv[2:]
out = Path(next(each for each in words if each.startswith("--output=")).partition("=")[2])
subprocess.run(words[next(at for at, each in enumerate(words) if not each.startswith("--")):], check=True)
(out / "OPPROF_1").mkdir(parents=True)
(out / "OPPROF_1/PipeUtilization.csv").write_text(
    "block_id,aiv_time(us),aiv_vec_time(us),aiv_vec_ratio,aiv_mte2_time(us),aiv_mte2_ratio\\n0,10,2,0.2,9,0.9\\n"
)
"""


@pytest.mark.sweep
def test_the_round_trip_turns_simulated_into_timed_and_gives_forge_the_profile(tmp_path):
    """msprof is played by a script, and its figures come from no chip."""
    subject, manifest = bundled(tmp_path)
    profiled = manifest.kernels[0].model_copy(update={"profiled": ("swiglu_kernel",)})
    (tmp_path / "bundle/bundle.json").write_text(sealed(Manifest(**dict(manifest) | {"kernels": [profiled]})))
    (tmp_path / "msprof").write_text(PROFILER.format(python=sys.executable))
    (tmp_path / "msprof").chmod(0o755)
    (far := tmp_path / "far").mkdir()
    shutil.move(tmp_path / "bundle", far)

    done = elsewhere(far / "bundle", "run.py", path=f"{tmp_path}:")
    assert done.returncode == 0, done.stdout + done.stderr
    assert subject.verify(device=False).evidence == "simulated"
    import_results(far / "bundle")
    verdict = subject.verify(device=False, require="timed")

    assert (verdict.status, verdict.evidence, verdict.imported.device) == ("accepted", "timed", verdict.profile.device)
    assert verdict.profile.imported and verdict.profile.workloads[0].advice[0].code == "msprof-aiv_mte2"

    wider = subject.model_copy(update={"domain": "N=512|520"}).verify(device=False)
    assert wider.evidence == "simulated" and "hold only within" in wider.skipped["run"]

    Path(subject.kernel).write_text(Path(subject.kernel).read_text() + "# Changed.\n")
    assert subject.verify(device=False).evidence == "simulated"


@pytest.mark.sweep
def test_a_failure_on_the_device_refuses_a_kernel_that_passes_here(tmp_path):
    """The wrong kernel's real failure is put down to the right one, as a compiler's fault would be."""
    (wrong := tmp_path / "wrong").mkdir()
    bundled(wrong, change=("(1 + T.exp", "(1.001 + T.exp"))
    assert elsewhere(wrong / "bundle", "run.py").returncode == 1
    (ran,) = Results.model_validate_json((wrong / "bundle/results.json").read_text()).runs.values()

    subject, manifest = bundled(tmp_path)
    import_results(answer(tmp_path, manifest, ran.reply))
    verdict = subject.verify(device=False)

    assert (verdict.status, verdict.stages["run"], verdict.findings[0].code) == ("rejected", "failed", "wrong-value")
    assert "imported" in verdict.findings[0].message


@pytest.mark.sweep
def test_forge_starts_from_imported_times(tmp_path):
    from tilewright.verifier.device.messages import Ceilings
    from tilewright.verifier.verdict import Timing

    subject, manifest = bundled(tmp_path, "hip:gfx942", change=("DYNAMIC =", 'DOMAIN = {"N": 512}\nDYNAMIC ='))
    timed = Outcome(times={0: Timing(microseconds=123.4, spread=0.01)})
    ceilings = Ceilings(gigabytes_per_second=1000, tflops=100, cache_bytes=1 << 20)
    outcomes = [timed if each.timed else Outcome() for each in manifest.kernels[0].tasks]
    import_results(answer(tmp_path, manifest, Reply(device="a made-up chip", ceilings=ceilings, outcomes=outcomes)))
    how = {"start": subject.kernel, "shapes": "M=64,N=512", "allow_narrowing": {"N": 512}, "out": tmp_path / "out"}
    forged = forge("swiglu", "hip:gfx942", model=f"relay:{tmp_path}/asked", relay_timeout=0.1, **how)
    request = (tmp_path / "asked/001.request.md").read_text()

    assert forged.verdict.evidence == "timed" and "imported" in forged.kernel.read_text()
    assert "measured on a made-up chip" in request and "123.4 µs" in request
