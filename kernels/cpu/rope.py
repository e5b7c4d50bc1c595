"""Rotary position embedding of q and k. A block takes a token, whose row of the table serves every head."""

import tilelang.cpu.language as tl

DYNAMIC = ["T", "L"]


def build(T, Hq, Hkv, D, R, L, dtype, interleaved):
    half = R // 2
    step, partner = (2, 1) if interleaved else (1, half)

    @tl.macro
    def rotate(x, out, heads, token, table):
        for head, i in tl.grid(heads, half):
            a, b = tl.cast(x[token, head, i * step], "float32"), tl.cast(x[token, head, i * step + partner], "float32")
            out[token, head, i * step] = a * table[i] - b * table[half + i]
        for head, i in tl.grid(heads, half):
            a, b = tl.cast(x[token, head, i * step], "float32"), tl.cast(x[token, head, i * step + partner], "float32")
            out[token, head, i * step + partner] = b * table[i] + a * table[half + i]
        for head, i in tl.grid(heads, D - R):
            out[token, head, R + i] = x[token, head, R + i]

    @tl.prim_func
    def rope(
        q: tl.Tensor((T, Hq, D), dtype),
        k: tl.Tensor((T, Hkv, D), dtype),
        positions: tl.Tensor((T,), "int32"),
        cos_sin: tl.Tensor((L, R), "float32"),
        q_out: tl.Tensor((T, Hq, D), dtype),
        k_out: tl.Tensor((T, Hkv, D), dtype),
    ):
        with tl.Kernel(T) as token:
            table = tl.alloc_local((R,), "float32")
            position = positions[token]
            for i in tl.serial(R):
                table[i] = cos_sin[position, i]
            rotate(q, q_out, Hq, token, table)
            rotate(k, k_out, Hkv, token, table)

    return rope
