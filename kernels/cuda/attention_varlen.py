"""FlashAttention (arXiv:2205.14135) over packed sequences.

A tile of queries of one head has its sequence's keys streamed past it, and keeps each query's highest score and its
sums relative to that peak. A tile that overhangs its sequence holds the next one's tokens, not zeros, and no guard of
TileLang's notices. So the scores are masked, and the stores cut short, by the sequence's own lengths.

`portable` sizes its grid for the longest sequence, and blocks that lie past the end of their own do nothing.

`on_hopper` follows FlashAttention-3 (arXiv:2407.08608), and has no idle blocks. One stays on each multiprocessor, walks
the offsets, and takes its share of the tiles that exist. A warp loads, and two warpgroups take 64 queries each. Each
computes one step's softmax while the tensor cores multiply the step before by its values.
"""

from math import log2
from types import SimpleNamespace

import tilelang.language as T

DYNAMIC = ["Tq", "Tkv"]
SPACE = {"cols": [64, 128]}
PASS_CONFIGS = {"tl.enable_fast_math": True, "tl.disable_shared_memory_reuse": True}

LOG2_E = 1.4426950408889634
ROWS = 64  # For each warpgroup on Hopper.
STAGES = 2


def build(
    Tq,
    Tkv,
    Hq,
    Hkv,
    D,
    dtype,
    causal,
    max_q,
    target="cuda:sm_90a",
    target_shared_bytes=232448,
    cols=128,
    processors=132,
):
    offsets = T.dynamic("offsets")  # B + 1. A size is read from a tensor only where it stands alone.
    if target == "cuda:sm_90a":
        launch = on_hopper(offsets - 1, Tq, Hq, Hkv, D, dtype, causal, cols, processors)
    else:
        launch = portable(offsets - 1, T.min(Tq, max_q), Hq, Hkv, D, dtype, causal, cols, target_shared_bytes)

    @T.prim_func
    def attention_varlen(
        q: T.Tensor((Tq, Hq, D), dtype),
        k: T.Tensor((Tkv, Hkv, D), dtype),
        v: T.Tensor((Tkv, Hkv, D), dtype),
        cu_q: T.Tensor((offsets,), "int32"),
        cu_kv: T.Tensor((offsets,), "int32"),
        o: T.Tensor((Tq, Hq, D), dtype),
        lse: T.Tensor((Hq, Tq), "float32"),
    ):
        launch(q, k, v, cu_q, cu_kv, o, lse)

    return attention_varlen


def portable(sequences, longest, Hq, Hkv, D, dtype, causal, cols, shared_bytes):
    rows_that_fit = (shared_bytes - 1024) // (D * 2)
    rows = 64 if rows_that_fit < 256 or D > 128 else 128
    while rows + 2 * cols > rows_that_fit:
        cols //= 2
    scale = D**-0.5
    whole_rows = T.GemmWarpPolicy.FullRow  # A warp holds whole rows of scores, so they can feed the second product.

    @T.macro
    def launch(q, k, v, cu_q, cu_kv, o, lse):
        with T.Kernel(Hq, T.ceildiv(longest, rows), sequences, threads=2 * rows) as (head, block, batch):
            q_tile = T.alloc_shared((rows, D), dtype)
            k_tile = T.alloc_shared((cols, D), dtype)
            v_tile = T.alloc_shared((cols, D), dtype)
            s = alloc_softmax(rows, cols, D, dtype)

            kv_head = head // (Hq // Hkv)
            first = cu_q[batch] + block * rows
            queries_left = cu_q[batch + 1] - first
            first_key = cu_kv[batch]
            keys = cu_kv[batch + 1] - first_key
            seen_by_all = keys - queries_left + 1 if causal else keys
            seen_by_any = T.min(seen_by_all + rows - 1, keys)

            if queries_left > 0:
                T.copy(q[first : first + rows, head, :], q_tile)
                reset(s)
                for step in T.Pipelined(T.ceildiv(seen_by_any, cols), num_stages=1):
                    T.copy(k[first_key + step * cols : first_key + (step + 1) * cols, kv_head, :], k_tile)
                    T.gemm(q_tile, k_tile, s.scores, transpose_B=True, clear_accum=True, policy=whole_rows)
                    exponentiate(s, seen_by_all - step * cols, causal, scale)
                    rescale(s)
                    T.copy(v[first_key + step * cols : first_key + (step + 1) * cols, kv_head, :], v_tile)
                    T.gemm(s.weights, v_tile, s.acc, policy=whole_rows)

                normalise(s, scale, lse, head, first, queries_left)
                for i, d in T.Parallel(rows, D):
                    if i < queries_left:
                        o[first + i, head, d] = s.acc[i, d]

    return launch


def on_hopper(sequences, Tq, Hq, Hkv, D, dtype, causal, cols, processors):
    cols = min(cols, 80) if D > 128 else cols
    roomy = D <= 128  # Otherwise the output leaves through the queries' tile, and the next queries wait for it.
    scale, group, rows = D**-0.5, Hq // Hkv, 2 * ROWS

    @T.macro
    def locate(cu_q, cu_kv, batch, tile, dealt):
        """`dealt` counts the tiles up to this sequence's last. Its last queries see the most keys, and go first."""
        first = T.alloc_var("int32", init=cu_q[batch] + (dealt - 1 - tile) // Hq * rows)
        queries_left = T.alloc_var("int32", init=cu_q[batch + 1] - first)
        first_key = T.alloc_var("int32", init=cu_kv[batch])
        length = T.alloc_var("int32", init=cu_kv[batch + 1] - first_key)
        seen = length - queries_left + 1 if causal else length
        return tile % Hq, first, queries_left, first_key, seen, T.ceildiv(T.min(seen + rows - 1, length), cols)

    @T.macro
    def produce(block, shared, q, k, v, cu_q, cu_kv):
        n = T.alloc_var("int32", init=0)
        lap = T.alloc_var("int32", init=0)
        dealt = T.alloc_var("int32", init=0)
        for batch in T.serial(sequences):
            dealt += T.ceildiv(cu_q[batch + 1] - cu_q[batch], rows) * Hq
            while tile_of(block, lap, processors) < dealt:
                tile = tile_of(block, lap, processors)
                head, first, _, first_key, _, steps = locate(cu_q, cu_kv, batch, tile, dealt)
                fill(shared.keys, n, k[first_key : first_key + cols, head // group, :])
                T.barrier_wait(shared.q_free[0], (lap + 1) % 2)
                T.tma_copy(q[first : first + ROWS, head, :], shared.q_tiles[0], barrier=shared.q_full[0])
                T.tma_copy(q[first + ROWS : first + rows, head, :], shared.q_tiles[1], barrier=shared.q_full[0])
                T.barrier_arrive(shared.q_full[0])
                for step in T.serial(steps):  # Keys are needed one tile ahead of values.
                    key = first_key + step * cols
                    if step + 1 < steps:
                        fill(shared.keys, n + 1, k[key + cols : key + 2 * cols, head // group, :])
                    fill(shared.values, n, v[key : key + cols, head // group, :])
                    n += 1
                lap += 1

    @T.macro
    def consume(me, block, shared, q_tile, o_tile, cu_q, cu_kv, o, lse):
        s = alloc_softmax(ROWS, cols, D, dtype)
        T.inc_max_nreg(240)
        n = T.alloc_var("int32", init=0)
        lap = T.alloc_var("int32", init=0)
        dealt = T.alloc_var("int32", init=0)
        for batch in T.serial(sequences):
            dealt += T.ceildiv(cu_q[batch + 1] - cu_q[batch], rows) * Hq
            while tile_of(block, lap, processors) < dealt:
                tile = tile_of(block, lap, processors)
                head, first, queries_left, _, seen, steps = locate(cu_q, cu_kv, batch, tile, dealt)
                reset(s)
                T.barrier_wait(shared.q_full[0], lap % 2)
                attend(
                    s, q_tile, shared.keys, shared.values, n, steps, seen + me * ROWS if causal else seen, causal, scale
                )
                n += steps
                if roomy:
                    T.barrier_arrive(shared.q_free[0])
                wait_for(shared.values, n - 1)
                T.gemm(s.weights, shared.values.tiles[(n - 1) % STAGES, :, :], s.acc)
                release(shared.values, n - 1)

                top = first + me * ROWS
                mine = queries_left - me * ROWS
                normalise(s, scale, lse, head, top, mine)
                if roomy:
                    T.tma_store_wait(0)
                    T.sync_threads()
                T.copy(s.acc, o_tile)
                T.fence_proxy_async()
                T.sync_threads()
                if mine >= ROWS:
                    T.tma_copy(o_tile, o[top : top + ROWS, head, :])
                else:
                    for i, d in T.Parallel(ROWS, D):
                        if i < mine:
                            o[top + i, head, d] = o_tile[i, d]
                if not roomy:
                    T.tma_store_wait(0)
                    T.barrier_arrive(shared.q_free[0])
                lap += 1
        T.tma_store_wait(0)

    @T.macro
    def launch(q, k, v, cu_q, cu_kv, o, lse):
        with T.Kernel(T.min((Tq // rows + sequences) * Hq, processors), threads=384) as block:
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
                consume(0, block, shared, q_upper, o_upper, cu_q, cu_kv, o, lse)
            elif thread < 256:
                consume(1, block, shared, q_lower, o_lower, cu_q, cu_kv, o, lse)
            else:
                T.dec_max_nreg(24)
                if thread < 288:
                    produce(block, shared, q, k, v, cu_q, cu_kv)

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
def normalise(s, scale, lse, head, first, queries):
    # A loop of its own for lse would read only fragments that threads share, and take seconds to find a layout.
    for i, d in T.Parallel(*s.acc.shape):
        s.acc[i, d] *= 1 / s.total[i]
        if d == 0 and i < queries:
            lse[head, first + i] = s.peak[i] * scale + T.log(s.total[i])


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
