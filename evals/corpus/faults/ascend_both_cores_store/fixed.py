"""Each Vector core stores its half to its own rows."""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
DOMAIN = {"M": {"max": 256}, "N": {"max": 64}, "K": {"max": 128}}


def build(M, N, K, dtype):
    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 64)) as block:
            a_tile, b_tile = T.alloc_l1((64, 128), dtype), T.alloc_l1((64, 128), dtype)
            total = T.alloc_l0c((64, 64), "float32")
            sums, rounded = T.alloc_shared((32, 64), "float32"), T.alloc_shared((32, 64), dtype)
            T.copy(a[block * 64, 0], a_tile)
            T.copy(b[0, 0], b_tile)
            T.gemm(a_tile, b_tile, total, transpose_B=True, clear_accum=True)
            T.dual_copy(total, sums)
            with T.SimtVF(threads=128):
                T.copy(sums, rounded)
            T.dual_copy(rounded, c[block * 64 : block * 64 + 64, 0:64])

    return gemm
