"""Softmax along each row, in three passes. Trees in shared memory give the maximum and the sum."""

import tilelang.webgpu.language as T

DYNAMIC = ["M"]
SPACE = {"threads": [64, 128, 256]}

LOWEST = -1e30  # Stands for -inf, which WGSL cannot write.


def build(M, N, dtype, threads=128):
    @T.macro
    def entry(x, row, at):
        return T.if_then_else(at < N, T.max(T.cast(x[row, at], "float32"), LOWEST), LOWEST)

    @T.prim_func
    def softmax(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=threads) as row:
            peaks = T.alloc_shared((threads,), "float32", scope="shared")
            sums = T.alloc_shared((threads,), "float32", scope="shared")
            part = T.alloc_var("float32", init=LOWEST)
            thread = T.get_thread_binding()

            for piece in T.serial(T.ceildiv(N, threads)):
                part = T.max(part, entry(x, row, piece * threads + thread))
            peaks[thread] = part
            for level in T.unroll(threads.bit_length() - 1):
                T.sync_threads()
                if thread < threads >> (level + 1):
                    peaks[thread] = T.max(peaks[thread], peaks[thread + (threads >> (level + 1))])
            T.sync_threads()

            part = 0.0
            for piece in T.serial(T.ceildiv(N, threads)):
                part += T.exp(entry(x, row, piece * threads + thread) - peaks[0])
            sums[thread] = part
            for level in T.unroll(threads.bit_length() - 1):
                T.sync_threads()
                if thread < threads >> (level + 1):
                    sums[thread] += sums[thread + (threads >> (level + 1))]
            T.sync_threads()

            for piece in T.serial(T.ceildiv(N, threads)):
                at = piece * threads + thread
                y[row, at] = T.exp(entry(x, row, at) - peaks[0]) / sums[0]

    return softmax
