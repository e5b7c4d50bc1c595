"""out[t,j] = post[t,j]·x[t] + Σ_i comb[t,i,j]·residual[t,i].

Memory is the limit. A block takes one stretch of one token's features, reads it once from every stream, and writes
each output stream from what it holds.
"""

import tilelang.language as tl

DYNAMIC = ["T"]
SPACE = {"threads": [64, 128, 256]}

VECTOR = 8  # Elements in a 16-byte access.


def build(T, n, H, dtype, threads=128):
    width = threads * VECTOR
    pieces = -(-H // width)

    @tl.prim_func
    def mhc_post(
        x: tl.Tensor((T, H), dtype),
        residual: tl.Tensor((T, n, H), dtype),
        post: tl.Tensor((T, n), "float32"),
        comb: tl.Tensor((T, n, n), "float32"),
        out: tl.Tensor((T, n, H), dtype),
    ):
        with tl.Kernel(T * pieces, threads=threads) as block:
            token, start = block // pieces, block % pieces * width + tl.get_thread_binding() * VECTOR
            streams = tl.alloc_local((n + 1, VECTOR), dtype)
            mixing = tl.alloc_local((n + 1, n), "float32")  # x is one more source, with `post` as its row.
            total = tl.alloc_local((VECTOR,), "float32")

            for source in tl.unroll(n):
                for h in tl.vectorized(VECTOR):
                    streams[source, h] = residual[token, source, start + h]
                for destination in tl.vectorized(n):
                    mixing[source, destination] = comb[token, source, destination]
            for h in tl.vectorized(VECTOR):
                streams[n, h] = x[token, start + h]
            for destination in tl.vectorized(n):
                mixing[n, destination] = post[token, destination]

            for destination in tl.unroll(n):
                tl.clear(total)
                for source in tl.unroll(n + 1):
                    for h in tl.unroll(VECTOR):
                        total[h] += mixing[source, destination] * tl.cast(streams[source, h], "float32")
                for h in tl.vectorized(VECTOR):
                    out[token, destination, start + h] = total[h]

    return mhc_post
