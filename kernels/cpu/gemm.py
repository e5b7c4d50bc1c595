"""c = a · bᵀ.

TileLang's T.gemm is three plain loops with the sum innermost. Given a thin slice of K and b transposed, the compiler
unrolls that sum, holds a's slice in registers, and vectorises along a row of the result.
"""

import tilelang.cpu.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [64, 128, 256], "cols": [64, 128, 256], "depth": [4, 8]}


def build(M, N, K, dtype, rows=128, cols=256, depth=4):
    cols = min(cols, -(-N // 8) * 8)

    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows), T.ceildiv(N, cols)) as (down, across):
            left = T.alloc_local((rows, depth), "float32")
            right = T.alloc_local((depth, cols), "float32")
            total = T.alloc_local((rows, cols), "float32")

            T.clear(total)
            for step in T.serial(T.ceildiv(K, depth)):
                T.copy(a[down * rows, step * depth], left)
                for j, k in T.grid(cols, depth):
                    right[k, j] = b[across * cols + j, step * depth + k]
                T.gemm(left, right, total)
            T.copy(total, c[down * rows, across * cols])

    return gemm
