import pytest
import yaml

from tilewright.contracts.errors import UsageError
from tilewright.knowledge.card import CARDS, load_cards, parse_card, read_card
from tilewright.knowledge.collection import built_in_cards, cards_for
from tilewright.verifier.findings import CODES

RIGHT = "```python\nif True:\n    x = 1\n    y = 2\n```\n"


def test_every_finding_code_has_a_card():
    assert [code for code in CODES if not cards_for(code)] == []


def test_a_card_with_a_kernel_file_names_its_contract():
    with_build = [card for card in load_cards() if "def build(" in card.body]
    assert with_build and all(card.contract for card in with_build)


@pytest.mark.parametrize(
    ("code", "message", "wanted"),
    [
        ("lowering-error", "InternalError: Check failed: M must be divisible by 16, but got 4", "gemm-tile-shapes"),
        ("lowering-error", "Layout infer conflict between acc_s and\n acc_s_cast in T.Parallel loop:", "chained-gemms"),
        ("python-error", "Immutable variable `tot` is used outside its defining region!", "alloc-var"),
        ("python-error", "AttributeError: module 'tilelang.language' has no attribute 'dot'", "renamed-apis"),
        ("lowering-error", "Multiple writes to overlapping buffer regions detected.", "pipeline-double-load"),
        ("race", "", "races-and-atomics"),
    ],
)
def test_a_finding_leads_to_its_card(code, message, wanted):
    assert [card.id for card in cards_for(code, message, limit=1)] == [wanted]


@pytest.mark.parametrize(
    ("cause", "source", "wanted"),
    [
        ("On its way lies an overflow or a NaN in float16, at line 3.", "T.reduce_sum(a, b)", {"float32-arithmetic"}),
        ("On its way lies padding beyond `x`, at line 3.", "", {"padding-in-max-and-softmax"}),
        ("", "T.if_then_else(a, T.exp(b), 0)", {"float32-arithmetic"}),
        ("", "T.reduce_sum(a, b)", {"float32-arithmetic", "reductions"}),
    ],
)
def test_a_wrong_value_gets_only_cards_that_fit_its_cause_or_its_kernel(cause, source, wanted):
    cards = cards_for("wrong-value", f"`y` is 1 where the reference has 2. {cause}", source=source)
    assert {card.id for card in cards} == wanted


def test_a_file_from_windows_is_the_same_card(tmp_path, card_text):
    text = card_text(RIGHT)
    (tmp_path / "note.md").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_cards(tmp_path) == [parse_card("note", text)]
    assert parse_card("note", "\ufeff" + text.replace("\n", "\r\n")).text == text.strip()


def test_a_diff_is_undone_to_make_the_wrong_example(card_text):
    card = parse_card("note", card_text(RIGHT + '```diff error="division by zero"\n x = 1\n-y = 2 / 0\n+y = 2\n```'))
    right, wrong = card.examples
    assert not right.wrong and wrong.source == "if True:\n    x = 1\n    y = 2 / 0\n"
    assert card.text.splitlines()[wrong.line - 1].startswith("```diff")
    assert card.error_texts == ("division by zero",)


@pytest.mark.parametrize(
    ("body", "fields", "complaint"),
    [
        ("word " * 800, {}, "the limit is 4,000"),
        ("", {}, "body"),
        ("Words.", {"format": 2}, "newer Tilewright"),
        ("Words.", {"kind": "rumour"}, "kind: Input should be"),
        ("Words.", {"colour": "red"}, "colour.*keys are format, title"),
        ("Words.", {"tilelang": "recent"}, "tilelang"),
        ("Words.", {"sources": []}, "sources"),
        ("Words.", {"sources": [{"url": "https://tilelang.com"}]}, "`commit` or the `issue`"),
        ("Words.", {"findings": ["races"]}, "Did you mean race"),
        ("Words.", {"confidence": "executed"}, "needs a `python` example"),
        (RIGHT, {"contract": "mine.py"}, "contract"),
        ("```python error=boom\n1 / 0\n```", {}, "needs its fix"),
        (RIGHT + "```diff\n-x = 0\n+x = 1\n```", {}, "must say how it fails"),
        (RIGHT + "```diff error=boom\n-z = 0\n+z = 1\n```", {}, "occur 0 times"),
        (RIGHT + "```diff finding=race\n-x = 0\n+x = 1\n```", {}, "needs `contract`"),
        (RIGHT + "```diff eror=boom\n-x = 0\n+x = 1\n```", {}, "eror.*options are target, error"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_malformed_card_is_refused_with_the_cause(card_text, body, fields, complaint):
    with pytest.raises(UsageError, match=f"Card note .*{complaint}"):
        parse_card("note", card_text(body, **fields))


@pytest.mark.parametrize("content", [b"no front matter", b"---\ntitle: [\n---\nx", b"---\n- a\n---\nx", b"\xff\xfe\0"])
def test_a_file_that_is_no_card_is_refused_by_name(tmp_path, content):
    (tmp_path / "note.md").write_bytes(content)
    with pytest.raises(UsageError, match="note"):
        read_card(tmp_path / "note.md")


def test_ways_of_asking_belong_to_cards_that_exist():
    asked = yaml.safe_load((CARDS / "asked.yaml").read_text("utf-8"))
    cards = {card.id: card for card in built_in_cards()}

    assert [id for id in asked if id not in cards or not {*asked[id]} <= {*cards[id].asked}] == []
