"""A causal filter of W taps along each channel, with the W-1 inputs before x coming from `state`.

A block takes `rows` tokens and walks along the channels. It stages the tokens in UB below the W-1 that precede them.
Those are few, and at the start of a sequence they lie transposed in the state, so the threads fetch them. After that
each tap is the tile shifted down by a row, and the next state is the last W-1 rows that the final block holds.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["B", "T"]
SPACE = {"rows": [16, 32, 64], "cols": [256, 512], "threads": [256, 512]}


def build(B, T, C, W, dtype, silu, rows=32, cols=256, threads=256):
    history = W - 1

    @tl.prim_func
    def causal_conv1d(
        x: tl.Tensor((B, T, C), dtype),
        weight: tl.Tensor((C, W), dtype),
        bias: tl.Tensor((C,), dtype),
        state: tl.Tensor((B, C, history), dtype),
        y: tl.Tensor((B, T, C), dtype),
        state_out: tl.Tensor((B, C, history), dtype),
    ):
        with tl.Kernel(tl.ceildiv(T, rows) * B) as block:
            z = tl.alloc_shared((history + rows, cols), dtype)
            result = tl.alloc_shared((rows, cols), dtype)
            batch, first = block % B, block // B * rows

            for step in tl.serial(tl.ceildiv(C, cols)):
                left = step * cols
                tl.copy(x[batch, first : first + rows, left : left + cols], z[history : history + rows, :])
                with tl.SimtVF(threads=threads):
                    for i, j in tl.Parallel(history, cols):
                        if first == 0:
                            z[i, j] = state[batch, left + j, i]
                        else:
                            z[i, j] = x[batch, first + i - history, left + j]
                with tl.SimtVF(threads=threads):
                    sums = tl.alloc_fragment((rows, cols), "float32")
                    for i, j in tl.Parallel(rows, cols):
                        sums[i, j] = bias[left + j]
                    for w in tl.unroll(W):
                        for i, j in tl.Parallel(rows, cols):
                            sums[i, j] += tl.cast(weight[left + j, w], "float32") * tl.cast(z[i + w, j], "float32")
                    for i, j in tl.Parallel(rows, cols):
                        result[i, j] = sums[i, j] / (1 + tl.exp(-sums[i, j])) if silu else sums[i, j]
                    if first + rows >= T:
                        for j, i in tl.Parallel(cols, history):
                            state_out[batch, left + j, i] = z[T - first + i, j]
                tl.copy(result, y[batch, first : first + rows, left : left + cols])

    return causal_conv1d
