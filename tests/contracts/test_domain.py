import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright.contracts import formula
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain, parse_case
from tilewright.contracts.errors import UsageError
from tilewright.contracts.ranges import Range
from tilewright.contracts.targets import load_target

GEMM, ATTENTION = load_contract("gemm"), load_contract("attention_fwd")


def narrowed(contract, **ranges):
    return Domain(contract, None, {name: Range.model_validate(each) for name, each in ranges.items()})


@given(st.fixed_dictionaries({dim.name: st.integers(1, 300) for dim in ATTENTION.dims}))
def test_the_nearest_sizes_meet_every_range_and_constraint(wanted):
    dims = narrowed(ATTENTION, Skv={"multiple_of": 16}, Hkv={"min": 2}).nearest(wanted)

    assert dims["Sq"] <= dims["Skv"]
    assert dims["Skv"] % 16 == dims["Hq"] % dims["Hkv"] == 0
    assert dims["Hkv"] >= 2
    assert dims["D"] in (64, 128, 256)


def test_only_what_is_really_narrower_counts_as_narrowed():
    domain = narrowed(GEMM, M={"min": 1}, K={"multiple_of": 8, "max": 5000}, dtype=["float16", "float32"])

    assert domain.narrowed == {"K": {"min": 1, "max": 5000, "multiple_of": 8}, "dtype": ["float16"]}
    assert [(each.dims["K"], each.dtype) for each in domain.workloads] == [(4096, "float16")] * 2


@pytest.mark.parametrize("ranges", [{"K": {"min": 9, "max": 15, "multiple_of": 8}}, {"dtype": ["int8"]}, {"Q": 1}])
def test_an_empty_domain_is_refused(ranges):
    with pytest.raises(UsageError):
        narrowed(GEMM, **ranges)


def test_a_case_reads_back_from_its_own_text():
    case = parse_case("B=1, Sq=3,Skv=4,Hq=2,Hkv=1,D=64,causal=false,dtype=fp16,values=sharp,seed=7", ATTENTION)

    assert (case.attributes, case.dtype, case.seed) == ({"causal": False}, "float16", 7)
    assert parse_case(str(case), ATTENTION) == case


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("M=1,N=2", "gives no K"),
        ("M=1,N=2,K=x", "K='x'"),
        ("M=0,N=2,K=3", "not valid"),
        ("M=1,N=1,K=1,dtyp=f16", "dtype"),
    ],
)
def test_a_bad_case_names_its_fault(text, says):
    with pytest.raises(UsageError, match=says):
        parse_case(text, GEMM)


@pytest.mark.parametrize("text", ["__import__('os')", "N**N", "N.real", "M", "1 +"])
def test_a_formula_is_only_arithmetic(text):
    with pytest.raises(UsageError):
        formula.evaluate(text, {"N": 3})


@pytest.mark.parametrize("spelling", ["cuda:sm_90a", "sm90", "SM_90", "h100", "NVIDIA H200"])
def test_a_target_has_its_usual_spellings(spelling):
    assert load_target(spelling).name == "cuda:sm_90a"


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(UsageError, match="rms_norm"):
        load_contract("rmsnorm")


def test_an_edited_copy_of_a_catalogue_contract_says_so(tmp_path):
    path = tmp_path / "gemm.py"
    path.write_text(GEMM.file.read_text().replace("summation(terms) * magnitude", "magnitude"))
    edited = load_contract(path)

    assert (edited.origin, GEMM.origin) == ("edited", "catalogue")
    assert edited.hash != GEMM.hash


def test_an_empty_dimension_that_a_constraint_divides_by_is_outside_the_domain():
    domain = Domain(ATTENTION.model_copy(update={"empty": ("B", "Hkv")}))
    usual = domain.shape({})

    assert [usual.model_copy(update={"dims": usual.dims | {name: 0}}) in domain for name in ("B", "Hkv")] == [
        True,
        False,
    ]
