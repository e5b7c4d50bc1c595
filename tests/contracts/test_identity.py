"""A contract's hash and origin: whatever changes a verdict changes them, and nothing else does."""

import importlib
import shutil
from pathlib import Path

import pytest

import tilewright
from tilewright.contracts import fingerprint
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract

SOFTMAX = load_contract("softmax")
LOOSER = """
from tilewright import load_contract
from slack import SLACK

CONTRACT = load_contract("softmax").model_copy(update={"error": lambda want, x: SLACK, "origin": "derived"})
"""


def test_comments_docstrings_and_layout_are_not_code():
    plain = fingerprint.of_source(b"def f(x):\n  return g(x, 'a', f'{x:>{3}}')")
    formatted = b'\xef\xbb\xbf"""Doc."""\r\ndef f(x):  # why\r\n\t"Doc."\r\n\treturn (g(x, "a", f"{x:>{3}}",))\r\n'

    assert fingerprint.of_source(formatted) == plain


def test_any_other_difference_is():
    sources = b"x = 1|x = 1.0|x = True|x = '1'|x = [1, 25]|x = [12, 5]|x = None|x = ()|x = a - b|x = b - a|x = (|y = ("
    sources += b"|x = a[1:]|x = a[:1]|x = a[0:]|x = f'{a}'|x = f'{a!r}'|x = f'{a}b'|from a import b|from .a import b"

    assert len({*map(fingerprint.of_source, sources.split(b"|"))}) == sources.count(b"|") + 1


def test_a_declared_field_counts_and_prose_does_not():
    assert SOFTMAX.model_copy(update={"flops": "M"}).hash != SOFTMAX.hash
    assert SOFTMAX.model_copy(update={"maths": "Other words."}).hash == SOFTMAX.hash


def test_an_operators_hash_covers_the_helpers_that_it_imports_and_no_others(tmp_path):
    original = load_contract("attention_fwd")
    shutil.copytree(original.file.parent, family := tmp_path / "attention")
    contract = original.model_copy(update={"files": (family / original.file.name,)})
    (family / "_new.py").write_text("SLACK = 1")
    assert contract.hash == original.hash

    (family / "_dense.py").write_text((family / "_dense.py").read_text("utf-8") + "SLACK = 2", "utf-8")
    assert contract.hash != original.hash


@pytest.mark.parametrize("origin", ["catalogue", "derived"])
def test_a_copy_that_is_changed_in_memory_is_nobody_else(origin):
    changes = {"error": lambda want, x: 1.0, "origin": origin}
    copies = [*map(load_contract, [SOFTMAX.model_copy(update=changes), Contract(**dict(SOFTMAX) | changes)])]

    assert [each.origin for each in copies] == ["edited", "edited"]
    assert len({each.hash for each in (SOFTMAX, *copies)}) == 3
    assert load_contract(copies[0]) is copies[0] and load_contract(SOFTMAX) is SOFTMAX


def test_a_copy_that_is_not_valid_is_refused():
    with pytest.raises(UsageError, match="neither a dimension nor an attribute"):
        load_contract(SOFTMAX.model_copy(update={"flops": "K"}))


def test_a_modules_contract_is_the_same_whether_imported_or_named(tmp_path, monkeypatch):
    (file := tmp_path / "looser_softmax.py").write_text(LOOSER)
    (tmp_path / "slack.py").write_text("SLACK = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    named, imported = load_contract(file), load_contract(importlib.import_module(file.stem).CONTRACT)
    assert (imported.origin, imported.address, imported.hash) == ("edited", str(file), named.hash)

    before = named.hash
    (tmp_path / "slack.py").write_text("SLACK = 2.0")
    assert load_contract(file).hash != before


def test_two_closures_of_one_function_are_two_contracts():
    def scaled(factor):
        return load_contract(tilewright.contract("x[N]", shapes=["N=8"], dtypes=["f32"])(lambda x: factor * x))

    assert scaled(2).hash != scaled(3).hash


@pytest.mark.sweep
def test_a_loosened_copy_leaves_nothing_in_the_cache_for_the_real_contract():
    from tilewright.testing import assert_accepted

    wrong = Path(__file__).parents[2] / "examples/softmax_unmasked.py"
    assert_accepted(wrong, SOFTMAX.model_copy(update={"error": lambda want, x: 1e9, "mistakes": ()}), "sm_80")

    with pytest.raises(AssertionError, match="wrong-value"):
        assert_accepted(wrong, "softmax", "sm_80")
