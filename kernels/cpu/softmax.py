"""Softmax along each row, with one exponential for each element. They wait in a local array for their sum."""

import tilelang.cpu.language as T

DYNAMIC = ["M"]
SPACE = {"lanes": [32, 64, 128]}


def build(M, N, dtype, lanes=64):
    pieces = -(-N // lanes)

    @T.prim_func
    def softmax(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            held = T.alloc_local((pieces * lanes,), "float32")
            parts = T.alloc_local((lanes,), "float32")
            peak = T.alloc_local((1,), "float32")
            total = T.alloc_local((1,), "float32")

            for j in T.serial(pieces * lanes):
                held[j] = T.if_then_else(j < N, T.cast(x[row, j], "float32"), -T.infinity("float32"))
            T.fill(parts, -T.infinity("float32"))
            for piece in T.serial(pieces):
                for j in T.serial(lanes):
                    parts[j] = T.max(parts[j], held[piece * lanes + j])
            T.reduce_max(parts, peak, dim=0)

            for j in T.serial(pieces * lanes):
                held[j] = T.exp(held[j] - peak[0])
            T.clear(parts)
            for piece in T.serial(pieces):
                for j in T.serial(lanes):
                    parts[j] += held[piece * lanes + j]
            T.reduce_sum(parts, total, dim=0)

            total[0] = 1 / total[0]
            for j in T.serial(N):
                y[row, j] = held[j] * total[0]

    return softmax
