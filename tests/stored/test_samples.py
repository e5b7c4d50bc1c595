"""What the first release wrote must open in every later one.

`samples/` holds what its commands left for one small operator on the `cpu` target. Only the folder's name was replaced,
by /samples, and the bundle's list of files cut short. Never write a sample again: a new format gets a new one.
"""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tilewright.agent.candidate import Candidate
from tilewright.agent.checkpoint import load_setup
from tilewright.agent.forge import resume
from tilewright.agent.record import find_run
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target, plug_ins
from tilewright.evals.formats.imported import import_all, origin_of
from tilewright.evals.project.file import Project
from tilewright.evals.suites.loading import load_suite
from tilewright.evals.suites.report import load_baseline
from tilewright.evals.suites.terms import concessions, terms_of
from tilewright.kernels import bench, evidence
from tilewright.kernels.bench_report import Bench
from tilewright.kernels.export import backward_source, exported_text, own_part
from tilewright.kernels.shelf import Shelf
from tilewright.knowledge.collection import find_card
from tilewright.verifier.bundle import evidence as imported
from tilewright.verifier.bundle.importing import import_results
from tilewright.verifier.bundle.model import Results
from tilewright.verifier.candidate import KernelFile

SAMPLES, CPU = Path(__file__).parent / "samples", load_target("cpu")
KERNEL, CONTRACT, EXPORTED = Path("square.py"), Path("contracts/by_hand.py"), Path("ports/square.py")


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.glob("store/runs/**/*.json"):
        file.write_text(file.read_text("utf-8").replace("/samples", str(tmp_path)), "utf-8")
    shutil.copy(tmp_path / "verdicts.json", tmp_path / "webgpu.json")
    monkeypatch.setattr(evidence, "FOLDER", tmp_path)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path


def lost(stored, read, place=""):
    """The places of a stored document that did not arrive in what was read."""
    if isinstance(stored, dict) and isinstance(read, dict):
        return [each for key in stored for each in lost(stored[key], read.get(key), f"{place}.{key}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [each for pair in zip(stored, read, strict=True) for each in lost(*pair, place)]
    return [] if stored == read or place == ".checksum" else [place]


def tuned(file):
    (result,) = Shelf(KERNEL.resolve(), load_contract(CONTRACT), CPU).results().values()
    return result


def kept(file):
    (found,) = imported.find(KernelFile(KERNEL).hash, load_contract(CONTRACT).hash, CPU.name)
    return found


@pytest.mark.parametrize(
    ("sample", "read"),
    [
        ("store/runs/*/run.json", lambda file: find_run("last")),
        ("store/runs/*/setup.json", lambda file: load_setup(find_run("last"))),
        ("store/runs/*/001/candidate.json", lambda file: Candidate.model_validate_json(file.read_bytes())),
        ("store/runs/*/002/candidate.json", lambda file: Candidate.model_validate_json(file.read_bytes())),
        ("store/tuning/*/cpu/*.json", tuned),
        ("store/imported/*.json", kept),
        ("repo/baseline.json", load_baseline),
        ("repo/bench/bench.json", lambda file: Bench.model_validate_json(file.read_bytes())),
        ("repo/results.json", lambda file: Results.model_validate_json(file.read_bytes())),
        ("webgpu.json", lambda file: evidence._File(operators=evidence.read(load_target("webgpu")))),
    ],
)
def test_it_is_found_and_read_whole(copy, sample, read):
    (file,) = copy.glob(sample)

    assert lost(json.loads(file.read_bytes()), json.loads(read(file).model_dump_json())) == []


@pytest.mark.parametrize(
    ("name", "origin", "hash"),
    [
        ("by_hand", "edited", "35ae974bc7934cb2"),
        ("derived", "derived", "064fef3d804c5258"),
        ("like", "derived", "b7d252bac84c9697"),
        ("backward", "derived", "59640e96c83c5a1d"),
        ("judged", "derived", "9ffdb01f1ee72796"),
        ("fused", "derived", "675c91af7e8730d0"),
    ],
)
def test_a_users_contract_keeps_its_hash(name, origin, hash):
    """Their tuned schedules and imported results are keyed by it."""
    contract = load_contract(f"contracts/{name}.py")

    assert (contract.origin, contract.hash) == (origin, hash)


def test_the_catalogue_keeps_its_hashes():
    released = json.loads((SAMPLES / "catalogue.json").read_bytes())
    changed = [name for name, hash in released.items() if load_contract(name).hash != hash]

    assert changed == [], "Users' tuned schedules and imported results for these would need a migration."


def test_an_imported_failure_is_found(copy):
    (file,) = copy.glob("store/imported/*.json")
    file.rename(file.with_name(file.name.replace("passed", "failed")))

    assert kept(file).kernel.name == "square_cpu"


def test_a_baselines_probes_still_come_out_the_same():
    """Otherwise a harmless edit to a contract would count as a regression."""
    stored = load_baseline(Path("baseline.json")).results[0].terms

    assert (
        stored.probes and concessions(terms_of(load_contract(CONTRACT)), stored.model_copy(update={"hash": ""})) == []
    )


def test_a_finding_that_a_later_release_adds_does_not_stop_a_baseline_from_opening():
    file = Path("baseline.json")
    file.write_text(file.read_text("utf-8").replace("wrong-value", "new-fault"), "utf-8")

    assert load_baseline(file).results[1].judged[0].findings[0].code == "new-fault"


def test_the_suite_and_the_project_name_the_same_cases():
    assert [case.key for case in load_suite("suite.yaml")] == [
        each.key for each in load_baseline(Path("baseline.json")).results
    ]
    assert [(case.key, case.options) for case in load_suite("pyproject.toml")] == [
        (("square", "cpu"), {"domain": "N=32"})
    ]


def test_an_exported_file_keeps_its_hash_and_can_be_exported_again():
    again = exported_text(EXPORTED, load_contract(CONTRACT), CPU, (), None)

    assert KernelFile(EXPORTED).hash in EXPORTED.read_text("utf-8")
    assert own_part(again).strip() == KERNEL.read_text().strip()


def test_an_exported_file_still_gives_its_backward_kernel():
    carried = backward_source(Path("ports/with_gradient.py").read_text("utf-8"))

    assert own_part(carried).strip() == Path("gradient.py").read_text().strip()


def test_a_teams_card_and_note_an_imported_problem_and_a_plug_in_open(copy):
    assert "We name every tile" in find_card("team-habits").text
    assert [example.wrong for example in find_card("team-ours").examples] == [False, True]
    assert origin_of(load_contract("imported/kb1_square.py"), "kernelbench")[0]["problem"] == "1_Square"
    assert plug_ins._File.model_validate(tomllib.loads((copy / "targets.toml").read_text())).target[0].name == "acme:a1"


def test_a_bundles_results_can_be_imported(monkeypatch):
    made_with = json.loads(Path("results.json").read_bytes())["bundle"]["tilelang"]
    monkeypatch.setattr("tilewright.verifier.bundle.importing.tilelang_version", lambda: made_with)

    assert [each.refused for each in import_results("results.json")] == [None]


@pytest.mark.sweep
def test_a_run_can_be_resumed():
    forged = resume("last")

    assert (forged.status, forged.attempts, forged.best) == ("accepted", 2, 2)


@pytest.mark.parametrize(
    ("sample", "read"),
    [
        ("store/runs/*/run.json", lambda file: find_run("last")),
        ("store/runs/*/setup.json", lambda file: resume("last")),
        ("store/cards/team-ours.json", lambda file: find_card("team-ours")),
        ("repo/baseline.json", load_baseline),
        ("repo/suite.yaml", load_suite),
        ("repo/pyproject.toml", Project),
        ("repo/contracts/derived.py", load_contract),
        ("repo/contracts/like.py", load_contract),
        ("repo/ports/square.py", lambda file: exported_text(file, load_contract(CONTRACT), CPU, (), None)),
        ("repo/bench/bench.json", lambda file: bench.bench([CONTRACT], CPU, kernel=KERNEL, out=file.parent)),
        ("repo/results.json", import_results),
        ("repo/imported/import.json", lambda file: import_all([], file.parent, None)),
        (
            "repo/imported/references/*.py",
            lambda file: origin_of(load_contract("imported/kb1_square.py"), "kernelbench"),
        ),
        ("webgpu.json", lambda file: evidence.read(load_target("webgpu"))),
    ],
)
def test_a_later_format_is_refused_as_such_and_left_alone(copy, sample, read):
    (file,) = copy.glob(sample)
    file.write_text(later := re.sub(r"(\bformat\W{1,3})\d", r"\g<1>9", file.read_text("utf-8")), "utf-8")

    with pytest.raises(UsageError, match="has format 9, which needs a newer Tilewright"):
        read(file)
    assert file.read_text("utf-8") == later
