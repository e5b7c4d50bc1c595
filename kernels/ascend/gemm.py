"""c = a @ bᵀ on the Cube core.

A block owns one tile of c. Loads into L1 are padded with zeros at every edge, and the copy from L0C rounds to the dtype
and stops at the edge of c, so ragged sizes need no code and the Vector cores have no work. PTO cannot round to
float16 on that path, so there they take half of the tile each, and round it.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [128, 256], "cols": [128, 256], "depth": [128, 256], "stages": [2, 3]}


def build(M, N, K, dtype, target="ascend", rows=128, cols=256, depth=256, stages=2):
    by_vector_cores = target == "pto" and dtype == "float16"
    cols = min(cols, rows) if by_vector_cores else cols  # PTO hands them no tile that is wider than it is tall.
    cols, depth = min(cols, -(-N // 16) * 16), min(depth, -(-K // 16) * 16)
    across, half = -(-N // cols), rows // 2

    @T.macro
    def product(a, b, row, col):
        a_tile = T.alloc_l1((rows, depth), dtype)
        b_tile = T.alloc_l1((cols, depth), dtype)
        total = T.alloc_l0c((rows, cols), "float32")
        for step in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
            T.copy(a[row : row + rows, step * depth : (step + 1) * depth], a_tile)
            T.copy(b[col : col + cols, step * depth : (step + 1) * depth], b_tile)
            T.gemm(a_tile, b_tile, total, transpose_B=True, clear_accum=step == 0)
        return total

    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        if by_vector_cores:
            with T.MixedKernel(T.ceildiv(M, rows) * across) as (block, core):
                wide, rounded = T.alloc_shared((half, cols), "float32"), T.alloc_shared((half, cols), dtype)
                row, col = block // across * rows, block % across * cols
                T.dual_copy(product(a, b, row, col), wide)
                with T.SimdVF():
                    for i, j in T.Parallel(half, cols):
                        rounded[i, j] = wide[i, j]
                T.copy(rounded, c[row + core * half : row + (core + 1) * half, col : col + cols])
        else:
            with T.Kernel(T.ceildiv(M, rows) * across) as block:
                row, col = block // across * rows, block % across * cols
                T.copy(product(a, b, row, col), c[row : row + rows, col : col + cols])

    return gemm
