"""Scatters new keys and values into a paged cache.

There is no arithmetic, and so no VF. The scalar program reads each token's slot, and the transfer engines move its
heads through UB. The slots are distinct, which is why no two blocks meet.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T", "P"]
SPACE = {"tokens": [4, 8, 32]}


def build(T, Hkv, D, P, page, dtype, tokens=8):
    @tl.prim_func
    def paged_kv_write(
        k: tl.Tensor((T, Hkv, D), dtype),
        v: tl.Tensor((T, Hkv, D), dtype),
        slots: tl.Tensor((T,), "int32"),
        k_cache: tl.Tensor((P, page, Hkv, D), dtype),
        v_cache: tl.Tensor((P, page, Hkv, D), dtype),
    ):
        with tl.Kernel(tl.ceildiv(T, tokens)) as block:
            keys = tl.alloc_shared((Hkv, D), dtype)
            values = tl.alloc_shared((Hkv, D), dtype)

            for step in tl.Pipelined(tokens, num_stages=2):
                token = block * tokens + step
                slot = tl.if_then_else(token < T, slots[token], -1)
                if slot >= 0:
                    tl.copy(k[token, :, :], keys)
                    tl.copy(v[token, :, :], values)
                    tl.copy(keys, k_cache[slot // page, slot % page, :, :])
                    tl.copy(values, v_cache[slot // page, slot % page, :, :])

    return paged_kv_write
