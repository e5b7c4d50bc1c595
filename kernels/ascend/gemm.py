"""c = a @ bᵀ on the Cube core.

A block owns one tile of c. Loads into L1 are padded with zeros at every edge, and the copy from L0C rounds to the dtype
and stops at the edge of c, so ragged sizes need no code and the Vector cores have no work.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [128, 256], "cols": [128, 256], "depth": [128, 256], "stages": [2, 3]}


def build(M, N, K, dtype, rows=128, cols=256, depth=256, stages=2):
    cols, depth = min(cols, -(-N // 16) * 16), min(depth, -(-K // 16) * 16)
    across = -(-N // cols)

    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows) * across) as block:
            a_tile = T.alloc_l1((rows, depth), dtype)
            b_tile = T.alloc_l1((cols, depth), dtype)
            total = T.alloc_l0c((rows, cols), "float32")
            row, col = block // across * rows, block % across * cols

            for step in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
                T.copy(a[row : row + rows, step * depth : (step + 1) * depth], a_tile)
                T.copy(b[col : col + cols, step * depth : (step + 1) * depth], b_tile)
                T.gemm(a_tile, b_tile, total, transpose_B=True, clear_accum=step == 0)
            T.copy(total, c[row : row + rows, col : col + cols])

    return gemm
