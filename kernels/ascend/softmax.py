"""y = exp(x - max x) / Σ exp(x - max x), along each row.

A block walks along a few rows twice. The first walk keeps each row's maximum so far and its sum against that maximum,
in UB, and the second normalises. Rows that fit one tile are loaded once.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [2, 4, 8], "width": [1024, 2048, 4096], "threads": [256, 512]}

# Maxima start here, below every valid entry but finite: a tile that is all -inf would give -inf - (-inf), a NaN.
LOWEST = -1e30


def build(M, N, dtype, rows=2, width=4096, threads=512):
    width = min(width, max(1 << (N - 1).bit_length(), threads))
    steps = -(-N // width)

    @T.macro
    def measure(tile, left, peak, total):
        with T.SimtVF(threads=threads):
            held = T.alloc_fragment((rows, width), "float32")
            highest = T.alloc_fragment((rows,), "float32")
            added = T.alloc_fragment((rows,), "float32")
            for i, j in T.Parallel(rows, width):  # Past the end of the row, UB holds whatever it held before.
                held[i, j] = T.if_then_else(left + j < N, T.cast(tile[i, j], "float32"), -T.infinity("float32"))
            T.reduce_max(held, highest, dim=1)
            for i, j in T.Parallel(rows, width):
                held[i, j] = T.exp(held[i, j] - T.max(highest[i], peak[i]))
            T.reduce_sum(held, added, dim=1)
            for i in T.Parallel(rows):
                total[i] = total[i] * T.exp(T.min(peak[i] - highest[i], 0)) + added[i]
                peak[i] = T.max(highest[i], peak[i])

    @T.macro
    def normalise(tile, peak, total, result):
        with T.SimtVF(threads=threads):
            for i, j in T.Parallel(rows, width):
                result[i, j] = T.exp(T.cast(tile[i, j], "float32") - peak[i]) / total[i]

    @T.prim_func
    def softmax(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            tile = T.alloc_shared((rows, width), dtype)
            again = T.alloc_shared((rows, width), dtype)
            result = T.alloc_shared((rows, width), dtype)
            peak = T.alloc_shared((rows,), "float32")
            total = T.alloc_shared((rows,), "float32")
            top = block * rows

            with T.SimtVF(threads=32):
                T.fill(peak, LOWEST)
                T.clear(total)
            if steps == 1:
                T.copy(x[top : top + rows, 0:width], tile)
                measure(tile, 0, peak, total)
                normalise(tile, peak, total, result)
                T.copy(result, y[top : top + rows, 0:width])
            else:
                for step in T.Pipelined(steps, num_stages=2):
                    T.copy(x[top : top + rows, step * width : (step + 1) * width], tile)
                    measure(tile, step * width, peak, total)
                for step in T.Pipelined(steps, num_stages=2):
                    T.copy(x[top : top + rows, step * width : (step + 1) * width], again)
                    normalise(again, peak, total, result)
                    T.copy(result, y[top : top + rows, step * width : (step + 1) * width])

    return softmax
