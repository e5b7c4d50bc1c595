"""y = x · rsqrt(mean(x²) + eps) · weight. There is no T.reduce_sum here, so a tree in shared memory adds the parts."""

import tilelang.webgpu.language as T

DYNAMIC = ["M"]
SPACE = {"threads": [64, 128, 256]}


def build(M, N, dtype, eps, threads=128):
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
    def rms_norm(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=threads) as row:
            parts = T.alloc_shared((threads,), "float32", scope="shared")
            squares = T.alloc_var("float32", init=0.0)
            thread = T.get_thread_binding()

            for piece in T.serial(T.ceildiv(N, threads)):
                value = T.cast(x[row, piece * threads + thread], "float32")  # Past the end of the row come zeros.
                squares += value * value
            sum_over_threads(parts, squares, thread)

            scale = T.rsqrt(parts[0] / N + eps)
            for j in T.Parallel(N):
                y[row, j] = T.cast(x[row, j], "float32") * scale * T.cast(weight[j], "float32")

    return rms_norm
