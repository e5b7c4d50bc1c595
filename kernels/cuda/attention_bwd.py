"""The gradients of attention, recomputing the probabilities tile by tile from lse (FlashAttention-2, arXiv:2307.08691).

Both algorithms start with δ = do·o for each query. In both, a block that owns some keys of one KV head streams its
group's queries past them for dk and dv. Its tiles are transposed, keys by queries, so that p and ds feed the next
products straight from registers. ds is rounded without its 1/√D, which is applied once to the sums.

dq sums over keys instead. `portable` gives it a launch of its own, which takes seven products in all, and gives the
same bits on every run.

`on_hopper` takes five, after FlashAttention-3 (arXiv:2407.08608), so dq's last bits depend on the order of the blocks.
Two warpgroups own 64 keys each. They pool ds in shared memory, and each multiplies it by half of the keys' columns.
Spare warps add those parts of dq to a float32 sum with TMA, and a last launch rounds it. Where few keys would leave
the chip idle, `splits` blocks share a group's heads, and that launch adds up their dk and dv too.
"""

from types import SimpleNamespace

import tilelang.language as T

DYNAMIC = ["B", "Sq", "Skv"]
SPACE = {"splits": [1, 2, 4]}
SCHEDULES = [({"target": "cuda:sm_90a", "B": {"max": 4}, "Skv": {"max": 1024}}, {"splits": 4})]
PASS_CONFIGS = {"tl.enable_fast_math": True, "tl.disable_shared_memory_reuse": True}

LOG2_E = 1.4426950408889634
DELTA_ROWS = 32
TILE = 64
STAGES = 2
BOTH_GROUPS = 8  # A named barrier.


def build(B, Sq, Skv, Hq, Hkv, D, dtype, causal, target="cuda:sm_90a", target_shared_bytes=232448, splits=1):
    if target == "cuda:sm_90a" and D <= 128:  # Wider sums of dk and dv leave no registers for dq.
        return on_hopper(B, Sq, Skv, Hq, Hkv, D, dtype, causal, splits)
    return portable(B, Sq, Skv, Hq, Hkv, D, dtype, causal, target_shared_bytes)


def portable(B, Sq, Skv, Hq, Hkv, D, dtype, causal, shared_bytes):
    tiles = [(128, 64, 2)] * (D <= 128) + [(64, 32, 2), (64, 16, 1), (32, 16, 1)]
    rows, cols, stages = next((r, c, s) for r, c, s in tiles if 4 * D * (r + c * s) < shared_bytes)
    group, scale = Hq // Hkv, D**-0.5
    whole_rows = T.GemmWarpPolicy.FullRow

    @T.macro
    def probability(product, lse_of_query, query, key):
        # A padded key scores 0, which may be far above lse. A padded query has do = 0, and so adds nothing.
        visible = key <= query + Skv - Sq if causal else key < Skv
        return T.if_then_else(visible, T.exp2((product * scale - lse_of_query) * LOG2_E), 0)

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
        with T.Kernel(T.ceildiv(Sq, DELTA_ROWS), Hq, B, threads=128) as (block, head, batch):
            terms = T.alloc_fragment((DELTA_ROWS, D), "float32")
            sums = T.alloc_fragment((DELTA_ROWS,), "float32")
            first = block * DELTA_ROWS
            T.copy(o[batch, first : first + DELTA_ROWS, head, :], terms)
            for i, d in T.Parallel(DELTA_ROWS, D):
                terms[i, d] *= T.cast(do[batch, first + i, head, d], "float32")
            T.reduce_sum(terms, sums, dim=1)
            T.copy(sums, delta[batch, head, first : first + DELTA_ROWS])

        with T.Kernel(Hq, T.ceildiv(Sq, rows), B, threads=2 * rows) as (head, block, batch):
            q_tile = T.alloc_shared((rows, D), dtype)
            do_tile = T.alloc_shared((rows, D), dtype)
            k_tile = T.alloc_shared((cols, D), dtype)
            v_tile = T.alloc_shared((cols, D), dtype)
            p = T.alloc_fragment((rows, cols), "float32")
            dp = T.alloc_fragment((rows, cols), "float32")
            ds = T.alloc_fragment((rows, cols), dtype)
            dq_sum = T.alloc_fragment((rows, D), "float32")
            row_lse = T.alloc_fragment((rows,), "float32")
            row_delta = T.alloc_fragment((rows,), "float32")

            first = (T.ceildiv(Sq, rows) - 1 - block) * rows  # The longest blocks go first.
            seen = T.min(first + rows + Skv - Sq, Skv) if causal else Skv
            T.copy(q[batch, first : first + rows, head, :], q_tile)
            T.copy(do[batch, first : first + rows, head, :], do_tile)
            T.copy(lse[batch, head, first : first + rows], row_lse)
            T.copy(delta[batch, head, first : first + rows], row_delta)
            T.clear(dq_sum)
            for step in T.Pipelined(T.ceildiv(seen, cols), num_stages=stages):
                T.copy(k[batch, step * cols : (step + 1) * cols, head // group, :], k_tile)
                T.copy(v[batch, step * cols : (step + 1) * cols, head // group, :], v_tile)
                T.gemm(q_tile, k_tile, p, transpose_B=True, clear_accum=True, policy=whole_rows)
                T.gemm(do_tile, v_tile, dp, transpose_B=True, clear_accum=True, policy=whole_rows)
                for i, j in T.Parallel(rows, cols):
                    ds[i, j] = probability(p[i, j], row_lse[i], first + i, step * cols + j) * (dp[i, j] - row_delta[i])
                T.gemm(ds, k_tile, dq_sum, policy=whole_rows)
            for i, d in T.Parallel(rows, D):
                dq[batch, first + i, head, d] = dq_sum[i, d] * scale

        with T.Kernel(Hkv, T.ceildiv(Skv, rows), B, threads=2 * rows) as (kv_head, block, batch):
            k_tile = T.alloc_shared((rows, D), dtype)
            v_tile = T.alloc_shared((rows, D), dtype)
            q_tile = T.alloc_shared((cols, D), dtype)
            do_tile = T.alloc_shared((cols, D), dtype)
            p = T.alloc_fragment((rows, cols), "float32")
            dp = T.alloc_fragment((rows, cols), "float32")
            weights = T.alloc_fragment((rows, cols), dtype)
            ds = T.alloc_fragment((rows, cols), dtype)
            dk_sum = T.alloc_fragment((rows, D), "float32")
            dv_sum = T.alloc_fragment((rows, D), "float32")

            first = block * rows
            skipped = T.max(first - (Skv - Sq), 0) // cols if causal else 0  # Tiles of queries that see none of these.
            T.copy(k[batch, first : first + rows, kv_head, :], k_tile)
            T.copy(v[batch, first : first + rows, kv_head, :], v_tile)
            T.clear(dk_sum)
            T.clear(dv_sum)
            for step in T.Pipelined((T.ceildiv(Sq, cols) - skipped) * group, num_stages=stages):
                head = kv_head * group + step % group
                query = (skipped + step // group) * cols
                T.copy(q[batch, query : query + cols, head, :], q_tile)
                T.copy(do[batch, query : query + cols, head, :], do_tile)
                T.gemm(k_tile, q_tile, p, transpose_B=True, clear_accum=True, policy=whole_rows)
                T.gemm(v_tile, do_tile, dp, transpose_B=True, clear_accum=True, policy=whole_rows)
                for j, i in T.Parallel(rows, cols):
                    p[j, i] = probability(p[j, i], lse[batch, head, query + i], query + i, first + j)
                    ds[j, i] = p[j, i] * (dp[j, i] - delta[batch, head, query + i])
                T.copy(p, weights)
                T.gemm(weights, do_tile, dv_sum, policy=whole_rows)
                T.gemm(ds, q_tile, dk_sum, policy=whole_rows)
            for j, d in T.Parallel(rows, D):
                dk[batch, first + j, kv_head, d] = dk_sum[j, d] * scale
                dv[batch, first + j, kv_head, d] = dv_sum[j, d]

    return attention_bwd


@T.macro
def stage(fragment, tiles, slot, row):
    """With as many axes on both sides this is stmatrix. Otherwise it is 4-byte stores, which take seconds to lower."""
    rows, cols = fragment.shape
    T.copy(T.reshape(fragment, (1, rows, cols)), tiles[slot : slot + 1, row : row + rows, :])


def on_hopper(B, Sq, Skv, Hq, Hkv, D, dtype, causal, splits):
    group, scale, half = Hq // Hkv, D**-0.5, D // 2
    splits = max(n for n in range(1, splits + 1) if group % n == 0)
    heads = group // splits
    query_tiles, key_tiles, units = T.ceildiv(Sq, TILE), T.ceildiv(Skv, 2 * TILE), B * Hkv * splits
    together = 8 * min(group, 2) * splits  # Few heads at a time, so that their queries and sums of dq stay in L2.
    partial_shape = (B, Skv, Hkv, splits, 2, D) if splits > 1 else (1,)

    def over_splits(partials, batch, key, kv_head, which, d):
        return sum(partials[batch, key, kv_head, split, which, d] for split in range(splits))

    def visited(step):
        """Queries go from the last tile down, so that blocks which start together meet the same ones in L2."""
        return query_tiles - 1 - step // heads

    @T.macro
    def alloc_tiles():
        k_tile = T.alloc_shared((2 * TILE, D), dtype)
        v_tile = T.alloc_shared((2 * TILE, D), dtype)
        queries = T.alloc_shared((STAGES, TILE, D), dtype)
        grads = T.alloc_shared((STAGES, TILE, D), dtype)
        row_stats = T.alloc_shared((STAGES, 2 * TILE), "float32")
        ds_tiles = T.alloc_shared((2, 2 * TILE, TILE), dtype)
        dq_left = T.alloc_shared((TILE, half), "float32")
        dq_right = T.alloc_shared((TILE, half), "float32")
        kv_full = T.alloc_barrier([32])
        full = T.alloc_barrier([32] * STAGES)
        free = T.alloc_barrier([256] * STAGES)
        dq_full = T.alloc_barrier([128, 128])
        dq_free = T.alloc_barrier([32, 32])
        return SimpleNamespace(
            k=k_tile,
            v=v_tile,
            q=queries,
            do=grads,
            stats=row_stats,
            ds=ds_tiles,
            dq=(dq_left, dq_right),
            kv_full=kv_full,
            full=full,
            free=free,
            dq_full=dq_full,
            dq_free=dq_free,
        )

    @T.macro
    def produce(s, batch, kv_head, head, first, steps, q, k, v, do, stats):
        T.tma_copy(k[batch, first : first + 2 * TILE, kv_head, :], s.k, barrier=s.kv_full[0])
        T.tma_copy(v[batch, first : first + 2 * TILE, kv_head, :], s.v, barrier=s.kv_full[0])
        T.barrier_arrive(s.kv_full[0])
        for step in T.serial(steps):
            slot, query, member = step % STAGES, visited(step) * TILE, head + step % heads
            T.barrier_wait(s.free[slot], (step // STAGES + 1) % 2)
            T.tma_copy(q[batch, query : query + TILE, member, :], s.q[slot, :, :], barrier=s.full[slot])
            T.tma_copy(do[batch, query : query + TILE, member, :], s.do[slot, :, :], barrier=s.full[slot])
            T.tma_copy(stats[batch, member, visited(step), :], s.stats[slot, :], barrier=s.full[slot])
            T.barrier_arrive(s.full[slot])

    @T.macro
    def consume(me, s, batch, kv_head, split, first, steps, dk, dv, partials):
        p = T.alloc_fragment((TILE, TILE), "float32")
        dp = T.alloc_fragment((TILE, TILE), "float32")
        weights = T.alloc_fragment((TILE, TILE), dtype)
        ds = T.alloc_fragment((TILE, TILE), dtype)
        dq_part = T.alloc_fragment((TILE, half), "float32")
        dk_sum = T.alloc_fragment((TILE, D), "float32")
        dv_sum = T.alloc_fragment((TILE, D), "float32")
        row_lse = T.alloc_fragment((TILE,), "float32")
        row_delta = T.alloc_fragment((TILE,), "float32")
        visible = T.alloc_var("int32")
        top, bottom = me * TILE, (me + 1) * TILE
        T.inc_max_nreg(240)
        T.clear(dk_sum)
        T.clear(dv_sum)
        T.barrier_wait(s.kv_full[0], 0)
        for step in T.serial(steps):
            slot = step % STAGES
            T.barrier_wait(s.full[slot], step // STAGES % 2)
            T.wgmma_gemm(s.k[top:bottom, :], s.q[slot, :, :], p, transpose_B=True, clear_accum=True)
            T.wgmma_gemm(s.v[top:bottom, :], s.do[slot, :, :], dp, transpose_B=True, clear_accum=True)
            for i in T.Parallel(TILE):
                row_lse[i] = s.stats[slot, i]
            T.wait_wgmma(1)
            T.warpgroup_fence_operand(p, num_regs=TILE // 2)
            for j, i in T.Parallel(TILE, TILE):
                p[j, i] = T.exp2(p[j, i] * (scale * LOG2_E) - row_lse[i])
            # A padded key scores 0, which may be far above lse. A padded query has do = 0, and so adds nothing.
            visible = (visited(step) * TILE + 1 + Skv - Sq if causal else Skv) - first - top
            if visible < TILE:
                for j, i in T.Parallel(TILE, TILE):
                    p[j, i] = T.if_then_else(j < (visible + i if causal else visible), p[j, i], 0)
            T.copy(p, weights)

            for i in T.Parallel(TILE):
                row_delta[i] = s.stats[slot, TILE + i]
            T.wait_wgmma(0)
            T.warpgroup_fence_operand(dp, num_regs=TILE // 2)
            for j, i in T.Parallel(TILE, TILE):
                ds[j, i] = p[j, i] * (dp[j, i] - row_delta[i])
            T.wgmma_gemm(weights, s.do[slot, :, :], dv_sum)
            stage(ds, s.ds, step % 2, top)
            T.fence_proxy_async()
            T.sync_threads(BOTH_GROUPS, 256)

            T.wgmma_gemm(
                s.ds[step % 2, :, :], s.k[:, me * half : (me + 1) * half], dq_part, transpose_A=True, clear_accum=True
            )
            T.wgmma_gemm(ds, s.q[slot, :, :], dk_sum)
            T.barrier_wait(s.dq_free[me], (step + 1) % 2)
            T.wait_wgmma(1)
            T.warpgroup_fence_operand(dq_part, num_regs=half // 2)
            T.copy(dq_part, s.dq[me])
            T.fence_proxy_async()
            T.barrier_arrive(s.dq_full[me])
            T.wait_wgmma(0)
            T.barrier_arrive(s.free[slot])

        T.warpgroup_fence_operand(dk_sum, num_regs=half)
        T.warpgroup_fence_operand(dv_sum, num_regs=half)
        for j, d in T.Parallel(TILE, D):
            dk_sum[j, d] *= scale
        if splits > 1:
            T.copy(dk_sum, partials[batch, first + top : first + bottom, kv_head, split, 0, :])
            T.copy(dv_sum, partials[batch, first + top : first + bottom, kv_head, split, 1, :])
        else:
            T.sync_threads(BOTH_GROUPS, 256)  # After this the ring is done with, and can stage the stores.
            stage(dk_sum, s.q, me, 0)
            stage(dv_sum, s.do, me, 0)
            T.copy(s.q[me, :, :], dk[batch, first + top : first + bottom, kv_head, :])
            T.copy(s.do[me, :, :], dv[batch, first + top : first + bottom, kv_head, :])

    @T.macro
    def add_up(me, s, batch, head, steps, dq_sums):
        for step in T.serial(steps):
            query, member, column = visited(step) * TILE, head + step % heads, me * half
            T.barrier_wait(s.dq_full[me], step % 2)
            T.atomic_add(dq_sums[batch, member, query : query + TILE, column : column + half], s.dq[me], use_tma=True)
            T.barrier_arrive(s.dq_free[me])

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
        stats: T.Tensor((B, Hq, query_tiles, 2 * TILE), "float32"),  # lse in base 2, then δ.
        dq_sums: T.Tensor((B, Hq, Sq, D), "float32"),
        partials: T.Tensor(partial_shape, "float32"),
    ):
        with T.Kernel(Hq, query_tiles, B, threads=256) as (head, block, batch):
            terms = T.alloc_fragment((TILE, D), "float32")
            sums = T.alloc_fragment((TILE,), "float32")
            first = block * TILE
            for i, d in T.Parallel(TILE, D):
                terms[i, d] = T.cast(o[batch, first + i, head, d], "float32") * T.cast(
                    do[batch, first + i, head, d], "float32"
                )
            for i, d in T.Parallel(TILE, D):
                dq_sums[batch, head, first + i, d] = 0
            for i in T.Parallel(TILE):
                stats[batch, head, block, i] = lse[batch, head, first + i] * LOG2_E
            T.reduce_sum(terms, sums, dim=1)
            T.copy(sums, stats[batch, head, block, TILE:])

        with T.Kernel(T.min(units, together), key_tiles, T.ceildiv(units, together), threads=384) as (x, block, z):
            s = alloc_tiles()
            unit = z * together + x
            batch, kv_head, split = unit // (Hkv * splits), unit // splits % Hkv, unit % splits
            head, first = kv_head * group + split * heads, block * 2 * TILE
            skipped = T.max(first - (Skv - Sq), 0) // TILE if causal else 0  # Tiles of queries that see none of these.
            steps = T.alloc_var("int32", init=T.Select(unit < units, (query_tiles - skipped) * heads, 0))
            thread = T.get_thread_binding()
            if thread < 128:
                consume(0, s, batch, kv_head, split, first, steps, dk, dv, partials)
            elif thread < 256:
                consume(1, s, batch, kv_head, split, first, steps, dk, dv, partials)
            else:
                T.dec_max_nreg(24)
                if thread < 288:
                    produce(s, batch, kv_head, head, first, steps, q, k, v, do, stats)
                elif thread < 320:
                    add_up(0, s, batch, head, steps, dq_sums)
                elif thread < 352:
                    add_up(1, s, batch, head, steps, dq_sums)

        with T.Kernel(Hq, T.ceildiv(Skv if splits > 1 else Sq, TILE), B, threads=256) as (h, t, b):
            for i, d in T.Parallel(TILE, D):
                dq[b, t * TILE + i, h, d] = dq_sums[b, h, t * TILE + i, d] * scale
            if splits > 1 and h % group == 0:
                for i, d in T.Parallel(TILE, D):
                    dk[b, t * TILE + i, h // group, d] = over_splits(partials, b, t * TILE + i, h // group, 0, d)
                    dv[b, t * TILE + i, h // group, d] = over_splits(partials, b, t * TILE + i, h // group, 1, d)

    return attention_bwd
