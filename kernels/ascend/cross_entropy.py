"""lse = ln Σ exp(logits) along each row, and loss = lse - the label's logit.

A block reads a few rows once, a tile at a time. It keeps each row's maximum so far and its sum against that maximum, in
UB. The labels' logits are single elements, so the threads fetch them from global memory themselves.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [2, 4, 8], "width": [1024, 2048, 4096], "threads": [256, 512]}

LOWEST = -1e30  # Below every valid logit, but finite, so that no difference is NaN.


def build(M, V, dtype, ignore_index, rows=4, width=2048, threads=512):
    @T.prim_func
    def cross_entropy(
        logits: T.Tensor((M, V), dtype),
        labels: T.Tensor((M,), "int64"),
        loss: T.Tensor((M,), "float32"),
        lse: T.Tensor((M,), "float32"),
    ):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            tile = T.alloc_shared((rows, width), dtype)
            peak = T.alloc_shared((rows,), "float32")
            total = T.alloc_shared((rows,), "float32")
            top = block * rows

            with T.SimtVF(threads=32):
                T.fill(peak, LOWEST)
                T.clear(total)
            for step in T.Pipelined(T.ceildiv(V, width), num_stages=2):
                T.copy(logits[top : top + rows, step * width : (step + 1) * width], tile)
                with T.SimtVF(threads=threads):
                    held = T.alloc_fragment((rows, width), "float32")
                    highest = T.alloc_fragment((rows,), "float32")
                    added = T.alloc_fragment((rows,), "float32")
                    for i, j in T.Parallel(rows, width):  # Past the end of the row, UB holds whatever it held before.
                        held[i, j] = T.if_then_else(step * width + j < V, T.cast(tile[i, j], "float32"), LOWEST)
                    T.reduce_max(held, highest, dim=1)
                    for i, j in T.Parallel(rows, width):
                        held[i, j] = T.exp(held[i, j] - T.max(highest[i], peak[i]))
                    T.reduce_sum(held, added, dim=1)
                    for i in T.Parallel(rows):
                        total[i] = total[i] * T.exp(T.min(peak[i] - highest[i], 0)) + added[i]
                        peak[i] = T.max(highest[i], peak[i])

            with T.SimtVF(threads=32):
                for i in T.Parallel(rows):
                    if top + i < M:
                        label = labels[top + i]
                        lse[top + i] = peak[i] + T.log(total[i])
                        if label == ignore_index:
                            loss[top + i] = 0
                        else:  # The large numbers cancel first, which keeps a small loss accurate.
                            loss[top + i] = peak[i] - T.cast(logits[top + i, label], "float32") + T.log(total[i])

    return cross_entropy
