"""c = a·bᵀ on FP8 tensor cores, with scales that change every 128 elements of K.

Each block owns one tile of c and walks along K, one block of scales at a step. The step's product starts from zero in
`part`, and is scaled and added to `total` in float32. That also keeps the sum in Hopper's 14-bit FP8 accumulator
short. A product's width divides 128, so one b_scale serves it all. With few tokens, `splits` blocks share each tile's
K, and a second launch adds their float32 sums.

With many tokens on Hopper, `persistent` writes the pipeline out by hand. Its tile is two products wide, which share
one `part`, since registers hold no more. Blocks go in pairs, one above the other, and one load of b serves both.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [64, 128], "cols": [32, 64, 128], "splits": [1, 4]}
SCHEDULES = [
    ({"M": {"max": 128}, "N": {"max": 4096}, "K": {"min": 2048}}, {"cols": 64, "splits": 4}),
    ({"M": {"max": 128}}, {"cols": 64}),
    ({"target": "cuda:sm_90a", "M": {"min": 513}, "N": {"multiple_of": 8}}, {"blocks": 132}),
]

DEPTH, FP8 = 128, "float8_e4m3fn"
HALVES, SIDES = (slice(0, 64), slice(64, 128)), (slice(0, 128), slice(128, 256))
WITH_FP8 = ("sm_89", "sm_90a", "sm_100a", "sm_120a", "gfx950")


def build(
    M, N, K, dtype, target="cuda:sm_90a", target_shared_bytes=232448, rows=128, cols=128, splits=1, stages=8, blocks=0
):
    """`blocks`, if it is not 0, is the size of a persistent grid."""
    hopper = target == "cuda:sm_90a"
    if blocks and hopper and N % 8 == 0:
        return persistent(M, N, K, dtype, blocks)

    assert 128 % cols == 0, "A tile must lie within one block of b_scale."
    policy = T.GemmWarpPolicy.FullRow if hopper else T.GemmWarpPolicy.Square
    steps = -(-K // (DEPTH * splits))
    splits = -(-K // (DEPTH * steps))  # A short K leaves some splits with nothing to do.
    stages = min(stages, (target_shared_bytes - 1024) // ((rows + cols) * DEPTH))
    # Float16 holds every e4m3 number. A copy that converts cannot be asynchronous.
    operand, stages = (FP8, stages) if target.endswith(WITH_FP8) else ("float16", 0)

    @T.macro
    def multiply(a, b, a_scale, b_scale, total, row, col, first):
        a_tile = T.alloc_shared((rows, DEPTH), operand)
        b_tile = T.alloc_shared((cols, DEPTH), operand)
        scale = T.alloc_fragment((rows,), "float32")
        part = T.alloc_fragment((rows, cols), "float32")
        if hopper and splits > 1:
            T.no_set_max_nreg()
            T.pdl_trigger()  # The second launch may start, and wait.
            for i, j in T.Parallel(rows, steps // 8 + 2):  # No pipeline hides the scales' way from memory.
                T.prefetch_l1(a_scale[T.min(row + i, M - 1), T.min(first + 8 * j, K // DEPTH - 1)])
                T.prefetch_l1(b_scale[col // 128, T.min(first + 8 * j, K // DEPTH - 1)])
        T.clear(total)
        for step in T.Pipelined(steps, num_stages=stages):
            T.copy(a[row, (first + step) * DEPTH], a_tile)
            T.copy(b[col, (first + step) * DEPTH], b_tile)
            for i in T.Parallel(rows):
                scale[i] = a_scale[row + i, first + step] * b_scale[col // 128, first + step]
            T.gemm(a_tile, b_tile, part, transpose_B=True, policy=policy, clear_accum=True)
            for i, j in T.Parallel(rows, cols):
                total[i, j] += part[i, j] * scale[i]

    @T.prim_func
    def gemm_fp8_block(
        a: T.Tensor((M, K), FP8),
        b: T.Tensor((N, K), FP8),
        a_scale: T.Tensor((M, K // DEPTH), "float32"),
        b_scale: T.Tensor((-(-N // 128), K // DEPTH), "float32"),
        c: T.Tensor((M, N), dtype),
        partial: T.Tensor((splits, M, N) if splits > 1 else (1,), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, cols), T.ceildiv(M, rows), splits, threads=2 * rows) as (bx, by, split):
            total = T.alloc_fragment((rows, cols), "float32")
            if splits == 1:
                T.use_swizzle(16)  # Blocks that run together share their operands in L2.
            multiply(a, b, a_scale, b_scale, total, by * rows, bx * cols, split * steps)
            if splits > 1:
                T.copy(total, partial[split, by * rows, bx * cols])
            else:
                c_tile = T.alloc_shared((rows, cols), dtype)
                T.copy(total, c_tile)  # A store from shared memory is coalesced; one from the accumulator is not.
                T.copy(c_tile, c[by * rows, bx * cols])

        if splits > 1:
            with T.Kernel(M, T.ceildiv(N, 512), threads=128) as (row, bx):
                sums = T.alloc_fragment((512,), "float32")
                T.clear(sums)
                if hopper:
                    T.pdl_sync()
                for split in T.unroll(splits):
                    for j in T.Parallel(512):
                        sums[j] += partial[split, row, bx * 512 + j]
                T.copy(sums, c[row, bx * 512])

    return gemm_fp8_block


def persistent(M, N, K, dtype, blocks):
    """One warp fills a ring of tiles, and two warpgroups each multiply half of the rows."""
    rows, cols, stages, panel = 128, 256, 4, 8
    steps, down, across, pairs = K // DEPTH, T.ceildiv(M, 2 * rows), -(-N // cols), blocks // 2

    def corner(block, turn):
        """Tiles go down a panel before they go across, to share operands in L2. Constant divisors compile quickly."""
        tile = turn * pairs + block // 2
        within, in_panel = tile % (panel * across), tile < down // panel * panel * across
        i = T.if_then_else(in_panel, tile // (panel * across) * panel + within % panel, tile // across)
        return (2 * i + block % 2) * rows, T.if_then_else(in_panel, within // panel, tile % across) * cols

    @T.macro
    def load(a, b, a_ring, b_ring, full, free, block, turns):
        for turn in T.serial(turns):
            row, col = corner(block, turn)
            for step in T.serial(steps):
                count, k = turn * steps + step, step * DEPTH
                slot = count % stages
                T.barrier_wait(free[slot], (count // stages + 1) % 2)
                T.tma_copy(a[row : row + rows, k : k + DEPTH], a_ring[slot, :, :], barrier=full[slot])
                T.tma_copy(b[col : col + cols, k : k + DEPTH], b_ring[slot, :, :], barrier=full[slot], cluster_mask=3)
                T.barrier_arrive(full[slot])

    @T.macro
    def release(free, count):
        if T.get_thread_binding() % 32 == 0:
            for rank in T.unroll(2):  # Either block's loader must know that both are done with the slot.
                T.mbarrier_arrive(free[count % stages], rank)

    @T.macro
    def store(piece, c_tile, c, row, col, half):
        """Nothing waits for the store until its tile is needed again."""
        T.tma_store_wait()
        T.sync_threads(1 + half, 128)
        T.copy(piece, c_tile)
        T.fence_proxy_async()
        T.sync_threads(1 + half, 128)
        T.tma_copy(c_tile, c[row + 64 * half, col])

    @T.macro
    def load_scales(a_scale, b_scale, row_scale, col_scale, token, feature, step):
        for i in T.Parallel(64):
            row_scale[i] = a_scale[token + i, step]
        for side in T.unroll(2):
            col_scale[side] = b_scale[feature // 128 + side, step]

    @T.macro
    def multiply(a_ring, b_ring, full, free, a_scale, b_scale, c, block, turns, half):
        part = T.alloc_fragment((64, 128), "float32")
        totals = [T.alloc_fragment((64, 128), "float32") for _ in range(2)]
        row_scale, next_row_scale = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
        col_scale, next_col_scale = T.alloc_local((2,), "float32"), T.alloc_local((2,), "float32")
        c_tile = T.alloc_shared((64, 128), dtype)  # All 256 columns would leave room for one stage fewer.
        T.inc_max_nreg(232)
        for turn in T.serial(turns):
            row, col = corner(block, turn)
            # Variables, so that the compiler does not try to prove the scales' guards from `corner`.
            token, feature = T.alloc_var("int32", init=row + 64 * half), T.alloc_var("int32", init=col)
            for total in totals:
                T.clear(total)
            load_scales(a_scale, b_scale, next_row_scale, next_col_scale, token, feature, 0)
            for step in T.serial(steps):
                count = turn * steps + step
                slot = count % stages
                T.copy(next_row_scale, row_scale)
                col_scale[0], col_scale[1] = next_col_scale[0], next_col_scale[1]
                T.barrier_wait(full[slot], count // stages % 2)
                for side, total in enumerate(totals):
                    T.wgmma_gemm(
                        a_ring[slot, HALVES[half], :],
                        b_ring[slot, SIDES[side], :],
                        part,
                        transpose_B=True,
                        clear_accum=True,
                    )
                    if side == 0:  # The product hides the work of asking for the next scales, and the step their way.
                        ahead = T.min(step + 1, steps - 1)
                        load_scales(a_scale, b_scale, next_row_scale, next_col_scale, token, feature, ahead)
                    T.wait_wgmma(0)
                    T.warpgroup_fence_operand(part, num_regs=64)
                    if side == 1:
                        release(free, count)
                    for i, j in T.Parallel(64, 128):  # Meanwhile the tensor cores serve the other warpgroup.
                        total[i, j] += part[i, j] * (row_scale[i] * col_scale[side])
            for side, total in enumerate(totals):
                store(total, c_tile, c, row, col + 128 * side, half)
        T.tma_store_wait()

    @T.prim_func
    def gemm_fp8_block_persistent(
        a: T.Tensor((M, K), FP8),
        b: T.Tensor((N, K), FP8),
        a_scale: T.Tensor((M, K // DEPTH), "float32"),
        b_scale: T.Tensor((-(-N // 128), K // DEPTH), "float32"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.ClusterKernel(2 * T.min(pairs, down * across), threads=384, cluster_dims=2) as block:
            a_ring = T.alloc_shared((stages, rows, DEPTH), FP8)
            b_ring = T.alloc_shared((stages, cols, DEPTH), FP8)
            full = T.alloc_barrier([32] * stages)
            free = T.alloc_cluster_barrier([16] * stages)
            thread, turns = T.get_thread_binding(), T.ceildiv(down * across - block // 2, pairs)
            if thread < 128:
                multiply(a_ring, b_ring, full, free, a_scale, b_scale, c, block, turns, 0)
            elif thread < 256:
                multiply(a_ring, b_ring, full, free, a_scale, b_scale, c, block, turns, 1)
            else:
                T.dec_max_nreg(40)
                if thread < 288:
                    load(a, b, a_ring, b_ring, full, free, block, turns)
            T.cluster_sync()  # A block must outlive its partner's last signal to it.

    return gemm_fp8_block_persistent
