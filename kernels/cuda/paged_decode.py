"""Decoding over a paged cache, with each sequence's keys split among blocks, after Flash-Decoding.

One token a sequence is too little work to fill a chip, so the first launch gives each of `splits` blocks a stretch of
the keys. The query heads that share a KV head are the rows of its products, so the cache is read once. A block leaves
its highest score, and its sum of weights and weighted values relative to that peak. The second launch brings the
splits to a common peak and adds them.

Each token looks up its own page, so a page may have any size. Tokens past the end are loaded as zeros: masking their
scores is not enough, since an unused slot may hold NaN, and 0·NaN is NaN.
"""

import tilelang.language as T

DYNAMIC = ["B", "P", "W"]
SPACE = {"splits": [3, 6, 12], "cols": [32, 64], "stages": [1, 2]}
PASS_CONFIGS = {"tl.enable_fast_math": True, "tl.disable_warp_specialized": True}

ROWS = 16  # The fewest that a tensor core takes.
LOG2_E = 1.4426950408889634
NO_PEAK = -1e30  # Below every score, and yet finite, so that an empty split gets weight 0 and not NaN.


def build(
    B, Hq, Hkv, D, P, page, W, dtype, target="cuda:sm_90a", target_shared_bytes=232448, splits=6, cols=64, stages=2
):
    while 4 * D * cols * stages + 2 * ROWS * (D + cols) + 2048 > target_shared_bytes:
        cols, stages = (cols, stages - 1) if stages > 1 else (cols // 2, 1)
    early_launch = target == "cuda:sm_90a"  # The second launch is set up while the first still runs.
    group, scale = Hq // Hkv, D**-0.5
    group_tiles = T.ceildiv(group, ROWS)
    by_columns = T.GemmWarpPolicy.FullCol

    # Only a plain copy is pipelined, so the zeros come from TileLang's own guard, by way of page -1.
    @T.macro
    def load(cache, block_table, batch, kv_head, first, length, tile):
        for j, d in T.Parallel(cols, D):
            tile[j, d] = cache[
                T.if_then_else(first + j < length, block_table[batch, (first + j) // page], -1),
                (first + j) % page,
                kv_head,
                d,
            ]

    @T.prim_func
    def paged_decode(
        q: T.Tensor((B, Hq, D), dtype),
        k_cache: T.Tensor((P, page, Hkv, D), dtype),
        v_cache: T.Tensor((P, page, Hkv, D), dtype),
        block_table: T.Tensor((B, W), "int32"),
        seq_lens: T.Tensor((B,), "int32"),
        o: T.Tensor((B, Hq, D), dtype),
        lse: T.Tensor((B, Hq), "float32"),
        sums: T.Tensor((B, Hq, splits, D), "float32"),
        peaks: T.Tensor((B, Hq, splits), "float32"),
        totals: T.Tensor((B, Hq, splits), "float32"),
    ):
        # A token's heads are neighbours in the cache, so their blocks are too.
        with T.Kernel(B * Hkv * group_tiles, splits, threads=128) as (unit, split):
            q_tile = T.alloc_shared((ROWS, D), dtype)
            k_tile = T.alloc_shared((cols, D), dtype)
            v_tile = T.alloc_shared((cols, D), dtype)
            weights = T.alloc_shared((ROWS, cols), dtype)  # Each warp makes some columns, and needs them all.
            scores = T.alloc_fragment((ROWS, cols), "float32")
            acc = T.alloc_fragment((ROWS, D), "float32")
            peak = T.alloc_fragment((ROWS,), "float32")
            decay = T.alloc_fragment((ROWS,), "float32")
            total = T.alloc_fragment((ROWS,), "float32")
            tile_total = T.alloc_fragment((ROWS,), "float32")

            if early_launch:
                T.pdl_trigger()
            batch, heads = unit // (Hkv * group_tiles), unit % (Hkv * group_tiles)
            kv_head = heads // group_tiles
            head = kv_head * group + heads % group_tiles * ROWS
            heads_left = (kv_head + 1) * group - head
            # Variables, so that the compiler does not carry these divisions through its proofs about every load.
            length = T.alloc_var("int32", init=seq_lens[batch])
            first_tile = T.alloc_var("int32", init=T.ceildiv(length, cols) * split // splits)
            steps = T.alloc_var("int32", init=T.ceildiv(length, cols) * (split + 1) // splits - first_tile)

            T.copy(q[batch, head : head + ROWS, :], q_tile)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, NO_PEAK)

            for step in T.Pipelined(steps, num_stages=stages):
                load(k_cache, block_table, batch, kv_head, (first_tile + step) * cols, length, k_tile)
                load(v_cache, block_table, batch, kv_head, (first_tile + step) * cols, length, v_tile)
                T.gemm(q_tile, k_tile, scores, transpose_B=True, clear_accum=True, policy=by_columns)
                for i, j in T.Parallel(ROWS, cols):
                    visible = (first_tile + step) * cols + j < length
                    scores[i, j] = T.if_then_else(visible, scores[i, j], -T.infinity("float32"))

                T.copy(peak, decay)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i in T.Parallel(ROWS):
                    decay[i] = T.exp2((decay[i] - peak[i]) * (scale * LOG2_E))
                for i, j in T.Parallel(ROWS, cols):
                    scores[i, j] = T.exp2((scores[i, j] - peak[i]) * (scale * LOG2_E))
                T.reduce_sum(scores, tile_total, dim=1)
                for i in T.Parallel(ROWS):
                    total[i] = total[i] * decay[i] + tile_total[i]
                T.copy(scores, weights)
                for i, d in T.Parallel(ROWS, D):
                    acc[i, d] *= decay[i]
                T.gemm(weights, v_tile, acc, policy=by_columns)

            # Rows past the group are the next KV head's, and were computed against the wrong keys.
            for i, d in T.Parallel(ROWS, D):
                if i < heads_left:
                    sums[batch, head + i, split, d] = acc[i, d]
                    if d == 0:  # A loop of their own would take seconds to find a layout.
                        peaks[batch, head + i, split] = peak[i]
                        totals[batch, head + i, split] = total[i]

        with T.Kernel(B, Hq, threads=D) as (b, h):
            if early_launch:
                T.pdl_sync()
            column = T.get_thread_binding()
            highest = T.alloc_var("float32", init=NO_PEAK)
            whole = T.alloc_var("float32", init=0)
            mixed = T.alloc_var("float32", init=0)
            for s in T.serial(splits):
                highest = T.max(highest, peaks[b, h, s])
            for s in T.serial(splits):
                share = T.exp2((peaks[b, h, s] - highest) * (scale * LOG2_E))
                whole += share * totals[b, h, s]
                mixed += share * sums[b, h, s, column]
            o[b, h, column] = mixed / whole
            if column == 0:
                lse[b, h] = highest * scale + T.log(whole)

    return paged_decode
