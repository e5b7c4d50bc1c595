"""Scatters new keys and values into a paged cache.

A token's heads lie side by side in the source and in the cache alike, so a thread copies one vector of each. It reads
them while the slot is still on its way. The slots are distinct, which is why no two blocks meet.
"""

import math

import tilelang.language as tl

DYNAMIC = ["T", "P"]
SPACE = {"threads": [64, 128, 256, 512]}

VECTOR = 8  # Elements in a 16-byte access.


def build(T, Hkv, D, P, page, dtype, threads=128):
    vector = math.gcd(VECTOR, D)
    in_head = D // vector

    @tl.prim_func
    def paged_kv_write(
        k: tl.Tensor((T, Hkv, D), dtype),
        v: tl.Tensor((T, Hkv, D), dtype),
        slots: tl.Tensor((T,), "int32"),
        k_cache: tl.Tensor((P, page, Hkv, D), dtype),
        v_cache: tl.Tensor((P, page, Hkv, D), dtype),
    ):
        with tl.Kernel(tl.ceildiv(T * Hkv * in_head, threads), threads=threads) as block:
            item = block * threads + tl.get_thread_binding()
            token, head, first = item // (Hkv * in_head), item // in_head % Hkv, item % in_head * vector
            keys = tl.alloc_local((vector,), dtype)
            values = tl.alloc_local((vector,), dtype)
            slot = tl.if_then_else(token < T, slots[token], -1)
            for d in tl.vectorized(vector):
                keys[d] = k[token, head, first + d]
                values[d] = v[token, head, first + d]
            if slot >= 0:
                for d in tl.vectorized(vector):
                    k_cache[slot // page, slot % page, head, first + d] = keys[d]
                    v_cache[slot // page, slot % page, head, first + d] = values[d]

    return paged_kv_write
