"""What the simulator takes the Ascend dialect to mean, and what it refuses. The corpus has whole verdicts."""

import linecache
import os
import subprocess
import sys

import pytest
import tilelang.ascend.language as T
import torch
from tilelang import tvm
from tilelang.ascend.language import simd as S
from tilelang.layout import make_ascend_compact_nz_layout

import tilewright
from tilewright.contracts.case import Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import TARGETS
from tilewright.emulation.session import NotSimulated, SimulationError
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.reader import read
from tilewright.verifier.program import Program
from tilewright.verifier.static import checks

X = torch.arange(1.0, 201.0)
A, B = (torch.randint(-3, 4, (rows, 40), generator=torch.Generator().manual_seed(rows)).bfloat16() for rows in (50, 20))
PRODUCT = A.float() @ B.float().T


def on_vector(body, blocks=1, size=200):
    """Runs `body(x, y, block)`, and gives y. x holds 1 to 200."""
    body = T.macro(body)

    @T.prim_func
    def kernel(x: T.Tensor((200,), "float32"), y: T.Tensor((size,), "float32")):
        with T.Kernel(blocks) as block:
            body(x, y, block)

    return tilewright.simulate(kernel, out_idx=-1, target="ascend")(X)


def after_product(body):
    """Runs `body(total, c)` on the 64×32 tile of L0C that holds A @ Bᵀ, and gives c."""
    body = T.macro(body)

    @T.prim_func
    def kernel(a: T.Tensor((50, 40), "bfloat16"), b: T.Tensor((20, 40), "bfloat16"), c: T.Tensor((50, 20), "float32")):
        with T.Kernel(1):
            left, right = T.alloc_l1((64, 32), "bfloat16"), T.alloc_l1((32, 32), "bfloat16")
            total = T.alloc_l0c((64, 32), "float32")
            for step in T.Pipelined(2, num_stages=2):
                T.copy(a[0, step * 32], left)
                T.copy(b[0, step * 32], right)
                T.gemm(left, right, total, transpose_B=True, clear_accum=step == 0)
            body(total, c)

    return tilewright.simulate(kernel, out_idx=-1, target="ascend")(A, B)


def refusal(run, body, **how):
    """The finding's code. Its line must be the one that the body marks."""
    with pytest.raises(SimulationError) as caught:
        run(body, **how)
    assert "# <-" in linecache.getline(caught.value.file, caught.value.line), str(caught.value)
    return caught.value.code


def test_a_short_load_leaves_what_the_tile_held():
    def body(x, y, block):
        tile = T.alloc_shared((128,), "float32")
        T.copy(x[0], tile)
        T.copy(x[128], tile)
        T.copy(tile, y)

    assert torch.equal(on_vector(body, size=128), torch.cat([X[128:], X[72:128]]))


def test_a_stale_tail_is_harmless_until_it_is_used():
    def dropped(x, y, block):
        tile = T.alloc_shared((128,), "float32")
        T.copy(x[block * 128], tile)
        with T.SimtVF(threads=64):
            for i in T.Parallel(128):
                tile[i] *= 2
        T.copy(tile, y[block * 128])

    def times_zero(x, y, block):
        tile = T.alloc_shared((256,), "float32")
        T.copy(x[0], tile)  # <-
        with T.SimtVF(threads=64):
            for i in T.Parallel(200):
                y[i] = tile[i + 56] * T.if_then_else(i < 144, 1.0, 0.0)

    assert torch.equal(on_vector(dropped, blocks=2), 2 * X)
    assert refusal(on_vector, times_zero) == "stale-tail"


def test_a_load_writes_whole_blocks_of_32_bytes():
    def loading(pad_value):
        def body(x, y, block):
            tile = T.alloc_shared((16,), "float32")
            T.fill(tile, 7)
            T.copy(x[0:5], tile[0:5], pad_value=pad_value)  # <-
            T.copy(tile, y)

        return body

    assert on_vector(loading(-1.0), size=16).tolist() == [1, 2, 3, 4, 5, -1, -1, -1] + [7] * 8
    assert refusal(on_vector, loading(None), size=16) == "stale-tail"


def test_a_pipeline_keeps_nothing_in_a_tile_that_it_writes_first():
    def carrying(versions):
        def body(x, y, block):
            tile = T.alloc_shared((16,), "float32")
            T.annotate_buffer_versions({tile: versions})
            T.fill(tile, 0)
            for step in T.Pipelined(2, num_stages=2):  # <-
                T.copy(x[step * 8 : step * 8 + 8], tile[step * 8 : step * 8 + 8])
                T.copy(tile, y[step * 16])

        return body

    assert torch.equal(on_vector(carrying(1), size=32), torch.cat([X[:8], torch.zeros(8), X[:16]]))
    assert refusal(on_vector, carrying(2), size=32) == "stale-tail"


def misaligned(x, y, block):
    tile = T.alloc_shared((256,), "float32")
    T.copy(x, tile[4:204])  # <-


def narrow_pitch(x, y, block):
    tile = T.alloc_shared((4, 12), "float32")
    T.copy(T.reshape(x, (20, 10))[0:4, 0:10], tile[:, 0:10])  # <-


def negative_start(x, y, block):
    tile = T.alloc_shared((8,), "float32")
    for step in T.serial(2):
        T.copy(x[step * 8 - 8], tile)  # <-


def parallel_outside(x, y, block):
    for i in T.Parallel(200):  # <-
        y[i] = x[i]


def casting_transfer(x, y, block):
    tile = T.alloc_shared((200,), "float16")
    T.copy(x, tile)  # <-


def global_in_simd(x, y, block):
    with T.SimdVF():
        for i in T.Parallel(64):
            y[i] = x[i]  # <-


def too_many_threads(x, y, block):
    with T.SimtVF(threads=4096):  # <-
        y[0] = x[0]


def l0c_overflow(x, y, block):
    total = T.alloc_l0c((256, 512), "float32")  # <-
    T.copy(total[0:1, 0:200], T.reshape(y, (1, 200)))


def threads_race(x, y, block):
    tile = T.alloc_shared((200,), "float32")
    T.copy(x, tile)
    with T.SimtVF(threads=64):
        for i in T.Parallel(200):
            tile[0] += tile[i]  # <-


def strided_in_simd(x, y, block):
    tile, half = T.alloc_shared((128,), "float32"), T.alloc_shared((64,), "float32")
    with T.SimdVF():
        for i in T.Parallel(64):
            half[i] = tile[2 * i]  # <-


def minimum_in_simd(x, y, block):
    tile, least = T.alloc_shared((8, 64), "float32"), T.alloc_shared((8,), "float32")
    with T.SimdVF():
        T.reduce_min(tile, least, dim=1)  # <-


def misaligned_register(x, y, block):
    tile = T.alloc_shared((200,), "float32")
    T.copy(x, tile)
    with T.SimdVF():
        S.vsts(tile[0], S.vld(tile[1]))  # <-


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (misaligned, "undefined-operation"),
        (narrow_pitch, "undefined-operation"),
        (misaligned_register, "undefined-operation"),
        (negative_start, "out-of-bounds"),
        (parallel_outside, "lowering-error"),
        (casting_transfer, "lowering-error"),
        (global_in_simd, "lowering-error"),
        (too_many_threads, "target-limit"),
        (l0c_overflow, "target-limit"),
        (threads_race, "race"),
        (strided_in_simd, "miscompiled"),
        (minimum_in_simd, "miscompiled"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_fault_is_refused_at_its_line(body, code):
    assert refusal(on_vector, body) == code


def test_l1_is_padded_and_l0c_stops_at_the_edge():
    def body(total, c):
        T.copy(total, c[0, 0])

    assert torch.equal(after_product(body), PRODUCT)


@pytest.mark.parametrize("shape", [(32, 32), (64, 16)], ids=["rows", "columns"])
def test_each_vector_core_gets_its_half(shape):
    def body(total, c):
        half = T.alloc_shared(shape, "float32")
        T.dual_copy(total, half)
        with T.SimtVF(threads=64):
            for i, j in T.Parallel(*shape):
                half[i, j] += 1
        T.dual_copy(half, c[0:64, 0:32])

    assert torch.equal(after_product(body), PRODUCT + 1)


def test_a_plain_copy_from_l0c_feeds_one_core_and_both_store():
    def body(total, c):
        whole = T.alloc_shared((64, 32), "float32")
        T.copy(total, whole)
        T.copy(whole, c[0, 0])  # <-

    assert refusal(after_product, body) == "race"


def test_l0c_must_be_read_with_the_pitch_that_it_was_written_with():
    def reading(pitch):
        def body(total, c):
            T.copy(total, c[0, 0])
            T.copy(total[0:16, :], c[16:32, 0:32], l0_pitch=pitch)  # <-

        return body

    assert torch.equal(after_product(reading(4))[16:32], PRODUCT[:16])
    assert refusal(after_product, reading(None)) == "undefined-operation"


def test_store_mode_adds():
    def body(total, c):
        T.copy(total, c[0, 0])
        T.set_atomic("add", "float32")
        T.copy(total, c[0, 0])
        T.set_atomic_none()

    assert torch.equal(after_product(body), 2 * PRODUCT)


def test_block_scales_are_not_padded():
    def build(groups):
        @T.prim_func
        def kernel(
            a: T.Tensor((16, 64), "float8_e4m3fn"),
            scales: T.Tensor((16, groups), "uint8"),
            c: T.Tensor((16, 16), "float32"),
        ):
            with T.Kernel(1):
                tile, factors = T.alloc_l1((16, 128), "float8_e4m3fn"), T.alloc_l1((16, 4), "uint8")
                total = T.alloc_l0c((16, 16), "float32")
                T.copy(a[0, 0], tile)
                T.copy(scales[0, 0], factors)  # <-
                T.gemm_blockscaled(tile, tile, total, factors, factors, transpose_B=True, clear_accum=True)
                T.copy(total, c)

        scales = torch.tensor([128, 126, 127, 127], dtype=torch.uint8)[:groups].repeat(16, 1)
        return tilewright.simulate(kernel, out_idx=-1, target="ascend")(
            torch.ones(16, 64).to(torch.float8_e4m3fn), scales
        )

    assert build(4).unique().tolist() == [32 * 4 + 32 / 4]
    assert refusal(build, 2) == "stale-tail"


def test_simd_masks_reductions_and_conversions():
    def body(x, y, block):
        tile, narrow = T.alloc_shared((256,), "float32"), T.alloc_shared((256,), "bfloat16")
        T.copy(x[0], tile)
        with T.SimdVF():
            total = S.alloc_var("float32")
            total = S.vdup(0.0, "float32")
            for at in T.serial(4):
                total = S.vadd(total, S.vld(tile[at * 64]), S.update_mask(T.min(200 - at * 64, 64)), "MODE_MERGING")
            mean = S.vmuls(S.vdupv(S.vcadd(total)), 1 / 200)
            for at in T.serial(4):
                S.vsts(narrow[at * 64], S.vcvt(S.vsub(S.vld(tile[at * 64]), mean), "bfloat16"), dist="PK_B32")
            S.mem_bar("VST_VLD")
            for at in T.serial(4):
                S.vsts(tile[at * 64], S.vcvt(S.vld(narrow[at * 64], "UNPK_B16"), "float32"))
        T.copy(tile, y[0])

    assert torch.equal(on_vector(body), (X - 100.5).bfloat16().float())


def test_simd_sees_a_fractal_layout():
    def body(x, y, block):
        plain, fractal = T.alloc_shared((16, 16), "float32"), T.alloc_shared((17, 16), "float32")
        T.annotate_layout({fractal: make_ascend_compact_nz_layout(fractal)})
        T.copy(T.reshape(x, (25, 8))[0:16, :], plain[:, 0:8])
        T.copy(plain, fractal[0:16, :])
        with T.SimdVF():
            S.vsts(plain[0, 0], S.vld(fractal[0, 0]))
        T.copy(T.reshape(plain, (256,))[0:64], y)

    assert torch.equal(on_vector(body, size=64), X[:64])


def no_barrier(x, y, block):
    tile = T.alloc_shared((64,), "float32")
    with T.SimdVF():
        S.vsts(tile[0], S.vci(0.0, "float32"))
        S.vsts(tile[0], S.vneg(S.vld(tile[0])))
    T.copy(tile, y[0])


def flags_by_hand(x, y, block):
    T.ascend_set_flag("MTE2_V", 0)


def one_task(x, y, block):
    tile = T.alloc_shared((64,), "float32")
    with T.Task():
        T.copy(x[0], tile)
        T.copy(x[8], tile)
    T.copy(tile, y[0])


def cores_by_hand(x, y, block):
    with T.Vector() as core:
        y[core] = x[core]


@pytest.mark.parametrize(
    ("body", "reason"),
    [(no_barrier, "mem_bar"), (flags_by_hand, "ascend_set_flag"), (cores_by_hand, "T.Vector"), (one_task, "T.Task")],
)
def test_what_is_not_understood_does_not_pass(body, reason):
    with pytest.raises(NotSimulated, match=reason):
        on_vector(body, size=64)


@pytest.mark.parametrize("target", ["cuda:sm_90a", "hip:gfx942", "cpu"])
def test_cores_and_vector_functions_mean_nothing_elsewhere(target):
    @T.prim_func
    def with_cores(y: T.Tensor((2,), "float32")):
        with T.MixedKernel(1) as (_, core):
            y[core] = 0.0

    @T.prim_func
    def with_a_vf(y: T.Tensor((2,), "float32")):
        with T.Kernel(1), T.SimtVF(threads=2):
            y[T.get_thread_binding()] = 0.0

    for kernel in (with_cores, with_a_vf):
        program = Program(read(text := tvm.ir.save_json(kernel)), text, {}, {}, TARGETS[target])
        with pytest.raises(Fault, match="only on Ascend"):
            checks.check(program, load_contract("gemm"), program.target, Shape(dims={}, dtype="float16"))


SCRIPT = """
import torch, torch_npu, tilelang
import tilelang.ascend.language as T

@T.prim_func
def relay(x: T.Tensor((64,), "float32"), y: T.Tensor((64,), "float32")):
    with T.Kernel(1):
        tile = T.alloc_shared((64,), "float32")
        T.copy(x, tile)
        T.copy(tile, y)

assert torch.npu.is_available()
x = torch.randn(64, device="npu")
y = tilelang.compile(relay, out_idx=-1)(x)
assert y.device.type == "npu" and torch.equal(y.cpu().npu(), x)
"""


@pytest.mark.sweep
def test_a_script_for_an_npu_runs(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tilewright", "sim", "--target", "ascend", str(tmp_path / "script.py")]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "1 kernel call simulated without a fault, for ascend" in done.stdout + done.stderr


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("says", "status"), [("error: no such intrinsic", "rejected"), ("'acl.h' file not found", "accepted")]
)
def test_bisheng_is_called_where_it_is_installed(tmp_path, says, status):
    """With a stand-in for the compiler, which fails either through the kernel's fault or through its own."""
    compiler = tmp_path / "bin" / "bisheng"
    compiler.parent.mkdir()
    compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "clang version 15" && exit\necho "{says}"; exit 1\n')
    compiler.chmod(0o755)
    script = (
        "import tilewright, tilewright.evals as e; "
        "v = tilewright.verify(e.__path__[0] + '/corpus/faults/ascend_l0c_pitch/fixed.py', 'gemm', 'ascend'); "
        "print(v.status, v.stages['compile'], v.findings, v.skipped)"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", script], text=True, env=os.environ | {"BISHENG_HOME": str(tmp_path)}
    )

    assert said.startswith(f"{status} {'failed' if status == 'rejected' else 'skipped'}") and says in said
