"""Shipped files, run for real on the `cpu` target."""

import importlib.util
import json
import shlex
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from tilewright.cli import app
from tilewright.contracts.backward import CATALOGUE, link
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.derived.outline import kernel_outline
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import as_tuple
from tilewright.contracts.operators.rowwise import add_rms_norm
from tilewright.contracts.targets import load_target
from tilewright.kernels import shipping
from tilewright.kernels.export import BackwardKernel, backward_source, export
from tilewright.kernels.needs import dynamic_dimensions
from tilewright.kernels.shipping import seal, ship
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.pipeline import verify
from tilewright.verifier.source import HEADER_CLOSING, HEADER_OPENING

CPU = load_target("cpu")
CONTRACTS = """
import tilewright

FORM = {"dtypes": "float32", "shapes": "M=64,N=32", "attributes": {"factor": [0.5, 2]}}

@tilewright.contract("x[M,N]", "bias[N]", **FORM)
def scaled(x, bias, factor):
    y = x * x * factor + bias
    return y

@tilewright.contract("x[M,N]", "bias[N]", backward=["x"], **FORM)
def scaled_backward(x, bias, factor):
    y = x * x * factor + bias
    return y

@tilewright.contract("x[M,N]", "total[M,N] in place", **FORM)
def add_to(x, total, factor):
    total += x * factor
"""
KERNEL = """import tilelang.cpu.language as T

DYNAMIC = ["M"]
{rows}

def build(M, N, dtype, factor, rows=2):
    @T.prim_func
    def kernel({tensors}):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            for row, j in T.grid(rows, N):
                i = block * rows + row
                if i < M:
                    {body}

    return kernel
"""


def kernel(names, body, rows=""):
    shapes = {"bias": "(N,)", "spare": "(M + 1, 2 * N)"}
    tensors = ", ".join(f"{name}: T.Tensor({shapes.get(name, '(M, N)')}, dtype)" for name in names.split())
    return KERNEL.format(tensors=tensors, body=body, rows=rows)


FORWARD = kernel(
    "x bias y spare", "y[i, j] = x[i, j] * x[i, j] * factor + bias[j]", 'SCHEDULES = [({"M": {"max": 4}}, {"rows": 1})]'
)
BACKWARD = kernel("x bias grad_y grad_x", "grad_x[i, j] = 2 * factor * x[i, j] * grad_y[i, j]")
IN_PLACE = kernel("x total", "total[i, j] += x[i, j] * factor")


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine")
    wrong = BACKWARD.replace("2 * factor", "factor")
    files = {"ops": CONTRACTS, "forward": FORWARD, "backward": BACKWARD, "wrong": wrong, "update": IN_PLACE}
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.fixture(scope="module")
def pair(mine):
    return load_contract(f"{mine}/ops.py:scaled"), load_contract(f"{mine}/ops.py:scaled_backward")


@pytest.fixture(scope="module")
def unverified(mine, pair):
    backward = BackwardKernel(pair[1], mine / "backward.py")
    return ship(mine / "forward.py", pair[0], CPU, backward=backward, verified=False).kernel


def load(path):
    spec = importlib.util.spec_from_file_location("not_importable", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def header_of(path):
    return " ".join(path.read_text().partition("End of the header")[0].replace("#", " ").split())


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.sweep)])
def test_one_compilation_serves_every_token_count_and_the_gradient(unverified, backend, monkeypatch):
    import tilelang

    torch.compiler.reset()
    scaled, bias = load(unverified).scaled, torch.randn(8)
    compiled = torch.compile(lambda x: scaled(x + 1, bias, factor=2), fullgraph=True, dynamic=True, backend=backend)
    for M in (3, 17, 100):
        x = torch.randn(M, 8, requires_grad=True)
        y = compiled(x)
        y.sum().backward()
        torch.testing.assert_close(y, 2 * (x + 1) ** 2 + bias)
        torch.testing.assert_close(x.grad, 4 * (x + 1))
        monkeypatch.setattr(tilelang, "compile", None)
        monkeypatch.setattr(torch._dynamo.config, "error_on_recompile", True)


@pytest.mark.sweep
def test_a_gradient_that_no_kernel_gives_is_refused_only_when_it_is_asked_for(unverified):
    scaled, x, bias = load(unverified).scaled, torch.randn(3, 8), torch.randn(8, requires_grad=True)
    for function in (scaled, torch.compile(scaled, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(y := function(x, bias), x * x / 2 + bias)
        with pytest.raises(NotImplementedError, match="gradient of bias"):
            y.sum().backward()


@pytest.mark.sweep
def test_two_files_keep_their_own_kernels(unverified, tmp_path):
    (edited := tmp_path / "edited.py").write_text(unverified.read_text().replace("+ bias[j]", "- bias[j]"))
    functions = [load(path).scaled for path in (unverified, edited, unverified)]
    misaligned = torch.zeros(9)[1:].view(1, 8)
    assert [each(misaligned, torch.ones(8))[0, 0] for each in functions] == [1, -1, 1]


@pytest.mark.sweep
def test_a_change_in_place_is_declared(mine, tmp_path):
    add_to = load(export(mine / "update.py", f"{mine}/ops.py:add_to", CPU, tmp_path / "out.py")).add_to

    def twice(x, total):
        before = total.clone()
        add_to(x, total, factor=2)
        return total - before

    x, total = torch.ones(3, 8), torch.ones(3, 8)
    assert torch.compile(twice, fullgraph=True, dynamic=True, backend="aot_eager")(x, total).eq(2).all()
    assert total.eq(3).all()
    with pytest.raises(ValueError, match="may not overlap x"):
        add_to(x, x)
    with pytest.raises(ValueError, match="multiple of 16 bytes"):
        add_to(x, torch.zeros(25)[1:].view(3, 8))


def test_an_unverified_file_claims_nothing(unverified):
    assert header_of(unverified).count("None. This file was exported without being verified") == 2
    assert "accepted" not in header_of(unverified)


OLD_HEADER = f"{HEADER_OPENING}# Evidence accepted, evidence timed\n{HEADER_CLOSING}"


def shipped_from(source, contract, folder, **how):
    (path := folder / "my kernel.py").write_text(source)
    return ship(path, contract, CPU, **{"verified": False} | how)


@pytest.mark.parametrize("above", ["", "# Copyright\n\n", '"""Ours."""\n'])
def test_an_earlier_header_goes_wherever_it_stands(pair, tmp_path, above):
    text = shipped_from(above + OLD_HEADER + FORWARD, pair[0], tmp_path).kernel.read_text()
    assert above + FORWARD in text and "evidence timed" not in text
    with pytest.raises(UsageError, match="format 9, which needs a newer"):
        shipped_from(above + OLD_HEADER.replace("format 1", "format 9") + FORWARD, pair[0], tmp_path)
    with pytest.raises(UsageError, match="format 9, which needs a newer"):
        KernelFile(tmp_path / "my kernel.py")


def test_a_header_in_a_string_is_part_of_the_kernel(pair, tmp_path):
    source = f'TEXT = """\n{OLD_HEADER}"""\n{FORWARD}'
    assert source in shipped_from(source, pair[0], tmp_path).kernel.read_text()


def test_the_header_names_other_packages_and_what_compiles_again(unverified, pair, tmp_path):
    assert "It needs only TileLang and PyTorch." in header_of(unverified)
    assert header_of(unverified).count("each new N or factor or dtype. A new M compiles nothing.") == 2
    static = shipped_from("import os, yaml\n" + FORWARD.replace('DYNAMIC = ["M"]', ""), pair[0], tmp_path)
    assert "It needs TileLang and PyTorch, and imports yaml." in header_of(static.kernel)
    assert "each new M or N or factor" in static.notes[0] and static.notes[0] in header_of(static.kernel)
    changed = shipped_from(FORWARD + "DYNAMIC.clear()\n", pair[0], tmp_path)
    assert "except for the sizes that DYNAMIC lists" in header_of(changed.kernel)


@pytest.mark.parametrize(("name", "tokens"), [("rms_norm", ["M"]), ("gemm", ["M"]), ("swiglu", ["M"])])
def test_an_outline_keeps_the_token_dimensions_dynamic(name, tokens):
    assert dynamic_dimensions(kernel_outline(load_contract(name))) == tokens


def test_a_refusal_names_and_replays_the_users_own_file(pair, tmp_path):
    source = OLD_HEADER + FORWARD.replace("+ bias[j]", "- bias[j]")
    verdict = shipped_from(source, pair[0], tmp_path, verified=True).verdict
    finding, path = verdict.findings[0], tmp_path / "my kernel.py"
    assert (verdict.status, verdict.kernel, verdict.kernel_hash) == ("rejected", str(path), KernelFile(path).hash)
    assert "- bias[j]" in source.splitlines()[finding.line - 1]
    assert shlex.split(finding.counterexample.replay)[2] == str(path)


def test_a_missing_library_kernel_names_the_flag(mine, tmp_path):
    done = CliRunner().invoke(app, ["kernels", "export", f"{mine}/ops.py:scaled", "--out", str(tmp_path / "z.py")])
    assert "--kernel FILE.py" in str(done.exception) and "rms_norm" not in str(done.exception)


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogues_wiring_gives_the_references_gradients(name, monkeypatch):
    monkeypatch.setattr(add_rms_norm, "rounded", lambda value, form: value)  # Rounding has no derivative.
    forward, wiring = load_contract(name), CATALOGUE[name]
    backward, case = (
        load_contract(wiring.contract),
        Domain(forward).shape({"M": 3, "N": 9, "Sq": 3, "Skv": 5}).case(forward.values[0].name),
    )
    inputs = [each.whole("cpu").double().requires_grad_() for each in make_inputs(forward, case)]
    outputs = as_tuple(forward.call(forward.reference, case, *inputs))
    known = {each.name: value.detach() for each, value in zip(forward.operands, (*inputs, *outputs), strict=True)}
    taken = {*wiring.inputs, *sum(wiring.gradients.values(), ())}
    for each in forward.outputs:
        known[f"grad_{each.name}"] = torch.rand_like(known[each.name]) * (f"grad_{each.name}" in taken)
    results = as_tuple(backward.call(backward.reference, case, *map(known.get, wiring.inputs)))
    known |= {each.name: value for each, value in zip(backward.outputs, results, strict=True)}
    wanted = torch.autograd.grad(outputs, inputs, [known[f"grad_{each.name}"] for each in forward.outputs])
    for each, want in zip(forward.inputs, wanted, strict=True):
        torch.testing.assert_close(sum(map(known.get, wiring.gradients[each.name])), want, rtol=0.01, atol=0.01)


def test_a_contract_that_does_not_fit_is_no_backward_pass(pair):
    with pytest.raises(UsageError, match=r"it has dy\[M, N\].*grad_y\[M, N\]"):
        link(pair[0], load_contract("rms_norm_bwd"))


def exporting(mine, out, backward):
    words = [
        "kernels",
        "export",
        f"{mine}/ops.py:scaled",
        "--target",
        "cpu",
        "--kernel",
        f"{mine}/forward.py",
        "--json",
    ]
    words += ["--backward", f"{mine}/ops.py:scaled_backward", "--backward-kernel", f"{mine}/{backward}.py"]
    result = CliRunner().invoke(app, [*words, "--out", str(out)])
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.sweep
def test_the_header_gives_the_verdicts_on_this_very_text(mine, tmp_path):
    code, report = exporting(mine, out := tmp_path / "out.py", "backward")
    (carried := tmp_path / "carried.py").write_text(backward_source(out.read_text()))
    assert code == 0
    for verdict, path in ((report["verdict"], out), (report["backward_verdict"], carried)):
        assert verdict["kernel_hash"] == KernelFile(path).hash
        assert f"kernel hash is {verdict['kernel_hash']}" in header_of(out)
        assert f"accepted, evidence {verdict['evidence']}" in header_of(out)
    assert "larger M or N. Refused by the call: any other factor or dtype." in header_of(out)
    again = export(out, f"{mine}/ops.py:scaled", CPU, tmp_path / "again.py")
    assert "accepted" not in again.read_text()


@pytest.mark.sweep
def test_a_wrong_backward_kernel_is_never_shipped(mine, pair, tmp_path, monkeypatch):
    code, report = exporting(mine, out := tmp_path / "out.py", "wrong")
    assert (code, report["kernel"], report["backward_verdict"]["status"], out.exists()) == (1, None, "rejected", False)
    assert report["backward_verdict"]["kernel"] == str(mine / "wrong.py")

    monkeypatch.setattr(shipping, "library_backward", lambda *_: BackwardKernel(pair[1], mine / "wrong.py"))
    shipped = ship(mine / "forward.py", pair[0], CPU)
    assert backward_source(shipped.kernel.read_text()) is None and "rejected" in shipped.notes[0]
    assert shipped.verdict.kernel_hash == KernelFile(shipped.kernel).hash


@pytest.mark.sweep
def test_a_verdict_on_other_text_is_not_stamped(mine, pair, tmp_path):
    verdict = verify(draft := export(mine / "forward.py", pair[0], CPU, tmp_path / "out.py"), pair[0], CPU)
    draft.write_text(draft.read_text().replace("+ bias[j]", "- bias[j]"))
    with pytest.raises(UsageError, match="not about"):
        seal(verdict, pair[0], CPU)


def test_a_refused_attribute_names_the_remedy(unverified):
    with pytest.raises(ValueError, match=r"--attribute factor=0\.5,2\.0,3\.0, and export it again"):
        load(unverified).scaled(torch.ones(2, 8), torch.ones(8), factor=3.0)


@pytest.mark.sweep
def test_an_export_prints_its_verdict_and_its_header_tells_untested_from_refused(tmp_path):
    words = ["kernels", "export", "swiglu", "--target", "H100", "--out", str(out := tmp_path / "out.py")]
    done = CliRunner().invoke(app, [*words, "--kernel", str(Path(__file__).parents[1] / "tiny_swiglu.py")])
    assert done.stdout.startswith(f"accepted: {out} as swiglu on cuda:sm_90a, evidence ")
    assert "domain: M 1 to 4; N 24" in done.stdout and done.stdout.endswith(f"kernel: {out}\n")
    assert "Not tested" not in header_of(out) and "Refused by the call: any other M or N or dtype" in header_of(out)
