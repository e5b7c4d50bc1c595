"""dx = r·(g - z·mean(g·z)) and dweight = Σ_rows dy·z, where r = rsqrt(mean(x²) + eps), z = x·r and g = dy·weight.

dx needs sums along a row and dweight a sum down each column. A block or two on each multiprocessor take the rows in
turn, and ask for later rows before they work on this one. Each keeps its share of dweight in registers. A second launch
adds the shares, so there are no atomics and the result repeats bit for bit. A row too long for a block's registers is
cut into pieces with blocks of their own, each of which takes the row's two sums for itself.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"vectors": [1, 2, 4], "shares": [132, 264, 396], "ahead": [1, 2]}
SCHEDULES = [({"N": {"min": 4097}}, {"shares": 132})]  # Only one block of so many threads fits a multiprocessor.
# Guarded loads as single predicated instructions, which measured faster here.
PASS_CONFIGS = {"tl.enable_lower_ldgstg": True, "tl.enable_lower_ldgstg_predicated": True}

VECTOR = 8  # Elements in a 16-byte access.
LANES = 32
SUM_COLS = 32


def build(M, N, dtype, eps, vectors=2, shares=264, ahead=1, target="cuda:sm_90a"):
    warps = min(-(-N // (vectors * VECTOR * LANES)), 32 // vectors)
    threads, width = warps * LANES, warps * LANES * vectors * VECTOR
    pieces, stages = -(-N // width), ahead + 1
    overlap = target == "cuda:sm_90a"  # The second launch may start early, and wait on the device for the first.

    def wide(value):
        return T.cast(value, "float32")

    def column(piece, i):
        return piece * width + (i * threads + T.get_thread_binding()) * VECTOR

    @T.macro
    def load(dy, x, row, piece, gradient, held, stage):
        for i in T.unroll(vectors):  # A row past the end loads as zeros, adds nothing, and is not stored.
            for j in T.vectorized(VECTOR):
                gradient[stage, i, j] = dy[row, column(piece, i) + j]
            for j in T.vectorized(VECTOR):
                held[stage, i, j] = x[row, column(piece, i) + j]

    @T.macro
    def add_up(sums, by_warp):
        """Both of a row's sums cross the block behind one barrier."""
        thread = T.get_thread_binding()
        for which in T.unroll(2):
            for bit in T.unroll(5):
                sums[which] += T.shfl_xor(sums[which], 1 << bit)
        if thread % LANES == 0:
            for which in T.unroll(2):
                by_warp[thread // LANES, which] = sums[which]
        T.sync_threads()
        for which in T.unroll(2):
            sums[which] = 0
            for warp in T.unroll(warps):
                sums[which] += by_warp[warp, which]

    @T.prim_func
    def rms_norm_bwd(
        dy: T.Tensor((M, N), dtype),
        x: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        dx: T.Tensor((M, N), dtype),
        dweight: T.Tensor((N,), "float32"),
        partial: T.Tensor((T.min(M, shares), N), "float32"),
    ):
        with T.Kernel(T.min(M, shares), pieces, threads=threads) as (share, own):
            T.annotate_min_blocks_per_sm(max(32 // (vectors * warps), 1))  # At most 64 registers for each vector.
            gradient = T.alloc_local((stages, vectors, VECTOR), dtype)
            held = T.alloc_local((stages, vectors, VECTOR), dtype)
            scale = T.alloc_local((vectors, VECTOR), dtype)
            columns = T.alloc_local((vectors, VECTOR), "float32")
            result = T.alloc_local((VECTOR,), "float32")
            sums = T.alloc_local((2,), "float32")  # Of x², and of g·x.
            by_warp = T.alloc_shared((warps, 2), "float32")

            if overlap:
                T.pdl_trigger()
            for stage in T.unroll(ahead):
                load(dy, x, stage * shares + share, own, gradient, held, stage)
            for i in T.unroll(vectors):
                for j in T.vectorized(VECTOR):
                    scale[i, j] = weight[column(own, i) + j]
                for j in T.unroll(VECTOR):
                    columns[i, j] = 0

            for turn in T.serial(T.ceildiv(M, shares * stages)):
                for stage in T.unroll(stages):
                    row = (turn * stages + stage) * shares + share
                    load(dy, x, row + ahead * shares, own, gradient, held, (stage + ahead) % stages)
                    sums[0] = 0
                    sums[1] = 0
                    for i in T.unroll(vectors):
                        for j in T.unroll(VECTOR):
                            sums[0] += wide(held[stage, i, j]) * wide(held[stage, i, j])
                            sums[1] += wide(gradient[stage, i, j]) * wide(scale[i, j]) * wide(held[stage, i, j])
                    if pieces > 1:
                        for step in T.serial((pieces - 1) * vectors * VECTOR):
                            at = ((own + 1) * width + step * threads) % (pieces * width) + T.get_thread_binding()
                            sums[0] += wide(x[row, at]) * wide(x[row, at])
                            sums[1] += wide(dy[row, at]) * wide(weight[at]) * wide(x[row, at])
                    add_up(sums, by_warp)

                    r = T.rsqrt(sums[0] * (1 / N) + eps)
                    mean = sums[1] * r * (1 / N)
                    for i in T.unroll(vectors):
                        for j in T.unroll(VECTOR):
                            z = wide(held[stage, i, j]) * r
                            columns[i, j] += wide(gradient[stage, i, j]) * z
                            result[j] = r * (wide(gradient[stage, i, j]) * wide(scale[i, j]) - z * mean)
                        for j in T.vectorized(VECTOR):
                            dx[row, column(own, i) + j] = result[j]
            for i in T.unroll(vectors):
                for j in T.vectorized(VECTOR):
                    partial[share, column(own, i) + j] = columns[i, j]

        with T.Kernel(T.ceildiv(N, SUM_COLS), threads=256) as block:
            tile = T.alloc_fragment((-(-shares // 32) * 32, SUM_COLS), "float32")
            total = T.alloc_fragment((SUM_COLS,), "float32")
            if overlap:
                T.pdl_sync()
            T.copy(partial[0, block * SUM_COLS], tile)
            T.reduce_sum(tile, total, dim=0)
            T.copy(total, dweight[block * SUM_COLS])

    return rms_norm_bwd
