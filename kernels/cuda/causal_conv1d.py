"""A causal filter of W taps along each channel, with the W-1 inputs before x coming from `state`.

A thread takes a vector of channels over `rows` tokens, and the W-1 tokens that precede them. It asks for all of those
before it uses any, and nothing leaves its registers. At the start of a sequence the history comes from the state, and
the same thread writes the next state. A channel's taps and its state lie side by side, so they are read as flat rows.
"""

import tilelang.language as tl

DYNAMIC = ["B", "T"]
SPACE = {"rows": [4, 8, 16], "vector": [4, 8], "resident": [2, 4, 8]}
SCHEDULES = [({"T": {"max": 3}}, {"rows": 1})]  # Decoding has no tokens to fill a tall tile with.
PASS_CONFIGS = {"tl.enable_fast_math": True}


def build(B, T, C, W, dtype, silu, rows=8, vector=4, threads=128, resident=8):
    history = W - 1
    rows = max(rows, history)  # So only a sequence's first tile reaches into the state.
    across = -(-C // (vector * threads))

    @tl.prim_func
    def causal_conv1d(
        x: tl.Tensor((B, T, C), dtype),
        weight: tl.Tensor((C, W), dtype),
        bias: tl.Tensor((C,), dtype),
        state: tl.Tensor((B, C, history), dtype),
        y: tl.Tensor((B, T, C), dtype),
        state_out: tl.Tensor((B, C, history), dtype),
    ):
        with tl.Kernel(tl.ceildiv(T, rows) * across, B, threads=threads) as (block, batch):
            tl.annotate_min_blocks_per_sm(resident)  # Or nvcc takes so many registers that few blocks fit.
            # Held in variables, these are divided out once in 32 bits, and not in 64 bits for each address.
            place = tl.alloc_local((2,), "int32")
            place[0] = block // across
            place[1] = block % across * threads + tl.get_thread_binding()
            tile, number = place[0], place[1]
            first, channel = tile * rows, number * vector
            flat_weight = tl.reshape(weight, (C * W,))
            flat_state, flat_state_out = tl.reshape(state, (B, C * history)), tl.reshape(state_out, (B, C * history))
            z = tl.alloc_local((history + rows, vector), dtype)
            taps = tl.alloc_local((vector * W,), dtype)
            shift = tl.alloc_local((vector,), dtype)
            kept = tl.alloc_local((vector * history,), dtype)
            last = tl.alloc_local((history, vector), dtype)
            sums = tl.alloc_local((vector,), "float32")

            for i in tl.unroll(history + rows):
                for j in tl.vectorized(vector):
                    z[i, j] = x[batch, first + i - history, channel + j]  # Out of range on either side reads as 0.
            for i in tl.unroll(W):
                for j in tl.vectorized(vector):
                    taps[i * vector + j] = flat_weight[channel * W + i * vector + j]
            for j in tl.vectorized(vector):
                shift[j] = bias[channel + j]

            if tile == 0:
                for i in tl.unroll(history):
                    for j in tl.vectorized(vector):
                        kept[i * vector + j] = flat_state[batch, channel * history + i * vector + j]
                    for j in tl.vectorized(vector):
                        last[i, j] = x[batch, T + i - history, channel + j]
                for i in tl.unroll(history):
                    for j in tl.unroll(vector):
                        z[i, j] = kept[j * history + i]
                for i in tl.unroll(history):  # Each of the last tokens that exists pushes the oldest out.
                    if T + i >= history:
                        for j in tl.unroll(vector):
                            for older in tl.unroll(history - 1):
                                kept[j * history + older] = kept[j * history + older + 1]
                            kept[j * history + history - 1] = last[i, j]
                for i in tl.unroll(history):
                    for j in tl.vectorized(vector):
                        flat_state_out[batch, channel * history + i * vector + j] = kept[i * vector + j]

            for i in tl.unroll(rows):
                if first + i < T if rows == history else True:  # In a tall tile, the branch costs more than it saves.
                    for j in tl.unroll(vector):
                        sums[j] = shift[j]
                        for w in tl.unroll(W):
                            sums[j] += tl.cast(taps[j * W + w], "float32") * tl.cast(z[i + w, j], "float32")
                        if silu:
                            sums[j] /= 1 + tl.exp(-sums[j])
                    for j in tl.vectorized(vector):
                        y[batch, first + i, channel + j] = sums[j]

    return causal_conv1d
