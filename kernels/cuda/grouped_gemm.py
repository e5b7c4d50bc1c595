"""A matrix product for each group of rows, with no word back to the host.

Tiles of rows start where their group starts, so that none spans two groups. A small first launch lists them, with no
gaps, and the second multiplies. Rows of the next group may come along in a tile: they are multiplied, and never stored.
The rows after the last group count as group G, whose weights lie past the end of b and so read as zeros.

On Hopper there is one block for each multiprocessor, and it takes tile after tile. One warp fills a ring of operands,
and runs on into the next tile while two warpgroups store this one. A ragged tile takes as long as a whole one, on
purpose: blocks that stay in step find each other's operands in L2, which gains more than the skipped work would.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"panel": [1, 8, 16], "blocks": [132]}
SCHEDULES = [({"target": "cuda:sm_90a", "N": {"multiple_of": 8}, "K": {"multiple_of": 8}}, {"blocks": 132})]

ROWS, COLS, DEPTH, STAGES = 128, 128, 64, 4


def build(M, N, K, G, dtype, target="cuda:sm_90a", target_shared_bytes=232448, panel=8, blocks=0):
    """`blocks`, if it is not 0, is the size of a persistent grid."""
    hopper, aligned = target == "cuda:sm_90a", K % 8 == 0  # Asynchronous copies need rows aligned to 16 bytes.
    policy = T.GemmWarpPolicy.FullRow if hopper else T.GemmWarpPolicy.Square
    slots, steps = M // ROWS + G + 1, -(-K // DEPTH)

    @T.macro
    def list_tiles(offsets, plan):
        """For each slot: the group, the first row, and the rows that are left. Then the number of slots in use."""
        with T.Kernel(G + 1, threads=128) as group:
            counts = T.alloc_fragment((128,), "int32")
            before = T.alloc_shared((1,), "int32")
            T.clear(counts)
            for turn in T.serial(-(-G // 128)):
                for i in T.Parallel(128):
                    if turn * 128 + i < group:
                        counts[i] += T.ceildiv(offsets[turn * 128 + i + 1] - offsets[turn * 128 + i], ROWS)
            T.reduce_sum(counts, before)
            start, end = offsets[group], T.if_then_else(group < G, offsets[T.min(group + 1, G)], M)
            for turn in T.serial(T.ceildiv(end - start, 128 * ROWS)):
                tile = turn * 128 + T.get_thread_binding()
                if start + tile * ROWS < end:
                    plan[before[0] + tile, 0] = group
                    plan[before[0] + tile, 1] = start + tile * ROWS
                    plan[before[0] + tile, 2] = end - start - tile * ROWS
            if T.And(group == G, T.get_thread_binding() == 0):
                plan[slots, 0] = before[0] + T.ceildiv(end - start, ROWS)

    def place(tile, down, across):
        """Tiles go down a panel of slots before they go across, to share operands in L2."""
        within, in_panel = tile % (panel * across), tile < down // panel * panel * across
        slot = T.if_then_else(in_panel, tile // (panel * across) * panel + within % panel, tile // across)
        return slot, T.if_then_else(in_panel, within // panel, tile % across)

    @T.macro
    def release(free, count):
        if T.get_thread_binding() % 32 == 0:
            T.mbarrier_arrive(free[count % STAGES])

    @T.macro
    def multiply(a_ring, b_ring, full, free, total, first):
        """`first` counts the steps of the block's earlier tiles."""
        for step in T.serial(steps):
            at = (first + step) % STAGES
            T.barrier_wait(full[at], (first + step) // STAGES % 2)
            T.wgmma_gemm(
                a_ring[at, :, :], b_ring[at, :, :], total, transpose_B=True, policy=policy, clear_accum=step == 0
            )
            T.wait_wgmma(1)  # This step's product runs on. The stage of the one before is free.
            if step > 0:
                release(free, first + step - 1)
        T.wait_wgmma(0)
        release(free, first + steps - 1)
        T.warpgroup_fence_operand(total, num_regs=COLS)

    @T.macro
    def store_rows(c_tile, c, row, col, left):
        for i, j in T.Parallel(ROWS, COLS):
            if i < left:
                c[row + i, col // COLS * COLS + j] = c_tile[i, j]  # Shows the compiler that `col` is aligned.

    @T.macro
    def store(piece, c_tile, c, row, col, left):
        """Nothing waits for a whole tile's store until `c_tile` is needed again."""
        T.tma_store_wait()
        T.sync_threads(1, 256)
        T.copy(piece, c_tile)
        T.fence_proxy_async()
        T.sync_threads(1, 256)
        if left >= ROWS:
            T.tma_copy(c_tile, c[row, col])
        else:
            store_rows(c_tile, c, row, col, left)

    @T.macro
    def persistent(a, b, plan, c):
        across = -(-N // (2 * COLS))
        with T.Kernel(T.min(blocks, slots * across), threads=384) as block:
            a_ring = T.alloc_shared((STAGES, ROWS, DEPTH), dtype)
            b_ring = T.alloc_shared((STAGES, 2 * COLS, DEPTH), dtype)
            c_tile = T.alloc_shared((ROWS, COLS), dtype)  # Both halves would leave room for one stage fewer.
            total = T.alloc_fragment((ROWS, 2 * COLS), "float32")
            piece = T.alloc_fragment((ROWS, COLS), dtype)
            full, free = T.alloc_barrier([32] * STAGES), T.alloc_barrier([8] * STAGES)
            slot, strip = T.alloc_var("int32"), T.alloc_var("int32")
            thread, down = T.get_thread_binding(), plan[slots, 0]
            turns = T.ceildiv(down * across - block, blocks)
            if thread < 256:
                T.inc_max_nreg(232)
                for turn in T.serial(turns):
                    slot, strip = place(turn * blocks + block, down, across)
                    row, left = plan[slot, 1], plan[slot, 2]
                    multiply(a_ring, b_ring, full, free, total, turn * steps)
                    for half in (0, 1):
                        # Over two axes, `piece` would be given the accumulator's layout, and be stored past its tile.
                        for i, run, j in T.Parallel(ROWS, COLS // 8, 8):
                            piece[i, run * 8 + j] = total[i, half * COLS + run * 8 + j]
                        store(piece, c_tile, c, row, (2 * strip + half) * COLS, left)
                T.tma_store_wait()
            else:
                T.dec_max_nreg(40)
                if thread < 288:
                    for turn in T.serial(turns):
                        slot, strip = place(turn * blocks + block, down, across)
                        group, row, col = plan[slot, 0], plan[slot, 1], strip * 2 * COLS
                        for step in T.serial(steps):
                            at, k = (turn * steps + step) % STAGES, step * DEPTH
                            T.barrier_wait(free[at], ((turn * steps + step) // STAGES + 1) % 2)
                            T.tma_copy(a[row : row + ROWS, k : k + DEPTH], a_ring[at, :, :], barrier=full[at])
                            T.tma_copy(
                                b[group, col : col + 2 * COLS, k : k + DEPTH], b_ring[at, :, :], barrier=full[at]
                            )
                            T.barrier_arrive(full[at])

    @T.macro
    def tile_by_tile(a, b, plan, c):
        stages = min(STAGES, target_shared_bytes // ((ROWS + COLS) * DEPTH * 2) - 1) * aligned
        with T.Kernel(T.ceildiv(N, COLS), slots, threads=256) as (bx, slot):
            a_tile = T.alloc_shared((ROWS, DEPTH), dtype)
            b_tile = T.alloc_shared((COLS, DEPTH), dtype)
            c_tile = T.alloc_shared((ROWS, COLS), dtype)
            total = T.alloc_fragment((ROWS, COLS), "float32")
            T.use_swizzle(panel)
            used = slot < plan[slots, 0]
            group, row, left = [T.if_then_else(used, plan[slot, each], 0) for each in range(3)]
            T.clear(total)
            for step in T.Pipelined(T.if_then_else(T.And(used, group < G), steps, 0), num_stages=stages):
                T.copy(a[row, step * DEPTH], a_tile)
                T.copy(b[group, bx * COLS, step * DEPTH], b_tile)
                T.gemm(a_tile, b_tile, total, transpose_B=True, policy=policy)
            T.copy(total, c_tile)  # A store from shared memory is coalesced; one from the accumulator is not.
            store_rows(c_tile, c, row, bx * COLS, left)

    product = persistent if blocks and hopper and aligned and N % 8 == 0 else tile_by_tile

    @T.prim_func
    def grouped_gemm(
        a: T.Tensor((M, K), dtype),
        b: T.Tensor((G, N, K), dtype),
        offsets: T.Tensor((G + 1,), "int32"),
        c: T.Tensor((M, N), dtype),
        plan: T.Tensor((slots + 1, 3), "int32"),
    ):
        list_tiles(offsets, plan)
        product(a, b, plan, c)

    return grouped_gemm
