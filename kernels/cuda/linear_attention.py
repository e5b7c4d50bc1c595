"""Causal linear attention, a chunk of tokens at a time.

The columns of the state never mix, so a block owns `cols` of them for one head and keeps them in float32 registers
from the first token to the last. A chunk's output is what its queries read from the state, plus plain masked
attention within the chunk. Only then are its keys and values added to the state.

`on_hopper` gives those two jobs a warpgroup each, and the loads a warp, so that all three overlap.
"""

import tilelang.language as tl

DYNAMIC = ["B", "T"]
SPACE = {"cols": [16, 32, 64], "stages": [2, 3, 4]}
SCHEDULES = [({"B": {"max": 1}, "H": {"max": 32}}, {"cols": 32})]  # Few heads fill the chip only in narrower parts.
PASS_CONFIGS = {"tl.disable_shared_memory_reuse": True}

CHUNK = 64


def build(B, T, H, Dk, Dv, dtype, scale, target="cuda:sm_90a", target_shared_bytes=232448, cols=64, stages=4):
    algorithm = on_hopper if target == "cuda:sm_90a" else portable
    launch = algorithm(B, T, H, Dk, Dv, dtype, scale, cols, stages, room=(target_shared_bytes - 1024) // 2)

    @tl.prim_func
    def linear_attention(
        q: tl.Tensor((B, T, H, Dk), dtype),
        k: tl.Tensor((B, T, H, Dk), dtype),
        v: tl.Tensor((B, T, H, Dv), dtype),
        state: tl.Tensor((B, H, Dk, Dv), "float32"),
        o: tl.Tensor((B, T, H, Dv), dtype),
        state_out: tl.Tensor((B, H, Dk, Dv), "float32"),
    ):
        launch(q, k, v, state, o, state_out)

    return linear_attention


def portable(B, T, H, Dk, Dv, dtype, scale, cols, stages, room):
    """`room` is the shared memory, in 16-bit elements."""
    tiles = [(CHUNK, cols), (CHUNK, min(cols, 32)), (CHUNK // 2, min(cols, 32))]
    chunk, cols = next((n, c) for n, c in tiles if Dk * c + n * (2 * Dk + c) <= room)
    stages = min(stages, 2, (room - Dk * cols) // (chunk * (2 * Dk + cols)))
    whole_rows = tl.GemmWarpPolicy.FullRow  # A warp holds whole rows of scores, so they can feed the next product.

    @tl.macro
    def launch(q, k, v, state, o, state_out):
        with tl.Kernel(Dv // cols, H, B, threads=2 * chunk) as (part, head, batch):
            q_tile = tl.alloc_shared((chunk, Dk), dtype)
            k_tile = tl.alloc_shared((chunk, Dk), dtype)
            v_tile = tl.alloc_shared((chunk, cols), dtype)
            state_tile = tl.alloc_shared((Dk, cols), dtype)
            carried = tl.alloc_fragment((Dk, cols), "float32")
            scores = tl.alloc_fragment((chunk, chunk), "float32")
            visible = tl.alloc_fragment((chunk, chunk), dtype)
            acc = tl.alloc_fragment((chunk, cols), "float32")
            col = part * cols

            tl.copy(state[batch, head, 0, col], carried)
            for step in tl.Pipelined(tl.ceildiv(T, chunk), num_stages=stages):
                # Past the last token come zeros, which add nothing to the state.
                tl.copy(q[batch, step * chunk : (step + 1) * chunk, head, :], q_tile)
                tl.copy(k[batch, step * chunk : (step + 1) * chunk, head, :], k_tile)
                tl.copy(v[batch, step * chunk : (step + 1) * chunk, head, col : col + cols], v_tile)

                tl.copy(carried, state_tile)  # Only this copy is rounded, so no error is handed on.
                tl.gemm(q_tile, k_tile, scores, transpose_B=True, clear_accum=True, policy=whole_rows)
                for i, j in tl.Parallel(chunk, chunk):
                    visible[i, j] = tl.if_then_else(j <= i, scores[i, j], 0)
                tl.gemm(q_tile, state_tile, acc, clear_accum=True, policy=whole_rows)
                tl.gemm(visible, v_tile, acc, policy=whole_rows)
                tl.gemm(k_tile, v_tile, carried, transpose_A=True, policy=whole_rows)

                for i, j in tl.Parallel(chunk, cols):
                    o[batch, step * chunk + i, head, col + j] = acc[i, j] * scale
            tl.copy(carried, state_out[batch, head, 0, col])

    return launch


def on_hopper(B, T, H, Dk, Dv, dtype, scale, cols, stages, room):
    stages = min(stages, (room - (2 * Dk + CHUNK) * cols) // (CHUNK * (2 * Dk + cols)))

    @tl.macro
    def launch(q, k, v, state, o, state_out):
        with tl.Kernel(Dv // cols, H, B, threads=288) as (part, head, batch):
            q_ring = tl.alloc_shared((stages, CHUNK, Dk), dtype)
            k_ring = tl.alloc_shared((stages, CHUNK, Dk), dtype)
            v_ring = tl.alloc_shared((stages, CHUNK, cols), dtype)
            states = tl.alloc_shared((2, Dk, cols), dtype)
            o_tile = tl.alloc_shared((CHUNK, cols), dtype)
            carried = tl.alloc_fragment((Dk, cols), "float32")
            scores = tl.alloc_fragment((CHUNK, CHUNK), "float32")
            visible = tl.alloc_fragment((CHUNK, CHUNK), dtype)
            acc = tl.alloc_fragment((CHUNK, cols), "float32")
            full = tl.alloc_barrier([32] * stages)
            free = tl.alloc_barrier([256] * stages)
            passed = tl.alloc_barrier([128, 128])
            taken = tl.alloc_barrier([128, 128])
            col, chunks, thread = part * cols, tl.ceildiv(T, CHUNK), tl.get_thread_binding()

            if thread < 128:  # Carries the state, and passes on a rounded copy before each chunk.
                tl.copy(state[batch, head, 0, col], carried)
                for step in tl.serial(chunks):
                    tl.barrier_wait(taken[step % 2], (step // 2 + 1) % 2)
                    tl.copy(carried, states[step % 2, :, :])
                    tl.fence_proxy_async()
                    tl.barrier_arrive(passed[step % 2])
                    tl.barrier_wait(full[step % stages], step // stages % 2)
                    tl.gemm(k_ring[step % stages, :, :], v_ring[step % stages, :, :], carried, transpose_A=True)
                    tl.barrier_arrive(free[step % stages])
                tl.copy(carried, state_out[batch, head, 0, col])
            elif thread < 256:  # Computes the output.
                for step in tl.serial(chunks):
                    slot = step % stages
                    tl.barrier_wait(full[slot], step // stages % 2)
                    tl.wgmma_gemm(q_ring[slot, :, :], k_ring[slot, :, :], scores, transpose_B=True, clear_accum=True)
                    tl.barrier_wait(passed[step % 2], step // 2 % 2)
                    tl.wgmma_gemm(q_ring[slot, :, :], states[step % 2, :, :], acc, clear_accum=True)
                    tl.wait_wgmma(1)
                    tl.warpgroup_fence_operand(scores, num_regs=CHUNK // 2)
                    for i, j in tl.Parallel(CHUNK, CHUNK):
                        visible[i, j] = tl.if_then_else(j <= i, scores[i, j], 0)
                    tl.wgmma_gemm(visible, v_ring[slot, :, :], acc)
                    tl.tma_store_wait(0)
                    tl.wait_wgmma(0)
                    tl.warpgroup_fence_operand(acc, num_regs=cols // 2)
                    tl.barrier_arrive(taken[step % 2])
                    tl.barrier_arrive(free[slot])
                    for i, j in tl.Parallel(CHUNK, cols):
                        acc[i, j] *= scale
                    tl.copy(acc, o_tile)
                    tl.fence_proxy_async()
                    tl.sync_threads()
                    tl.tma_copy(o_tile, o[batch, step * CHUNK : (step + 1) * CHUNK, head, col : col + cols])
                tl.tma_store_wait(0)
            else:
                for step in tl.serial(chunks):
                    slot, start, stop = step % stages, step * CHUNK, (step + 1) * CHUNK
                    tl.barrier_wait(free[slot], (step // stages + 1) % 2)
                    tl.tma_copy(q[batch, start:stop, head, :], q_ring[slot, :, :], barrier=full[slot])
                    tl.tma_copy(k[batch, start:stop, head, :], k_ring[slot, :, :], barrier=full[slot])
                    tl.tma_copy(v[batch, start:stop, head, col : col + cols], v_ring[slot, :, :], barrier=full[slot])
                    tl.barrier_arrive(full[slot])

    return launch
