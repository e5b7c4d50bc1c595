"""The warps of one warpgroup may run as separate roles, and reach a `wgmma` at different times."""

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case
from tilewright.verifier.pipeline import verify
from tilewright.verifier.report import as_text

FIRST_WARP_LAGS = """\
import tilelang.language as T


def build(M, N, K, dtype):
    @T.prim_func
    def main(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(1, threads=128):
            left, ring = T.alloc_shared((64, 64), dtype), T.alloc_shared((2, 16, 64), dtype)
            total = T.alloc_fragment((64, 16), "float32")
            go = T.alloc_barrier([96])
            slot = T.alloc_var("int32", init=0)
            T.copy(a[0, 0], left)
            T.copy(b[0:16, 0:64], ring[1, :, :])
            T.fence_proxy_async()
            T.sync_threads()
            if T.get_thread_binding() < 32:
                T.barrier_wait(go[0], 0)
            else:
                T.barrier_arrive(go[0])
            slot += 1
            T.gemm(left, ring[slot, :, :], total, transpose_B=True, clear_accum=True)
            T.copy(total, c[0, 0])

    return main
"""


@pytest.mark.sweep
def test_a_descriptor_comes_from_the_warps_that_issue_the_product(tmp_path):
    contract = load_contract("gemm")
    (path := tmp_path / "kernel.py").write_text(FIRST_WARP_LAGS)
    verdict = verify(path, contract, "cuda:sm_90a", device=False, case=parse_case("M=64,N=16,K=64", contract))

    errors = [each.code for each in verdict.findings if each.severity == "error"]
    assert "compiled" in verdict.simulated_ir and not errors, as_text(verdict)
