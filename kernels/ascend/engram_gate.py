"""y = x + sigmoid(signed root of d)·v, where d is the weighted dot product of the normalised x and k.

A block owns a token, and keeps its v in UB for all the streams. A stream is loaded once: the norms can be applied to
the dot product afterwards, so one VF takes all three sums and then adds the gated value.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T"]
SPACE = {"threads": [256, 512, 1024]}


def build(T, n, H, dtype, eps, clamp, threads=512):
    width = -(-H // (2 * threads)) * 2 * threads

    @tl.macro
    def add_up(terms, total, first, second, weights):
        for h in tl.Parallel(width):
            product = tl.cast(first[h], "float32") * tl.cast(second[h], "float32")
            # Past the end of the row, UB holds whatever it held before.
            terms[h] = tl.if_then_else(h < H, product if weights is None else product * weights[h], 0.0)
        tl.reduce_sum(terms, total, dim=0)

    @tl.prim_func
    def engram_gate(
        x: tl.Tensor((T, n, H), dtype),
        k: tl.Tensor((T, n, H), dtype),
        v: tl.Tensor((T, H), dtype),
        weight: tl.Tensor((n, H), "float32"),
        y: tl.Tensor((T, n, H), dtype),
    ):
        with tl.Kernel(T) as token:
            xs = tl.alloc_shared((width,), dtype)
            ks = tl.alloc_shared((width,), dtype)
            vs = tl.alloc_shared((width,), dtype)
            ys = tl.alloc_shared((width,), dtype)
            weights = tl.alloc_shared((width,), "float32")

            tl.copy(v[token, 0:width], vs)
            for stream in tl.Pipelined(n, num_stages=2):
                tl.copy(x[token, stream, 0:width], xs)
                tl.copy(k[token, stream, 0:width], ks)
                tl.copy(weight[stream, 0:width], weights)
                with tl.SimtVF(threads=threads):
                    terms = tl.alloc_fragment((width,), "float32")
                    x_total = tl.alloc_fragment((1,), "float32")
                    k_total = tl.alloc_fragment((1,), "float32")
                    dot = tl.alloc_fragment((1,), "float32")
                    add_up(terms, x_total, xs, xs, None)
                    add_up(terms, k_total, ks, ks, None)
                    add_up(terms, dot, xs, ks, weights)
                    # A root for each norm: on zero rows eps² would underflow.
                    d = dot[0] * tl.rsqrt(x_total[0] / H + eps) * tl.rsqrt(k_total[0] / H + eps) * H**-0.5
                    root = tl.sqrt(tl.max(tl.abs(d), clamp))
                    gate = 1 / (1 + tl.exp(tl.if_then_else(d < 0, root, -root)))
                    for h in tl.Parallel(width):
                        ys[h] = tl.cast(xs[h], "float32") + gate * tl.cast(vs[h], "float32")
                tl.copy(ys, y[token, stream, 0:width])

    return engram_gate
