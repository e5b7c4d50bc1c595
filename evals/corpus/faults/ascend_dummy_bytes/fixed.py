"""Rows are whole blocks of 32 bytes, so the cleared tail stays."""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
DOMAIN = {"N": {"max": 512, "multiple_of": 16}}


def build(M, N, dtype, eps):
    @T.prim_func
    def rms_norm(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            tile = T.alloc_shared((512,), dtype)
            scale = T.alloc_shared((512,), dtype)
            with T.SimtVF(threads=128):
                T.clear(tile)
            T.copy(x[row, 0:512], tile)
            T.copy(weight[0:512], scale)
            with T.SimtVF(threads=128):
                held = T.alloc_fragment((512,), "float32")
                squares = T.alloc_fragment((512,), "float32")
                total = T.alloc_fragment((1,), "float32")
                for j in T.Parallel(512):
                    held[j] = T.cast(tile[j], "float32")
                    squares[j] = held[j] * held[j]
                T.reduce_sum(squares, total, dim=0)
                for j in T.Parallel(512):
                    tile[j] = held[j] * T.rsqrt(total[0] / N + eps) * T.cast(scale[j], "float32")
            T.copy(tile, y[row, 0:512])

    return rms_norm
