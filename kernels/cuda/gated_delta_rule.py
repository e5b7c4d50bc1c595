"""The gated delta rule: in chunks on tensor cores, or token by token for decoding.

Each token's update depends on those before it, so a chunk's updates U solve a triangular system,
(I + A)·U = beta∘(V - exp(G)∘K·S). A does not involve the state S. So a first launch inverts I + A for all chunks at
once, and computes their decayed scores too. The second walks the chunks in order, with nothing left but products. The
columns of S never mix, so each block owns `cols` of them and keeps them in float32 registers throughout.

The inverse grows by doubling. If X inverts the diagonal blocks of one size, then the blocks of -X·A·X that join them in
pairs complete the inverses of twice that size. Unlike a series in powers of A, this stays accurate when the keys are
nearly parallel.

The walk is a chain, so its time is that of one step's dependent products. `walk_on_hopper` keeps S transposed, which
makes each result the left operand of the next product, straight from registers. Another warpgroup computes the output.
"""

import tilelang.language as tl
from tilelang.layout import make_swizzled_layout

DYNAMIC = ["B", "T"]
SPACE = {"cols": [32, 64], "stages": [2, 3]}
SCHEDULES = [({"T": {"max": 4}}, {"by_token": True})]
PASS_CONFIGS = {"tl.enable_fast_math": True, "tl.disable_warp_specialized": True}

DOUBLINGS = 6
CHUNK = 2**DOUBLINGS
# Where a chunk's factors start: each token's beta, its decay since the chunk began, and its decay until the chunk ends.
BETA, SINCE, UNTIL = 0, CHUNK, 2 * CHUNK
WHOLE_ROWS = tl.GemmWarpPolicy.FullRow


def build(
    B,
    T,
    H,
    Hv,
    Dk,
    Dv,
    dtype,
    scale,
    target="cuda:sm_90a",
    target_shared_bytes=232448,
    by_token=False,
    cols=32,
    stages=3,
):
    group, chunks = Hv // H, tl.ceildiv(T, CHUNK)
    cols = cols if target_shared_bytes > 2**16 else 16
    room = (target_shared_bytes - 2048) // 2 - (Dk + 3 * CHUNK) * cols  # In 16-bit elements.
    stages = min(stages, room // (CHUNK * (2 * Dk + 2 * CHUNK + cols)))
    if by_token or stages == 0:
        return token_by_token(B, T, H, Hv, Dk, Dv, dtype, scale, cols)
    if target == "cuda:sm_90a" and Dk <= 128:  # A wider state and its rounded copy do not fit the registers.
        walk = walk_on_hopper(B, Hv, Dk, Dv, dtype, scale, group, chunks, stages)
    else:
        walk = walk_anywhere(B, Hv, Dk, Dv, dtype, scale, group, chunks, min(stages, 2), cols)

    @tl.prim_func
    def gated_delta_rule(
        q: tl.Tensor((B, T, H, Dk), dtype),
        k: tl.Tensor((B, T, H, Dk), dtype),
        v: tl.Tensor((B, T, Hv, Dv), dtype),
        g: tl.Tensor((B, T, Hv), "float32"),
        beta: tl.Tensor((B, T, Hv), dtype),
        state: tl.Tensor((B, Hv, Dk, Dv), "float32"),
        o: tl.Tensor((B, T, Hv, Dv), dtype),
        state_out: tl.Tensor((B, Hv, Dk, Dv), "float32"),
        factors: tl.Tensor((B, Hv, chunks, 3 * CHUNK), "float32"),
        inverses: tl.Tensor((B, Hv, T, CHUNK), dtype),
        scores: tl.Tensor((B, Hv, T, CHUNK), dtype),
    ):
        with tl.Kernel(Hv, chunks, B, threads=128) as (head, block, batch):
            queries = tl.alloc_shared((CHUNK, Dk), dtype)
            keys = tl.alloc_shared((CHUNK, Dk), dtype)
            gates = tl.alloc_shared((CHUNK,), "float32")
            betas = tl.alloc_shared((CHUNK,), "float32")
            inverse = tl.alloc_shared((CHUNK, CHUNK), dtype)
            decayed = tl.alloc_shared((CHUNK, CHUNK), dtype)
            qk = tl.alloc_fragment((CHUNK, CHUNK), "float32")
            kk = tl.alloc_fragment((CHUNK, CHUNK), "float32")
            first = block * CHUNK

            # Past the last token come zeros: keys that write nothing, and gates that keep everything.
            tl.copy(q[batch, first : first + CHUNK, head // group, :], queries)
            tl.copy(k[batch, first : first + CHUNK, head // group, :], keys)
            for i in tl.Parallel(CHUNK):
                gates[i] = g[batch, first + i, head]
                betas[i] = beta[batch, first + i, head]
            tl.cumsum(gates, dim=0)
            for i in tl.Parallel(CHUNK):
                factors[batch, head, block, BETA + i] = betas[i]
                factors[batch, head, block, SINCE + i] = tl.exp(gates[i])
                factors[batch, head, block, UNTIL + i] = tl.exp(gates[CHUNK - 1] - gates[i])

            tl.gemm(queries, keys, qk, transpose_B=True, clear_accum=True, policy=WHOLE_ROWS)
            tl.gemm(keys, keys, kk, transpose_B=True, clear_accum=True, policy=WHOLE_ROWS)
            for i, j in tl.Parallel(CHUNK, CHUNK):
                # The exp of a difference: each gate's own exp can underflow.
                decay = tl.exp(gates[i] - gates[j])
                qk[i, j] = tl.if_then_else(j <= i, qk[i, j] * decay, 0)
                kk[i, j] = tl.if_then_else(j < i, kk[i, j] * decay * betas[i], 0)
            tl.copy(qk, decayed)
            tl.copy(decayed, scores[batch, head, first, 0])
            invert(kk, inverse, dtype)
            tl.copy(inverse, inverses[batch, head, first, 0])

        walk(q, k, v, state, o, state_out, factors, inverses, scores)

    return gated_delta_rule


@tl.macro
def invert(a, inverse, dtype):
    """inverse = (I + a)⁻¹, where `a` is zero on and above the diagonal. It is used up."""
    links = tl.alloc_shared((CHUNK, CHUNK), dtype)
    known = tl.alloc_fragment((CHUNK, CHUNK), dtype)
    linked = tl.alloc_fragment((CHUNK, CHUNK), dtype)
    product = tl.alloc_fragment((CHUNK, CHUNK), "float32")

    tl.copy(a, links)
    for i, j in tl.Parallel(CHUNK, CHUNK):
        a[i, j] = tl.if_then_else(i ^ j == 1, -a[i, j], tl.cast(i == j, "float32"))
    for level in tl.unroll(1, DOUBLINGS):
        tl.copy(a, known)
        tl.copy(known, inverse)
        tl.gemm(known, links, product, clear_accum=True, policy=WHOLE_ROWS)
        tl.copy(product, linked)
        tl.gemm(linked, inverse, product, clear_accum=True, policy=WHOLE_ROWS)
        for i, j in tl.Parallel(CHUNK, CHUNK):
            a[i, j] = tl.if_then_else((i ^ j) >> level == 1, -product[i, j], a[i, j])
    tl.copy(a, inverse)


def walk_anywhere(B, Hv, Dk, Dv, dtype, scale, group, chunks, stages, cols):
    @tl.macro
    def walk(q, k, v, state, o, state_out, factors, inverses, scores):
        with tl.Kernel(Dv // cols, Hv, B, threads=128) as (part, head, batch):
            q_tile = tl.alloc_shared((CHUNK, Dk), dtype)
            k_tile = tl.alloc_shared((CHUNK, Dk), dtype)
            v_tile = tl.alloc_shared((CHUNK, cols), dtype)
            inverse_tile = tl.alloc_shared((CHUNK, CHUNK), dtype)
            score_tile = tl.alloc_shared((CHUNK, CHUNK), dtype)
            state_tile = tl.alloc_shared((Dk, cols), dtype)
            corrections = tl.alloc_shared((CHUNK, cols), dtype)
            updates = tl.alloc_shared((CHUNK, cols), dtype)
            decayed_updates = tl.alloc_shared((CHUNK, cols), dtype)
            carried = tl.alloc_fragment((Dk, cols), "float32")
            recalled = tl.alloc_fragment((CHUNK, cols), "float32")
            solved = tl.alloc_fragment((CHUNK, cols), "float32")
            acc = tl.alloc_fragment((CHUNK, cols), "float32")
            since = tl.alloc_fragment((CHUNK,), "float32")
            until = tl.alloc_fragment((CHUNK,), "float32")
            strength = tl.alloc_fragment((CHUNK,), "float32")
            col = part * cols

            tl.copy(state[batch, head, 0, col], carried)
            for step in tl.Pipelined(chunks, num_stages=stages):
                tl.copy(q[batch, step * CHUNK : (step + 1) * CHUNK, head // group, :], q_tile)
                tl.copy(k[batch, step * CHUNK : (step + 1) * CHUNK, head // group, :], k_tile)
                tl.copy(v[batch, step * CHUNK : (step + 1) * CHUNK, head, col : col + cols], v_tile)
                tl.copy(inverses[batch, head, step * CHUNK, 0], inverse_tile)
                tl.copy(scores[batch, head, step * CHUNK, 0], score_tile)
                for i in tl.Parallel(CHUNK):
                    strength[i] = factors[batch, head, step, BETA + i]
                    since[i] = factors[batch, head, step, SINCE + i]
                    until[i] = factors[batch, head, step, UNTIL + i]
                kept = factors[batch, head, step, SINCE + CHUNK - 1]

                tl.copy(carried, state_tile)
                tl.gemm(k_tile, state_tile, recalled, clear_accum=True, policy=WHOLE_ROWS)
                tl.gemm(q_tile, state_tile, acc, clear_accum=True, policy=WHOLE_ROWS)
                for i, j in tl.Parallel(CHUNK, cols):
                    corrections[i, j] = strength[i] * (tl.cast(v_tile[i, j], "float32") - since[i] * recalled[i, j])
                    acc[i, j] *= since[i]
                tl.gemm(inverse_tile, corrections, solved, clear_accum=True, policy=WHOLE_ROWS)
                for i, j in tl.Parallel(CHUNK, cols):
                    updates[i, j] = solved[i, j]
                    decayed_updates[i, j] = solved[i, j] * until[i]

                for d, j in tl.Parallel(Dk, cols):
                    carried[d, j] *= kept
                tl.gemm(k_tile, decayed_updates, carried, transpose_A=True, policy=WHOLE_ROWS)
                tl.gemm(score_tile, updates, acc, policy=WHOLE_ROWS)
                for i, j in tl.Parallel(CHUNK, cols):
                    o[batch, step * CHUNK + i, head, col + j] = acc[i, j] * scale
            tl.copy(carried, state_out[batch, head, 0, col])

    return walk


def walk_on_hopper(B, Hv, Dk, Dv, dtype, scale, group, chunks, stages):
    @tl.macro
    def walk(q, k, v, state, o, state_out, factors, inverses, scores):
        with tl.Kernel(Dv // CHUNK, Hv, B, threads=384) as (part, head, batch):
            q_ring = tl.alloc_shared((stages, CHUNK, Dk), dtype)
            k_ring = tl.alloc_shared((stages, CHUNK, Dk), dtype)
            v_ring = tl.alloc_shared((stages, CHUNK, CHUNK), dtype)
            inverse_ring = tl.alloc_shared((stages, CHUNK, CHUNK), dtype)
            score_ring = tl.alloc_shared((stages, CHUNK, CHUNK), dtype)
            factor_ring = tl.alloc_shared((stages, 3 * CHUNK), "float32")
            state_tile = tl.alloc_shared((CHUNK, Dk), dtype)
            update_tile = tl.alloc_shared((CHUNK, CHUNK), dtype)
            o_tile = tl.alloc_shared((CHUNK, CHUNK), dtype)
            carried = tl.alloc_fragment((CHUNK, Dk), "float32")
            rounded = tl.alloc_fragment((CHUNK, Dk), dtype)
            recalled = tl.alloc_fragment((CHUNK, CHUNK), "float32")
            wanted = tl.alloc_fragment((CHUNK, CHUNK), "float32")
            operand = tl.alloc_fragment((CHUNK, CHUNK), dtype)
            erased = tl.alloc_fragment((CHUNK,), "float32")
            lasting = tl.alloc_fragment((CHUNK,), "float32")
            acc = tl.alloc_fragment((CHUNK, CHUNK), "float32")
            full = tl.alloc_barrier([32] * stages)
            free = tl.alloc_barrier([256] * stages)
            state_ready = tl.alloc_barrier([128])
            update_ready = tl.alloc_barrier([128])
            taken = tl.alloc_barrier([128])
            tl.annotate_layout({v_ring: make_swizzled_layout(v_ring)})
            col, thread = part * CHUNK, tl.get_thread_binding()

            if thread < 128:  # Carries Sᵀ, and passes on rounded copies of it and of Uᵀ.
                tl.inc_max_nreg(240)
                for j, d in tl.Parallel(CHUNK, Dk):
                    carried[j, d] = state[batch, head, d, col + j]
                for step in tl.serial(chunks):
                    slot = step % stages
                    tl.copy(carried, rounded)
                    tl.barrier_wait(full[slot], step // stages % 2)
                    tl.wgmma_gemm(rounded, k_ring[slot, :, :], recalled, transpose_B=True, clear_accum=True)
                    for j, i in tl.Parallel(CHUNK, CHUNK):
                        wanted[j, i] = factor_ring[slot, BETA + i] * tl.cast(v_ring[slot, i, j], "float32")
                    for i in tl.Parallel(CHUNK):
                        erased[i] = factor_ring[slot, BETA + i] * factor_ring[slot, SINCE + i]
                    kept = factor_ring[slot, SINCE + CHUNK - 1]
                    tl.barrier_wait(taken[0], (step + 1) % 2)
                    tl.copy(rounded, state_tile)
                    tl.wait_wgmma(0)
                    tl.warpgroup_fence_operand(recalled, num_regs=32)
                    for j, i in tl.Parallel(CHUNK, CHUNK):
                        operand[j, i] = wanted[j, i] - erased[i] * recalled[j, i]
                    tl.wgmma_gemm(operand, inverse_ring[slot, :, :], recalled, transpose_B=True, clear_accum=True)
                    tl.fence_proxy_async()
                    tl.barrier_arrive(state_ready[0])
                    for i in tl.Parallel(CHUNK):
                        lasting[i] = factor_ring[slot, UNTIL + i]
                    for j, d in tl.Parallel(CHUNK, Dk):
                        carried[j, d] *= kept
                    tl.wait_wgmma(0)
                    tl.warpgroup_fence_operand(recalled, num_regs=32)
                    for j, i in tl.Parallel(CHUNK, CHUNK):
                        operand[j, i] = recalled[j, i] * lasting[i]
                    tl.wgmma_gemm(operand, k_ring[slot, :, :], carried)
                    tl.copy(recalled, update_tile)
                    tl.fence_proxy_async()
                    tl.barrier_arrive(update_ready[0])
                    tl.wait_wgmma(0)
                    tl.warpgroup_fence_operand(carried, num_regs=Dk // 2)
                    tl.barrier_arrive(free[slot])
                for j, d in tl.Parallel(CHUNK, Dk):
                    state_out[batch, head, d, col + j] = carried[j, d]
            elif thread < 256:  # Computes the output.
                for step in tl.serial(chunks):
                    slot = step % stages
                    tl.barrier_wait(state_ready[0], step % 2)
                    tl.gemm(q_ring[slot, :, :], state_tile, acc, transpose_B=True, clear_accum=True)
                    for i, j in tl.Parallel(CHUNK, CHUNK):
                        acc[i, j] *= factor_ring[slot, SINCE + i]
                    tl.barrier_wait(update_ready[0], step % 2)
                    tl.gemm(score_ring[slot, :, :], update_tile, acc, transpose_B=True)
                    tl.barrier_arrive(taken[0])
                    tl.barrier_arrive(free[slot])
                    for i, j in tl.Parallel(CHUNK, CHUNK):
                        acc[i, j] *= scale
                    tl.copy(acc, o_tile)
                    tl.copy(o_tile, o[batch, step * CHUNK : (step + 1) * CHUNK, head, col : col + CHUNK])
            else:
                tl.dec_max_nreg(40)
                if thread < 288:
                    for step in tl.serial(chunks):
                        slot, start, stop = step % stages, step * CHUNK, (step + 1) * CHUNK
                        tl.barrier_wait(free[slot], (step // stages + 1) % 2)
                        tl.tma_copy(k[batch, start:stop, head // group, :], k_ring[slot, :, :], barrier=full[slot])
                        tl.tma_copy(
                            v[batch, start:stop, head, col : col + CHUNK], v_ring[slot, :, :], barrier=full[slot]
                        )
                        tl.tma_copy(q[batch, start:stop, head // group, :], q_ring[slot, :, :], barrier=full[slot])
                        tl.tma_copy(inverses[batch, head, start:stop, :], inverse_ring[slot, :, :], barrier=full[slot])
                        tl.tma_copy(scores[batch, head, start:stop, :], score_ring[slot, :, :], barrier=full[slot])
                        tl.tma_copy(factors[batch, head, step, :], factor_ring[slot, :], barrier=full[slot])
                        tl.barrier_arrive(full[slot])

    return walk


def token_by_token(B, T, H, Hv, Dk, Dv, dtype, scale, cols):
    group = Hv // H

    @tl.prim_func
    def gated_delta_rule_by_token(
        q: tl.Tensor((B, T, H, Dk), dtype),
        k: tl.Tensor((B, T, H, Dk), dtype),
        v: tl.Tensor((B, T, Hv, Dv), dtype),
        g: tl.Tensor((B, T, Hv), "float32"),
        beta: tl.Tensor((B, T, Hv), dtype),
        state: tl.Tensor((B, Hv, Dk, Dv), "float32"),
        o: tl.Tensor((B, T, Hv, Dv), dtype),
        state_out: tl.Tensor((B, Hv, Dk, Dv), "float32"),
    ):
        with tl.Kernel(Dv // cols, Hv, B, threads=128) as (part, head, batch):
            carried = tl.alloc_fragment((Dk, cols), "float32")
            terms = tl.alloc_fragment((Dk, cols), "float32")
            recalled = tl.alloc_fragment((cols,), "float32")
            read = tl.alloc_fragment((cols,), "float32")
            col, key_head = part * cols, head // group

            tl.copy(state[batch, head, 0, col], carried)
            for t in tl.serial(T):
                decay, strength = tl.exp(g[batch, t, head]), tl.cast(beta[batch, t, head], "float32")
                for d, j in tl.Parallel(Dk, cols):
                    carried[d, j] *= decay
                    terms[d, j] = carried[d, j] * tl.cast(k[batch, t, key_head, d], "float32")
                tl.reduce_sum(terms, recalled, dim=0)
                for d, j in tl.Parallel(Dk, cols):
                    update = strength * (tl.cast(v[batch, t, head, col + j], "float32") - recalled[j])
                    carried[d, j] += tl.cast(k[batch, t, key_head, d], "float32") * update
                    terms[d, j] = carried[d, j] * tl.cast(q[batch, t, key_head, d], "float32")
                tl.reduce_sum(terms, read, dim=0)
                for j in tl.Parallel(cols):
                    o[batch, t, head, col + j] = read[j] * scale
            tl.copy(carried, state_out[batch, head, 0, col])

    return gated_delta_rule_by_token
