"""Adds the residual, and normalises the sum. Each thread keeps its part of the row in registers between the passes."""

import tilelang.webgpu.language as T

DYNAMIC = ["M"]
SPACE = {"threads": [64, 128, 256]}


def build(M, N, dtype, eps, threads=256):
    pieces = -(-N // threads)

    @T.macro
    def sum_over_threads(parts, mine, thread):
        """Leaves the sum in parts[0]."""
        parts[thread] = mine
        for level in T.unroll(threads.bit_length() - 1):
            T.sync_threads()
            if thread < threads >> (level + 1):
                parts[thread] += parts[thread + (threads >> (level + 1))]
        T.sync_threads()

    @T.prim_func
    def add_rms_norm(
        x: T.Tensor((M, N), dtype),
        residual: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        y: T.Tensor((M, N), dtype),
        residual_out: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(M, threads=threads) as row:
            parts = T.alloc_shared((threads,), "float32", scope="shared")
            held = T.alloc_local((pieces,), "float32")
            squares = T.alloc_var("float32", init=0.0)
            thread = T.get_thread_binding()

            for piece in T.serial(pieces):
                at = piece * threads + thread
                held[piece] = T.cast(x[row, at], "float32") + T.cast(residual[row, at], "float32")
                residual_out[row, at] = held[piece]
                squares += held[piece] * held[piece]
            sum_over_threads(parts, squares, thread)

            scale = T.rsqrt(parts[0] / N + eps)
            for piece in T.serial(pieces):
                at = piece * threads + thread
                y[row, at] = held[piece] * scale * T.cast(weight[at], "float32")

    return add_rms_norm
