"""Multi-head latent attention for decoding (DeepSeek-V2, arXiv:2405.04434).

All heads read the same row of the cache, so the heads of one new token are the rows of a matrix product, and a tile of
the cache is loaded once to serve as keys and as values. Each token looks up its own page, so a page may have any size.
Tokens past the end are loaded as zeros, since an unused slot may hold NaN.

The accumulator is too wide for one warpgroup's registers. In `portable`, all warps divide the columns of each product.
`on_hopper` gives each of three warpgroups a role. The first computes the scores, the softmax and the left half of the
output. It passes the weights to the second, for the right half. The third loads the next tile meanwhile.

Each sequence is given about `blocks` blocks. Where its heads and new tokens do not need so many, they split its keys:
each leaves its highest score and its sums relative to that peak, and a second launch merges them.
"""

import tilelang.language as T

DYNAMIC = ["B", "P", "W"]
SPACE = {"blocks": [2, 4, 8, 16]}
SCHEDULES = [({"B": {"max": 8}}, {"blocks": 16}), ({"B": {"max": 32}}, {"blocks": 4})]
PASS_CONFIGS = {
    "tl.enable_fast_math": True,
    "tl.disable_warp_specialized": True,
    "tl.disable_shared_memory_reuse": True,
}

TILE = 64
LOG2_E = 1.4426950408889634
NO_PEAK = -1e30  # Below every score, and yet finite, so that an empty split gets weight 0 and not NaN.


def build(B, Sq, H, Dc, Dr, P, page, W, dtype, scale, target="cuda:sm_90a", target_shared_bytes=232448, blocks=2):
    splits = max(1, blocks // (Sq * -(-H // TILE)))
    partial = (B, Sq, splits, H) if splits > 1 else (1,)
    if target == "cuda:sm_90a":
        launch = on_hopper(B, Sq, H, Dc, Dr, page, dtype, scale, splits)
    else:
        launch = portable(B, Sq, H, Dc, Dr, page, dtype, scale, splits, target_shared_bytes)

    @T.prim_func
    def mla_decode(
        q: T.Tensor((B, Sq, H, Dc + Dr), dtype),
        kv_cache: T.Tensor((P, page, Dc + Dr), dtype),
        block_table: T.Tensor((B, W), "int32"),
        seq_lens: T.Tensor((B,), "int32"),
        o: T.Tensor((B, Sq, H, Dc), dtype),
        lse: T.Tensor((B, H, Sq), "float32"),
        sums: T.Tensor((*partial, Dc), "float32"),
        peaks: T.Tensor(partial, "float32"),
        totals: T.Tensor(partial, "float32"),
    ):
        launch(q, kv_cache, block_table, seq_lens, o, lse, sums, peaks, totals)
        if splits > 1:
            with T.Kernel(H, Sq, B, threads=Dc) as (h, t, b):
                d = T.get_thread_binding()
                highest = T.alloc_var("float32", init=NO_PEAK)
                whole = T.alloc_var("float32", init=0)
                mixed = T.alloc_var("float32", init=0)
                for s in T.serial(splits):
                    highest = T.max(highest, peaks[b, t, s, h])
                for s in T.serial(splits):
                    share = T.exp2((peaks[b, t, s, h] - highest) * (scale * LOG2_E))
                    whole += share * totals[b, t, s, h]
                    mixed += share * sums[b, t, s, h, d]
                o[b, t, h, d] = mixed / whole
                if d == 0:
                    lse[b, h, t] = highest * scale + T.log(whole)

    return mla_decode


@T.macro
def exponentiate(scores, visible, peak, decay, acc, scale):
    """Turns the first `visible` scores into weights relative to the new peak, and scales down the earlier sums."""
    if visible < scores.shape[1]:
        for i, j in T.Parallel(*scores.shape):
            scores[i, j] = T.if_then_else(j < visible, scores[i, j], -T.infinity("float32"))
    T.copy(peak, decay)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(*peak.shape):
        decay[i] = T.exp2((decay[i] - peak[i]) * (scale * LOG2_E))
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2((scores[i, j] - peak[i]) * (scale * LOG2_E))
    for i, d in T.Parallel(*acc.shape):
        acc[i, d] *= decay[i]


def portable(B, Sq, H, Dc, Dr, page, dtype, scale, splits, shared_bytes):
    cols = TILE if 2 * (16 + TILE) * (Dc + Dr) + 4096 <= shared_bytes else TILE // 2
    rows = TILE if H > 16 and shared_bytes >= 227 * 1024 else 16
    by_columns = T.GemmWarpPolicy.FullCol
    head_tiles = T.ceildiv(H, rows)

    @T.macro
    def load(kv_cache, block_table, batch, first, length, column, tile):
        for j, d in T.Parallel(*tile.shape):
            token = first + j
            tile[j, d] = T.if_then_else(
                token < length, kv_cache[block_table[batch, token // page], token % page, column + d], 0
            )

    @T.macro
    def launch(q, kv_cache, block_table, seq_lens, o, lse, sums, peaks, totals):
        # Blocks that read the same tokens are neighbours, so that all but the first find them in L2.
        with T.Kernel(Sq * head_tiles, splits, B, threads=4 * cols) as (block, split, batch):
            q_latent = T.alloc_shared((rows, Dc), dtype)
            q_rotary = T.alloc_shared((rows, Dr), dtype)
            latent = T.alloc_shared((cols, Dc), dtype)
            rotary = T.alloc_shared((cols, Dr), dtype)
            weights = T.alloc_shared((rows, cols), dtype)
            scores = T.alloc_fragment((rows, cols), "float32")
            acc = T.alloc_fragment((rows, Dc), "float32")
            peak = T.alloc_fragment((rows,), "float32")
            decay = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            tile_total = T.alloc_fragment((rows,), "float32")

            query = block // head_tiles
            head = block % head_tiles * rows
            length = seq_lens[batch] + query - (Sq - 1)  # The causal mask is just a shorter sequence.
            tiles = T.ceildiv(length, cols)
            first_tile = tiles * split // splits

            T.copy(q[batch, query, head : head + rows, :Dc], q_latent)
            T.copy(q[batch, query, head : head + rows, Dc:], q_rotary)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, NO_PEAK)

            for step in T.serial(tiles * (split + 1) // splits - first_tile):
                load(kv_cache, block_table, batch, (first_tile + step) * cols, length, 0, latent)
                load(kv_cache, block_table, batch, (first_tile + step) * cols, length, Dc, rotary)
                T.gemm(q_latent, latent, scores, transpose_B=True, clear_accum=True, policy=by_columns)
                T.gemm(q_rotary, rotary, scores, transpose_B=True, policy=by_columns)
                exponentiate(scores, length - (first_tile + step) * cols, peak, decay, acc, scale)
                T.reduce_sum(scores, tile_total, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * decay[i] + tile_total[i]
                T.copy(scores, weights)
                T.gemm(weights, latent, acc, policy=by_columns)

            if splits > 1:
                T.copy(acc, sums[batch, query, split, head : head + rows, :])
                T.copy(peak, peaks[batch, query, split, head : head + rows])
                T.copy(total, totals[batch, query, split, head : head + rows])
            else:
                for i, d in T.Parallel(rows, Dc):
                    o[batch, query, head + i, d] = acc[i, d] / total[i]
                for i in T.Parallel(rows):
                    lse[batch, head + i, query] = peak[i] * scale + T.log(total[i])

    return launch


def on_hopper(B, Sq, H, Dc, Dr, page, dtype, scale, splits):
    half, head_tiles = Dc // 2, -(-H // TILE)
    width = -(-(Dc + Dr) // 64) * 64  # Whole rows of the swizzle. The padding is loaded as zeros.

    @T.macro
    def finish(acc, factor, column, q_tile, o, sums, batch, query, split, head):
        if splits > 1:
            T.copy(acc, sums[batch, query, split, head : head + TILE, column : column + half])
        else:
            for i, d in T.Parallel(TILE, half):
                acc[i, d] *= factor[i]
            T.copy(acc, q_tile[:, column : column + half])  # The queries are done with.
            T.fence_proxy_async()
            T.sync_threads()
            T.tma_copy(q_tile[:, column : column + half], o[batch, query, head : head + TILE, column : column + half])
            T.tma_store_wait(0)

    @T.macro
    def launch(q, kv_cache, block_table, seq_lens, o, lse, sums, peaks, totals):
        with T.Kernel(Sq * head_tiles, splits, B, threads=384) as (block, split, batch):
            q_tile = T.alloc_shared((TILE, width), dtype)
            ring = T.alloc_shared((2, TILE, width), dtype)
            passed_weights = T.alloc_shared((TILE, TILE), dtype)
            passed_factor = T.alloc_shared((TILE,), "float32")
            scores = T.alloc_fragment((TILE, TILE), "float32")
            weights = T.alloc_fragment((TILE, TILE), dtype)
            left = T.alloc_fragment((TILE, half), "float32")
            right = T.alloc_fragment((TILE, half), "float32")
            peak = T.alloc_fragment((TILE,), "float32")
            decay = T.alloc_fragment((TILE,), "float32")
            total = T.alloc_fragment((TILE,), "float32")
            tile_total = T.alloc_fragment((TILE,), "float32")
            factor = T.alloc_fragment((TILE,), "float32")
            pages = T.alloc_local((4,), "int32")
            q_full = T.alloc_barrier([128])
            full = T.alloc_barrier([128, 128])
            free = T.alloc_barrier([256, 256])
            passed = T.alloc_barrier([128])
            taken = T.alloc_barrier([128])

            query, head = block // head_tiles, block % head_tiles * TILE
            length = T.alloc_var("int32", init=seq_lens[batch] + query - (Sq - 1))
            skipped = T.alloc_var("int32", init=T.ceildiv(length, TILE) * split // splits)
            steps = T.alloc_var("int32", init=T.ceildiv(length, TILE) * (split + 1) // splits - skipped)
            thread = T.get_thread_binding()
            if thread < 128:
                T.inc_max_nreg(240)
                T.tma_copy(q[batch, query, head : head + TILE, :width], q_tile, barrier=q_full[0])
                T.barrier_arrive(q_full[0])
                T.clear(left)
                T.clear(total)
                T.fill(peak, NO_PEAK)
                T.barrier_wait(q_full[0], 0)
                for step in T.serial(steps):
                    T.barrier_wait(full[step % 2], step // 2 % 2)
                    T.fence_proxy_async()
                    T.wgmma_gemm(q_tile, ring[step % 2, :, :], scores, transpose_B=True, clear_accum=True)
                    T.barrier_wait(taken[0], (step + 1) % 2)
                    T.wait_wgmma(0)
                    T.warpgroup_fence_operand(scores, num_regs=TILE // 2)
                    exponentiate(scores, length - (skipped + step) * TILE, peak, decay, left, scale)
                    T.copy(scores, weights)
                    T.wgmma_gemm(weights, ring[step % 2, :, :half], left)
                    T.copy(weights, passed_weights)
                    T.copy(decay, passed_factor)
                    T.fence_proxy_async()
                    T.barrier_arrive(passed[0])
                    T.reduce_sum(scores, tile_total, dim=1)
                    for i in T.Parallel(TILE):
                        total[i] = total[i] * decay[i] + tile_total[i]
                    T.wait_wgmma(0)
                    T.warpgroup_fence_operand(left, num_regs=half // 2)
                    T.barrier_arrive(free[step % 2])
                if splits > 1:
                    T.copy(peak, peaks[batch, query, split, head : head + TILE])
                    T.copy(total, totals[batch, query, split, head : head + TILE])
                else:
                    for i in T.Parallel(TILE):
                        decay[i] = 1 / total[i]
                    for i in T.Parallel(TILE):
                        lse[batch, head + i, query] = peak[i] * scale + T.log(total[i])
                    T.barrier_wait(taken[0], (steps + 1) % 2)
                    T.copy(decay, passed_factor)
                    T.barrier_arrive(passed[0])
                finish(left, decay, 0, q_tile, o, sums, batch, query, split, head)
            elif thread < 256:
                T.inc_max_nreg(192)
                T.clear(right)
                for step in T.serial(steps):
                    T.barrier_wait(passed[0], step % 2)
                    T.copy(passed_factor, factor)
                    for i, d in T.Parallel(TILE, half):
                        right[i, d] *= factor[i]
                    T.gemm(passed_weights, ring[step % 2, :, half:Dc], right)
                    T.barrier_arrive(free[step % 2])
                    T.barrier_arrive(taken[0])
                if splits == 1:
                    T.barrier_wait(passed[0], steps % 2)
                    T.copy(passed_factor, factor)
                finish(right, factor, half, q_tile, o, sums, batch, query, split, head)
            else:
                T.dec_max_nreg(72)
                row, column = (thread - 256) // 8, thread % 8 * 8
                for step in T.serial(steps):
                    token = (skipped + step) * TILE + row
                    for r in T.unroll(4):
                        pages[r] = T.if_then_else(
                            token + r * 16 < length, block_table[batch, (token + r * 16) // page], -1
                        )
                    T.barrier_wait(free[step % 2], (step // 2 + 1) % 2)
                    for r in T.unroll(4):
                        for piece in T.unroll(width // 64):
                            T.ptx_cp_async(
                                T.access_ptr(ring[step % 2, r * 16 + row, piece * 64 + column], "w", 8),
                                T.access_ptr(
                                    kv_cache[T.max(pages[r], 0), (token + r * 16) % page, piece * 64 + column], "r", 8
                                ),
                                8,
                                pages[r] >= 0,
                            )
                    T.cp_async_barrier_noinc(full[step % 2])

    return launch
