"""Grouped-query attention with an online softmax.

A block takes a tile of one head's queries. Everything is kept with the queries along the last axis, so that the
products, the maxima and the sums all vectorise across them.
"""

import tilelang.cpu.language as T

DYNAMIC = ["B", "Sq", "Skv"]
SPACE = {"queries": [32, 64], "keys": [16, 32, 64]}

SLICE = 8  # T.gemm vectorises when its sum is short enough to unroll.


def build(B, Sq, Skv, Hq, Hkv, D, dtype, causal, queries=64, keys=32):
    @T.prim_func
    def attention_fwd(
        q: T.Tensor((B, Sq, Hq, D), dtype),
        k: T.Tensor((B, Skv, Hkv, D), dtype),
        v: T.Tensor((B, Skv, Hkv, D), dtype),
        o: T.Tensor((B, Sq, Hq, D), dtype),
        lse: T.Tensor((B, Hq, Sq), "float32"),
    ):
        with T.Kernel(B, Hq, T.ceildiv(Sq, queries)) as (batch, head, tile):
            asked = T.alloc_local((D, queries), "float32")
            held = T.alloc_local((keys, D), "float32")
            scores = T.alloc_local((keys, queries), "float32")
            total = T.alloc_local((D, queries), "float32")
            peak = T.alloc_local((queries,), "float32")
            fade = T.alloc_local((queries,), "float32")
            weight = T.alloc_local((queries,), "float32")
            first, shared_head = tile * queries, head // (Hq // Hkv)
            seen = T.min(first + queries + Skv - Sq, Skv) if causal else Skv

            for i, d in T.grid(queries, D):
                asked[d, i] = q[batch, first + i, head, d]
            T.clear(total)
            T.clear(weight)
            T.fill(peak, -T.infinity("float32"))
            for step in T.serial(T.ceildiv(seen, keys)):
                for j, d in T.grid(keys, D):
                    held[j, d] = k[batch, step * keys + j, shared_head, d]
                T.clear(scores)
                for part in T.serial(D // SLICE):
                    at = part * SLICE
                    T.gemm(held[:, at : at + SLICE], asked[at : at + SLICE, :], scores)
                for j, i in T.grid(keys, queries):
                    last = T.min(first + i + Skv - Sq, Skv - 1) if causal else Skv - 1
                    scores[j, i] = T.if_then_else(
                        step * keys + j <= last, scores[j, i] * D**-0.5, -T.infinity("float32")
                    )

                T.copy(peak, fade)
                for j, i in T.grid(keys, queries):
                    peak[i] = T.max(peak[i], scores[j, i])
                for i in T.serial(queries):
                    fade[i] = T.exp(fade[i] - peak[i])  # Key 0 is always visible, so the peak is finite.
                    weight[i] *= fade[i]
                for j, i in T.grid(keys, queries):
                    scores[j, i] = T.exp(scores[j, i] - peak[i])
                for j, i in T.grid(keys, queries):
                    weight[i] += scores[j, i]
                for d, i in T.grid(D, queries):
                    total[d, i] *= fade[i]

                for j, d in T.grid(keys, D):
                    held[j, d] = v[batch, step * keys + j, shared_head, d]
                for part in T.serial(keys // SLICE):
                    at = part * SLICE
                    T.gemm(held[at : at + SLICE, :], scores[at : at + SLICE, :], total, transpose_A=True)

            for i, d in T.grid(queries, D):
                o[batch, first + i, head, d] = total[d, i] / weight[i]
            for i in T.serial(queries):
                lse[batch, head, first + i] = peak[i] + T.log(weight[i])

    return attention_fwd
