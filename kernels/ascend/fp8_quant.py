"""q = x / scale in e4m3, where each block of x has the scale that brings its largest magnitude to 448.

A core takes a band of rows, and its blocks of columns in turn. It finds each row's maximum, merges those where a block
is more than one row high, and casts. A block too wide for one tile is walked twice, in pieces.
"""

import math

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"band": [8, 16, 32], "threads": [256, 512]}
PASS_CONFIGS = {"tirx.disable_vectorize": True}  # A SimtVF has no vectors of bytes.

LEAST_MAXIMUM = 1e-4
WIDEST = 1024


def build(M, N, dtype, block_m, block_n, pow2_scale, band=16, threads=512):
    span, band = min(block_n, N), band if block_m == 1 else block_m
    # A piece may overhang the tensor, but never the next block.
    piece = span if span <= WIDEST else WIDEST if span == N else math.gcd(span, WIDEST)
    pieces, blocks = -(-span // piece), -(-N // block_n)
    rows, cols = max(1 << (band - 1).bit_length(), 16), max(1 << (piece - 1).bit_length(), 32)

    def scale_for(amax):
        if not pow2_scale:
            return amax / 448
        # 448 is 1.75·2^8. The addition carries into the exponent just where the mantissa is above 1.75.
        return T.reinterpret((((T.reinterpret(amax, "int32") + 0x1FFFFF) >> 23) - 8) << 23, "float32")

    @T.prim_func
    def fp8_quant(
        x: T.Tensor((M, N), dtype),
        q: T.Tensor((M, N), "float8_e4m3fn"),
        scale: T.Tensor((T.ceildiv(M, block_m), blocks), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, band)) as core:
            tile = T.alloc_shared((rows, cols), dtype)
            codes = T.alloc_shared((rows, cols), "float8_e4m3fn")
            peak = T.alloc_shared((rows,), "float32")
            top = core * band

            for block in T.serial(blocks):
                with T.SimtVF(threads=32):
                    T.fill(peak, LEAST_MAXIMUM)
                for step in T.serial(pieces):
                    left = block * span + step * piece
                    T.copy(x[top : top + band, left : left + piece], tile[0:band, 0:piece])
                    with T.SimtVF(threads=threads):
                        sizes = T.alloc_fragment((rows, cols), "float32")
                        largest = T.alloc_fragment((rows,), "float32")
                        for i, j in T.Parallel(rows, cols):  # What no copy reached holds whatever it held before.
                            inside = i < band and top + i < M and j < piece and left + j < N
                            sizes[i, j] = T.if_then_else(inside, T.abs(T.cast(tile[i, j], "float32")), 0.0)
                        T.reduce_max(sizes, largest, dim=1)
                        for i in T.Parallel(rows):
                            peak[i] = T.max(peak[i], largest[i])
                if block_m > 1:
                    with T.SimtVF(threads=32):
                        each = T.alloc_fragment((rows,), "float32")
                        merged = T.alloc_fragment((1,), "float32")
                        T.copy(peak, each)
                        T.reduce_max(each, merged, dim=0)
                        for i in T.Parallel(rows):
                            peak[i] = merged[0]
                with T.SimtVF(threads=32):
                    for i in T.Parallel(band // block_m):
                        scale[top // block_m + i, block] = scale_for(peak[i])
                for step in T.serial(pieces):
                    start = block * span + step * piece
                    if pieces > 1:
                        T.copy(x[top : top + band, start : start + piece], tile[0:band, 0:piece])
                    with T.SimtVF(threads=threads):
                        for i, j in T.Parallel(rows, cols):  # The cast to e4m3 rounds to even, and saturates.
                            codes[i, j] = T.cast(tile[i, j], "float32") / scale_for(peak[i])
                    T.copy(codes[0:band, 0:piece], q[top : top + band, start : start + piece])

    return fp8_quant
