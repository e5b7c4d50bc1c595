import os
import subprocess
import sys

import pytest

from tilewright.contracts.errors import UsageError
from tilewright.knowledge.card import load_cards, parse_card
from tilewright.knowledge.embedder import FOLDER_VARIABLE, Unavailable, load_embedder
from tilewright.knowledge.index import similarities
from tilewright.knowledge.search import ask

# No word of it is in the card that answers it.
BY_MEANING = "feline pets"
SCRIPT = """from tilewright.knowledge.card import load_cards
from tilewright.knowledge.search import ask
answer = ask("T.gemm_v2", cards=[card for card in load_cards() if card.id.startswith("r")])
print(answer.cards[0].id, *answer.notes)"""
TRACEBACK = """Traceback (most recent call last):
  File "attention.py", line 31, in main
    T.gemm(q_shared, k_shared, scores, transpose_B=True)
tvm.error.InternalError: No valid warp partition for T.gemm: M=16, N=104 cannot be evenly covered by 12 warps"""


@pytest.fixture
def model():
    try:
        load_embedder()
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def cards(card_text):
    return [
        parse_card("trains", card_text("Locomotives pull freight along the railway.", title="Trains", kind="pattern")),
        parse_card("cats", card_text("A kitten purrs and chases mice.", title="Cats", backends=["hip"])),
    ]


def ids(answer):
    return [hit.id for hit in answer.cards]


@pytest.mark.parametrize(
    ("question", "wanted"),
    [
        ("my matmul returns NaN on one card but works on another", "gemm-accumulator"),
        ("softmax incorrect for seq len 100 but fine for 128", "padding-in-max-and-softmax"),
        ("how do I avoid recompiling for each batch size", "dynamic-shapes"),
        ("annotate_padding", "renamed-apis"),
        (TRACEBACK, "gemm-tile-shapes"),
    ],
    ids=lambda value: value[:20],
)
def test_finds_a_card_by_symptom_name_or_traceback(model, question, wanted):
    answer = ask(question)
    assert wanted in ids(answer) and not answer.notes


def test_a_hit_is_the_whole_card():
    [hit] = ask(TRACEBACK, limit=1).model_dump(mode="json")["cards"]
    assert set(hit) == {"id", "title", "text", "sources"}
    assert hit["text"] == next(card.text for card in load_cards() if card.id == "gemm-tile-shapes")


@pytest.mark.parametrize("question", ["banana bread recipe", "[/bold] '; DROP TABLE \udc80\0", "???"], ids=ascii)
def test_says_when_nothing_matches(question):
    assert any("No card is a good match" in note for note in ask(question).notes)


def test_filters(home, cards):
    assert ids(ask("kitten railway", backend="hip", cards=cards)) == ["cats"]
    assert ids(ask("kitten railway", kind="pattern", cards=cards)) == ["trains"]
    assert ask("kitten", backend="metal", cards=cards).cards == []


def test_marks_a_card_for_another_version(home, card_text):
    old = parse_card("old", card_text("A kitten purrs.", tilelang="<0.1"))
    assert any("old holds for TileLang <0.1" in note for note in ask("kitten", cards=[old]).notes)


@pytest.mark.parametrize("bad", [{"text": " "}, {"text": "x" * 100_001}, {"limit": 0}, {"backend": "?"}, {"kind": "?"}])
def test_bad_arguments_are_usage_errors(bad):
    with pytest.raises(UsageError):
        ask(**{"text": "copy"} | bad)


def test_chromas_own_limit_and_settings_do_not_reach_the_search(model, home, cards, monkeypatch):
    monkeypatch.setenv("CHROMA_API_IMPL", "a.projects.Server")
    absent = [cards[0].model_copy(update={"id": str(number)}) for number in range(33_000)]
    assert similarities(cards, BY_MEANING, [*absent, *cards]) == similarities(cards, BY_MEANING, cards) != {}


def test_the_index_is_kept_until_a_card_changes(model, home, cards, card_text):
    assert ids(ask(BY_MEANING, limit=1, cards=cards)) == ["cats"]
    [built] = home.rglob("index.json")
    ask("railway", cards=cards)
    assert built.exists()
    swapped = [parse_card("trains", cards[1].text), parse_card("cats", cards[0].text)]
    assert ids(ask(BY_MEANING, limit=1, cards=swapped)) == ["trains"]
    assert not built.exists()


@pytest.mark.parametrize("files", ["*.sqlite3", "*.bin", "index.json"])
@pytest.mark.parametrize("content", [b"", b"\xff" * 5000, None], ids=["empty", "garbage", "gone"])
def test_a_damaged_index_is_built_again(model, home, cards, files, content):
    ask(BY_MEANING, cards=cards)
    damaged = list(home.rglob(files))
    assert damaged
    for file in damaged:
        file.unlink() if content is None else file.write_bytes(content)
    answer = ask(BY_MEANING, limit=1, cards=cards)
    assert ids(answer) == ["cats"] and not any("lexical" in note for note in answer.notes)


def test_processes_can_build_the_index_at_once(model, home):
    children = [subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [child.communicate()[0] for child in children] == ["renamed-apis\n"] * 3


def test_offline_it_is_lexical_and_says_so(home):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(home / "empty"), FOLDER_VARIABLE: ""}
    output = subprocess.run([sys.executable, "-c", SCRIPT], env=offline, capture_output=True, text=True).stdout
    assert output.startswith("renamed-apis Only lexical search was used, since the model")


def test_without_chroma_it_is_lexical_and_says_so(monkeypatch, cards):
    monkeypatch.setitem(sys.modules, "chromadb", None)
    answer = ask("kitten", cards=cards)
    assert ids(answer) == ["cats"] and "Chroma did not load" in answer.notes[0]
    assert ask(BY_MEANING, cards=cards).cards == []


def test_a_home_that_cannot_be_written_leaves_lexical_search(model, home, monkeypatch, cards):
    (home / "file").touch()
    monkeypatch.setenv("TILEWRIGHT_HOME", str(home / "file"))
    answer = ask("kitten", cards=cards)
    assert ids(answer) == ["cats"] and "cannot be used" in answer.notes[0]
