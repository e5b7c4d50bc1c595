"""Slices go through L0A and L0B."""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
DOMAIN = {"M": {"max": 256}, "N": {"max": 64}, "K": {"max": 128}}


def build(M, N, K, dtype):
    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 64)) as block:
            a_tile, b_tile = T.alloc_l1((64, 128), dtype), T.alloc_l1((64, 128), dtype)
            total = T.alloc_l0c((64, 64), "float32")
            a_slice, b_slice = T.alloc_l0a((64, 64), dtype), T.alloc_l0b((64, 64), dtype)
            T.copy(a[block * 64, 0], a_tile)
            T.copy(b[0, 0], b_tile)
            for half in T.serial(2):
                T.copy(a_tile[:, half * 64 : half * 64 + 64], a_slice)
                T.copy(b_tile[:, half * 64 : half * 64 + 64], b_slice)
                T.gemm(a_slice, b_slice, total, transpose_B=True, clear_accum=half == 0)
            T.copy(total, c[block * 64, 0])

    return gemm
