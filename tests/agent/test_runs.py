import json

import pytest
from typer.testing import CliRunner

from tilewright.agent.draft import draft_card
from tilewright.agent.record import find_run
from tilewright.cli import app
from tilewright.contracts.errors import UsageError
from tilewright.knowledge.card import MAX_CHARACTERS, parse_card, read_card
from tilewright.knowledge.check import check


def tilewright(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def repaired(forge_swiglu, server, swiglu):
    server.replies = [swiglu.wrong, swiglu.right]
    return forge_swiglu(**server.options)


def test_runs_are_listed_and_shown(repaired):
    damaged = repaired.record.parents[1] / "19990101-000000-000000" / "run.json"
    damaged.parent.mkdir()
    damaged.write_text("{")
    listed = tilewright("runs", "--json", "--limit", 1000)

    assert "not a record of a run" in listed.stderr
    newest = json.loads(listed.stdout)[0]
    assert (newest["id"], newest["status"], newest["attempts"], newest["tokens"]) == (repaired.run, "accepted", 2, 56)
    assert repaired.run in tilewright("runs").stdout
    shown = tilewright("runs", "show", "last").stdout
    assert "wrong-value at line 14" in shown
    assert "2 (best)" in shown
    assert "T.exp(gate)" in tilewright("runs", "show", repaired.run, "--attempt", 1).stdout
    for words in (["nowhere"], ["-"], ["last", "--attempt", 3]):
        with pytest.raises(UsageError):
            tilewright("runs", "show", *words)


def test_a_repair_becomes_a_card_with_both_kernels(repaired, swiglu, tmp_path):
    tilewright("runs", "card", repaired.run, "--out", tmp_path / "sign.md")
    card = read_card(tmp_path / "sign.md")

    assert [(each.source, each.finding) for each in card.examples] == [
        (swiglu.source, None),
        (swiglu.wrong_source, "wrong-value"),
    ]
    assert (card.contract, card.findings, card.confidence) == ("swiglu", ("wrong-value",), "executed")
    with pytest.raises(UsageError, match="Those that do: 2"):
        draft_card(find_run(repaired.run), 1)


def test_kernels_too_long_for_a_card_leave_a_diff_that_claims_nothing(repaired):
    run = find_run(repaired.run)
    for source in map(run.source, (1, 2)):
        source.write_text(source.read_text() + "# Padding.\n" * MAX_CHARACTERS)
    card = parse_card("draft", draft_card(run))
    assert (card.confidence, card.examples) == ("inferred", ())
    assert "T.exp(gate)" in card.body


@pytest.mark.sweep
def test_a_drafted_card_passes_the_check(repaired):
    report = check([parse_card("draft", draft_card(find_run(repaired.run)))])
    assert (report.executed, report.failures) == (1, [])
