import json

import pytest
from typer.testing import CliRunner

from tilewright.agent.forge import forge_each
from tilewright.agent.start import read_start
from tilewright.cli import app
from tilewright.contracts.targets import TARGETS
from tilewright.knowledge.card import load_cards


@pytest.fixture
def own(tmp_path):
    def write(source):
        (tmp_path / "own.py").write_text(source)
        return tmp_path / "own.py"

    return write


def test_a_wrong_file_is_repaired_and_left_as_it_was(forge_swiglu, server, swiglu, own):
    server.replies, file = [swiglu.right], own(swiglu.wrong_source)
    forged = forge_swiglu(**server.options, start=file)

    assert (forged.status, forged.attempts, file.read_text()) == ("accepted", 1, swiglu.wrong_source)
    for needed in ("The user's kernel, to be repaired", swiglu.wrong_source, "## wrong-value"):
        assert needed in server.requests[0]


def test_a_right_file_is_delivered_and_nobody_is_paid(forge_swiglu, server, swiglu, own):
    forged = forge_swiglu(**server.options, start=own(swiglu.source))
    assert (forged.status, forged.attempts, forged.best, server.requests) == ("accepted", 0, 0, [])
    assert "--optimise" in forged.notes[-1]

    again = forge_swiglu(start=own(forged.kernel.read_text()))
    assert (again.status, again.author) == ("accepted", "your own file (no model was used)")


def test_with_no_model_a_wrong_file_is_only_judged(forge_swiglu, swiglu, own):
    forged = forge_swiglu(start=own(swiglu.wrong_source))
    assert (forged.status, forged.kernel) == ("rejected", None)
    assert "Give --model" in forged.stopped


@pytest.mark.parametrize(
    "target", {each.dialect: each for each in reversed(TARGETS.values())}.values(), ids=lambda t: t.name
)
def test_a_files_dialect_says_what_it_was_written_for(own, target):
    assert read_start(own(f"import {target.dialect} as T\n"), None, None).written_for.backend == target.backend


def test_a_port_gets_the_source_and_the_cards_on_both_backends(answering, swiglu, own, out):
    how = {"start": own(swiglu.wrong_source), "allow_narrowing": swiglu.domain, "out": out, "attempts": 1}
    ported = forge_each("swiglu", ["hip:gfx942", "metal"], **answering({1: "No.", 2: "No."}), **how)

    assert [(each.target, each.attempts) for each in ported] == [("hip:gfx942", 1), ("metal", 1)]
    for number, backend in enumerate(("hip", "metal"), 1):
        request = answering.request(number)
        differences = request.partition("# How the two backends differ")[2].partition("# Cards from the knowledge")[0]
        assert swiglu.wrong_source in request.partition("# The kernel to port")[2]
        for card in (card for card in load_cards() if card.porting):
            assert (card.body.strip() in differences) == (backend in card.backends)


@pytest.mark.sweep
def test_several_targets_give_one_table_and_a_folder_each(swiglu, own, out):
    narrow = swiglu.domain | {"dtype": ["float16"]}
    command = ["forge", "swiglu", "--from", str(own(swiglu.source)), "--allow-narrowing", json.dumps(narrow)]
    command += ["--target", "H100", "--target", "cuda:sm_80", "--out", str(out), "--no-tune"]
    table = CliRunner().invoke(app, command)
    as_json = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)

    assert table.exit_code == 0
    assert [line.split()[:2] for line in table.stdout.splitlines()[1:3]] == [
        ["cuda:sm_90a", "accepted"],
        ["cuda:sm_80", "accepted"],
    ]
    assert as_json["status"] == "accepted"
    assert [each["kernel"] for each in as_json["targets"]] == [
        str(out / name / "swiglu.py") for name in ("cuda_sm_90a", "cuda_sm_80")
    ]
