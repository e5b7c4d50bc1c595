"""What every contract in the catalogue must satisfy."""

from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import judge
from tilewright.contracts.model import Contract, Mistake
from tilewright.contracts.page import page
from tilewright.contracts.reference_docs import documents, schema
from tilewright.contracts.selftest import in_float32, self_test
from tilewright.contracts.strategies import cases

SCHEMA = schema()
every_name = pytest.mark.parametrize("name", names())


def failures(contract):
    return {check.name: check.detail for check in self_test(contract) if not check.passed}


@every_name
def test_it_passes_its_own_test(name):
    assert failures(load_contract(name)) == {}


@pytest.mark.sweep
@every_name
@settings(max_examples=60)
@given(data=st.data())
def test_float32_is_right_on_every_drawn_case(name, data):
    contract = load_contract(name)
    case = data.draw(cases(Domain(contract)))
    inputs = [lazy.whole() for lazy in make_inputs(contract, case)]

    assert case in Domain(contract)
    assert judge(contract, case, inputs, in_float32(contract, case, inputs)) is None


@every_name
def test_it_is_complete_and_is_data(name):
    contract = load_contract(name)

    assert [field for field in ("mistakes", "peers", "sources") if not getattr(contract, field)] == []
    jsonschema.validate(contract.model_dump(mode="json") | {"hash": contract.hash}, SCHEMA)
    assert len(Domain(contract).workloads) == len(contract.workloads)
    assert contract.maths in page(contract)


def edited(name, **changes):
    return Contract(**{field: getattr(load_contract(name), field) for field in Contract.model_fields} | changes)


def test_a_bound_that_is_too_loose_fails_the_test():
    assert "refuses: zeros for y" in failures(edited("softmax", error=lambda want, x: 1.0))


def test_a_bound_that_is_too_tight_fails_the_test():
    assert list(failures(edited("gemm", error=None))) == ["passes float32"]


def test_a_mistake_that_no_values_show_fails_the_test():
    contract = load_contract("swiglu")
    rare = Mistake(what="Wrong at 12345.", call=lambda x: contract.reference(x.masked_fill(x == 12345, 0)))

    assert list(failures(edited("swiglu", mistakes=(rare,)))) == ["refuses: Wrong at 12345."]


def test_the_generated_docs_are_current():
    docs = Path(__file__).parents[2] / "docs"

    assert all((docs / name).read_text("utf-8") == text for name, text in documents().items()), "Run `make docs`."


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ("rmsnorm", "rms_norm"),
        ("sofmax", "softmax"),
        ("matmul", "gemm"),
        ("flash attention backward", "attention_bwd"),
        ("rotary position embedding", "rope"),
        ("quantize to fp8 in blocks", "fp8_quant"),
        ("choose the experts for each token", "moe_route"),
    ],
)
def test_a_misspelt_name_or_a_description_gets_the_nearest(asked, name):
    with pytest.raises(UsageError, match=rf"Did you mean (\w+ or )*{name}\b"):
        load_contract(asked)
