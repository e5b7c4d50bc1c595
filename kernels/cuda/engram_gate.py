"""y = x + sigmoid(signed root of d)·v, where d is the weighted dot product of the normalised x and k.

A block owns one stream of one token, and has as many warps as hold it in registers. One walk along it takes all three
sums, since the norms can be applied to the dot product afterwards, and x and v wait there for the gate. A stream too
long for that is walked twice, in pieces.
"""

import tilelang.language as tl

DYNAMIC = ["T"]
SPACE = {"vectors": [1, 2, 4]}
# Without the first two, nvcc may split a guarded 16-byte store into four.
PASS_CONFIGS = {"tl.enable_lower_ldgstg": True, "tl.enable_lower_ldgstg_predicated": True, "tl.enable_fast_math": True}

VECTOR = 8  # Elements in a 16-byte access.
LANES = 32


def build(T, n, H, dtype, eps, clamp, vectors=2):
    warps = min(-(-H // (vectors * VECTOR * LANES)), 32 // vectors)
    threads, width = warps * LANES, warps * LANES * vectors * VECTOR
    pieces = -(-H // width)

    def column(piece, i):
        return piece * width + (i * threads + tl.get_thread_binding()) * VECTOR

    @tl.macro
    def load(held, piece, element):
        for i in tl.unroll(vectors):
            for j in tl.vectorized(VECTOR):
                held[i, j] = element(column(piece, i) + j)  # Past the end of the row come zeros, which add nothing.

    @tl.macro
    def add_up(sums, by_warp):
        """All three sums cross the block together."""
        thread = tl.get_thread_binding()
        for which in tl.unroll(3):
            for bit in tl.unroll(5):
                sums[which] += tl.shfl_xor(sums[which], 1 << bit)
        if warps > 1:
            if thread % LANES == 0:
                for which in tl.unroll(3):
                    by_warp[which, thread // LANES] = sums[which]
            tl.sync_threads()
            for which in tl.unroll(3):
                sums[which] = 0
                for warp in tl.unroll(warps):
                    sums[which] += by_warp[which, warp]

    @tl.prim_func
    def engram_gate(
        x: tl.Tensor((T, n, H), dtype),
        k: tl.Tensor((T, n, H), dtype),
        v: tl.Tensor((T, H), dtype),
        weight: tl.Tensor((n, H), "float32"),
        y: tl.Tensor((T, n, H), dtype),
    ):
        # A token's streams run side by side, and so share its v in L2.
        with tl.Kernel(T * n, threads=threads) as block:
            token, stream = block // n, block % n
            xs = tl.alloc_local((vectors, VECTOR), dtype)
            ks = tl.alloc_local((vectors, VECTOR), dtype)
            vs = tl.alloc_local((vectors, VECTOR), dtype)
            weights = tl.alloc_local((vectors, VECTOR), "float32")
            sums = tl.alloc_local((3,), "float32")  # Of x², of k², and of the weighted products.
            by_warp = tl.alloc_shared((3, -(-warps // 4) * 4), "float32")

            tl.clear(sums)
            for piece in tl.serial(pieces):
                load(xs, piece, lambda h: x[token, stream, h])
                load(ks, piece, lambda h: k[token, stream, h])
                load(weights, piece, lambda h: weight[stream, h])
                if pieces == 1:
                    load(vs, piece, lambda h: v[token, h])
                for i in tl.unroll(vectors):
                    for j in tl.unroll(VECTOR):
                        own, key = tl.cast(xs[i, j], "float32"), tl.cast(ks[i, j], "float32")
                        sums[0] += own * own
                        sums[1] += key * key
                        sums[2] += own * key * weights[i, j]
            add_up(sums, by_warp)

            # A root for each norm: on zero rows eps² would underflow.
            d = sums[2] * tl.rsqrt(sums[0] / H + eps) * tl.rsqrt(sums[1] / H + eps) * H**-0.5
            root = tl.sqrt(tl.max(tl.abs(d), clamp))
            gate = 1 / (1 + tl.exp(tl.if_then_else(d < 0, root, -root)))

            for piece in tl.serial(pieces):
                if pieces > 1:
                    load(xs, piece, lambda h: x[token, stream, h])
                    load(vs, piece, lambda h: v[token, h])
                for i in tl.unroll(vectors):
                    for j in tl.vectorized(VECTOR):
                        xs[i, j] = tl.cast(xs[i, j], "float32") + gate * tl.cast(vs[i, j], "float32")
                    for j in tl.vectorized(VECTOR):
                        y[token, stream, column(piece, i) + j] = xs[i, j]

    return engram_gate
