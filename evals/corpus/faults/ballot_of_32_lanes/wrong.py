"""32 lanes share a row and count its columns by a vote, which on AMD's chips takes in the next row's lanes too."""
# expect: contract=rms_norm target=hip:gfx942 code=warp-width

import tilelang.language as T


def build(M, N, dtype, eps):
    @T.prim_func
    def rms_norm(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 4), threads=128) as block:
            thread = T.get_thread_binding()
            lane, row = thread % 32, block * 4 + thread // 32
            total, count = T.alloc_var("float32", init=0), T.alloc_var("int32", init=0)
            for step in T.serial(T.ceildiv(N, 32)):
                value = T.cast(x[row, step * 32 + lane], "float32")
                total += value * value
                inside = T.ballot(step * 32 + lane < N)  # <- fault
                count += T.cast(T.popcount(inside), "int32")
            scale = T.rsqrt(T.warp_reduce_sum(total) / count + eps)
            for col in T.serial(lane, N, 32):
                y[row, col] = T.cast(x[row, col], "float32") * scale * T.cast(weight[col], "float32")

    return rms_norm
