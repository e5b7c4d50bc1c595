"""The product of MXFP8 operands, on the Cube core's block-scaled instruction.

The instruction takes a scale for every 32 elements, in pairs, and a load does not pad them: a stale one may be NaN.
So the Vector cores first write each operand's scales to scratch, one for every 32 elements and for whole tiles of K.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [128, 256], "cols": [128, 256], "depth": [256, 512], "stages": [2, 3]}
PASS_CONFIGS = {"tirx.disable_vectorize": True}  # A SimtVF has no vectors of bytes.

SPAN = 32
SCALE_OF_ONE = 127
SCALE_ROWS = 64


def build(M, N, K, dtype, group, rows=128, cols=256, depth=512, stages=2):
    depth = min(depth, -(-K // 128) * 128)
    across, steps, per_step = -(-N // cols), -(-K // depth), depth // SPAN
    down, width = T.ceildiv(M, rows), steps * per_step

    @T.macro
    def spread(scales, padded, count):
        with T.Kernel(T.ceildiv(count, SCALE_ROWS)) as block:
            tile = T.alloc_shared((SCALE_ROWS, width), "uint8")
            first = block * SCALE_ROWS
            with T.SimtVF(threads=256):
                for i, j in T.Parallel(SCALE_ROWS, width):
                    tile[i, j] = T.if_then_else(
                        j < K // SPAN, scales[first + i, j // (group // SPAN)], T.uint8(SCALE_OF_ONE)
                    )
            T.copy(tile, padded[first : first + SCALE_ROWS, :])

    @T.prim_func
    def gemm_mxfp8(
        a: T.Tensor((M, K), "float8_e4m3fn"),
        b: T.Tensor((N, K), "float8_e4m3fn"),
        a_scale: T.Tensor((M, K // group), "uint8"),
        b_scale: T.Tensor((N, K // group), "uint8"),
        c: T.Tensor((M, N), dtype),
        a_padded: T.Tensor((M, width), "uint8"),
        b_padded: T.Tensor((N, width), "uint8"),
    ):
        spread(a_scale, a_padded, M)
        spread(b_scale, b_padded, N)
        with T.Kernel(down * across) as block:
            a_tile = T.alloc_l1((rows, depth), "float8_e4m3fn")
            b_tile = T.alloc_l1((cols, depth), "float8_e4m3fn")
            a_factors = T.alloc_l1((rows, per_step), "uint8")
            b_factors = T.alloc_l1((cols, per_step), "uint8")
            total = T.alloc_l0c((rows, cols), "float32")
            row, col = block % down * rows, block // down * cols

            for step in T.Pipelined(steps, num_stages=stages):
                T.copy(a[row : row + rows, step * depth : (step + 1) * depth], a_tile)
                T.copy(b[col : col + cols, step * depth : (step + 1) * depth], b_tile)
                T.copy(a_padded[row : row + rows, step * per_step : (step + 1) * per_step], a_factors)
                T.copy(b_padded[col : col + cols, step * per_step : (step + 1) * per_step], b_factors)
                T.gemm_blockscaled(a_tile, b_tile, total, a_factors, b_factors, transpose_B=True, clear_accum=step == 0)
            T.copy(total, c[row : row + rows, col : col + cols])

    return gemm_mxfp8
