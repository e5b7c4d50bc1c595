"""Right kernels that are slow, each for one reason. The line that is to blame ends with the advice's code."""

import tilelang.language as T


def by_columns(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 128), N, threads=128) as (block, column):
            for i in T.Parallel(128):
                row = block * 128 + i
                gate = T.cast(x[row, column], "float32")
                y[row, column] = gate * T.sigmoid(gate) * x[row, N + column]  # uncoalesced-access

    return swiglu


def by_elements(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, 128), threads=128) as (row, part):
            for j in T.Parallel(128):
                column = part * 128 + j
                gate = T.cast(x[row, column], "float32")
                y[row, column] = gate * T.sigmoid(gate) * x[row, N + column]  # narrow-access

    return swiglu


def in_one_block(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(1, threads=128):  # few-blocks
            for row in T.serial(M):
                for column in T.Parallel(N):
                    gate = T.cast(x[row, column], "float32")
                    y[row, column] = gate * T.sigmoid(gate) * x[row, N + column]

    return swiglu


def down_a_shared_tile(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 128), T.ceildiv(N, 64), threads=128) as (rows, columns):
            gates, ups = T.alloc_shared((128, 64), dtype), T.alloc_shared((128, 64), dtype)
            T.copy(x[rows * 128, columns * 64], gates)
            T.copy(x[rows * 128, N + columns * 64], ups)
            for j in T.serial(64):
                for i in T.Parallel(128):
                    gate = T.cast(gates[i, j], "float32")  # bank-conflicts
                    ups[i, j] = gate * T.sigmoid(gate) * ups[i, j]
            T.copy(ups, y[rows * 128, columns * 64])

    return swiglu


def in_three_passes(M, N, dtype):
    @T.prim_func
    def softmax(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=128) as row:
            tile = T.alloc_fragment((1024,), "float32")
            peak, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.fill(peak, -T.infinity("float32"))
            T.clear(total)
            for phase in T.serial(3):
                for step in T.serial(N // 1024):
                    T.copy(x[row, step * 1024], tile)  # repeated-traffic
                    if phase == 0:
                        T.reduce_max(tile, peak, dim=0, clear=False)
                    for j in T.Parallel(1024):
                        tile[j] = T.exp(tile[j] - peak[0])
                    if phase == 1:
                        T.reduce_sum(tile, total, dim=0, clear=False)
                    if phase == 2:
                        for j in T.Parallel(1024):
                            y[row, step * 1024 + j] = tile[j] / total[0]

    return softmax


def with_scalar_products(M, N, K, dtype):
    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 64), T.ceildiv(N, 64), threads=128) as (rows, columns):
            left, right = T.alloc_shared((64, 33), dtype), T.alloc_shared((64, 33), dtype)
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for step in T.serial(T.ceildiv(K, 33)):
                T.copy(a[rows * 64, step * 33], left)
                T.copy(b[columns * 64, step * 33], right)
                for k in T.serial(33):
                    for i, j in T.Parallel(64, 64):
                        acc[i, j] += T.cast(left[i, k], "float32") * right[j, k]  # no-tensor-cores
            T.copy(acc, c[rows * 64, columns * 64])

    return gemm


def with_a_huge_accumulator(M, N, K, dtype):
    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 256), T.ceildiv(N, 256), threads=128) as (rows, columns):
            left, right = T.alloc_shared((256, 32), dtype), T.alloc_shared((256, 32), dtype)
            acc = T.alloc_fragment((256, 256), "float32")
            T.clear(acc)  # spills
            for step in T.serial(T.ceildiv(K, 32)):
                T.copy(a[rows * 256, step * 32], left)
                T.copy(b[columns * 256, step * 32], right)
                T.gemm(left, right, acc, transpose_B=True)
            T.copy(acc, c[rows * 256, columns * 256])

    return gemm


def on_every_thread(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, 64), threads=128) as (row, part):
            gates = T.alloc_fragment((1, 64), "float32")
            for i in T.Parallel(1):
                for j in T.serial(64):
                    gates[i, j] = x[row, part * 64 + j]  # replicated-tile
            for i, j in T.Parallel(1, 64):
                y[row, part * 64 + j] = gates[i, j] * T.sigmoid(gates[i, j]) * x[row, N + part * 64 + j]

    return swiglu


def on_one_thread(M, N, dtype):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, 64), threads=128) as (row, part):
            gates = T.alloc_fragment((1, 64), "float32")
            T.annotate_layout({gates: T.Fragment((1, 64), forward_fn=lambda i, j: (i, j))})
            T.copy(x[row, part * 64], gates)  # one-thread-tile
            for i, j in T.Parallel(1, 64):
                y[row, part * 64 + j] = gates[i, j] * T.sigmoid(gates[i, j]) * x[row, N + part * 64 + j]

    return swiglu
