"""c = a · bᵀ, with no T.gemm: both tiles go through workgroup memory, and each thread sums a 4×4 patch."""

import tilelang.webgpu.language as T

DYNAMIC = ["M"]
SPACE = {"side": [8, 16], "depth": [8, 16]}

PATCH = 4


def build(M, N, K, dtype, side=8, depth=16):
    tile = side * PATCH

    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, tile), T.ceildiv(N, tile), threads=side * side) as (down, across):
            left = T.alloc_shared((depth, tile), "float32", scope="shared")
            right = T.alloc_shared((depth, tile), "float32", scope="shared")
            total = T.alloc_local((PATCH, PATCH), "float32")
            thread = T.get_thread_binding()
            row, col = thread // side, thread % side  # Neighbouring threads take neighbouring columns.

            for i, j in T.grid(PATCH, PATCH):
                total[i, j] = 0.0
            for step in T.serial(T.ceildiv(K, depth)):
                for i, k in T.Parallel(tile, depth):
                    left[k, i] = a[down * tile + i, step * depth + k]
                    right[k, i] = b[across * tile + i, step * depth + k]
                for k in T.serial(depth):
                    for i in T.unroll(PATCH):
                        for j in T.unroll(PATCH):
                            total[i, j] += left[k, i * side + row] * right[k, j * side + col]
            for i, j in T.grid(PATCH, PATCH):
                c[down * tile + i * side + row, across * tile + j * side + col] = total[i, j]

    return gemm
