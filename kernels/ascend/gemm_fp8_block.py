"""c = a·bᵀ of FP8 operands, with scales that change every 128 elements of K.

The scales are not powers of two, so the Cube core's block-scaled instruction cannot take them. It multiplies one block
of K at a step, and the Vector cores scale that product and add it up in UB while it multiplies the next.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [64, 128, 256], "threads": [256, 512]}

BLOCK = 128


def build(M, N, K, dtype, rows=128, threads=512):
    across, half = -(-N // BLOCK), rows // 2

    @T.prim_func
    def gemm_fp8_block(
        a: T.Tensor((M, K), "float8_e4m3fn"),
        b: T.Tensor((N, K), "float8_e4m3fn"),
        a_scale: T.Tensor((M, K // BLOCK), "float32"),
        b_scale: T.Tensor((across, K // BLOCK), "float32"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.MixedKernel(T.ceildiv(M, rows) * across) as (block, core):
            a_tile = T.alloc_l1((rows, BLOCK), "float8_e4m3fn")
            b_tile = T.alloc_l1((BLOCK, BLOCK), "float8_e4m3fn")
            product = T.alloc_l0c((rows, BLOCK), "float32")
            part = T.alloc_shared((half, BLOCK), "float32")
            total = T.alloc_shared((half, BLOCK), "float32")
            result = T.alloc_shared((half, BLOCK), dtype)
            top, left = block // across * rows, block % across * BLOCK
            own = top + core * half

            with T.SimtVF(threads=threads):
                T.clear(total)
            for step in T.Pipelined(K // BLOCK, num_stages=2):
                T.copy(a[top : top + rows, step * BLOCK : (step + 1) * BLOCK], a_tile)
                T.copy(b[left : left + BLOCK, step * BLOCK : (step + 1) * BLOCK], b_tile)
                T.gemm(a_tile, b_tile, product, transpose_B=True, clear_accum=True)
                T.dual_copy(product, part)
                with T.SimtVF(threads=threads):
                    for i, j in T.Parallel(half, BLOCK):
                        total[i, j] += part[i, j] * (a_scale[own + i, step] * b_scale[block % across, step])
            with T.SimtVF(threads=threads):
                T.copy(total, result)
            T.copy(result, c[own : own + half, left : left + BLOCK])

    return gemm_fp8_block
