"""Grouped-query attention in one pass over the keys, after FlashAttention (arXiv:2205.14135).

A block owns `rows` queries of one head. The Cube core makes the scores, each Vector core turns half of their rows into
weights and hands those back through L1, and the Cube core multiplies them with the values. The running sum of those
products is kept in UB, where it can be scaled down when a query's highest score rises.
"""

import tilelang.ascend.language as T

DYNAMIC = ["B", "Sq", "Skv"]
SPACE = {"rows": [64, 128], "cols": [64, 128], "stages": [1, 2]}

THREADS = 512


def build(B, Sq, Skv, Hq, Hkv, D, dtype, causal, rows=128, cols=128, stages=2):
    rows = min(rows, 64) if D > 128 else rows
    half, group, scale = rows // 2, Hq // Hkv, D**-0.5

    @T.prim_func
    def attention_fwd(
        q: T.Tensor((B, Sq, Hq, D), dtype),
        k: T.Tensor((B, Skv, Hkv, D), dtype),
        v: T.Tensor((B, Skv, Hkv, D), dtype),
        o: T.Tensor((B, Sq, Hq, D), dtype),
        lse: T.Tensor((B, Hq, Sq), "float32"),
    ):
        tiles = T.ceildiv(Sq, rows)
        with T.MixedKernel(B * Hq * tiles) as (block, core):
            q_tile = T.alloc_l1((rows, D), dtype)
            k_tile = T.alloc_l1((cols, D), dtype)
            v_turned = T.alloc_l1((D, cols), dtype)
            weight_tile = T.alloc_l1((rows, cols), dtype)
            score_tile = T.alloc_l0c((rows, cols), "float32")
            mix_tile = T.alloc_l0c((rows, D), "float32")
            scores = T.alloc_shared((half, cols), "float32")
            weights = T.alloc_shared((half, cols), dtype)
            mix = T.alloc_shared((half, D), "float32")
            mixed = T.alloc_shared((half, D), "float32")
            result = T.alloc_shared((half, D), dtype)
            peak = T.alloc_shared((half,), "float32")
            total = T.alloc_shared((half,), "float32")
            decay = T.alloc_shared((half,), "float32")

            batch, head, first = block // tiles // Hq, block // tiles % Hq, block % tiles * rows
            mine = first + core * half
            seen = T.min(first + rows + Skv - Sq, Skv) if causal else Skv
            T.copy(q[batch, first : first + rows, head, :], q_tile)
            with T.SimtVF(threads=THREADS):
                T.fill(peak, -T.infinity("float32"))
                T.clear(total)
                T.clear(mixed)

            for step in T.Pipelined(T.ceildiv(seen, cols), num_stages=stages):
                key = step * cols
                T.copy(k[batch, key : key + cols, head // group, :], k_tile)
                T.gemm(q_tile, k_tile, score_tile, transpose_B=True, clear_accum=True)
                T.dual_copy(score_tile, scores)
                with T.SimtVF(threads=THREADS):
                    held = T.alloc_fragment((half, cols), "float32")
                    highest = T.alloc_fragment((half,), "float32")
                    summed = T.alloc_fragment((half,), "float32")
                    for i, j in T.Parallel(half, cols):
                        visible = key + j <= mine + i + Skv - Sq if causal else key + j < Skv
                        held[i, j] = T.if_then_else(visible, scores[i, j] * scale, -T.infinity("float32"))
                    T.reduce_max(held, highest, dim=1)
                    for i in T.Parallel(half):
                        highest[i] = T.max(highest[i], peak[i])
                    for i, j in T.Parallel(half, cols):
                        held[i, j] = T.exp(held[i, j] - highest[i])
                        weights[i, j] = held[i, j]
                    T.reduce_sum(held, summed, dim=1)
                    for i in T.Parallel(half):
                        decay[i] = T.exp(peak[i] - highest[i])
                        total[i] = total[i] * decay[i] + summed[i]
                        peak[i] = highest[i]
                T.dual_copy(weights, weight_tile)
                T.copy(v[batch, key : key + cols, head // group, :], v_turned, transpose=True)
                T.gemm(weight_tile, v_turned, mix_tile, transpose_B=True, clear_accum=True)
                T.dual_copy(mix_tile, mix)
                with T.SimtVF(threads=THREADS):
                    for i, d in T.Parallel(half, D):
                        mixed[i, d] = mixed[i, d] * decay[i] + mix[i, d]

            with T.SimtVF(threads=THREADS):
                for i, d in T.Parallel(half, D):
                    result[i, d] = mixed[i, d] / total[i]
                for i in T.Parallel(half):
                    peak[i] += T.log(total[i])
            T.copy(result, o[batch, mine : mine + half, head, :])
            T.copy(peak, lse[batch, head, mine : mine + half])

    return attention_fwd
