"""Turns each pair of features (a, b) of q and k into (a·cos - b·sin, b·cos + a·sin), by its token's position.

A block takes a token. The scalar program reads the position and fetches that row of the table, which all heads share.
A group of heads is turned where it lies in UB, so features beyond the first R go back out untouched.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T", "L"]
SPACE = {"group": [8, 16, 32], "threads": [128, 256, 512]}


def build(T, Hq, Hkv, D, R, L, dtype, interleaved, group=16, threads=256):
    half = R // 2
    width, angles = -(-D // 16) * 16, -(-R // 8) * 8  # Whole multiples of 32 bytes.
    pair_step, partner = (2, 1) if interleaved else (1, half)

    @tl.macro
    def rotate(x, out, heads, table, token):
        tile = tl.alloc_shared((group, width), dtype)
        for step in tl.Pipelined(tl.ceildiv(heads, group), num_stages=2):
            tl.copy(x[token, step * group : (step + 1) * group, 0:width], tile)
            with tl.SimtVF(threads=threads):
                for head, pair in tl.Parallel(group, half):
                    a = tl.cast(tile[head, pair * pair_step], "float32")
                    b = tl.cast(tile[head, pair * pair_step + partner], "float32")
                    tile[head, pair * pair_step] = a * table[pair] - b * table[half + pair]
                    tile[head, pair * pair_step + partner] = b * table[pair] + a * table[half + pair]
            tl.copy(tile, out[token, step * group : (step + 1) * group, 0:width])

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
            table = tl.alloc_shared((angles,), "float32")
            tl.copy(cos_sin[positions[token], 0:angles], table)
            rotate(q, q_out, Hq, table, token)
            rotate(k, k_out, Hkv, table, token)

    return rope
