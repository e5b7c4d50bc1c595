"""A kernel for the definition `rmsnorm_h4096`."""

import tilelang.language as T

DYNAMIC = ["rows"]
WIDTH = 4096


def build(rows, dtype):
    @T.prim_func
    def norm(x: T.Tensor((rows, WIDTH), dtype), y: T.Tensor((rows, WIDTH), dtype)):
        with T.Kernel(rows, threads=128) as row:
            squares = T.alloc_fragment((WIDTH,), "float32")
            total = T.alloc_fragment((1,), "float32")
            for j in T.Parallel(WIDTH):
                squares[j] = T.cast(x[row, j], "float32") * T.cast(x[row, j], "float32")
            T.reduce_sum(squares, total, dim=0)
            for j in T.Parallel(WIDTH):
                y[row, j] = T.cast(x[row, j], "float32") * T.rsqrt(total[0] / WIDTH + 1e-5)

    return norm
