"""y = up · gate · sigmoid(gate), in one loop along each row, which the compiler vectorises with its exponential."""

import tilelang.cpu.language as T

DYNAMIC = ["M"]


def build(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            for j in T.serial(N):
                gate = T.cast(x[row, j], "float32")
                y[row, j] = T.cast(x[row, N + j], "float32") * (gate / (1 + T.exp(-gate)))

    return swiglu
