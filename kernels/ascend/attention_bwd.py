"""The gradients of attention, recomputing the probabilities tile by tile from lse (FlashAttention-2, arXiv:2307.08691).

dq sums over keys, and dk and dv over queries, so each sum gets a launch in which one block keeps it in L0C.

1. A block owns `rows` queries of one head. It works out their δ = do·o, and streams the keys past them for dq.
2. A block owns `rows` keys of one KV head, and streams the queries of its whole group past them for dk and dv. Its
   tiles are transposed, keys by queries, so that p and ds feed the next products as they are.
"""

import tilelang.ascend.language as T

DYNAMIC = ["B", "Sq", "Skv"]
SPACE = {"rows": [64, 128], "cols": [64, 128], "stages": [1, 2]}

THREADS = 512


def build(B, Sq, Skv, Hq, Hkv, D, dtype, causal, rows=128, cols=128, stages=1):
    if D > 128:  # Wide heads leave room for smaller tiles only.
        rows, cols = 64, 64
    half, group, scale = rows // 2, Hq // Hkv, D**-0.5

    def visible(query, key):
        return T.And(query < Sq, key <= query + Skv - Sq if causal else key < Skv)

    @T.prim_func
    def attention_bwd(
        q: T.Tensor((B, Sq, Hq, D), dtype),
        k: T.Tensor((B, Skv, Hkv, D), dtype),
        v: T.Tensor((B, Skv, Hkv, D), dtype),
        o: T.Tensor((B, Sq, Hq, D), dtype),
        lse: T.Tensor((B, Hq, Sq), "float32"),
        do: T.Tensor((B, Sq, Hq, D), dtype),
        dq: T.Tensor((B, Sq, Hq, D), dtype),
        dk: T.Tensor((B, Skv, Hkv, D), dtype),
        dv: T.Tensor((B, Skv, Hkv, D), dtype),
        delta: T.Tensor((B, Hq, Sq), "float32"),
    ):
        query_tiles, key_tiles = T.ceildiv(Sq, rows), T.ceildiv(Skv, rows)
        with T.MixedKernel(B * Hq * query_tiles) as (block, core):
            q_tile, do_tile = T.alloc_l1((rows, D), dtype), T.alloc_l1((rows, D), dtype)
            k_tile, v_tile = T.alloc_l1((cols, D), dtype), T.alloc_l1((cols, D), dtype)
            k_turned, ds_tile = T.alloc_l1((D, cols), dtype), T.alloc_l1((rows, cols), dtype)
            score_tile, dp_tile = T.alloc_l0c((rows, cols), "float32"), T.alloc_l0c((rows, cols), "float32")
            dq_sum = T.alloc_l0c((rows, D), "float32")
            o_rows, do_rows = T.alloc_shared((half, D), dtype), T.alloc_shared((half, D), dtype)
            scores, dp = T.alloc_shared((half, cols), "float32"), T.alloc_shared((half, cols), "float32")
            ds = T.alloc_shared((half, cols), dtype)
            row_lse, row_delta = T.alloc_shared((half,), "float32"), T.alloc_shared((half,), "float32")

            # As variables, these stay out of the scheduler's algebra. With the tasks, that shortens lowering.
            batch = T.alloc_var("int32", init=block // query_tiles // Hq)
            head = T.alloc_var("int32", init=block // query_tiles % Hq)
            kv_head = T.alloc_var("int32", init=head // group)
            first = T.alloc_var("int32", init=block % query_tiles * rows)
            mine = first + core * half
            seen = T.min(first + rows + Skv - Sq, Skv) if causal else Skv
            T.copy(q[batch, first : first + rows, head, :], q_tile)
            T.copy(do[batch, first : first + rows, head, :], do_tile)
            T.copy(o[batch, mine : mine + half, head, :], o_rows)
            T.copy(do[batch, mine : mine + half, head, :], do_rows)
            T.copy(lse[batch, head, mine : mine + half], row_lse)
            with T.SimtVF(threads=THREADS):
                terms, sums = T.alloc_fragment((half, D), "float32"), T.alloc_fragment((half,), "float32")
                for i, d in T.Parallel(half, D):
                    terms[i, d] = T.cast(o_rows[i, d], "float32") * T.cast(do_rows[i, d], "float32")
                T.reduce_sum(terms, sums, dim=1)
                T.copy(sums, row_delta)
            T.copy(row_delta, delta[batch, head, mine : mine + half])

            for step in T.Pipelined(T.ceildiv(seen, cols), num_stages=stages):
                key = step * cols
                with T.Task():
                    T.copy(k[batch, key : key + cols, kv_head, :], k_tile)
                    T.copy(v[batch, key : key + cols, kv_head, :], v_tile)
                    T.copy(k[batch, key : key + cols, kv_head, :], k_turned, transpose=True)
                T.gemm(q_tile, k_tile, score_tile, transpose_B=True, clear_accum=True)
                T.gemm(do_tile, v_tile, dp_tile, transpose_B=True, clear_accum=True)
                T.dual_copy(score_tile, scores)
                T.dual_copy(dp_tile, dp)
                with T.SimtVF(threads=THREADS):
                    for i, j in T.Parallel(half, cols):
                        slope = T.exp(scores[i, j] * scale - row_lse[i]) * (dp[i, j] - row_delta[i]) * scale
                        ds[i, j] = T.if_then_else(visible(mine + i, key + j), slope, 0.0)
                T.dual_copy(ds, ds_tile)
                T.gemm(ds_tile, k_turned, dq_sum, transpose_B=True, clear_accum=step == 0)
            T.copy(dq_sum, dq[batch, first : first + rows, head, :])

        with T.MixedKernel(B * Hkv * key_tiles) as (block, core):
            k_tile, v_tile = T.alloc_l1((rows, D), dtype), T.alloc_l1((rows, D), dtype)
            q_tile, do_tile = T.alloc_l1((cols, D), dtype), T.alloc_l1((cols, D), dtype)
            q_turned, do_turned = T.alloc_l1((D, cols), dtype), T.alloc_l1((D, cols), dtype)
            p_tile, ds_tile = T.alloc_l1((rows, cols), dtype), T.alloc_l1((rows, cols), dtype)
            score_tile, dp_tile = T.alloc_l0c((rows, cols), "float32"), T.alloc_l0c((rows, cols), "float32")
            dk_sum, dv_sum = T.alloc_l0c((rows, D), "float32"), T.alloc_l0c((rows, D), "float32")
            scores, dp = T.alloc_shared((half, cols), "float32"), T.alloc_shared((half, cols), "float32")
            p, ds = T.alloc_shared((half, cols), dtype), T.alloc_shared((half, cols), dtype)
            column_lse, column_delta = T.alloc_shared((cols,), "float32"), T.alloc_shared((cols,), "float32")

            batch = T.alloc_var("int32", init=block // key_tiles // Hkv)
            kv_head = T.alloc_var("int32", init=block // key_tiles % Hkv)
            first = T.alloc_var("int32", init=block % key_tiles * rows)
            mine = first + core * half
            # Tiles of queries that see none of these. A shift, since TileLang may simplify a falling quotient wrongly.
            skipped = T.max(first - (Skv - Sq), 0) >> (cols.bit_length() - 1) if causal else 0
            T.copy(k[batch, first : first + rows, kv_head, :], k_tile)
            T.copy(v[batch, first : first + rows, kv_head, :], v_tile)

            for step in T.Pipelined((T.ceildiv(Sq, cols) - skipped) * group, num_stages=stages):
                head, query = kv_head * group + step % group, (skipped + step // group) * cols
                with T.Task():
                    T.copy(q[batch, query : query + cols, head, :], q_tile)
                    T.copy(do[batch, query : query + cols, head, :], do_tile)
                    T.copy(q[batch, query : query + cols, head, :], q_turned, transpose=True)
                    T.copy(do[batch, query : query + cols, head, :], do_turned, transpose=True)
                with T.Task():
                    T.copy(lse[batch, head, query : query + cols], column_lse)
                    T.copy(delta[batch, head, query : query + cols], column_delta)
                T.gemm(k_tile, q_tile, score_tile, transpose_B=True, clear_accum=True)
                T.gemm(v_tile, do_tile, dp_tile, transpose_B=True, clear_accum=True)
                T.dual_copy(score_tile, scores)
                T.dual_copy(dp_tile, dp)
                with T.SimtVF(threads=THREADS):
                    for j, i in T.Parallel(half, cols):
                        # Past the last query, lse and δ are stale.
                        counts, weight = visible(query + i, mine + j), T.exp(scores[j, i] * scale - column_lse[i])
                        p[j, i] = T.if_then_else(counts, weight, 0.0)
                        ds[j, i] = T.if_then_else(counts, weight * (dp[j, i] - column_delta[i]) * scale, 0.0)
                T.dual_copy(p, p_tile)
                T.dual_copy(ds, ds_tile)
                T.gemm(p_tile, do_turned, dv_sum, transpose_B=True, clear_accum=step == 0)
                T.gemm(ds_tile, q_turned, dk_sum, transpose_B=True, clear_accum=step == 0)
            T.copy(dk_sum, dk[batch, first : first + rows, kv_head, :])
            T.copy(dv_sum, dv[batch, first : first + rows, kv_head, :])

    return attention_bwd
