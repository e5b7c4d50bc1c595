"""What fast products on Hopper are built from, and the ways in which TileLang gets them wrong."""

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case
from tilewright.contracts.targets import load_target
from tilewright.verifier import profile
from tilewright.verifier.pipeline import verify
from tilewright.verifier.report import as_text

FROM_REGISTERS = """\
import tilelang.language as T


def build(M, N, K, dtype):
    @T.prim_func
    def main(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(1, threads=128):
            a_words = T.view(a, (M, K // 2), "uint32")
            b_view = T.view(b, (N, K), dtype)
            words, weights = T.alloc_fragment((64, 32), "uint32"), T.alloc_fragment((64, 64), dtype)
            tile, total = T.alloc_shared((16, 64), dtype), T.alloc_fragment((64, 16), "float32")
            T.copy(b_view[0, 0], tile)
            T.copy(a_words[0, 0], words)
            T.copy(T.view(words, (64, 64), dtype), weights)
            T.wgmma_gemm(weights, tile, total, transpose_B=True, clear_accum=True)
            T.gemm(weights, tile, total, transpose_B=True)
            for i, j in T.Parallel(64, 16):
                c[i, j] = total[i, j] / 2

    return main
"""
IN_PAIRS = """\
import tilelang.language as T


def build(M, N, K, dtype):
    @T.prim_func
    def main(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.ClusterKernel(T.ceildiv(M, 128) * 2, threads=256, cluster_dims=2) as block:
            left, right = T.alloc_shared((64, 32), dtype), T.alloc_shared((16, 32), dtype)
            total = T.alloc_fragment((64, 16), "float32")
            full, free = T.alloc_barrier([128]), T.alloc_cluster_barrier([256])
            if T.get_thread_binding() < 128:
                T.clear(total)
                for step in T.serial(2):
                    T.barrier_wait(full[0], step)
                    T.gemm(left, right, total, transpose_B=True)
                    for rank in T.unroll(2):
                        T.mbarrier_arrive(free[0], rank)
                T.copy(total, c[block * 64, 0])
            else:
                for step in T.serial(2):
                    T.barrier_wait(free[0], 1 - step)
                    T.tma_copy(a[block * 64, step * 32], left, barrier=full[0])
                    T.tma_copy(b[0, step * 32], right, barrier=full[0], cluster_mask=3)
                    T.barrier_arrive(full[0])
            T.cluster_sync()

    return main
"""


def replayed(tmp_path, source, rows):
    contract = load_contract("gemm")
    (path := tmp_path / "kernel.py").write_text(source)
    case = parse_case(f"M={rows},N=16,K=64", contract)
    return verify(path, contract, "cuda:sm_90a", device=False, case=case)


def errors(verdict):
    return [each.code for each in verdict.findings if each.severity == "error"]


def test_two_views_with_one_name_are_refused(tmp_path):
    verdict = replayed(
        tmp_path, FROM_REGISTERS.replace("a_words", "b_view").replace("T.copy(b_view[0, 0], tile)", ""), 64
    )
    assert errors(verdict) == ["wrong-signature"], as_text(verdict)
    assert "name of its own" in as_text(verdict)


@pytest.mark.sweep
def test_a_product_that_waits_also_waits_for_those_in_flight(tmp_path):
    verdict = replayed(tmp_path, FROM_REGISTERS, 64)
    assert "compiled" in verdict.simulated_ir and not errors(verdict), as_text(verdict)


@pytest.mark.sweep
def test_a_view_as_the_register_operand_is_miscompiled(tmp_path):
    source = FROM_REGISTERS.replace(
        "T.copy(T.view(words, (64, 64), dtype), weights)", "halves = T.view(words, (64, 64), dtype)"
    )
    verdict = replayed(tmp_path, source.replace("gemm(weights", "gemm(halves"), 64)
    assert errors(verdict) in (["miscompiled"], ["out-of-bounds"]), as_text(verdict)


@pytest.mark.sweep
@pytest.mark.parametrize("rows", [128, 1 << 18], ids=["whole", "sampled"])
def test_a_multicast_is_followed_in_compiled_code(tmp_path, rows):
    verdict = replayed(tmp_path, IN_PAIRS, rows)
    assert "compiled" in verdict.simulated_ir and not errors(verdict), as_text(verdict)


def test_the_roofline_of_a_float8_product_is_half_as_long():
    def microseconds_a_flop(name):
        contract = load_contract(name)
        found = profile.estimate(contract, load_target("h100"), contract.workloads[0], [], None)
        return found.roofline_microseconds / found.flops

    assert microseconds_a_flop("gemm") / microseconds_a_flop("gemm_fp8_rowwise") == pytest.approx(2, rel=1e-3)


@pytest.mark.sweep
def test_a_multicast_must_wait_for_every_reader(tmp_path):
    verdict = replayed(tmp_path, IN_PAIRS.replace("free[0], rank)", "free[0], block % 2)"), 128)
    assert errors(verdict), as_text(verdict)


@pytest.mark.sweep
def test_a_product_that_is_told_not_to_wait_ends_no_other(tmp_path):
    source = FROM_REGISTERS.replace("transpose_B=True)", 'transpose_B=True, annotations={"wg_wait": -1})')
    verdict = replayed(tmp_path, source, 64)
    assert errors(verdict) == ["missing-wait"] and "compiled" not in verdict.simulated_ir, as_text(verdict)
