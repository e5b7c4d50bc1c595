import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tilewright.cli import app
from tilewright.contracts.errors import UsageError
from tilewright.knowledge import team
from tilewright.knowledge.card import MAX_CHARACTERS, load_cards
from tilewright.knowledge.check import check
from tilewright.knowledge.collection import cards_for, find_card
from tilewright.knowledge.embedder import FOLDER_VARIABLE
from tilewright.knowledge.search import ask

NOTE = "# Our cluster\n\nThe zebra partition needs `module load cuda`.\n\n```python\nT.copy(...\n```\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path / "no-model"))


@pytest.fixture
def write(tmp_path):
    def written(name, text, encoding="utf-8"):
        path = tmp_path / "notes" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return written


def texts():
    return {card.id: card.text for card in team.team_cards()[0]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_note_is_found_after_its_file_is_gone(write, encoding):
    path = write("My Notes.md", NOTE.replace("\n", "\r\n"), encoding)
    team.add([path])
    path.unlink()

    hit = ask("zebra partition").cards[0]
    assert (hit.id, hit.title, hit.text) == ("team-my-notes", "Our cluster", NOTE.strip())


@pytest.mark.parametrize(
    ("backend", "target", "complaint"),
    [("acme", "H100", "no backend 'acme'"), ("cuda", "acme:x1", "no target 'acme:x1'")],
)
def test_a_stored_card_outlives_its_plug_in_but_is_not_added_or_passed_without_it(
    write, card_text, backend, target, complaint
):
    path = write("zebra.md", card_text(f"Zebra cores.\n```python target={target}\nx = 1\n```", backends=[backend]))
    with pytest.raises(UsageError, match=complaint):
        team.add([path])
    team.folder().mkdir(parents=True)
    (team.folder() / "team-zebra.json").write_text(team.Document(origin="", text=path.read_text()).model_dump_json())

    [card], problems = team.team_cards()
    report = check([card])
    assert (problems, report.failed, report.executed) == ([], 1, 0)
    assert complaint in report.failures[0].reason


def test_ask_prints_the_title_the_body_and_the_sources(write, card_text):
    team.add([write("zebra.md", card_text("The zebra partition is slow."))])
    assert CliRunner().invoke(app, ["ask", "zebra partition", "--limit", "1"]).stdout.splitlines() == [
        "A title [team-zebra]",
        "====================",
        "The zebra partition is slow.",
        "",
        "Sources:",
        "  https://github.com/tile-ai/tilelang/issues/350",
    ]


def test_a_long_note_is_cut_at_its_headings_and_loses_no_word(write):
    sections = [f"## Part {n}\n\n" + " ".join(f"word{n}x{k}" for k in range(700)) for n in range(3)]
    text = "---\ntitle: Handbook\ntags: [a]\n---\n" + "\n\n".join(sections)
    team.add([write("long.md", text)])

    assert all(len(each) <= MAX_CHARACTERS for each in texts().values())
    assert " ".join(texts().values()).split() == text.split()
    assert ask("word2x650").cards[0].title == "Handbook: Part 2"


def test_a_file_is_updated_by_its_path_and_a_namesake_is_kept_apart(write):
    first, second = write("a/README.md", "One thing."), write("b/README.md", "Another.")
    team.add([first.parent.parent])
    write("a/README.md", "One better thing.")

    assert [each.change for each in team.add([first, second])] == ["updated", "unchanged"]
    assert texts() == {"team-readme": "One better thing.", "team-readme-2": "Another."}
    assert "One thing." in (team.folder() / "earlier" / "team-readme.1.json").read_text()


def test_a_copy_is_a_note_of_its_own_and_a_renamed_file_is_not(write):
    first = write("a.md", "One thing.")
    team.add([first, write("copy.md", "One thing.")])
    team.add([first.rename(first.with_name("b.md"))])
    team.add([write("b.md", "Another.")])

    assert texts() == {"team-a": "Another.", "team-copy": "One thing."}


def test_a_removed_note_leaves_the_search_and_keeps_its_text(write):
    team.add([write("n.md", NOTE)])

    assert json.loads(team.remove("team-n").read_text())["text"] == NOTE
    assert texts() == {}


def test_a_card_keeps_its_fields_and_never_replaces_ours(write, card_text):
    team.add([write("alloc-var.md", card_text(findings=["race"], errors=["zebra exploded"]))])

    assert cards_for("race", "the zebra exploded")[0].id == "team-alloc-var"
    assert find_card("alloc-var").confidence == "executed"
    assert not any(card.id.startswith(team.PREFIX) for card in load_cards())


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "no words"),
        ("café", "cp1252", "not UTF-8"),
        ("x" * (team.MOST_BYTES + 1), "utf-8", "at most 1 MiB"),
        ("---\nconfidence: sure\n---\nWords.", "utf-8", "malformed"),
    ],
    ids=["empty", "encoding", "large", "card"],
)
def test_one_bad_file_adds_nothing(write, text, encoding, cause):
    with pytest.raises(UsageError, match=cause):
        team.add([write("good.md", NOTE), write("bad.md", text, encoding)])
    assert texts() == {}


def test_a_file_of_a_later_format_is_named_and_left_alone(write):
    team.add([write("n.md", NOTE)])
    later = team.folder() / "team-later.json"
    later.write_text('{"format": 2}')
    team.add([write("later.md", "Other words.")])

    answer = ask("zebra partition")
    assert answer.cards[0].id == "team-n" and str(later) in answer.notes[0]
    assert later.read_text() == '{"format": 2}'


def test_the_check_fails_once_a_wrong_card_is_added(write, card_text):
    wrong = card_text("```python\nimport tilelang.language as T\nT.no_such_thing\n```", confidence="executed")
    command = [sys.executable, "-m", "tilewright", "knowledge"]
    subprocess.run([*command, "add", write("wrong.md", wrong), write("n.md", NOTE)], check=True)
    done = subprocess.run([*command, "check", "--team", "--json"], capture_output=True, text=True)

    report = json.loads(done.stdout)
    assert (done.returncode, report["cards"], report["failures"][0]["id"]) == (1, 2, "team-wrong")
