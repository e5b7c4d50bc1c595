"""y = x · rsqrt(mean(x²) + eps) · weight, along each row.

The compiler may not reorder a sum, so the squares go into many separate sums, which it can keep in vectors.
"""

import tilelang.cpu.language as T

DYNAMIC = ["M"]
SPACE = {"lanes": [32, 64, 128]}


def build(M, N, dtype, eps, lanes=64):
    @T.prim_func
    def rms_norm(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            squares = T.alloc_local((lanes,), "float32")
            total = T.alloc_local((1,), "float32")

            T.clear(squares)
            for piece in T.serial(T.ceildiv(N, lanes)):
                for j in T.serial(lanes):
                    value = T.cast(x[row, piece * lanes + j], "float32")  # Past the end of the row come zeros.
                    squares[j] += value * value
            T.reduce_sum(squares, total, dim=0)

            total[0] = T.rsqrt(total[0] / N + eps)
            for j in T.serial(N):
                y[row, j] = T.cast(x[row, j], "float32") * total[0] * T.cast(weight[j], "float32")

    return rms_norm
