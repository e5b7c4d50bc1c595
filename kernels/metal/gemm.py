"""c = a · bᵀ on SIMD-group matrices.

Metal stores an accumulator without guards and without converting, so it leaves by way of a float32 shared tile.
"""

import tilelang.metal.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [32, 64], "cols": [32, 64], "depth": [16, 32]}


def build(M, N, K, dtype, rows=64, cols=64, depth=32):
    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), T.ceildiv(N, cols), threads=128) as (down, across):
            left = T.alloc_shared((rows, depth), dtype)
            right = T.alloc_shared((cols, depth), dtype)
            total = T.alloc_fragment((rows, cols), "float32")
            staged = T.alloc_shared((rows, cols), "float32")

            T.clear(total)
            for step in T.serial(T.ceildiv(K, depth)):
                T.copy(a[down * rows, step * depth], left)
                T.copy(b[across * cols, step * depth], right)
                T.gemm(left, right, total, transpose_B=True)
            T.copy(total, staged)
            T.copy(staged, c[down * rows, across * cols])

    return gemm
