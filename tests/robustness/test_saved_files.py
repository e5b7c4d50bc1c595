"""Contracts, suites, baselines and cards mean the same however they were saved, or say why they cannot be read."""

import json
import os
from pathlib import Path

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.evals.suites.loading import load_suite
from tilewright.evals.suites.report import Report, load_baseline
from tilewright.knowledge.card import CARDS, parse_card

FORMS = {
    "BOM and CRLF": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
NEGATE = (CARDS.parent / "practice" / "negate.py").read_text("utf-8")
SUITE = "kernels:\n- name: größe\n  file: my kernel.py\n  contract: swiglu\n  target: MI300X\n"
BASELINE = Report(suite="größe", setting={}, metrics={"cases": 0}, results=[])


@pytest.fixture
def scripted_contract(user):
    """It prints in every way, and takes its reference from a module beside it."""
    noise = "import os\nprint('loading…')\nos.write(1, b'{')\nfrom maths import reference\n"
    text = NEGATE.replace("CONTRACT =", f"{noise}CONTRACT =").replace("    ", "\t")
    (path := user.folder / "my contract.py").write_bytes(FORMS["BOM and CRLF"](f"{text}assert __name__ != '__main__'"))
    (user.folder / "maths.py").write_text("def reference(x):\n    return -x\n")
    return path


def test_a_contract_may_import_a_sibling_which_its_hash_then_covers(scripted_contract):
    contract = load_contract(scripted_contract)
    before = contract.hash
    assert (contract.reference(3), contract.address) == (-3, str(scripted_contract))
    scripted_contract.with_name("maths.py").write_text("def reference(x):\n    return +x\n")
    changed = load_contract(scripted_contract)
    assert changed.reference(3) == 3 and changed.hash != before


def test_json_stands_alone_whatever_a_contract_prints(user, scripted_contract):
    done = user.run("contracts", "show", scripted_contract.name, "--json")
    assert json.loads(done.out)["name"] == "negate" and "loading" in done.err


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "is empty"), ("#" * (2 << 20), "larger than 1 MiB"), ("\n1 / 0", "at line 2"), ("x = 1", "no contract")],
    ids=["empty", "oversized", "failing", "other code"],
)
def test_a_contract_file_that_cannot_be_used_says_why(tmp_path, text, cause):
    (tmp_path / "c.py").write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_contract(tmp_path / "c.py")


@pytest.mark.parametrize("form", FORMS)
def test_a_suite_and_a_baseline_from_windows(tmp_path, form):
    (tmp_path / "my kernel.py").touch()
    (suite := tmp_path / "suite.yaml").write_bytes(FORMS[form](SUITE))
    (baseline := tmp_path / "base.json").write_bytes(FORMS[form](BASELINE.as_baseline().replace("\n ", "\n\t")))
    assert [case.key for case in load_suite(suite)] == [("größe", "hip:gfx942")]
    assert load_baseline(baseline) == BASELINE


@pytest.mark.parametrize(
    ("load", "content", "cause"),
    [
        (load_suite, " \n", "is empty"),
        (load_suite, "# nothing yet", "holds no case"),
        (load_suite, "#" * (2 << 20), "larger than the 1 MiB"),
        (load_suite, SUITE + SUITE, "`kernels` is given a second time at line 6"),
        (load_suite, SUITE.replace("  file", "\tfile"), "never tabs"),
        (load_suite, "kernels: " + "[" * 100_000, "nested too deeply"),
        (load_suite, "kernels: 2025-13-45", "not YAML"),
        (load_suite, SUITE.encode("latin-1"), "not UTF-8"),
        (load_suite, "new: 1\nformat: 2", "has format 2"),
        (load_baseline, "", "is empty"),
        (load_baseline, "{\n<<<<<<< HEAD\n", "merge conflict at line 2"),
        (load_baseline, BASELINE.as_baseline()[:-9], "not a baseline"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, load, content, cause):
    (path := tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UsageError, match=cause):
        load(path)


def test_a_card_may_not_give_a_field_twice():
    text = (CARDS / "postponed-annotations.md").read_text("utf-8")
    with pytest.raises(UsageError, match="`kind` is given a second time"):
        parse_card("twice", text.replace("kind: error", "kind: error\nkind: api"))


def test_writing_keeps_links_and_pipes(tmp_path):
    (link := tmp_path / "link").symlink_to("real")
    write_atomically(link, "é")
    assert link.is_symlink() and (tmp_path / "real").read_bytes() == "é".encode()
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, "text")
        assert reader.read() == "text" and Path(pipe).is_fifo()
