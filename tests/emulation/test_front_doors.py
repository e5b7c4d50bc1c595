import math
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from tilewright import UsageError
from tilewright.contracts.targets import load_target
from tilewright.emulation.script import load_models, run_script
from tilewright.emulation.session import Session
from tilewright.emulation.takeover import simulating
from tilewright.kernels.export import export

KERNELS = """
import sys
import torch
import tilelang
import tilelang.language as T

@tilelang.jit
def add_into(n, covered, step=32):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(covered // step, threads=32) as block:
            for i in T.Parallel(step):
                B[block * step + i] += A[block * step + i]
    return main

@tilelang.jit(out_idx=-1)
def double(n, covered, step=32):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
        with T.Kernel(covered // step, threads=32) as block:
            for i in T.Parallel(step):
                B[block * step + i] = A[block * step + i] * 2
    return main

a = torch.randn(64, device="cuda")
"""


@pytest.fixture
def run(tmp_path):
    def run(text, **settings):
        script, session = tmp_path / "script.py", Session(**settings)
        script.write_text(KERNELS + textwrap.dedent(text))
        return run_script(session, script, ["64"]), "\n".join(session.summary())

    return run


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("torch.testing.assert_close(double(int(sys.argv[1]), 64)(a), 2 * a)", 0, "main (script.py:20), 1 call"),
        ("assert torch.equal(double(64, 64)(a), a)", 1, "1 kernel call"),
        ("add_into(64, 64)(a, torch.empty_like(a))", 1, "script.py:13: uninitialised-read"),
        ("b = torch.empty_like(a); b[:32] = 0; add_into(64, 32)(a, b); assert b[:32].equal(a[:32])", 0, "unwritten"),
        ("add_into(64, 64)(a, double(64, 32)(a))", 1, "script.py:13: uninitialised-read"),
        ("assert torch.allclose(double(64, 32)(a)[:32], 2 * a[:32])", 0, "leaves 32 of the 64 elements"),
        ("print((double(64, 32)(a) - 2 * a).abs().max().item())", 1, "script.py:22: unwritten-output"),
        ("try: add_into(64, 64)(a, torch.empty_like(a))\nexcept Exception: pass", 1, "uninitialised-read"),
        ("a[:1].expand(1 << 15, 1 << 15) @ a[:1].expand(1 << 15, 1 << 15)", 3, "budget"),
        ("assert '__global__' in double(64, 64).get_kernel_source()", 3, "0 kernel calls"),
    ],
)
def test_exit_codes_and_summaries(run, text, code, words):
    got, summary = run(text)
    assert got == code and words in summary, summary


def test_the_profiler_checks_and_the_tuner_takes_one_configuration(run):
    code, summary = run("""
        tuned = tilelang.autotune(configs=[{"step": 32}, {"step": 64}], ref_prog=lambda a: 2 * a)(double)(64, 64)
        assert tuned.config == {"step": 32} and tuned.latency != tuned.latency
        profiler = tuned.get_profiler()
        profiler.assert_allclose(lambda a: 2 * a)
        assert str(profiler.do_bench()) == "nan"
    """)
    assert code == 0 and "one of 2 configurations" in summary and "Nothing was timed" in summary
    assert run("tilelang.autotune(configs=[{'step': 32}], ref_prog=lambda a: 3 * a)(double)(64, 64)")[0] == 1


def test_every_launch_is_simulated_as_compiled_when_asked(run):
    code, summary = run("kernel = double(64, 64); kernel(a); kernel(a + 1)", compiled=True)
    assert code == 0 and "2 also as compiled" in summary


def test_tensors_know_where_the_script_put_them():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(lambda context, grad: grad * torch.full((1,), 2, device="cuda"))

    available = torch.cuda.is_available
    with simulating(Session(load_target("A100"))):
        host = torch.ones(3)
        moved = host.cuda().add_(1)
        assert host.tolist() == [1, 1, 1] and not host.is_cuda and not moved.cpu().is_cuda
        assert (moved + 1)[1:].device == torch.device("cuda:0") and host.to("cuda", torch.half).is_cuda
        assert torch.nn.Linear(3, 3).cuda()(moved).is_cuda
        with torch.device("cuda"):
            assert torch.rand(2, generator=torch.Generator("cuda")).is_cuda
        Twice.apply(moved.requires_grad_()).sum().backward()
        assert moved.grad.tolist() == [2, 2, 2]
        assert torch.cuda.get_device_capability() == (8, 0)
        assert math.isnan(torch.cuda.Event(enable_timing=True).elapsed_time(torch.cuda.Event()))
    assert torch.cuda.is_available is available and not moved.is_cuda


def test_pytest_passes_fails_and_skips(tmp_path):
    tests = """
        import tilelang.testing

        @tilelang.testing.requires_cuda
        @tilelang.testing.requires_cuda_compute_version_eq(9, 0)
        def test_right():
            torch.testing.assert_close(double(64, 64)(a), 2 * a)

        def test_faulty():
            add_into(64, 64)(a, torch.empty_like(a))

        def test_large():
            double(1 << 23, 1 << 23)(torch.ones(1 << 23).cuda())
    """
    (tmp_path / "test_theirs.py").write_text(KERNELS + textwrap.dedent(tests))
    # Loaded by name, so that this also works where the package is on the path but not installed.
    flags = [
        "-p",
        "no:tilewright",
        "-p",
        "tilewright.pytest_plugin",
        "--tilewright-sim",
        "--tilewright-budget",
        "0.1",
        "-rs",
    ]
    done = subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 passed, 1 skipped" in done.stdout, done.stdout + done.stderr
    assert "test_theirs.py:13: uninitialised-read" in done.stdout and "the budget is 0.1" in done.stdout


def test_a_file_of_externs_imports_its_sibling_and_a_slip_in_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "nibble_masks.py").write_text("LOW = 15\n")
    (tmp_path / "models.py").write_text("import nibble_masks\nnibble_masks.HIGH\n")
    with pytest.raises(UsageError, match=r"models\.py fails to load at line 2: AttributeError"):
        load_models([tmp_path / "models.py"])


def test_an_exported_file_runs_on_the_simulator_and_still_refuses_the_hosts_tensors(run, tmp_path, monkeypatch):
    export(Path(__file__).parents[1] / "tiny_swiglu.py", "swiglu", "H100", tmp_path / "shipped_swiglu.py")
    monkeypatch.delitem(sys.modules, "shipped_swiglu", raising=False)
    code, summary = run("""
        import pytest
        from shipped_swiglu import swiglu
        x = torch.randn(3, 48, device="cuda", dtype=torch.float16)
        y = swiglu(x)
        assert y.is_cuda
        torch.testing.assert_close(y, (torch.nn.functional.silu(x[:, :24].float()) * x[:, 24:]).half())
        with pytest.raises(ValueError, match="on one cuda device, not .'cpu'"):
            swiglu(x.cpu())
    """)
    assert code == 0 and summary.startswith("1 kernel call"), summary
    with pytest.raises(ValueError, match="on one cuda device"):
        sys.modules["shipped_swiglu"].swiglu(torch.zeros(3, 48, dtype=torch.float16))


def test_the_body_of_a_custom_operator_is_simulated_too(run):
    code, summary = run("""
        @torch.library.custom_op("front_doors::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            assert x.is_cuda and torch.ones(1, device="cuda").is_cuda
            return double(64, 64)(x)

        twice.register_autograd(lambda ctx, upstream: twice(upstream.contiguous()))
        torch.ops.front_doors.twice(a.requires_grad_()).sum().backward()
        assert a.grad.tolist() == [2] * 64
    """)
    assert code == 0 and summary.startswith("2 kernel calls"), summary
