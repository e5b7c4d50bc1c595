"""c = a·bᵀ of FP8 operands on the Cube core, scaled by row and by column at the end.

The scales do not change along K, so the whole sum stays in L0C. Each Vector core takes half of its rows, and scales
them before the only rounding to 16 bits.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"cols": [128, 256], "depth": [256, 512], "stages": [2, 3]}


def build(M, N, K, dtype, rows=128, cols=256, depth=512, stages=2):
    cols, depth = min(cols, -(-N // 32) * 32), min(depth, -(-K // 32) * 32)
    across, half = -(-N // cols), rows // 2

    @T.prim_func
    def gemm_fp8_rowwise(
        a: T.Tensor((M, K), "float8_e4m3fn"),
        b: T.Tensor((N, K), "float8_e4m3fn"),
        a_scale: T.Tensor((M,), "float32"),
        b_scale: T.Tensor((N,), "float32"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.MixedKernel(T.ceildiv(M, rows) * across) as (block, core):
            a_tile = T.alloc_l1((rows, depth), "float8_e4m3fn")
            b_tile = T.alloc_l1((cols, depth), "float8_e4m3fn")
            total = T.alloc_l0c((rows, cols), "float32")
            sums = T.alloc_shared((half, cols), "float32")
            result = T.alloc_shared((half, cols), dtype)
            top, left = block // across * rows, block % across * cols
            own = top + core * half

            for step in T.Pipelined(T.ceildiv(K, depth), num_stages=stages):
                T.copy(a[top : top + rows, step * depth : (step + 1) * depth], a_tile)
                T.copy(b[left : left + cols, step * depth : (step + 1) * depth], b_tile)
                T.gemm(a_tile, b_tile, total, transpose_B=True, clear_accum=step == 0)
            T.dual_copy(total, sums)
            with T.SimtVF(threads=512):
                for i, j in T.Parallel(half, cols):
                    result[i, j] = sums[i, j] * (a_scale[own + i] * b_scale[left + j])
            T.copy(result, c[own : own + half, left : left + cols])

    return gemm_fp8_rowwise
