"""out[t] = Σ_k weights[t,k] · y[pos[t,k]], as a gather.

A block owns a piece of one token's row and fetches that piece from each of the token's experts, all before it adds any.
Scattering the rows of y instead would need atomics, and a float32 copy of out to add into.
"""

import tilelang.language as tl

DYNAMIC = ["T", "R"]
SPACE = {"threads": [32, 64, 128, 256]}

VECTOR = 8  # Elements in a 16-byte access.
MOST_IN_FLIGHT = 16


def build(T, H, K, R, dtype, threads=128):
    width, batch = threads * VECTOR, min(K, MOST_IN_FLIGHT)
    pieces = -(-H // width)

    @tl.prim_func
    def moe_combine(
        y: tl.Tensor((R, H), dtype),
        pos: tl.Tensor((T, K), "int32"),
        weights: tl.Tensor((T, K), "float32"),
        out: tl.Tensor((T, H), dtype),
    ):
        with tl.Kernel(T * pieces, threads=threads) as block:
            token, start = block // pieces, block % pieces * width + tl.get_thread_binding() * VECTOR
            rows = tl.alloc_local((batch,), "int32")
            factors = tl.alloc_local((batch,), "float32")
            held = tl.alloc_local((batch, VECTOR), dtype)
            total = tl.alloc_local((VECTOR,), "float32")
            tl.clear(total)
            for step in tl.serial(-(-K // batch)):
                for k in tl.unroll(batch):
                    rows[k] = tl.if_then_else(step * batch + k < K, pos[token, step * batch + k], -1)
                    factors[k] = weights[token, step * batch + k]
                for k in tl.unroll(batch):
                    row = rows[k]
                    for j in tl.vectorized(VECTOR):
                        held[k, j] = y[row, start + j]  # Row -1 is out of range, and reads as 0 without a branch.
                for k in tl.unroll(batch):
                    for j in tl.unroll(VECTOR):
                        total[j] += factors[k] * tl.cast(held[k, j], "float32")
            for j in tl.vectorized(VECTOR):
                out[token, start + j] = total[j]

    return moe_combine
