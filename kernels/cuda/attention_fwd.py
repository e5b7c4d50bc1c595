"""Grouped-query attention in one pass over the keys, after FlashAttention (arXiv:2205.14135).

A tile of queries of one head has keys and values streamed past it, `cols` at a time. For each query it keeps the
highest score so far, and the sum of weights and the weighted values relative to that peak. When the peak rises both are
scaled down, so the full matrix of scores never exists. `portable` is just that, with a block for each tile.

`on_hopper` follows FlashAttention-3 (arXiv:2407.08608). One block stays on each multiprocessor and works through many
tiles, so that one tile's loads hide behind the end of the last. A warp loads, and two warpgroups take 64 queries each.
Each computes one step's softmax while the tensor cores multiply the step before by its values.
"""

from math import log2
from types import SimpleNamespace

import tilelang.language as T

DYNAMIC = ["B", "Sq", "Skv"]
SPACE = {"cols": [64, 128]}
PASS_CONFIGS = {"tl.enable_fast_math": True, "tl.disable_shared_memory_reuse": True}

LOG2_E = 1.4426950408889634
ROWS = 64  # For each warpgroup on Hopper.
STAGES = 2
L2_BYTES = 2**25  # The keys and values that may be in use at once.


def build(
    B, Sq, Skv, Hq, Hkv, D, dtype, causal, target="cuda:sm_90a", target_shared_bytes=232448, cols=128, processors=132
):
    if target == "cuda:sm_90a":
        launch = on_hopper(B, Sq, Skv, Hq, Hkv, D, dtype, causal, cols, processors)
    else:
        launch = portable(B, Sq, Skv, Hq, Hkv, D, dtype, causal, cols, target_shared_bytes)

    @T.prim_func
    def attention_fwd(
        q: T.Tensor((B, Sq, Hq, D), dtype),
        k: T.Tensor((B, Skv, Hkv, D), dtype),
        v: T.Tensor((B, Skv, Hkv, D), dtype),
        o: T.Tensor((B, Sq, Hq, D), dtype),
        lse: T.Tensor((B, Hq, Sq), "float32"),
    ):
        launch(q, k, v, o, lse)

    return attention_fwd


def portable(B, Sq, Skv, Hq, Hkv, D, dtype, causal, cols, shared_bytes):
    rows_that_fit = (shared_bytes - 1024) // (D * 2)
    rows = 64 if rows_that_fit < 256 or D > 128 else 128
    while rows + 2 * cols > rows_that_fit:
        cols //= 2
    scale = D**-0.5
    whole_rows = T.GemmWarpPolicy.FullRow  # A warp holds whole rows of scores, so they can feed the second product.

    @T.macro
    def launch(q, k, v, o, lse):
        with T.Kernel(Hq, T.ceildiv(Sq, rows), B, threads=2 * rows) as (head, block, batch):
            q_tile = T.alloc_shared((rows, D), dtype)
            k_tile = T.alloc_shared((cols, D), dtype)
            v_tile = T.alloc_shared((cols, D), dtype)
            s = alloc_softmax(rows, cols, D, dtype)

            # The last queries see the most keys. They go first, so that the launch ends on short blocks.
            first = (T.ceildiv(Sq, rows) - 1 - block) * rows
            kv_head = head // (Hq // Hkv)
            seen_by_all = first + 1 + Skv - Sq if causal else Skv
            seen_by_any = T.min(first + rows + Skv - Sq, Skv) if causal else Skv

            T.copy(q[batch, first : first + rows, head, :], q_tile)
            reset(s)
            for step in T.Pipelined(T.ceildiv(seen_by_any, cols), num_stages=1):
                T.copy(k[batch, step * cols : (step + 1) * cols, kv_head, :], k_tile)
                T.gemm(q_tile, k_tile, s.scores, transpose_B=True, clear_accum=True, policy=whole_rows)
                exponentiate(s, seen_by_all - step * cols, causal, scale)
                rescale(s)
                T.copy(v[batch, step * cols : (step + 1) * cols, kv_head, :], v_tile)
                T.gemm(s.weights, v_tile, s.acc, policy=whole_rows)

            normalise(s, scale, lse, batch, head, first)
            T.copy(s.acc, q_tile)  # The queries are done with, and a store from shared memory is coalesced.
            T.copy(q_tile, o[batch, first : first + rows, head, :])

    return launch


def on_hopper(B, Sq, Skv, Hq, Hkv, D, dtype, causal, cols, processors):
    cols = min(cols, 80) if D > 128 else cols
    roomy = D <= 128  # Otherwise the output leaves through the queries' tile, and the next queries wait for it.
    scale, group, rows = D**-0.5, Hq // Hkv, 2 * ROWS
    per_head = T.ceildiv(Sq, rows)
    tiles = B * Hq * per_head

    def laps_of(block):
        """Keep it in a variable, or every proof about a loop's body has to reason about this product of sizes."""
        return sum(T.truncdiv(tiles + place, 2 * processors) for place in (block, 2 * processors - 1 - block))

    @T.macro
    def locate(block, lap):
        """Heads go in sections whose keys and values fit in L2. Their tiles get lighter and heavier by turns."""
        tile = T.alloc_var("int32", init=tile_of(block, lap, processors))
        width = T.alloc_var("int32", init=T.min((T.truncdiv(L2_BYTES // (4 * D), Skv) + 1) * group, B * Hq))
        head = T.alloc_var("int32", init=T.truncdiv(tile, per_head * width) * width)
        rising = T.alloc_var("int32", init=T.truncdiv(B * Hq - 1 - head, width) % 2)
        tile -= head * per_head
        width = T.min(width, B * Hq - head)
        head += T.truncmod(tile, width)
        tile = T.truncdiv(tile, width)
        first = T.alloc_var("int32", init=T.Select(rising == 1, tile, per_head - 1 - tile) * rows)
        seen = first + 1 + Skv - Sq if causal else Skv
        return head // Hq, head % Hq, first, seen, T.ceildiv(T.min(seen + rows - 1, Skv), cols)

    @T.macro
    def produce(block, shared, q, k, v):
        n = T.alloc_var("int32", init=0)
        laps = T.alloc_var("int32", init=laps_of(block))
        for lap in T.serial(laps):
            batch, head, first, _, steps = locate(block, lap)
            fill(shared.keys, n, k[batch, :cols, head // group, :])
            T.barrier_wait(shared.q_free[0], (lap + 1) % 2)
            T.tma_copy(q[batch, first : first + ROWS, head, :], shared.q_tiles[0], barrier=shared.q_full[0])
            T.tma_copy(q[batch, first + ROWS : first + rows, head, :], shared.q_tiles[1], barrier=shared.q_full[0])
            T.barrier_arrive(shared.q_full[0])
            for step in T.serial(steps):  # Keys are needed one tile ahead of values.
                key = step * cols
                if step + 1 < steps:
                    fill(shared.keys, n + 1, k[batch, key + cols : key + 2 * cols, head // group, :])
                fill(shared.values, n, v[batch, key : key + cols, head // group, :])
                n += 1

    @T.macro
    def consume(me, block, shared, q_tile, o_tile, o, lse):
        s = alloc_softmax(ROWS, cols, D, dtype)
        n = T.alloc_var("int32", init=0)
        T.inc_max_nreg(240)
        laps = T.alloc_var("int32", init=laps_of(block))
        for lap in T.serial(laps):
            batch, head, first, seen, steps = locate(block, lap)
            reset(s)
            T.barrier_wait(shared.q_full[0], lap % 2)
            attend(s, q_tile, shared.keys, shared.values, n, steps, seen + me * ROWS if causal else seen, causal, scale)
            n += steps
            if roomy:
                T.barrier_arrive(shared.q_free[0])
            wait_for(shared.values, n - 1)
            T.gemm(s.weights, shared.values.tiles[(n - 1) % STAGES, :, :], s.acc)
            release(shared.values, n - 1)

            top = first + me * ROWS
            normalise(s, scale, lse, batch, head, top)
            if roomy:
                T.tma_store_wait(0)
                T.sync_threads()
            T.copy(s.acc, o_tile)
            T.fence_proxy_async()
            T.sync_threads()
            T.tma_copy(o_tile, o[batch, top : top + ROWS, head, :])
            if not roomy:
                T.tma_store_wait(0)
                T.barrier_arrive(shared.q_free[0])
        T.tma_store_wait(0)

    @T.macro
    def launch(q, k, v, o, lse):
        with T.Kernel(T.min(tiles, processors), threads=384) as block:
            q_upper = T.alloc_shared((ROWS, D), dtype)
            q_lower = T.alloc_shared((ROWS, D), dtype)
            q_full = T.alloc_barrier([32])
            q_free = T.alloc_barrier([256])
            keys, values = alloc_ring(cols, D, dtype), alloc_ring(cols, D, dtype)
            shared = SimpleNamespace(q_tiles=(q_upper, q_lower), q_full=q_full, q_free=q_free, keys=keys, values=values)
            o_upper = T.alloc_shared((ROWS, D), dtype) if roomy else q_upper
            o_lower = T.alloc_shared((ROWS, D), dtype) if roomy else q_lower
            thread = T.get_thread_binding()
            if thread < 128:
                consume(0, block, shared, q_upper, o_upper, o, lse)
            elif thread < 256:
                consume(1, block, shared, q_lower, o_lower, o, lse)
            else:
                T.dec_max_nreg(24)
                if thread < 288:
                    produce(block, shared, q, k, v)

    return launch


@T.macro
def alloc_ring(cols, D, dtype):
    """Tiles that one warp fills and two warpgroups read. The nth tile to pass through takes slot n % STAGES."""
    tiles = T.alloc_shared((STAGES, cols, D), dtype)
    full = T.alloc_barrier([32] * STAGES)
    free = T.alloc_barrier([256] * STAGES)
    return SimpleNamespace(tiles=tiles, full=full, free=free)


@T.macro
def fill(ring, n, source):
    T.barrier_wait(ring.free[n % STAGES], (n // STAGES + 1) % 2)
    T.tma_copy(source, ring.tiles[n % STAGES, :, :], barrier=ring.full[n % STAGES])
    T.barrier_arrive(ring.full[n % STAGES])


@T.macro
def wait_for(ring, n):
    T.barrier_wait(ring.full[n % STAGES], n // STAGES % 2)


@T.macro
def release(ring, n):
    T.barrier_arrive(ring.free[n % STAGES])


@T.macro
def alloc_softmax(rows, cols, D, dtype):
    scores = T.alloc_fragment((rows, cols), "float32")
    weights = T.alloc_fragment((rows, cols), dtype)
    acc = T.alloc_fragment((rows, D), "float32")
    peak = T.alloc_fragment((rows,), "float32")
    decay = T.alloc_fragment((rows,), "float32")
    total = T.alloc_fragment((rows,), "float32")
    added = T.alloc_fragment((rows,), "float32")
    return SimpleNamespace(scores=scores, weights=weights, acc=acc, peak=peak, decay=decay, total=total, added=added)


@T.macro
def reset(s):
    T.clear(s.acc)
    T.clear(s.total)
    T.fill(s.peak, -T.infinity("float32"))  # Every query sees key 0, so the first step makes it finite.


def weight(score, peak, slope):
    """2 to the (score - peak)·slope, with one fused multiply-add for each score.

    That rounds peak·slope, by no more than the scores were rounded. Past 2²⁴ it could still overflow exp2, so there the
    slope is the nearest power of two, whose products are exact. Scores so large no longer tell the two slopes apart.
    """
    slope = T.Select(T.abs(peak) < 2**24 / slope, slope, 2.0 ** round(log2(slope)))
    return T.exp2(score * slope - peak * slope)


@T.macro
def exponentiate(s, visible, causal, scale):
    """Turns scores into weights relative to the new peak. The first query sees `visible` keys of this tile."""
    rows, cols = s.scores.shape
    if visible < cols:  # Only tiles on the diagonal or at the end need a mask.
        for i, j in T.Parallel(rows, cols):
            seen = j < (visible + i if causal else visible)
            s.scores[i, j] = T.if_then_else(seen, s.scores[i, j], -T.infinity("float32"))
    T.copy(s.peak, s.decay)
    T.reduce_max(s.scores, s.peak, dim=1, clear=False)
    for i in T.Parallel(rows):
        s.decay[i] = T.exp2((s.decay[i] - s.peak[i]) * (scale * LOG2_E))
    for i, j in T.Parallel(rows, cols):
        s.scores[i, j] = weight(s.scores[i, j], s.peak[i], scale * LOG2_E)
    T.reduce_sum(s.scores, s.added, dim=1)
    for i in T.Parallel(rows):
        s.total[i] = s.total[i] * s.decay[i] + s.added[i]


@T.macro
def rescale(s):
    T.copy(s.scores, s.weights)
    for i, d in T.Parallel(*s.acc.shape):
        s.acc[i, d] *= s.decay[i]


@T.macro
def normalise(s, scale, lse, batch, head, first):
    # A loop of its own for lse would read only fragments that threads share, and take seconds to find a layout.
    for i, d in T.Parallel(*s.acc.shape):
        s.acc[i, d] *= 1 / s.total[i]
        if d == 0:
            lse[batch, head, first + i] = s.peak[i] * scale + T.log(s.total[i])


@T.macro
def attend(s, q_tile, keys, values, n, steps, visible, causal, scale):
    """One warpgroup's pass over tiles n to n + steps of the rings, all but its last product."""
    cols, D = int(s.scores.shape[1]), int(s.acc.shape[1])
    wait_for(keys, n)
    T.gemm(q_tile, keys.tiles[n % STAGES, :, :], s.scores, transpose_B=True, clear_accum=True)
    release(keys, n)
    exponentiate(s, visible, causal, scale)
    T.copy(s.scores, s.weights)
    for step in T.serial(steps - 1):
        now = n + step
        wait_for(keys, now + 1)
        T.wgmma_gemm(q_tile, keys.tiles[(now + 1) % STAGES, :, :], s.scores, transpose_B=True, clear_accum=True)
        wait_for(values, now)
        T.wgmma_gemm(s.weights, values.tiles[now % STAGES, :, :], s.acc)
        T.wait_wgmma(1)
        T.warpgroup_fence_operand(s.scores, num_regs=cols // 2)
        release(keys, now + 1)
        exponentiate(s, visible - (step + 1) * cols, causal, scale)
        T.warpgroup_fence_operand(s.scores, num_regs=cols // 2)
        wait_for(values, now)  # Passes at once. Without its branch, ptxas moves the next wait above the softmax.
        T.wait_wgmma(0)
        T.warpgroup_fence_operand(s.acc, num_regs=D // 2)
        release(values, now)
        rescale(s)


def tile_of(block, lap, processors):
    """Tiles are dealt out back and forth, so that a block that had a heavier one next gets a lighter one."""
    return lap * processors + T.Select(lap % 2 == 0, block, processors - 1 - block)
