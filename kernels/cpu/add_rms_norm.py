"""Adds the residual, and normalises the sum. The second pass finds the row in the cache."""

import tilelang.cpu.language as T

DYNAMIC = ["M"]
SPACE = {"lanes": [32, 64, 128]}


def build(M, N, dtype, eps, lanes=64):
    @T.prim_func
    def add_rms_norm(
        x: T.Tensor((M, N), dtype),
        residual: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        y: T.Tensor((M, N), dtype),
        residual_out: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(M) as row:
            squares = T.alloc_local((lanes,), "float32")
            total = T.alloc_local((1,), "float32")

            for j in T.serial(N):
                residual_out[row, j] = T.cast(x[row, j], "float32") + T.cast(residual[row, j], "float32")
            T.clear(squares)
            for piece in T.serial(T.ceildiv(N, lanes)):
                for j in T.serial(lanes):
                    value = T.cast(residual_out[row, piece * lanes + j], "float32")
                    squares[j] += value * value
            T.reduce_sum(squares, total, dim=0)

            total[0] = T.rsqrt(total[0] / N + eps)
            for j in T.serial(N):
                y[row, j] = T.cast(residual_out[row, j], "float32") * total[0] * T.cast(weight[j], "float32")

    return add_rms_norm
