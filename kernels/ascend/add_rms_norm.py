"""residual_out = x + residual; y = residual_out · rsqrt(mean(residual_out²) + eps) · weight, along each row.

A block takes a few rows in turn, so that one row's transfers overlap its neighbours' arithmetic. The sum stays in the
threads' registers, as it was stored, between the statistic and the scaling.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [4, 8, 32], "threads": [256, 512]}


def build(M, N, dtype, eps, rows=4, threads=256):
    width = -(-N // (2 * threads)) * 2 * threads

    @T.prim_func
    def add_rms_norm(
        x: T.Tensor((M, N), dtype),
        residual: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        y: T.Tensor((M, N), dtype),
        residual_out: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            x_row = T.alloc_shared((width,), dtype)
            residual_row = T.alloc_shared((width,), dtype)
            sum_row = T.alloc_shared((width,), dtype)
            y_row = T.alloc_shared((width,), dtype)
            scale = T.alloc_shared((width,), dtype)

            T.copy(weight[0:width], scale)
            for step in T.Pipelined(rows, num_stages=2):
                row = block * rows + step
                if row < M:
                    T.copy(x[row, 0:width], x_row)
                    T.copy(residual[row, 0:width], residual_row)
                    with T.SimtVF(threads=threads):
                        held = T.alloc_fragment((width,), "float32")
                        squares = T.alloc_fragment((width,), "float32")
                        total = T.alloc_fragment((1,), "float32")
                        for j in T.Parallel(width):
                            stored = T.cast(T.cast(x_row[j], "float32") + T.cast(residual_row[j], "float32"), dtype)
                            sum_row[j] = stored
                            # Past the end of the row, UB holds whatever it held before.
                            held[j] = T.if_then_else(j < N, T.cast(stored, "float32"), 0.0)
                            squares[j] = held[j] * held[j]
                        T.reduce_sum(squares, total, dim=0)
                        for j in T.Parallel(width):
                            y_row[j] = held[j] * T.rsqrt(total[0] / N + eps) * T.cast(scale[j], "float32")
                    T.copy(sum_row, residual_out[row, 0:width])
                    T.copy(y_row, y[row, 0:width])

    return add_rms_norm
