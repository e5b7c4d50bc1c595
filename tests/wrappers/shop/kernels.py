import tilelang
import tilelang.language as T


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True})
def add_squares(dtype, block=256):
    M, N, pitch = T.dynamic("M"), T.dynamic("N"), T.dynamic("pitch")

    @T.prim_func
    def main(x: T.StridedTensor((M, N), (pitch, 1), dtype), sums: T.Tensor((M,), "float32")):
        with T.Kernel(M, T.ceildiv(N, block), threads=64) as (row, part):
            squares, total = T.alloc_fragment((block,), "float32"), T.alloc_fragment((1,), "float32")
            for j in T.Parallel(block):
                value = T.cast(x[row, part * block + j], "float32")
                squares[j] = value * value
            T.reduce_sum(squares, total, dim=0)
            if T.get_thread_binding() == 0:
                T.atomic_add(sums[row], total[0])

    return main


@tilelang.jit(out_idx=[3])
def scale(dtype, block=256):
    M, N, pitch = T.dynamic("M"), T.dynamic("N"), T.dynamic("pitch")

    @T.prim_func
    def main(
        x: T.StridedTensor((M, N), (pitch, 1), dtype),
        weight: T.Tensor((N,), "float32"),
        sums: T.Tensor((M,), "float32"),
        y: T.Tensor((M, N), dtype),
        eps: T.float32,
    ):
        with T.Kernel(M, T.ceildiv(N, block), threads=64) as (row, part):
            for j in T.Parallel(block):
                at = part * block + j
                y[row, at] = T.cast(x[row, at], "float32") * T.rsqrt(sums[row] / N + eps) * weight[at]

    return main


@tilelang.jit(out_idx=[-1])
def lazy_swiglu(M, N, dtype, block=128):
    @T.prim_func
    def main(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, block), threads=64) as (row, part):
            for j in T.Parallel(block):
                if part * block + j < N:
                    gate = T.cast(x[row, part * block + j], "float32")
                    y[row, part * block + j] = gate * T.sigmoid(gate) * x[row, N + part * block + j]

    return main


@tilelang.autotune(configs=[{"block": 64}, {"block": 128}])
@tilelang.jit
def eager_swiglu(gate, up, dtype, block):
    M, N = T.const("M, N")
    gate: T.StridedTensor((M, N), (2 * N, 1), dtype)
    up: T.StridedTensor((M, N), (2 * N, 1), dtype)
    y = T.empty((M, N), dtype)
    with T.Kernel(M, T.ceildiv(N, block), threads=64) as (row, part):
        for j in T.Parallel(block):
            value = T.cast(gate[row, part * block + j], "float32")
            y[row, part * block + j] = value * T.sigmoid(value) * up[row, part * block + j]
    return y
