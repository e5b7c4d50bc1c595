"""c = a·bᵀ on FP8 tensor cores, scaled by row and by column at the end.

Each block owns one tile of c and walks along K. Hopper keeps only 14 bits of a sum of FP8 products, so each step of
128 elements starts from zero in `part`, and is then added to `total` in true float32. The scales do not change along
K, so they are applied once, before the only rounding to 16 bits.

With many tokens on Hopper, `persistent` writes the pipeline out by hand. Its tile is two products wide, which share
one `part`, since registers hold no more.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [64, 128], "cols": [64, 128], "stages": [4, 12]}
SCHEDULES = [
    ({"target": "cuda:sm_90a", "M": {"max": 64}}, {"rows": 64, "strips": 132}),
    ({"M": {"max": 128}}, {"rows": 64, "cols": 64, "stages": 6}),
    ({"target": "cuda:sm_90a", "M": {"min": 513}, "N": {"multiple_of": 8}}, {"blocks": 132}),
]

DEPTH, FP8 = 128, "float8_e4m3fn"
HALVES, SIDES = (slice(0, 64), slice(64, 128)), (slice(0, 128), slice(128, 256))
WITH_FP8 = ("sm_89", "sm_90a", "sm_100a", "sm_120a", "gfx950")


def build(
    M, N, K, dtype, target="cuda:sm_90a", target_shared_bytes=232448, rows=128, cols=128, stages=12, strips=1, blocks=0
):
    """Tiles narrow until N has about `strips` of them. `blocks`, if it is not 0, is the size of a persistent grid."""
    hopper = target == "cuda:sm_90a"
    if blocks and hopper and N % 8 == 0:
        return persistent(M, N, K, dtype, blocks)

    policy = T.GemmWarpPolicy.FullRow if hopper else T.GemmWarpPolicy.Square
    cols = min(cols, 16 * -(-N // (16 * strips))) if strips > 1 else cols
    stages = min(stages, (target_shared_bytes - 1024) // ((rows + cols) * DEPTH))
    # Float16 holds every e4m3 number. A copy that converts cannot be asynchronous.
    operand, stages = (FP8, stages) if target.endswith(WITH_FP8) else ("float16", 0)

    @T.prim_func
    def gemm_fp8_rowwise(
        a: T.Tensor((M, K), FP8),
        b: T.Tensor((N, K), FP8),
        a_scale: T.Tensor((M,), "float32"),
        b_scale: T.Tensor((N,), "float32"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, cols), T.ceildiv(M, rows), threads=2 * rows) as (bx, by):
            a_tile = T.alloc_shared((rows, DEPTH), operand)
            b_tile = T.alloc_shared((cols, DEPTH), operand)
            c_tile = T.alloc_shared((rows, cols), dtype)
            part = T.alloc_fragment((rows, cols), "float32")
            total = T.alloc_fragment((rows, cols), "float32")
            T.use_swizzle(16)  # Blocks that run together share their operands in L2.
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(K, DEPTH), num_stages=stages):
                T.copy(a[by * rows, step * DEPTH], a_tile)
                T.copy(b[bx * cols, step * DEPTH], b_tile)
                T.gemm(a_tile, b_tile, part, transpose_B=True, policy=policy, clear_accum=True)
                for i, j in T.Parallel(rows, cols):
                    total[i, j] += part[i, j]
            for i, j in T.Parallel(rows, cols):
                total[i, j] *= a_scale[by * rows + i] * b_scale[bx * cols + j]
            T.copy(total, c_tile)  # A store from shared memory is coalesced; one from the accumulator is not.
            T.copy(c_tile, c[by * rows, bx * cols])

    return gemm_fp8_rowwise


def persistent(M, N, K, dtype, blocks):
    """One warp fills a ring of tiles, and two warpgroups each multiply half of the rows."""
    rows, cols, stages, panel = 128, 256, 4, 16
    steps, down, across = -(-K // DEPTH), T.ceildiv(M, rows), -(-N // cols)

    def corner(block, turn):
        """Tiles go down a panel before they go across, to share operands in L2. Constant divisors compile quickly."""
        tile = turn * blocks + block
        within, in_panel = tile % (panel * across), tile < down // panel * panel * across
        i = T.if_then_else(in_panel, tile // (panel * across) * panel + within % panel, tile // across)
        return i * rows, T.if_then_else(in_panel, within // panel, tile % across) * cols

    @T.macro
    def load(a, b, a_ring, b_ring, full, free, block, turns):
        for turn in T.serial(turns):
            row, col = corner(block, turn)
            for step in T.serial(steps):
                count, k = turn * steps + step, step * DEPTH
                slot = count % stages
                T.barrier_wait(free[slot], (count // stages + 1) % 2)
                T.tma_copy(a[row : row + rows, k : k + DEPTH], a_ring[slot, :, :], barrier=full[slot])
                T.tma_copy(b[col : col + cols, k : k + DEPTH], b_ring[slot, :, :], barrier=full[slot])
                T.barrier_arrive(full[slot])

    @T.macro
    def release(free, count):
        if T.get_thread_binding() % 32 == 0:
            T.mbarrier_arrive(free[count % stages])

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
    def multiply(a_ring, b_ring, full, free, a_scale, b_scale, c, block, turns, half):
        part = T.alloc_fragment((64, 128), "float32")
        totals = [T.alloc_fragment((64, 128), "float32") for _ in range(2)]
        c_tile = T.alloc_shared((64, 128), dtype)  # All 256 columns would leave room for one stage fewer.
        row_scale = T.alloc_fragment((64,), "float32")
        col_scale = T.alloc_shared((128,), "float32")
        held = T.alloc_local((2,), "float32")  # One column's scale for each side, until `col_scale` has room.
        lane = T.get_thread_binding() % 128
        T.inc_max_nreg(232)
        for turn in T.serial(turns):
            row, col = corner(block, turn)
            # Variables, so that the compiler does not try to prove the scales' guards from `corner`.
            token, feature = T.alloc_var("int32", init=row + 64 * half), T.alloc_var("int32", init=col)
            for i in T.Parallel(64):  # Asked for now, the scales arrive during the products.
                row_scale[i] = a_scale[token + i]
            for side in T.unroll(2):
                held[side] = b_scale[feature + 128 * side + lane]
            for total in totals:
                T.clear(total)
            for step in T.serial(steps):
                count = turn * steps + step
                slot = count % stages
                T.barrier_wait(full[slot], count // stages % 2)
                for side, total in enumerate(totals):
                    T.gemm(
                        a_ring[slot, HALVES[half], :],
                        b_ring[slot, SIDES[side], :],
                        part,
                        transpose_B=True,
                        clear_accum=True,
                    )
                    if side == 1:
                        release(free, count)
                    for i, j in T.Parallel(64, 128):  # Meanwhile the tensor cores serve the other warpgroup.
                        total[i, j] += part[i, j]
            for side, total in enumerate(totals):
                col_scale[lane] = held[side]
                T.sync_threads(1 + half, 128)
                for i, j in T.Parallel(64, 128):
                    total[i, j] *= row_scale[i] * col_scale[j]
                store(total, c_tile, c, row, col + 128 * side, half)
        T.tma_store_wait()

    @T.prim_func
    def gemm_fp8_rowwise_persistent(
        a: T.Tensor((M, K), FP8),
        b: T.Tensor((N, K), FP8),
        a_scale: T.Tensor((M,), "float32"),
        b_scale: T.Tensor((N,), "float32"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.min(blocks, down * across), threads=384) as block:
            a_ring = T.alloc_shared((stages, rows, DEPTH), FP8)
            b_ring = T.alloc_shared((stages, cols, DEPTH), FP8)
            full = T.alloc_barrier([32] * stages)
            free = T.alloc_barrier([8] * stages)
            thread, turns = T.get_thread_binding(), T.ceildiv(down * across - block, blocks)
            if thread < 128:
                multiply(a_ring, b_ring, full, free, a_scale, b_scale, c, block, turns, 0)
            elif thread < 256:
                multiply(a_ring, b_ring, full, free, a_scale, b_scale, c, block, turns, 1)
            else:
                T.dec_max_nreg(40)
                if thread < 288:
                    load(a, b, a_ring, b_ring, full, free, block, turns)

    return gemm_fp8_rowwise_persistent
