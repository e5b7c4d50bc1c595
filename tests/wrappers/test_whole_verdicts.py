"""Wrappers through the front doors."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright import UsageError, load_contract, verify
from tilewright.agent.start import read_start
from tilewright.contracts.case import LAYOUTS
from tilewright.contracts.domain import Domain
from tilewright.contracts.narrowing import parse_narrowing
from tilewright.testing import assert_accepted
from tilewright.verifier.report import as_text


def command(*words):
    return subprocess.run([sys.executable, "-m", "tilewright", *words], capture_output=True, text=True, check=False)


def test_a_domain_is_read_from_conditions_or_as_a_kernel_file_writes_it():
    contract = load_contract("attention_fwd")
    stated = parse_narrowing("Sq % 8 == 0, Sq>=16, D=64, causal=true, dtype=bf16|half, Hq=Hkv", contract)
    domain = Domain(contract, None, stated)
    assert domain.narrowed["Sq"] == {"min": 16, "multiple_of": 8}
    assert (domain.narrowed["causal"], domain.narrowed["constraints"]) == ([True], ["Hq==Hkv"])
    assert len({domain.shape({"Hq": 8, "Hkv": 2}).dims[name] for name in ("Hq", "Hkv")}) == 1
    assert Domain(contract, None, parse_narrowing(json.dumps(domain.narrowed), contract)).narrowed == domain.narrowed


@pytest.mark.parametrize("text", ["Q%8", "N+1", "N%0", "dtype=fp7", "N=many", '{"N": {"mod": 8}}', "{", "N>=1.5"])
def test_a_domain_that_cannot_be_read(text):
    with pytest.raises(UsageError):
        parse_narrowing(text, load_contract("rms_norm"))


def test_a_finding_names_the_module_of_its_line_and_replays_with_every_flag(shop):
    shop.edit("torch.zeros", "torch.empty")
    how = {"bind": "eps=1e-6", "domain": "N%8==0", "views": "x"}
    verdict = verify(shop.address(), "rms_norm", "cuda:sm_80", device=False, **how)
    finding = verdict.findings[0]
    assert (verdict.status, finding.file) == ("rejected", str(shop.folder / "kernels.py"))
    assert "T.atomic_add(sums[row]" in as_text(verdict)
    assert verdict.narrowed == {"N": {"min": 1, "multiple_of": 8}, "eps": [1e-6]}
    words = shlex.split(finding.counterexample.replay)
    assert (words[2], words[-6:]) == (shop.address(), ["--bind", "eps=1e-06", "--views", "x", "--domain", "N%8==0"])


def test_a_model_that_ports_a_wrapper_is_shown_the_kernels_in_its_package(shop):
    text = read_start(shop.folder / "ops.py", "rms_norm", None).text
    assert text.index("def rms_norm") < text.index("shop/kernels.py, which it imports") < text.index("T.atomic_add")
    assert "__all__" not in text


@pytest.mark.sweep
def test_a_counterexample_on_a_view_replays_from_the_command_line(shop):
    shop.edit("rows.stride(-1) != 1", "False")
    finding = verify(shop.address(), "rms_norm", "cuda:sm_80", device=False, views="x").findings[0]
    assert (finding.code, finding.counterexample.layout) == ("wrong-signature", "transposed")
    replayed = command(*shlex.split(finding.counterexample.replay)[1:], "--json")
    assert (replayed.returncode, json.loads(replayed.stdout)["findings"][0]["line"]) == (1, finding.line)


@pytest.mark.sweep
def test_a_cache_whose_key_leaves_out_the_dtype(shop):
    shop.edit("def rms_norm", "_KERNELS = {}\n\n\ndef rms_norm")
    place = shop.edit(
        "kernels.add_squares(dtype, block)(", "_KERNELS.setdefault(block, kernels.add_squares(dtype, block))("
    )
    finding = verify(shop.address(), "rms_norm", "cuda:sm_80", device=False).findings[0]
    assert (finding.code, finding.line) == ("wrong-signature", place[1])
    assert "Look for a cache" in finding.message


@pytest.mark.sweep
def test_an_acceptance_covers_real_sizes_views_and_zero_tokens(shop):
    verdict = verify(shop.address(), "rms_norm", "cuda:sm_80", device=False, views="x,weight", empty="M")
    assert (verdict.status, verdict.simulated_ir) == ("accepted", ["traced", "compiled"])
    assert {each.layout for each in verdict.shapes if each.simulated} == {None, *LAYOUTS}
    assert {0, 16384} <= {each.dims["M"] for each in verdict.shapes if each.simulated}
    assert verdict.contract.hash == load_contract("rms_norm").hash
    assert all(len(each.launches) == 2 and each.estimate for each in verdict.profile.workloads)


@pytest.mark.sweep
def test_an_assertion_on_sizes_refuses_until_the_domain_is_stated(shop):
    shop.edit(
        "    @T.prim_func\n    def main(x: T.Tensor",
        "    assert N % 64 == 0\n\n    @T.prim_func\n    def main(x: T.Tensor",
        "kernels.py",
    )
    address, how = shop.address("kernels.py:lazy_swiglu"), {"shapes": ["M=64,N=256"]}
    with pytest.raises(AssertionError, match="with --domain"):
        assert_accepted(address, "swiglu", "cuda:sm_80", **how)
    assert_accepted(address, "swiglu", "cuda:sm_80", domain="N%64==0", **how)


@pytest.mark.sweep
def test_the_steps_run_and_are_timed_on_a_device(tmp_path):
    (tmp_path / "ops.py").write_text(ON_THE_PROCESSOR)
    verdict = verify(
        f"{tmp_path}/ops.py:swiglu", "swiglu", "cpu", shapes=["M=64,N=256"], views="x", domain="dtype=float16"
    )
    assert (verdict.status, verdict.evidence) == ("accepted", "timed"), as_text(verdict)
    assert any(each.run and each.layout for each in verdict.shapes)


ON_THE_PROCESSOR = """
import tilelang
import tilelang.language as T
import torch


@tilelang.jit
def add_product(gate, up, y, one: T.float32):
    M, N = T.dynamic("M"), T.dynamic("N")
    gate: T.Tensor((M, N), "float32")
    up: T.Tensor((M, N), "float32")
    y: T.Tensor((M, N), "float32")
    with T.Kernel(M) as row:
        for j in T.serial(N):
            y[row, j] += gate[row, j] / (one + T.exp(-gate[row, j])) * up[row, j]


def swiglu(x):
    gate, up = (half.float().contiguous() for half in x.chunk(2, -1))
    y = torch.zeros_like(gate)
    add_product(gate, up, y, 1.0)
    return y.to(x.dtype)
"""


@pytest.mark.sweep
@pytest.mark.parametrize("words", [["tune"], ["bench"], ["kernels", "export", "--out", "unwritten.py"]])
def test_what_needs_a_build_function_says_so(shop, words):
    done = command(*words, "rms_norm", "--kernel", shop.address())
    assert done.returncode == 2
    assert "existing code" in " ".join(done.stderr.split())


@pytest.mark.sweep
def test_a_fault_that_shows_only_at_whole_tiles_of_the_kernel_s_own_size(shop):
    shop.edit("(M, N, dtype, block=128)", "(M, N, dtype, block=704)", "kernels.py")
    # The last tile's length is taken as the remainder, which is 0 where that tile is whole.
    shop.edit("if part * block + j < N:", "if part < (N - 1) // block or j < N % block:", "kernels.py")
    verdict = verify(
        shop.address("kernels.py:lazy_swiglu"), "swiglu", "cuda:sm_80", device=False, shapes=["M=8,N=4096"]
    )
    assert (verdict.status, verdict.findings[0].code) == ("rejected", "unwritten-output")
    assert verdict.findings[0].counterexample.dims["N"] % 704 == 0


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "contract", "how", "code"),
    [
        ("replicated_atomic", "rms_norm", {"bind": "means=torch.empty(M, device='cuda')"}, "replicated-update"),
        ("safe_value_under_tma", "softmax", {"domain": "N%8==0,N<=512"}, "safe-value-lost"),
    ],
)
def test_a_pattern_that_tilelang_miscompiles_is_found_in_existing_code_too(name, contract, how, code):
    kernel = Path(__file__).parents[2] / "evals/corpus/faults" / name / "wrong.py"
    verdict = verify(f"{kernel}:build", contract, "cuda:sm_90a", device=False, **how)
    assert (verdict.status, verdict.findings[0].code) == ("rejected", code)
