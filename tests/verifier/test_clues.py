"""What a wrong value's finding says of its cause, and the cards that it leads to."""

import pytest

from tilewright import UsageError, load_contract, verify
from tilewright.contracts.domain import Domain, parse_case
from tilewright.knowledge.collection import cards_on_finding
from tilewright.verifier import search
from tilewright.verifier.findings import Counterexample, Fault, Finding

NORM = """
import tilelang.language as T


def build(M, N, eps, dtype):
    @T.prim_func
    def main(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=64) as row:
            squares, total = T.alloc_fragment((64,), "float32"), T.alloc_fragment((1,), "float32")
            T.clear(squares)
            for step in T.serial(T.ceildiv(N, 64)):
                for j in T.Parallel(64):
                    if step * 64 + j < N:
                        value = T.cast(x[row, step * 64 + j], "float32")
                        squares[j] += value * value
            T.reduce_sum(squares, total, dim=0)
            for step in T.serial(T.ceildiv(N, 64)):
                for j in T.Parallel(64):
                    if step * 64 + j < N:
                        y[row, step * 64 + j] = x[row, step * 64 + j] * ({scale}) * weight[step * 64 + j]

    return main
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    ("scale", "values", "mistake", "whole_tiles"),
    [
        ("T.rsqrt(total[0] / (T.ceildiv(N, 64) * 64) + eps)", "signed", "Dividing by the padded width", True),
        slow("1 / (T.sqrt(total[0] / N) + eps)", "tiny", "eps missing or outside the root", False),
        # At N=1, subtracting the mean gives zeros too; and so do float16 squares of large values.
        slow("total[0] * 0", "signed", None, False),
        slow("2 * T.rsqrt(total[0] / N + eps)", "signed", None, False),
    ],
)
def test_a_classic_mistake_is_named_only_where_it_gives_the_output(tmp_path, scale, values, mistake, whole_tiles):
    (tmp_path / "norm.py").write_text(NORM.format(scale=scale))
    case = f"M=1,N=1,dtype=float16,values={values}"
    finding = verify(tmp_path / "norm.py", "rms_norm", "cuda:sm_80", case=case, device=False).findings[0]

    assert finding.code == "wrong-value"
    assert mistake in finding.message if mistake else "classic mistake" not in finding.message
    assert ("passes on whole tiles" in finding.message) == whole_tiles


@pytest.mark.parametrize(("got", "offered"), [(1.004, True), ("inf", True), (25.0, False)])
def test_the_card_on_rounding_is_not_offered_for_a_gross_error(got, offered):
    case = parse_case("M=1,N=1", load_contract("rms_norm"))
    example = Counterexample(**case.model_dump(), got=got, want=1.0, bound=0.001)
    cards = cards_on_finding(Finding(code="wrong-value", message="", counterexample=example), "absent.py")

    assert [card.id for card in cards] == ["float32-arithmetic" if offered else "value-far-off"]


@pytest.mark.parametrize(
    ("message", "card"),
    [
        ("The wrapper gives float16[1, 1] for `y`, which is bfloat16[1, 1].", "argument-mismatch-at-launch"),
        ("A view renames its tensor: give each view a name of its own.", "view-renames-its-tensor"),
        ("The parameters of rms_norm are x[M, N], weight[N], y[M, N].", "kernel-file"),
    ],
)
def test_a_wrong_signature_gets_the_card_on_its_own_cause(message, card):
    assert [each.id for each in cards_on_finding(Finding(code="wrong-signature", message=message), "")] == [card]


def test_an_error_under_the_search_comes_out_as_it_is():
    domain, fault = Domain(contract := load_contract("rms_norm")), Fault("wrong-value", "")
    checked = []

    def check(case):
        checked.append(case)
        raise UsageError("the binding")

    with pytest.raises(UsageError, match="the binding"):
        search.shrink(domain, fault.at(parse_case("M=9,N=99", contract)), check)
    with pytest.raises(UsageError, match="the binding"):
        search.explore(domain, [32], check, 5)
    assert len(checked) == 2
