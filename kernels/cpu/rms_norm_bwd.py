"""The gradients of rms_norm: a launch along the rows for dx, and one down the columns for the weight."""

import tilelang.cpu.language as T

DYNAMIC = ["M"]
SPACE = {"lanes": [32, 64, 128]}


def build(M, N, dtype, eps, lanes=64):
    @T.prim_func
    def rms_norm_bwd(
        dy: T.Tensor((M, N), dtype),
        x: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        dx: T.Tensor((M, N), dtype),
        dweight: T.Tensor((N,), "float32"),
        scales: T.Tensor((M,), "float32"),
    ):
        with T.Kernel(M) as row:
            sums = T.alloc_local((2, lanes), "float32")
            totals = T.alloc_local((2,), "float32")

            T.clear(sums)
            for piece in T.serial(T.ceildiv(N, lanes)):
                for j in T.serial(lanes):
                    at = piece * lanes + j
                    value = T.cast(x[row, at], "float32")
                    sums[0, j] += value * value
                    sums[1, j] += T.cast(dy[row, at], "float32") * T.cast(weight[at], "float32") * value
            T.reduce_sum(sums, totals, dim=1)

            scale = T.rsqrt(totals[0] / N + eps)
            pull = totals[1] * scale / N
            scales[row] = scale
            for j in T.serial(N):
                gradient = T.cast(dy[row, j], "float32") * T.cast(weight[j], "float32")
                dx[row, j] = scale * (gradient - T.cast(x[row, j], "float32") * scale * pull)

        with T.Kernel(1):
            total = T.alloc_local((N,), "float32")
            T.clear(total)
            for row in T.serial(M):
                for j in T.serial(N):
                    total[j] += T.cast(dy[row, j], "float32") * (T.cast(x[row, j], "float32") * scales[row])
            T.copy(total, dweight)

    return rms_norm_bwd
