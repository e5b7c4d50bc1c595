"""The CPU, WebGPU and Metal: their own faults, and the real run held against the simulator."""

import pkgutil
import re
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch
from typer.testing import CliRunner

from tilewright import load_contract, verify
from tilewright.agent.guide import GUIDES
from tilewright.cli import app
from tilewright.contracts.domain import Domain, parse_case
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.backends import backend_for, metal_runtime
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.examination import examine
from tilewright.verifier.ir.nodes import Parallel
from tilewright.verifier.ir.walk import find
from tilewright.verifier.record import EFFORTS, Record
from tilewright.verifier.report import as_text
from tilewright.verifier.sandbox import Result, submit
from tilewright.verifier.simulation import output_bits

sweep = pytest.mark.sweep


def needing_device(target):
    if missing := backend_for(load_target(target)).missing_device():
        pytest.skip(missing)


@contextmanager
def examined(path, name, target, device=False):
    chip = load_target(target)
    domain = Domain(load_contract(name), chip)
    with examine(KernelFile(path), domain, chip, None, EFFORTS["default"], Record(), None, device) as examination:
        yield examination


def edited(folder, target, name, *changes):
    source = library.find(name, target).read_text()
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    (path := folder / f"{name}.py").write_text(source)
    return path


def of_the_library(*targets):
    entries = (each for each in library.entries() if each.backend in targets)
    return [pytest.param(each.backend, each.contract, marks=[sweep] * (each.contract != "gemm")) for each in entries]


@pytest.mark.parametrize(("target", "name"), of_the_library("cpu", "webgpu"))
def test_the_real_run_and_the_simulator_agree(tmp_path, monkeypatch, target, name):
    needing_device(target)
    monkeypatch.chdir(tmp_path)
    with examined(library.find(name, target), name, target, device=True) as examination:
        contract, ragged = examination.contract, examination.plan.quick()[-1].shape
        for dtype in examination.domain.dtypes:
            case = ragged.model_copy(update={"dtype": dtype}).case(contract.values[0].name)
            program, inputs = examination.program(case), [each.whole() for each in make_inputs(contract, case)]
            (file := tmp_path / f"{name}-{dtype}.package").write_bytes(examination.artifact(case, True).library)
            written = program.allocations(contract, case)[len(inputs) :]
            outputs = [torch.full(each.sizes, torch.nan, dtype=getattr(torch, each.dtype)) for each in written]
            pkgutil.resolve_name(examination.builds.backend.loader)(str(file))(*inputs, *outputs)

            for real, bits in zip(outputs, output_bits(program, contract, case), strict=False):
                simulated = torch.frombuffer(bytearray(bits), dtype=real.dtype).view(real.shape)
                # One rounding of the output, and a few of float32 for fused products and the library's functions.
                slack = 16 * torch.finfo(torch.float32).eps * float(simulated.abs().max())
                torch.testing.assert_close(real, simulated, rtol=torch.finfo(real.dtype).eps, atol=slack)


@sweep
@pytest.mark.parametrize(("target", "name"), of_the_library("cpu", "webgpu", "metal"))
def test_the_library_reaches_its_targets_level(target, name):
    if target != "metal":
        needing_device(target)
    verdict = verify(library.find(name, target), name, target, device=target != "metal")

    level = {"cpu": "timed", "webgpu": "run", "metal": "simulated"}[target]
    assert (verdict.status, verdict.evidence, verdict.narrowed) == ("accepted", level, {}), as_text(verdict)
    assert target != "cpu" or all(each.best_peer for each in verdict.profile.workloads)


DEFAULT_SCOPE = ', scope="shared"', ""
THROUGH_SHARED = "T.copy(total, staged)\n            T.copy(staged, c["
FAULTS = {
    "a barrier that WebGPU drops": (
        (
            "webgpu",
            "rms_norm",
            DEFAULT_SCOPE,
            ("            T.sync_threads()\n", ""),
            ("        T.sync_threads()\n", ""),
        ),
        ("race", "parts[thread] +=", 'scope="shared"'),
    ),
    "two tiles of the default scope": (("webgpu", "gemm", DEFAULT_SCOPE), ("miscompiled", "left", "drops every")),
    "infinity in WGSL": (
        ("webgpu", "softmax", ("init=LOWEST", 'init=-T.infinity("float32")')),
        ("compile-error", "T.infinity", "no infinity"),
    ),
    "too much workgroup memory": (
        ("webgpu", "rms_norm", ("T.alloc_shared((threads,)", "T.alloc_shared((8192,)")),
        ("target-limit", "T.Kernel", "16384"),
    ),
    "an accumulator converted on its way out": (
        ("metal", "gemm", (THROUGH_SHARED, "T.copy(total, c[")),
        ("compile-error", "T.copy(total, c[", "cannot convert"),
    ),
    "an accumulator stored without guards": (
        (
            "metal",
            "gemm",
            ("c: T.Tensor((M, N), dtype)", 'c: T.Tensor((M, N), dtype), wide: T.Tensor((M, N), "float32")'),
            (
                "T.copy(total, staged)",
                "T.copy(total, staged)\n            T.copy(total, wide[down * rows, across * cols])",
            ),
        ),
        ("miscompiled", "wide[down", "no guards"),
    ),
    "a CUDA reduction on Metal": (
        ("metal", "rms_norm", ("sum_over_threads(parts, squares, thread)", "T.reduce_sum(parts, parts[0:1], dim=0)")),
        ("lowering-error", "T.reduce_sum(parts", "no T.reduce"),
    ),
    "a value passed through global memory": (
        (
            "metal",
            "rms_norm",
            ("y: T.Tensor((M, N), dtype)", 'y: T.Tensor((M, N), dtype), sums: T.Tensor((M,), "float32")'),
            (
                "scale = T.rsqrt(parts[0]",
                "if thread == 0:\n                sums[row] = parts[0]\n            T.sync_threads()\n"
                "            scale = T.rsqrt(sums[row]",
            ),
        ),
        ("race", "sums[row] /", "only shared memory"),
    ),
    "a tile that overflows the stack": (
        ("cpu", "rms_norm", ("T.alloc_local((lanes,)", "T.alloc_local((1 << 22,)")),
        ("target-limit", "T.Kernel", "stack"),
    ),
    "a local array under T.Parallel": (
        ("cpu", "rms_norm", ("T.serial(lanes)", "T.Parallel(lanes)")),
        ("lowering-error", "squares[j] +=", "T.serial"),
    ),
    "a sum that the last block left": (
        ("cpu", "rms_norm", ("T.clear(squares)", "pass")),
        ("uninitialised-read", "squares[j] +=", "squares"),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_backends_own_fault_is_refused_at_its_line_with_no_device(tmp_path, fault):
    (target, name, *changes), (code, line, says) = FAULTS[fault]
    path, contract = edited(tmp_path, target, name, *changes), load_contract(name)
    case = f"M=3,N=70{',K=40' * (name == 'gemm')},dtype=float16"
    verdict = verify(path, contract, target, case=case, device=False)

    finding = verdict.findings[0]
    assert (verdict.status, finding.code) == ("rejected", code), as_text(verdict)
    assert line in path.read_text().splitlines()[finding.line - 1]
    assert says in finding.message


LOOPS = """\
import tilelang.cpu.language as T


def build(M, N, dtype):
    @T.prim_func
    def softmax(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            held, one = T.alloc_local((2 * N,), "float32"), T.alloc_var("float32")
            for j in T.serial(2 * N):
                held[j] = x[row, j // 2]
            for j in T.serial(N):
                {}
            T.copy(held[:N], y[row, :])

    return softmax
"""


@pytest.mark.parametrize(
    ("body", "at_once"),
    [
        ("held[2 * j + 1] *= 2", True),
        ("one = held[j] + 1; held[j] = one * one", True),
        ("held[j + 1] += held[j]", False),
        ("held[j // 2] += 1", False),
        ("one += held[j]; held[j] = one", False),
        ("one = held[j]; held[j] = held[N - 1 - j]; held[N - 1 - j] = one", False),
    ],
)
def test_only_independent_iterations_of_a_cpu_loop_run_at_once(tmp_path, body, at_once):
    (path := tmp_path / "loops.py").write_text(LOOPS.format(body))
    with examined(path, "softmax", "cpu") as examination:
        program = examination.program(parse_case("M=2,N=9,dtype=float32", examination.contract))

    assert len(find(program.function, Parallel)) == 1 + at_once


def test_each_widened_iteration_has_its_own_temporary_even_in_a_single_block(tmp_path):
    (path := tmp_path / "loops.py").write_text(LOOPS.format("one = held[2 * j] + 1; held[2 * j] = one * one"))
    with examined(path, "softmax", "cpu") as examination:
        case = parse_case("M=1,N=9,dtype=float32", contract := examination.contract)
        (bits,), (x,) = output_bits(examination.program(case), contract, case), make_inputs(contract, case)

    want = x.whole()[0].repeat_interleave(2)
    want[::2] = (want[::2] + 1) ** 2
    assert torch.equal(torch.frombuffer(bytearray(bits), dtype=torch.float32), want[:9])


@sweep
def test_a_loop_that_mesa_cuts_short_is_not_blamed_on_the_kernel(tmp_path):
    needing_device("webgpu")
    path = edited(tmp_path, "webgpu", "rms_norm", ("threads=128", "threads=1"))
    with examined(path, "rms_norm", "webgpu") as examination:
        artifacts = (
            examination.artifact(parse_case(f"M=1,N={n},dtype=f32", examination.contract)) for n in (99, 70001)
        )
        short, long = map(examination.builds.backend.doubt_about_run, artifacts)

    assert short is None
    assert "65535 turns" in long


@sweep
@pytest.mark.parametrize("target", ["cpu", "webgpu", "metal"])
def test_the_guides_example_meets_a_users_own_contract(tmp_path, target):
    (function := tmp_path / "shift.py").write_text("def shift(x):\n    return x - x.amax(-1, keepdim=True)\n")
    command = ["contracts", "new", f"{function}:shift", "--input", "x[M,N]", "--out", str(tmp_path / "contract.py")]
    assert CliRunner().invoke(app, command).exit_code == 0
    (kernel := tmp_path / "kernel.py").write_text(
        (GUIDES / f"{target}.md").read_text().split("```")[1].removeprefix("python")
    )
    verdict = verify(kernel, tmp_path / "contract.py", target)

    assert verdict.status == "accepted", as_text(verdict)
    assert verdict.domain["dtype"] == ["float16", "bfloat16" if target == "metal" else "float32"]


def test_metal_kernels_get_their_tensors_sizes_and_threads(tmp_path, monkeypatch):
    """With a stand-in for PyTorch's Metal compiler, since no Mac is at hand."""
    with examined(library.find("rms_norm", "metal"), "rms_norm", "metal") as examination:
        program = examination.program(parse_case("M=5,N=70", examination.contract))
        reply = submit(examination.builds.backend.job(program, False, False)).result().value
        built = examination.builds.backend.artifact(program, Result("returned", reply | {"code": ""}))
    (file := tmp_path / "package").write_bytes(built.library)
    monkeypatch.setattr(torch.mps, "compile_shader", lambda source: shaders)
    shaders, x, weight, y = Mock(), torch.empty(5, 70), torch.empty(70), torch.empty(5, 70)
    metal_runtime.load(str(file))(x, weight, y)

    (*tensors, sizes), launch = shaders.rms_norm_kernel.call_args
    bound = re.findall(r"(\w+) \[\[ buffer", built.source)
    assert [*map(id, tensors)] == [id({"x": x, "weight": weight, "y": y}[name]) for name in bound[:3]]
    assert (sizes.view(torch.int32).tolist(), launch) == ([5, 0], {"threads": [1280, 1, 1], "group_size": [256, 1, 1]})
