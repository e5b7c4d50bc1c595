"""Mixes the residual streams and adds the sublayer's output to each, one destination stream at a time."""

import tilelang.cpu.language as tl

DYNAMIC = ["T"]


def build(T, n, H, dtype):
    @tl.prim_func
    def mhc_post(
        x: tl.Tensor((T, H), dtype),
        residual: tl.Tensor((T, n, H), dtype),
        post: tl.Tensor((T, n), "float32"),
        comb: tl.Tensor((T, n, n), "float32"),
        out: tl.Tensor((T, n, H), dtype),
    ):
        with tl.Kernel(T) as token:
            total = tl.alloc_local((H,), "float32")
            for stream in tl.serial(n):
                for h in tl.serial(H):
                    total[h] = post[token, stream] * tl.cast(x[token, h], "float32")
                for source, h in tl.grid(n, H):
                    total[h] += comb[token, source, stream] * tl.cast(residual[token, source, h], "float32")
                for h in tl.serial(H):
                    out[token, stream, h] = total[h]

    return mhc_post
