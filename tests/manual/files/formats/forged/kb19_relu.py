"""Stands in for what a model would forge. Its domain is tiny, so that accepting it is quick."""

import tilelang.language as T

DYNAMIC = ["rows"]
DOMAIN = {"width": [96]}


def build(rows, width, dtype):
    @T.prim_func
    def relu(x: T.Tensor((rows, width), dtype), y: T.Tensor((rows, width), dtype)):
        with T.Kernel(rows, threads=32) as row:
            for j in T.Parallel(width):
                y[row, j] = T.max(T.cast(x[row, j], "float32"), 0)

    return relu
