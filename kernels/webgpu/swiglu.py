"""y = up · gate · sigmoid(gate). The exponent is never positive, since an overflow has no defined result here."""

import tilelang.webgpu.language as T

DYNAMIC = ["M"]
SPACE = {"threads": [64, 128, 256], "width": [256, 1024]}


def build(M, N, dtype, threads=128, width=1024):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, width), threads=threads) as (row, piece):
            for j in T.Parallel(width):
                at = piece * width + j
                gate = T.cast(x[row, at], "float32")
                sigmoid = T.exp(T.min(gate, 0.0)) / (1 + T.exp(-T.abs(gate)))
                y[row, at] = T.cast(x[row, N + at], "float32") * gate * sigmoid

    return swiglu
