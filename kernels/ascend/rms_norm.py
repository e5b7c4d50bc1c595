"""y = x · rsqrt(mean(x²) + eps) · weight, along each row.

A block takes a few rows in turn, so that one row's transfers overlap its neighbours' arithmetic. A row is loaded into
UB once, and stays in the threads' registers between the sum and the scaling.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [4, 8, 32], "threads": [128, 256, 512]}


def build(M, N, dtype, eps, rows=4, threads=256):
    width = -(-N // (2 * threads)) * 2 * threads

    @T.prim_func
    def rms_norm(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            x_row = T.alloc_shared((width,), dtype)
            y_row = T.alloc_shared((width,), dtype)
            scale = T.alloc_shared((width,), dtype)

            T.copy(weight[0:width], scale)
            for step in T.Pipelined(rows, num_stages=2):
                row = block * rows + step
                if row < M:
                    T.copy(x[row, 0:width], x_row)
                    with T.SimtVF(threads=threads):
                        held = T.alloc_fragment((width,), "float32")
                        squares = T.alloc_fragment((width,), "float32")
                        total = T.alloc_fragment((1,), "float32")
                        for j in T.Parallel(width):
                            # Past the end of the row, UB holds whatever it held before.
                            held[j] = T.if_then_else(j < N, T.cast(x_row[j], "float32"), 0.0)
                            squares[j] = held[j] * held[j]
                        T.reduce_sum(squares, total, dim=0)
                        for j in T.Parallel(width):
                            y_row[j] = held[j] * T.rsqrt(total[0] / N + eps) * T.cast(scale[j], "float32")
                    T.copy(y_row, y[row, 0:width])

    return rms_norm
