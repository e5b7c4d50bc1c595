"""The table of primitive contracts. tests/differential/test_claims.py holds it to the installed TileLang."""

import subprocess
import sys
from collections import Counter

import pytest

from tilewright.contracts import formula
from tilewright.contracts.errors import UsageError
from tilewright.contracts.page import primitive_page
from tilewright.contracts.primitive_table import PRIMITIVES
from tilewright.contracts.primitives import ANYWHERE, by_operation, effect_of, load_primitive
from tilewright.contracts.targets import TARGETS
from tilewright.verifier.simulator import run  # noqa: F401 (it fills the table)
from tilewright.verifier.simulator.table import EXTERNS, OPERATIONS


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_the_contracts_and_the_simulator_know_the_same_operations():
    # A reference kernel gets operations of the verifier's own, which no source can hold.
    written = {name for name in OPERATIONS if not name.startswith("like.")}
    assert set(by_operation()) == written | EXTERNS.keys()


def test_no_name_or_operation_has_two_contracts():
    assert repeated(name for each in PRIMITIVES for name in (each.name, *each.aliases)) == []
    assert repeated(operation for each in PRIMITIVES for operation in each.operations) == []


def test_a_contract_refers_only_to_what_exists():
    for each in PRIMITIVES:
        assert each.targets and set(each.targets) <= set(TARGETS), each.name
        assert all(set(formula.names(rule)) <= set(each.sizes) for rule in each.constraints), each.name
        for operand in each.operands:
            assert set(operand.scopes) <= set(ANYWHERE) and set(operand.forms) <= set(each.operations), each.name
    for operation, each in by_operation().items():
        assert repeated(operand.position for operand in each.operands) == [], operation


def test_every_tile_operation_states_its_effects():
    assert [name for name in OPERATIONS if name.startswith("tl.tileop.") and effect_of(name, 0) is None] == []


@pytest.mark.parametrize(
    ("operation", "effects"),
    [
        ("tl.tileop.gemm", ["read", "read", "update"]),
        # TileLang's own flags call both targets write-only.
        ("tl.tileop.reduce", ["read", "update", None]),
        ("tl.tileop.atomicadd", ["read", "atomic", None]),
        # The element form of the same primitive has its target first.
        ("tl.atomic_add_elem_op", ["atomic", None, None]),
        # It declares one element and touches four, so its extent must not be believed.
        ("tl.atomic_addx4_elem_op", [None, None, None]),
        ("no.such_operation", [None, None, None]),
    ],
)
def test_effects_go_by_position(operation, effects):
    assert [effect_of(operation, position) for position in range(3)] == effects


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("T.gemm", "T.gemm"), ("T.exp2", "T.exp"), ("T.reduce_max", "T.reduce_sum"), ("T.clear", "T.fill")],
)
def test_a_primitive_is_found_by_any_of_its_names(spelling, name):
    assert primitive_page(load_primitive(spelling)).startswith(f"# {name}\n")


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(UsageError, match=r"Did you mean T\.reduce_max"):
        load_primitive("T.reducemax")


def test_a_look_up_imports_nothing_heavy():
    script = (
        "import sys; from tilewright.contracts.primitives import load_primitive; load_primitive('T.copy');"
        "print(sorted({'torch', 'tilelang'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
