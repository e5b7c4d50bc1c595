"""c = a·bᵀ on tensor cores.

Each block owns one tile of c and walks along K, loading the next tiles of a and b while it multiplies this pair.
With few tokens there are too few tiles to fill the chip, so `splits` blocks share each tile's K. They leave
float32 partial sums in scratch, and a second launch adds those and rounds once.

With many tokens on Hopper, `persistent` writes the same pipeline out by hand. There is one block for each
multiprocessor, and it takes tile after tile, so that the loads for the next run on while this one is stored.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [64, 128], "cols": [32, 64, 128, 256], "splits": [1, 4]}
# Fewer tokens take smaller tiles, so that every multiprocessor still gets one.
SCHEDULES = [
    ({"M": {"max": 32}, "N": {"max": 2112}, "K": {"min": 2048}}, {"rows": 64, "cols": 128, "splits": 4}),
    ({"M": {"max": 128}, "N": {"max": 2112}, "K": {"min": 2048}}, {"rows": 64, "cols": 32}),
    ({"M": {"max": 128}, "N": {"max": 4096}, "K": {"min": 2048}}, {"rows": 64, "cols": 64}),
    ({"M": {"max": 512}, "N": {"max": 4096}, "K": {"min": 2048}}, {"cols": 128}),
    ({"M": {"max": 64}, "K": {"min": 2048}}, {"rows": 64}),
    ({"target": "cuda:sm_90a", "M": {"min": 513}, "N": {"multiple_of": 8}, "K": {"multiple_of": 8}}, {"blocks": 132}),
]

HALVES = (slice(0, 64), slice(64, 128))


def build(
    M,
    N,
    K,
    dtype,
    target="cuda:sm_90a",
    target_shared_bytes=232448,
    rows=128,
    cols=256,
    splits=1,
    stages=6,
    panel=16,
    blocks=0,
):
    """`blocks`, if it is not 0, is the size of a persistent grid."""
    hopper = target == "cuda:sm_90a"
    if blocks and hopper and N % 8 == 0 and K % 8 == 0:
        return persistent(M, N, K, dtype, blocks, panel)

    threads = 2 * rows  # A warpgroup for every 64 rows.
    policy = T.GemmWarpPolicy.FullRow if hopper else T.GemmWarpPolicy.Square
    depth = 256 if rows + cols <= 96 else 128 if rows + cols <= 192 else 64  # At most 48 KiB a step.
    steps = -(-K // (depth * splits))
    splits = -(-K // (depth * steps))  # A short K leaves some splits with nothing to do.
    stages_that_fit = (target_shared_bytes - 1024) // ((rows + cols) * depth * 2)
    stages = min(stages, stages_that_fit) if K % 8 == 0 else 0  # Asynchronous copies need rows aligned to 16 bytes.

    @T.macro
    def multiply(a, b, acc, row, col, first_step):
        a_tile = T.alloc_shared((rows, depth), dtype)
        b_tile = T.alloc_shared((cols, depth), dtype)
        T.clear(acc)
        for step in T.Pipelined(steps, num_stages=stages):
            # A tile that overhangs its tensor is padded with zeros, which add nothing.
            T.copy(a[row, (first_step + step) * depth], a_tile)
            T.copy(b[col, (first_step + step) * depth], b_tile)
            T.gemm(a_tile, b_tile, acc, transpose_B=True, policy=policy)

    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, cols), T.ceildiv(M, rows), threads=threads) as (bx, by):
            acc = T.alloc_fragment((rows, cols), "float32")
            c_tile = T.alloc_shared((rows, cols), dtype)
            # Blocks that run together take neighbouring tiles, and so share their operands in L2.
            T.use_swizzle(panel)
            multiply(a, b, acc, by * rows, bx * cols, 0)
            T.copy(acc, c_tile)  # A store from shared memory is coalesced; one from the accumulator is not.
            T.copy(c_tile, c[by * rows, bx * cols])

    if splits == 1:
        return gemm

    @T.prim_func
    def gemm_split_k(
        a: T.Tensor((M, K), dtype),
        b: T.Tensor((N, K), dtype),
        c: T.Tensor((M, N), dtype),
        partial: T.Tensor((splits, M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, cols), T.ceildiv(M, rows), splits, threads=threads) as (bx, by, split):
            acc = T.alloc_fragment((rows, cols), "float32")
            multiply(a, b, acc, by * rows, bx * cols, split * steps)
            T.copy(acc, partial[split, by * rows, bx * cols])

        with T.Kernel(M, T.ceildiv(N, 512), threads=128) as (row, bx):
            total = T.alloc_fragment((512,), "float32")
            T.clear(total)
            for split in T.unroll(splits):
                for j in T.Parallel(512):
                    total[j] += partial[split, row, bx * 512 + j]
            T.copy(total, c[row, bx * 512])

    return gemm_split_k


def persistent(M, N, K, dtype, blocks, panel):
    """One warp fills a ring of tiles, and two warpgroups each multiply half of the rows."""
    rows, cols, depth, stages = 128, 256, 64, 4
    steps, down, across = -(-K // depth), T.ceildiv(M, rows), -(-N // cols)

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
                count, k = turn * steps + step, step * depth
                slot = count % stages
                T.barrier_wait(free[slot], (count // stages + 1) % 2)
                T.tma_copy(a[row : row + rows, k : k + depth], a_ring[slot, :, :], barrier=full[slot])
                T.tma_copy(b[col : col + cols, k : k + depth], b_ring[slot, :, :], barrier=full[slot])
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
    def multiply(a_ring, b_ring, full, free, c, block, turns, half):
        total = T.alloc_fragment((64, cols), "float32")
        piece = T.alloc_fragment((64, 128), dtype)
        c_tile = T.alloc_shared((64, 128), dtype)  # All 256 columns would leave room for one stage fewer.
        T.inc_max_nreg(232)
        for turn in T.serial(turns):
            row, col = corner(block, turn)
            for step in T.serial(steps):
                count = turn * steps + step
                slot = count % stages
                T.barrier_wait(full[slot], count // stages % 2)
                T.wgmma_gemm(
                    a_ring[slot, HALVES[half], :], b_ring[slot, :, :], total, transpose_B=True, clear_accum=step == 0
                )
                T.wait_wgmma(1)  # This step's product runs on. The slot of the one before is free.
                if step > 0:
                    release(free, count - 1)
            T.wait_wgmma(0)
            release(free, turn * steps + steps - 1)
            T.warpgroup_fence_operand(total, num_regs=128)
            for first in (0, 128):
                # Over two axes, `piece` would be given the whole accumulator's layout, and be stored past its tile.
                for i, run, j in T.Parallel(64, 16, 8):
                    piece[i, run * 8 + j] = total[i, first + run * 8 + j]
                store(piece, c_tile, c, row, col + first, half)
        T.tma_store_wait()

    @T.prim_func
    def gemm_persistent(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.min(blocks, down * across), threads=384) as block:
            a_ring = T.alloc_shared((stages, rows, depth), dtype)
            b_ring = T.alloc_shared((stages, cols, depth), dtype)
            full = T.alloc_barrier([32] * stages)
            free = T.alloc_barrier([8] * stages)
            thread, turns = T.get_thread_binding(), T.ceildiv(down * across - block, blocks)
            if thread < 128:
                multiply(a_ring, b_ring, full, free, c, block, turns, 0)
            elif thread < 256:
                multiply(a_ring, b_ring, full, free, c, block, turns, 1)
            else:
                T.dec_max_nreg(40)
                if thread < 288:
                    load(a, b, a_ring, b_ring, full, free, block, turns)

    return gemm_persistent
