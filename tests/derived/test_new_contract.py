"""The contract file, the decorator, and what is said about functions that cannot have a contract."""

import shutil
import textwrap

import pytest
import torch

import tilewright
from tilewright import UsageError, load_contract
from tilewright.contracts.derived.api import new_contract
from tilewright.contracts.derived.calls import peer_for
from tilewright.contracts.domain import parse_case
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import judge
from tilewright.contracts.page import page


@pytest.fixture
def made(tmp_path):
    def make(source, *inputs, **options):
        (tmp_path / "ops.py").write_text("import random\nimport torch\nimport tilewright\n" + textwrap.dedent(source))
        return new_contract(
            f"{tmp_path}/ops.py:f", inputs or ["x[M,N]"], options.pop("out", tmp_path / "c.py"), **options
        )

    return make


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def f(x): return torch.nn.functional.dropout(x, 0.1)", "is random"),
        ("def f(x): return x * random.random()", "is random"),
        ("def f(x): return x.mul_(2)", r"changes its input `x` in place.*'x\[M,N\] in place'"),
        ("def f(x): x[:, 0] = 0; return x + 1", "changes its input `x`"),
        ("def f(x): return (x.view(torch.int16) & 255).float()", "cannot run in float64"),
        ("def f(x): assert x.dtype != torch.float64; return x + 1", r"cannot run in float64.*ops.py, line 4"),
        ("def f(x): return torch.from_numpy(x.float().numpy() + 1)", "cannot run in float64"),
        ("def f(x): return x.sum().item()", "returns float"),
        ("def f(x, bias): return x + bias", "missing a required argument: 'bias'"),
        ("def f(x): return x[x > 0]", "may not depend on values|empty tensor"),
        ("def f(x): return torch.empty_like(x)", "unwritten"),
        ("def f(x): return x + nothing", r"NameError.*ops.py, line 4"),
        ("def g(x): return x", "no function in ops.py called 'f'"),
    ],
)
def test_a_function_that_cannot_have_a_contract_is_told_why(source, said, made, tmp_path):
    with pytest.raises(UsageError, match=said):
        made(source)
    assert not (tmp_path / "c.py").exists()


@pytest.mark.parametrize(
    ("declared", "options", "said"),
    [
        ("x(M,N)", {}, "Cannot read the operand"),
        ("x:i32[M]", {}, "needs a range"),
        ("x[M] in 0..M", {}, "is a float"),
        ("x[M] in place", {}, "never changes it"),
        ("x[M]", {"attributes": {"epsilon": 1.0}}, "no parameter"),
        ("x[M]", {"constraints": ["Q > M"]}, "Q"),
        ("x[M]", {"outputs": ["y[2*M]"]}, "are declared"),
    ],
)
def test_a_wrong_declaration_is_named(declared, options, said, made):
    with pytest.raises(UsageError, match=said):
        made("def f(x): return x * 2", declared, **options)


def test_the_file_follows_its_function_and_shows_an_edit(made, tmp_path):
    source, file = "from gain import GAIN\ndef f(x, shift=1.5): return x * GAIN + shift", tmp_path / "c.py"
    (tmp_path / "gain.py").write_text("GAIN = 3\n")
    result = made(source, "x[N]", workloads=["N=1000,dtype=f16"])
    first = load_contract(file)
    assert result.passed
    assert (first.origin, first.hash, str(first.workloads[0])) == (
        "derived",
        result.hash,
        "N=1000,shift=1.5,dtype=float16",
    )
    assert "def build(N, shift, dtype)" in result.outline
    assert "x * GAIN + shift" in page(first)
    assert "GAIN = 3" in page(first)

    shutil.copytree(tmp_path, moved := tmp_path.with_name("moved"))
    assert load_contract(moved / "c.py").hash == first.hash
    (moved / "gain.py").write_text("GAIN = 3  # A comment.\n")
    (moved / "c.py").write_text(file.read_text().replace('"', "'").replace("\n    ", "\n  "))
    assert (load_contract(moved / "c.py").origin, load_contract(moved / "c.py").hash) == ("derived", first.hash)
    (moved / "gain.py").write_text("GAIN = 4\n")
    changed = load_contract(moved / "c.py")
    assert changed.hash != first.hash
    assert changed.call(changed.reference, first.workloads[0], torch.ones(1).double()) == 5.5
    (moved / "ops.py").write_text("def f(x, shift=1.5): return x.cumsum(0)")
    with pytest.raises(UsageError, match="not independent along N"):
        load_contract(moved / "c.py")

    file.write_text(file.read_text().replace("[1.5]", "[1.5, 2.5]"))
    assert load_contract(file).origin == "edited"
    with pytest.raises(UsageError, match="--force"):
        made(source, "x[N]")
    with pytest.raises(UsageError, match="holds the function"):
        made(source, "x[N]", out=tmp_path / "gain.py", force=True)


@pytest.mark.sweep
def test_limits_that_a_function_has_are_found_and_told(made):
    result = made("def f(x, v): return x.view(len(x), -1, 8).amax(-1) * v.sqrt()[:, None]", "x[M,N]", "v[M]")
    assert result.signature == "x[M, N], v[M] -> out[M, N//8]"
    assert ["N % 8 == 0" in result.notes[0], "v[M] in 0.." in result.notes[1]] == [True, True]


@pytest.mark.sweep
def test_a_judge_decides_where_several_answers_are_right(made, tmp_path):
    source = """
    def f(x): return x.argmax(-1)
    def any_maximum(got, x): return x.gather(1, got.clamp(0, x.shape[1] - 1)[:, None])[:, 0] == x.amax(-1)
    """
    result = made(source, judge=f"{tmp_path}/ops.py:any_maximum")
    contract, x = load_contract(result.path), torch.tensor([[2.0, 1.0, 2.0]]).half()
    verdicts = [judge(contract, parse_case("M=1,N=3", contract), [x], [torch.tensor([at])]) for at in range(3)]
    assert result.passed
    assert [each is None for each in verdicts] == [True, False, True]


@pytest.mark.sweep
def test_a_decorated_function_goes_where_a_contract_does(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import tilewright\n@tilewright.contract('x[M,N]', dtypes=['f32'])\ndef doubled(x): return 2 * x\n"
    )
    contract = load_contract(tmp_path / "ops.py")
    assert (contract.origin, contract.dtypes) == ("derived", ("float32",))
    assert load_contract(contract.address).hash == contract.hash
    halved = tilewright.contract("x[N]")(lambda x: x / 2)
    assert halved(torch.tensor(4.0)) == 2
    assert load_contract(halved) is halved.contract


@pytest.mark.sweep
def test_a_fusion_is_timed_against_its_unfused_chain(made):
    source = "def f(x, w): return tilewright.ops.fp8_quant(tilewright.ops.rms_norm(x, w), pow2_scale=True)"
    contract = load_contract(made(source, "x[M,N]", "w[N]").path)
    case, (chain,) = parse_case("M=5,N=300", contract), contract.peers
    inputs = [each.whole() for each in make_inputs(contract, case)]
    assert chain.name == "unfused chain"
    assert judge(contract, case, inputs, contract.call(chain.call, case, *inputs)) is None
    # On a GPU each link is its own contract's peer.
    link = load_contract("rms_norm")
    peer = peer_for(link, parse_case("M=5,N=300", link), inputs)
    assert torch.allclose(peer(*inputs), tilewright.ops.rms_norm(*inputs), rtol=2**-6)


def test_a_default_is_said_to_be_the_only_value(made):
    source = "def f(x, alpha=1.0, beta=2.0): return x * alpha + beta"
    (note,) = made(source, "x[N]", attributes={"beta": [2.0, 3.0]}, dtypes=["float32"], workloads=["N=64"]).notes
    assert "refuses any other value" in note and "--attribute alpha=1.0,OTHER" in note
