"""A new operator is one file, and one that is slightly wrong is told where and why."""

import sys
from pathlib import Path

import pytest

from tilewright.contracts import catalogue, operators
from tilewright.contracts.errors import UsageError
from tilewright.contracts.selftest import self_test

RIGHT = """\
from tilewright.contracts.model import Contract, Dim, Operand, Values, Workload

def reference(x):
    return -x

CONTRACT = Contract(
    name="minus",
    family="signs",
    origin="catalogue",
    summary="Flips each sign.",
    maths="y = -x",
    dims=[Dim(name="N", meaning="elements")],
    inputs=[Operand(name="x", shape=["N"])],
    outputs=[Operand(name="y", shape=["N"])],
    reference=reference,
    accuracy="Exact.",
    flops="N",
    values=[Values(name="signed", meaning="normal", patterns={})],
    workloads=[Workload(name="row", dims={"N": 64})],
)
"""


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Puts a file, with one edit, into a catalogue that is otherwise empty."""
    monkeypatch.setattr(catalogue, "_OPERATORS", tmp_path)
    monkeypatch.setattr(operators, "__path__", [str(tmp_path)])

    def write(old="", new="", place="signs/minus.py"):
        assert old in RIGHT
        (tmp_path / place).parent.mkdir(exist_ok=True)
        (tmp_path / place).write_text(RIGHT.replace(old, new))
        catalogue._files.cache_clear()
        return Path(place).stem

    yield write
    catalogue._files.cache_clear()
    for name in [name for name in sys.modules if name.startswith(f"{operators.__name__}.signs")]:
        del sys.modules[name]


def failed(name):
    return [check.name for check in self_test(catalogue.load_contract(name)) if not check.passed]


def test_one_file_in_a_new_family_is_an_operator(add):
    assert ([add()], failed("minus")) == (catalogue.names(), [])


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('name="minus"', 'name="swiglu"', 'minus.py needs name="minus"'),
        ('family="signs"', 'family="rowwise"', 'needs family="signs"'),
        ('    origin="catalogue",\n', "", 'needs origin="catalogue"'),
        ("CONTRACT =", "contract =", "defines no `CONTRACT`"),
        ("return -x", "return -", "minus.py fails to load: SyntaxError.*line 4"),
        ('    accuracy="Exact.",\n', "", "at line 6: accuracy: Field required$"),
        ('flops="N"', 'flops="M"', "neither a dimension nor an attribute"),
        ('name="y"', 'name="x"', "'x' is given twice"),
        ('name="y"', 'name="y", dtype="flaot32"', "Did you mean float32"),
        ('[Workload(name="row", dims={"N": 64})]', "[]", "`workloads` needs at least one"),
        ("reference=reference", "reference=reference, error=abs, judge=abs", "give only one"),
        ("return -x", "return -x.neg_value()", "stops at line 4: AttributeError"),
    ],
)
def test_a_slip_is_named(add, old, new, says):
    with pytest.raises(UsageError, match=says):
        failed(add(old, new))


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("return -x", "return -x[1:]", "gives results of the declared shapes, with no NaN"),
        (
            'Workload(name="row"',
            'Workload(name="none", dims={"N": 0}), Workload(name="row"',
            "has its workloads within",
        ),
    ],
)
def test_what_only_running_it_shows_fails_one_check(add, old, new, check):
    (name,) = failed(add(old, new))

    assert name.startswith(check)


def test_two_families_cannot_share_a_name(add):
    add()
    add(place="others/minus.py")

    with pytest.raises(UsageError, match="would both be the operator minus"):
        catalogue.names()
