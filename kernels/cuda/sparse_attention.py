"""Attention over a list of keys for each query, as in DeepSeek-V3.2.

Queries share no keys, but one query's heads share them all. So the heads of one query are the rows of the products. The
listed rows of kv are gathered a tile at a time, for an online softmax, and their first Dv columns serve as values too.
An entry of -1 is loaded as zeros and scores -inf. The sink joins the denominator once, at the end.

The accumulator is too wide for one warpgroup's registers. In `portable`, all warps divide the columns of each product.
`on_hopper` gives each of three warpgroups a role. The first computes the scores, the softmax and the left half of the
output. It passes the weights to the second, for the right half. The third gathers the next tile meanwhile. A block
stays on its multiprocessor for many queries, so that the gathers never stop.
"""

import tilelang.language as T

DYNAMIC = ["Sq", "Skv"]
SPACE = {"processors": [114, 132]}
PASS_CONFIGS = {
    "tl.enable_fast_math": True,
    "tl.disable_warp_specialized": True,
    "tl.disable_shared_memory_reuse": True,
}

TILE = 64
LOG2_E = 1.4426950408889634
NO_PEAK = -1e30  # Below every score, and yet finite, so that a tile of nothing but -1 gives weights of 0 and not NaN.


def build(Sq, Skv, H, D, Dv, K, dtype, scale, target="cuda:sm_90a", target_shared_bytes=232448, processors=132):
    if target == "cuda:sm_90a" and Dv >= 2 * TILE:
        launch = on_hopper(Sq, H, D, Dv, K, dtype, scale, processors)
    else:
        launch = portable(Sq, H, D, Dv, K, dtype, scale, target_shared_bytes)

    @T.prim_func
    def sparse_attention(
        q: T.Tensor((Sq, H, D), dtype),
        kv: T.Tensor((Skv, D), dtype),
        indices: T.Tensor((Sq, K), "int32"),
        sink: T.Tensor((H,), "float32"),
        o: T.Tensor((Sq, H, Dv), dtype),
        lse: T.Tensor((Sq, H), "float32"),
    ):
        launch(q, kv, indices, sink, o, lse)

    return sparse_attention


def normaliser(total, peak, sink, scale):
    return T.if_then_else(total > 0, 1 / (total + T.exp2((sink - peak * scale) * LOG2_E)), 0)


@T.macro
def exponentiate(scores, peak, decay, acc, scale):
    """Turns scores into weights relative to the new peak, and scales down what was summed before."""
    T.copy(peak, decay)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(*peak.shape):
        decay[i] = T.exp2((decay[i] - peak[i]) * (scale * LOG2_E))
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2((scores[i, j] - peak[i]) * (scale * LOG2_E))
    for i, d in T.Parallel(*acc.shape):
        acc[i, d] *= decay[i]


def portable(Sq, H, D, Dv, K, dtype, scale, shared_bytes):
    cols = TILE if shared_bytes >= 2 * (16 + TILE) * D + 4096 else TILE // 2
    rows = TILE if H > 16 and shared_bytes >= 227 * 1024 else 16
    by_columns = T.GemmWarpPolicy.FullCol
    with_two_stages = 2 * ((rows + 2 * cols) * D + rows * cols) + 8192  # Reductions take some too.
    stages = 2 if shared_bytes >= max(227 * 1024, with_two_stages) else 1

    @T.macro
    def gather(kv, indices, query, first, column, tile):
        # TileLang's guard loads zeros for row -1. Past K, it gives entry 0, which is a row that may hold NaN.
        for j, d in T.Parallel(*tile.shape):
            tile[j, d] = T.if_then_else(first + j < K, kv[indices[query, first + j], column + d], 0)

    @T.macro
    def launch(q, kv, indices, sink, o, lse):
        with T.Kernel(Sq * T.ceildiv(H, rows), threads=4 * cols) as block:
            q_front = T.alloc_shared((rows, Dv), dtype)
            front = T.alloc_shared((cols, Dv), dtype)
            if Dv < D:
                q_rest = T.alloc_shared((rows, D - Dv), dtype)
                rest = T.alloc_shared((cols, D - Dv), dtype)
            weights = T.alloc_shared((rows, cols), dtype)
            scores = T.alloc_fragment((rows, cols), "float32")
            acc = T.alloc_fragment((rows, Dv), "float32")
            peak = T.alloc_fragment((rows,), "float32")
            decay = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            tile_total = T.alloc_fragment((rows,), "float32")

            query = block // T.ceildiv(H, rows)
            head = block % T.ceildiv(H, rows) * rows
            T.copy(q[query, head : head + rows, :Dv], q_front)
            if Dv < D:
                T.copy(q[query, head : head + rows, Dv:], q_rest)
            T.clear(acc)
            T.clear(total)
            T.fill(peak, NO_PEAK)

            for step in T.Pipelined(T.ceildiv(K, cols), num_stages=stages):
                gather(kv, indices, query, step * cols, 0, front)
                if Dv < D:
                    gather(kv, indices, query, step * cols, Dv, rest)
                T.gemm(q_front, front, scores, transpose_B=True, clear_accum=True, policy=by_columns)
                if Dv < D:
                    T.gemm(q_rest, rest, scores, transpose_B=True, policy=by_columns)
                for i, j in T.Parallel(rows, cols):
                    listed = step * cols + j < K and indices[query, step * cols + j] >= 0
                    scores[i, j] = T.if_then_else(listed, scores[i, j], -T.infinity("float32"))

                exponentiate(scores, peak, decay, acc, scale)
                T.reduce_sum(scores, tile_total, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * decay[i] + tile_total[i]
                T.copy(scores, weights)
                T.gemm(weights, front, acc, policy=by_columns)

            for i in T.Parallel(rows):
                lse[query, head + i] = peak[i] * scale + T.log(total[i])  # With no entry, this is ln 0 = -inf.
            for i in T.Parallel(rows):
                decay[i] = normaliser(total[i], peak[i], sink[head + i], scale)
            for i, d in T.Parallel(rows, Dv):
                acc[i, d] *= decay[i]
            T.copy(acc, o[query, head : head + rows, :])

    return launch


def on_hopper(Sq, H, D, Dv, K, dtype, scale, processors):
    half, steps, head_tiles = Dv // 2, -(-K // TILE), -(-H // TILE)
    jobs = Sq * head_tiles

    @T.macro
    def place(job):
        """In variables, so that the compiler does not carry these divisions through its proofs about every copy."""
        query = T.alloc_var("int32", init=job // head_tiles)
        head = T.alloc_var("int32", init=job % head_tiles * TILE)
        return query, head

    @T.macro
    def load_queries(q, job, q_tile, q_full):
        query, head = place(job)
        T.tma_copy(q[query, head : head + TILE, :], q_tile, barrier=q_full[0])
        T.barrier_arrive(q_full[0])

    @T.macro
    def store(acc, factor, ring, slot, o, query, head, column):
        """Leaves through the columns of the ring that this warpgroup alone was still reading."""
        for i, d in T.Parallel(TILE, half):
            acc[i, d] *= factor[i]
        T.sync_threads()
        # With as many axes on both sides this is stmatrix. Otherwise it is 4-byte stores, which take seconds to lower.
        T.copy(T.reshape(acc, (1, TILE, half)), ring[slot : slot + 1, :, column : column + half])
        T.copy(ring[slot, :, column : column + half], o[query, head : head + TILE, column : column + half])

    @T.macro
    def launch(q, kv, indices, sink, o, lse):
        with T.Kernel(T.min(jobs, processors), threads=384) as block:
            q_tile = T.alloc_shared((TILE, D), dtype)
            ring = T.alloc_shared((2, TILE, D), dtype)
            bias = T.alloc_shared((2, TILE), "float32")
            passed_weights = T.alloc_shared((TILE, TILE), dtype)
            passed_factors = T.alloc_shared((2, TILE), "float32")  # Each step's decay, and the last one's normaliser.
            scores = T.alloc_fragment((TILE, TILE), "float32")
            weights = T.alloc_fragment((TILE, TILE), dtype)
            left = T.alloc_fragment((TILE, half), "float32")
            right = T.alloc_fragment((TILE, half), "float32")
            peak = T.alloc_fragment((TILE,), "float32")
            decay = T.alloc_fragment((TILE,), "float32")
            total = T.alloc_fragment((TILE,), "float32")
            tile_total = T.alloc_fragment((TILE,), "float32")
            key_bias = T.alloc_fragment((TILE,), "float32")
            entries = T.alloc_local((4,), "int32")
            q_full = T.alloc_barrier([128])
            full = T.alloc_barrier([256, 256])  # A gathering thread arrives for its copies, and again for the bias.
            free = T.alloc_barrier([256, 256])
            passed = T.alloc_barrier([128])
            taken = T.alloc_barrier([128])

            laps = T.alloc_var("int32", init=T.truncdiv(jobs + processors - 1 - block, processors))
            thread = T.get_thread_binding()
            if thread < 128:
                T.inc_max_nreg(240)
                load_queries(q, block, q_tile, q_full)
                for lap in T.serial(laps):
                    job = lap * processors + block
                    query, head = place(job)
                    T.clear(left)
                    T.clear(total)
                    T.fill(peak, NO_PEAK)
                    T.barrier_wait(q_full[0], lap % 2)
                    for step in T.serial(steps):
                        count = lap * steps + step
                        T.barrier_wait(full[count % 2], count // 2 % 2)
                        T.fence_proxy_async()
                        T.wgmma_gemm(q_tile, ring[count % 2, :, :], scores, transpose_B=True, clear_accum=True)
                        for j in T.Parallel(TILE):
                            key_bias[j] = bias[count % 2, j]
                        T.barrier_wait(taken[0], (count + 1) % 2)
                        T.wait_wgmma(0)
                        T.warpgroup_fence_operand(scores, num_regs=TILE // 2)
                        if step == steps - 1 and lap + 1 < laps:
                            T.sync_threads()
                            load_queries(q, job + processors, q_tile, q_full)
                        for i, j in T.Parallel(TILE, TILE):
                            scores[i, j] += key_bias[j]
                        exponentiate(scores, peak, decay, left, scale)
                        T.copy(scores, weights)
                        T.wgmma_gemm(weights, ring[count % 2, :, :half], left)
                        T.copy(weights, passed_weights)
                        for i in T.Parallel(TILE):
                            passed_factors[0, i] = decay[i]
                        T.reduce_sum(scores, tile_total, dim=1)
                        for i in T.Parallel(TILE):
                            total[i] = total[i] * decay[i] + tile_total[i]
                        if step == steps - 1:
                            for i in T.Parallel(TILE):
                                tile_total[i] = normaliser(total[i], peak[i], sink[head + i], scale)
                            for i in T.Parallel(TILE):
                                passed_factors[1, i] = tile_total[i]
                        T.fence_proxy_async()
                        T.barrier_arrive(passed[0])
                        T.wait_wgmma(0)
                        T.warpgroup_fence_operand(left, num_regs=half // 2)
                        if step < steps - 1:
                            T.barrier_arrive(free[count % 2])
                    last = ((lap + 1) * steps - 1) % 2
                    store(left, tile_total, ring, last, o, query, head, 0)
                    T.barrier_arrive(free[last])
                    for i in T.Parallel(TILE):
                        lse[query, head + i] = peak[i] * scale + T.log(total[i])
            elif thread < 256:
                T.inc_max_nreg(192)
                factor = T.alloc_fragment((TILE,), "float32")
                for lap in T.serial(laps):
                    job = lap * processors + block
                    query, head = place(job)
                    T.clear(right)
                    for step in T.serial(steps):
                        count = lap * steps + step
                        T.barrier_wait(passed[0], count % 2)
                        for i in T.Parallel(TILE):
                            factor[i] = passed_factors[0, i]
                        for i, d in T.Parallel(TILE, half):
                            right[i, d] *= factor[i]
                        T.gemm(passed_weights, ring[count % 2, :, half:Dv], right)
                        if step < steps - 1:
                            T.barrier_arrive(taken[0])
                            T.barrier_arrive(free[count % 2])
                    last = ((lap + 1) * steps - 1) % 2
                    for i in T.Parallel(TILE):
                        factor[i] = passed_factors[1, i]
                    T.barrier_arrive(taken[0])
                    store(right, factor, ring, last, o, query, head, half)
                    T.barrier_arrive(free[last])
            else:
                T.dec_max_nreg(72)
                row, column = (thread - 256) // 8, thread % 8 * 8
                for count in T.serial(laps * steps):
                    query, first = (count // steps * processors + block) // head_tiles, count % steps * TILE
                    for r in T.unroll(4):
                        entries[r] = T.if_then_else(first + r * 16 + row < K, indices[query, first + r * 16 + row], -1)
                    T.barrier_wait(free[count % 2], (count // 2 + 1) % 2)
                    for r in T.unroll(4):
                        for piece in T.unroll(D // 64):
                            T.ptx_cp_async(
                                T.access_ptr(ring[count % 2, r * 16 + row, piece * 64 + column], "w", 8),
                                T.access_ptr(kv[T.max(entries[r], 0), piece * 64 + column], "r", 8),
                                8,
                                entries[r] >= 0,
                            )
                    T.cp_async_barrier_noinc(full[count % 2])
                    if column == 0:
                        for r in T.unroll(4):
                            bias[count % 2, r * 16 + row] = T.if_then_else(entries[r] >= 0, 0, -T.infinity("float32"))
                    T.barrier_arrive(full[count % 2])

    return launch
