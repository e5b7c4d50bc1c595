"""The library's exported files, in processes that cannot import Tilewright."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tilewright.contracts import formula
from tilewright.contracts.backward import CATALOGUE
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import as_tuple, judge
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.kernels.export import export, library_backward
from tilewright.verifier.devices import default_target

TOKENS = (5, 77, 600)
# Each is a shape, with {0} for the token count.
SHAPES = {
    "rms_norm": "M={0},N=1024",
    "softmax": "M={0},N=1000",
    "swiglu": "M={0},N=512",
    "gemm": "M={0},N=256,K=512",
    "attention_fwd": "B=1,Sq={0},Skv={0},Hq=4,Hkv=2,D=64",
    "paged_kv_write": "T={0},Hkv=2,D=64,P=48,page=16",
    "gemm_fp8_rowwise": "M={0},N=256,K=512",
}
# The operators of each process. The processes run side by side.
MODELS = {
    "cuda": [("attention_fwd",), ("gemm", "gemm_fp8_rowwise"), ("rms_norm", "softmax", "swiglu", "paged_kv_write")],
    "cpu": [("rms_norm", "softmax", "swiglu", "gemm")],
}
ON_GPU = pytest.param(
    "cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
)


def case_of(name, tokens, device):
    return parse_case(
        f"{SHAPES[name].format(tokens)},dtype={'bf16' if device == 'cuda' else 'f32'}", load_contract(name)
    )


def step(names, tokens, target):
    inputs, dynamic, upstream = {}, {}, {}
    for name in names:
        contract, case = load_contract(name), case_of(name, tokens, target.torch_device)
        varying = {pair.partition("=")[0] for pair in SHAPES[name].split(",") if "{0}" in pair}
        inputs[name] = [each.whole("cpu") for each in make_inputs(contract, case)]
        dynamic[name] = [
            [axis for axis, size in enumerate(each.shape) if varying & set(formula.names(size))]
            for each in contract.inputs
        ]
        if library_backward(contract, target):
            drawn = torch.randn(contract.outputs[0].sizes(case), generator=torch.Generator().manual_seed(tokens))
            upstream[name] = drawn.to(inputs[name][0].dtype)
    return {"inputs": inputs, "dynamic": dynamic, "upstream": upstream}


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """For each process: the calls that it was given, and its results."""
    device, started = request.param, []
    target = load_target(default_target() if device == "cuda" else device)
    for names in MODELS[device]:
        folder = tmp_path_factory.mktemp("user")
        for name in names:
            export(library.find(name, target), name, target, folder / f"shipped_{name}.py")
        torch.save(steps := [step(names, tokens, target) for tokens in TOKENS], folder / "calls.pt")
        with (folder / "log").open("w") as log:
            command = [sys.executable, Path(__file__).with_name("exported_user.py"), folder, device]
            started.append((subprocess.Popen(command, stdout=log, stderr=log, cwd=folder), folder, steps))
    failures = [(folder / "log").read_text()[-3000:] for process, folder, _ in started if process.wait()]
    assert not failures, "\n\n".join(failures)
    return device, [(steps, torch.load(folder / "results.pt")) for _, folder, steps in started]


def assert_right(outputs, given, tokens, device):
    for name, inputs in given["inputs"].items():
        assert judge(load_contract(name), case_of(name, tokens, device), inputs, outputs[name]) is None, (name, tokens)


@pytest.mark.parametrize("runs", [ON_GPU, pytest.param("cpu", marks=pytest.mark.sweep)], indirect=True)
def test_three_token_counts_take_one_compilation(runs):
    device, processes = runs
    for steps, results in processes:
        for tokens, given, got in zip(TOKENS, steps, results["steps"], strict=True):
            assert_right(got["outputs"], given, tokens, device)


@pytest.mark.parametrize("runs", [ON_GPU], indirect=True)
def test_a_cuda_graph_replays_on_new_values(runs):
    device, processes = runs
    for steps, results in processes:
        assert_right(results["replayed"], steps[-1], TOKENS[-1], device)


@pytest.mark.parametrize("runs", [ON_GPU], indirect=True)
def test_gradients_are_the_references(runs):
    device, processes = runs
    seen = set()
    for steps, results in processes:
        for tokens, given, got in zip(TOKENS, steps, results["steps"], strict=True):
            for name, upstream in given["upstream"].items():
                contract, inputs = load_contract(name), [x.double().requires_grad_() for x in given["inputs"][name]]
                output = as_tuple(contract.call(contract.reference, case_of(name, tokens, device), *inputs))[0]
                wanted = torch.autograd.grad(output, inputs, upstream.double())
                for gradient, want in zip(got["gradients"][name], wanted, strict=True):
                    assert (gradient - want).norm() < 0.02 * want.norm(), (name, tokens)
                seen.add(name)
    assert seen == SHAPES.keys() & CATALOGUE.keys()
