"""The routed experts of an MoE layer, as six launches with no word back to the host.

1. Sort the (token, choice) pairs by expert. Each expert's block counts all the ids: those below its own say where its
   rows start.
2. Cut each expert's rows into tiles, and list those with no gaps.
3. Copy each token to its pairs' rows, so that both products read plain tiles.
4. Multiply by w1. A tile takes the same columns of the gate and of `up`, so SwiGLU happens in its registers.
5. Multiply by w2.
6. Gather each token's rows, and add them up by their routing weights.

A tile may run on into the next expert's rows, or from the gate into `up`. The store drops those. On Hopper a product
has one block for each multiprocessor, which takes tile after tile: one warp fills a ring of operands, and runs on into
the next tile while two warpgroups store this one.
"""

import tilelang.language as tl

DYNAMIC = ["T"]
SPACE = {"panel": [1, 8, 16], "blocks": [132]}
SCHEDULES = [({"target": "cuda:sm_90a", "H": {"multiple_of": 8}, "I": {"multiple_of": 8}}, {"blocks": 132})]
PASS_CONFIGS = {"tl.enable_fast_math": True}

WARP, SORT_WARPS = 32, 16
ROWS, COLS, DEPTH, STAGES = 128, 128, 64, 4
LARGEST_FLOAT32 = 3.4e38
PIECE = 1024  # Of a row, for the 128 threads of a block that only moves data.


def build(
    T, H, I, E, K, dtype, clamp,  # noqa: E741
    target="cuda:sm_90a", target_shared_bytes=232448, target_warp=32, panel=8, blocks=0,
):  # fmt: skip
    """`blocks`, if it is not 0, is the size of a persistent grid."""
    hopper = target == "cuda:sm_90a"
    aligned = H % 8 == 0 and I % 8 == 0  # Asynchronous copies need rows aligned to 16 bytes.
    slots = T * K // ROWS + E
    pieces = -(-H // PIECE)
    limit = min(clamp, LARGEST_FLOAT32)
    policy = tl.GemmWarpPolicy.FullRow if hopper else tl.GemmWarpPolicy.Square

    def expert_of(experts, pair):
        """For an unused pair, and past the last, E."""
        given = experts[pair // K, pair % K]
        return tl.if_then_else(tl.And(pair < T * K, given >= 0), given, E)

    def swiglu(gate, up):
        gate, up = tl.min(gate, limit), tl.clamp(up, -limit, limit)
        return up * (gate / (1 + tl.exp(-gate)))

    @tl.macro
    def sort(experts, pos, spans):
        with tl.Kernel(E, threads=SORT_WARPS * WARP) as expert:
            counts = tl.alloc_shared((2, SORT_WARPS), "int32")
            start = tl.alloc_var("int32", init=0)
            count = tl.alloc_var("int32", init=0)
            rank = tl.alloc_var("int32", init=0)
            thread = tl.get_thread_binding()
            warp, lane = thread // WARP, thread % WARP
            steps = tl.ceildiv(T * K, SORT_WARPS * WARP)

            for step in tl.serial(steps):  # Each warp takes one stretch of the pairs.
                found = expert_of(experts, (warp * steps + step) * WARP + lane)
                start += tl.cast(found < expert, "int32")
                count += tl.cast(found == expert, "int32")
            start = tl.warp_reduce_sum(start)
            count = tl.warp_reduce_sum(count)
            if lane == 0:
                counts[0, warp] = start
                counts[1, warp] = count
            tl.sync_threads()
            start = 0
            count = 0
            for other in tl.unroll(SORT_WARPS):
                start += counts[0, other]
                count += counts[1, other]
                rank += tl.if_then_else(other < warp, counts[1, other], 0)

            for step in tl.serial(steps):
                pair = (warp * steps + step) * WARP + lane
                matches = expert_of(experts, pair) == expert
                votes = tl.cast(tl.ballot(matches) >> tl.cast(thread % target_warp // WARP * WARP, "uint64"), "uint32")
                if matches:
                    earlier_lanes = (tl.uint32(1) << tl.cast(lane, "uint32")) - 1
                    pos[pair // K, pair % K] = start + rank + tl.cast(tl.popcount(votes & earlier_lanes), "int32")
                rank += tl.cast(tl.popcount(votes), "int32")

            if thread == 0:
                spans[expert, 0] = start
                spans[expert, 1] = count

    @tl.macro
    def list_tiles(spans, tiles):
        """For each slot: the expert, the first row, and the rows that are left. Then the number of slots in use."""
        with tl.Kernel(E, threads=128) as expert:
            counts = tl.alloc_fragment((128,), "int32")
            before = tl.alloc_shared((1,), "int32")
            for i in tl.Parallel(128):  # T.clear would give it no layout, and with one expert nothing else does.
                counts[i] = 0
            for turn in tl.serial(-(-E // 128)):
                for i in tl.Parallel(128):
                    if turn * 128 + i < expert:
                        counts[i] += tl.ceildiv(spans[turn * 128 + i, 1], ROWS)
            tl.reduce_sum(counts, before)
            start, count = spans[expert, 0], spans[expert, 1]
            for turn in tl.serial(tl.ceildiv(count, 128 * ROWS)):
                tile = turn * 128 + tl.get_thread_binding()
                if tile * ROWS < count:
                    tiles[before[0] + tile, 0] = expert
                    tiles[before[0] + tile, 1] = start + tile * ROWS
                    tiles[before[0] + tile, 2] = count - tile * ROWS
            if tl.And(expert == E - 1, tl.get_thread_binding() == 0):
                tiles[slots, 0] = before[0] + tl.ceildiv(count, ROWS)

    @tl.macro
    def scatter(x, experts, pos, sorted_x):
        with tl.Kernel(T, pieces, threads=128) as (token, bx):
            piece = tl.alloc_fragment((PIECE,), dtype)
            tl.copy(x[token, bx * PIECE], piece)
            for k in tl.unroll(K):
                if experts[token, k] >= 0:
                    row = pos[token, k]
                    tl.copy(piece, sorted_x[row, bx * PIECE])

    def place(tile, down, across):
        """Tiles go down a panel of slots before they go across, to share operands in L2."""
        within, in_panel = tile % (panel * across), tile < down // panel * panel * across
        slot = tl.if_then_else(in_panel, tile // (panel * across) * panel + within % panel, tile // across)
        return slot, tl.if_then_else(in_panel, within // panel, tile % across)

    @tl.macro
    def release(free, count):
        if tl.get_thread_binding() % 32 == 0:
            tl.mbarrier_arrive(free[count % STAGES])

    @tl.macro
    def multiply(a_ring, b_ring, full, free, total, first, steps):
        """`first` counts the steps of the block's earlier tiles."""
        for step in tl.serial(steps):
            at = (first + step) % STAGES
            tl.barrier_wait(full[at], (first + step) // STAGES % 2)
            tl.wgmma_gemm(
                a_ring[at, :, :], b_ring[at, :, :], total, transpose_B=True, policy=policy, clear_accum=step == 0
            )
            tl.wait_wgmma(1)  # This step's product runs on. The stage of the one before is free.
            if step > 0:
                release(free, first + step - 1)
        tl.wait_wgmma(0)
        release(free, first + steps - 1)
        tl.warpgroup_fence_operand(total, num_regs=COLS)

    @tl.macro
    def store_rows(c_tile, c, row, col, left):
        for i, j in tl.Parallel(ROWS, COLS):
            if i < left:
                c[row + i, col // COLS * COLS + j] = c_tile[i, j]  # Shows the compiler that `col` is aligned.

    @tl.macro
    def store(piece, c_tile, c, row, col, left):
        """Nothing waits for a whole tile's store until `c_tile` is needed again."""
        tl.tma_store_wait()
        tl.sync_threads(1, 256)
        tl.copy(piece, c_tile)
        tl.fence_proxy_async()
        tl.sync_threads(1, 256)
        if left >= ROWS:
            tl.tma_copy(c_tile, c[row, col])
        else:
            store_rows(c_tile, c, row, col, left)

    def halves(strip, gated):
        """Where the two halves of a tile's weights start."""
        return (strip * COLS, I + strip * COLS) if gated else (2 * strip * COLS, (2 * strip + 1) * COLS)

    def extents(gated):
        """The steps of a product, and its tiles across."""
        return (-(-H // DEPTH), -(-I // COLS)) if gated else (-(-I // DEPTH), -(-H // (2 * COLS)))

    @tl.macro
    def persistent(a, b, tiles, c, gated):
        steps, across = extents(gated)
        with tl.Kernel(tl.min(blocks, slots * across), threads=384) as block:
            a_ring = tl.alloc_shared((STAGES, ROWS, DEPTH), dtype)
            b_ring = tl.alloc_shared((STAGES, 2 * COLS, DEPTH), dtype)
            c_tile = tl.alloc_shared((ROWS, COLS), dtype)
            total = tl.alloc_fragment((ROWS, 2 * COLS), "float32")
            piece = tl.alloc_fragment((ROWS, COLS), dtype)
            full, free = tl.alloc_barrier([32] * STAGES), tl.alloc_barrier([8] * STAGES)
            slot, strip = tl.alloc_var("int32"), tl.alloc_var("int32")
            thread, down = tl.get_thread_binding(), tiles[slots, 0]
            turns = tl.ceildiv(down * across - block, blocks)
            if thread < 256:
                tl.inc_max_nreg(232)
                for turn in tl.serial(turns):
                    slot, strip = place(turn * blocks + block, down, across)
                    row, left = tiles[slot, 1], tiles[slot, 2]
                    multiply(a_ring, b_ring, full, free, total, turn * steps, steps)
                    for half in (0,) if gated else (0, 1):
                        # Over two axes, `piece` would be given the accumulator's layout, and be stored past its tile.
                        for i, run, j in tl.Parallel(ROWS, COLS // 8, 8):
                            piece[i, run * 8 + j] = total[i, half * COLS + run * 8 + j]
                        if gated:
                            for i, run, j in tl.Parallel(ROWS, COLS // 8, 8):
                                gate = tl.cast(piece[i, run * 8 + j], "float32")
                                piece[i, run * 8 + j] = swiglu(gate, total[i, COLS + run * 8 + j])
                        store(piece, c_tile, c, row, halves(strip, gated)[half], left)
                tl.tma_store_wait()
            else:
                tl.dec_max_nreg(40)
                if thread < 288:
                    for turn in tl.serial(turns):
                        slot, strip = place(turn * blocks + block, down, across)
                        expert, row = tiles[slot, 0], tiles[slot, 1]
                        for step in tl.serial(steps):
                            at, k = (turn * steps + step) % STAGES, step * DEPTH
                            tl.barrier_wait(free[at], ((turn * steps + step) // STAGES + 1) % 2)
                            tl.tma_copy(a[row : row + ROWS, k : k + DEPTH], a_ring[at, :, :], barrier=full[at])
                            for half, col in enumerate(halves(strip, gated)):
                                tl.tma_copy(
                                    b[expert, col : col + COLS, k : k + DEPTH],
                                    b_ring[at, half * COLS : (half + 1) * COLS, :],
                                    barrier=full[at],
                                )
                            tl.barrier_arrive(full[at])

    @tl.macro
    def tile_by_tile(a, b, tiles, c, gated):
        steps, across = extents(gated)
        # Where TileLang gives the loads warps of their own, c_tile cannot take the place of the stages.
        apart = ROWS * COLS * 2 if target in ("cuda:sm_90a", "cuda:sm_100a", "cuda:sm_120a") else 0
        stages = min(STAGES, (target_shared_bytes - 1024 - apart) // ((ROWS + 2 * COLS) * DEPTH * 2)) * aligned
        with tl.Kernel(slots * across, threads=256) as block:
            a_tile = tl.alloc_shared((ROWS, DEPTH), dtype)
            b_tiles = [tl.alloc_shared((COLS, DEPTH), dtype) for _ in range(2)]
            c_tile = tl.alloc_shared((ROWS, COLS), dtype)
            totals = [tl.alloc_fragment((ROWS, COLS), "float32") for _ in range(2)]
            slot, strip = block // across, block % across
            if slot < tiles[slots, 0]:
                expert, row, left = tiles[slot, 0], tiles[slot, 1], tiles[slot, 2]
                for total in totals:
                    tl.clear(total)
                for step in tl.Pipelined(steps, num_stages=stages):
                    tl.copy(a[row, step * DEPTH], a_tile)
                    for half, col in enumerate(halves(strip, gated)):
                        tl.copy(b[expert, col, step * DEPTH], b_tiles[half])
                    for half, total in enumerate(totals):
                        tl.gemm(a_tile, b_tiles[half], total, transpose_B=True, policy=policy)
                if gated:
                    for i, j in tl.Parallel(ROWS, COLS):
                        totals[0][i, j] = swiglu(totals[0][i, j], totals[1][i, j])
                for half in (0,) if gated else (0, 1):
                    tl.copy(totals[half], c_tile)
                    store_rows(c_tile, c, row, halves(strip, gated)[half], left)

    product = persistent if blocks and hopper and aligned else tile_by_tile

    @tl.macro
    def combine(y, experts, pos, weights, out):
        with tl.Kernel(T, pieces, threads=128) as (token, bx):
            piece = tl.alloc_fragment((PIECE,), dtype)
            total = tl.alloc_fragment((PIECE,), "float32")
            tl.clear(total)
            for k in tl.unroll(K):
                if experts[token, k] >= 0:
                    row, weight = pos[token, k], weights[token, k]
                    tl.copy(y[row, bx * PIECE], piece)
                    for j in tl.Parallel(PIECE):
                        total[j] += weight * tl.cast(piece[j], "float32")
            tl.copy(total, out[token, bx * PIECE])

    @tl.prim_func
    def fused_moe(
        x: tl.Tensor((T, H), dtype),
        experts: tl.Tensor((T, K), "int32"),
        weights: tl.Tensor((T, K), "float32"),
        w1: tl.Tensor((E, 2 * I, H), dtype),
        w2: tl.Tensor((E, H, I), dtype),
        out: tl.Tensor((T, H), dtype),
        pos: tl.Tensor((T, K), "int32"),
        spans: tl.Tensor((E, 2), "int32"),
        tiles: tl.Tensor((slots + 1, 3), "int32"),
        sorted_x: tl.Tensor((T * K, H), dtype),
        h: tl.Tensor((T * K, I), dtype),
        y: tl.Tensor((T * K, H), dtype),
    ):
        sort(experts, pos, spans)
        list_tiles(spans, tiles)
        scatter(x, experts, pos, sorted_x)
        product(sorted_x, w1, tiles, h, gated=True)
        product(h, w2, tiles, y, gated=False)
        combine(y, experts, pos, weights, out)

    return fused_moe
