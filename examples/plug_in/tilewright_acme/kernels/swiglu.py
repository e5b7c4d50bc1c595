"""The plug-in's own kernel, which is taken before the library's."""

import tilelang.language as T

DYNAMIC = ["M"]


def build(M, N, dtype, width=256):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, width), threads=width) as (row, part):
            col = part * width + T.get_thread_binding()
            gate = T.cast(x[row, col], "float32")
            y[row, col] = gate * T.sigmoid(gate) * T.cast(x[row, N + col], "float32")

    return swiglu
