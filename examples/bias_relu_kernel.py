"""A kernel file for `bias_relu` of torch_ops.py."""

import tilelang.language as T

DYNAMIC = ["M"]  # One binary serves every number of rows.


def build(M, N, dtype, block=1024):
    @T.prim_func
    def kernel(x: T.Tensor((M, N), dtype), bias: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, block), threads=128) as (row, piece):
            for j in T.Parallel(block):
                column = piece * block + j
                if column < N:
                    y[row, column] = T.max(T.cast(x[row, column], "float32") + T.cast(bias[column], "float32"), 0)

    return kernel
