"""c = a·bᵀ for MXFP8 operands, on Blackwell's block-scaled tensor cores.

The instruction takes its factors from tensor memory, four to a word, and in an order of its own. So four warps gather
each row's factors into shared memory in that order, while a fifth loads the tiles by TMA and a sixth issues the
products. The first four then write the result.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"cols": [128, 256], "stages": [2, 3, 4]}
# The instruction has 128 rows, and a word holds the factors for 4 runs of 32 elements.
ROWS, DEPTH, RUN = 128, 128, 32


def word_of_factors(scales, row, step, group):
    """Past the end of K the tiles hold 0, so the last factor will do."""
    columns = [T.min((step * DEPTH + run * RUN) // group, scales.shape[1] - 1) for run in range(4)]
    factors = [T.cast(scales[row, column], "uint32") << 8 * run for run, column in enumerate(columns)]
    return factors[0] | factors[1] | factors[2] | factors[3]


def build(M, N, K, group, dtype, cols=128, stages=4):
    steps = -(-K // DEPTH)

    @T.prim_func
    def gemm_mxfp8(
        a: T.Tensor((M, K), "float8_e4m3fn"),
        b: T.Tensor((N, K), "float8_e4m3fn"),
        a_scale: T.Tensor((M, K // group), "uint8"),
        b_scale: T.Tensor((N, K // group), "uint8"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, cols), T.ceildiv(M, ROWS), threads=ROWS + 64) as (bx, by):
            a_tile = T.alloc_shared((stages, ROWS, DEPTH), "float8_e4m3fn")
            b_tile = T.alloc_shared((stages, cols, DEPTH), "float8_e4m3fn")
            a_words = T.alloc_shared((stages, ROWS), "uint32")
            b_words = T.alloc_shared((stages, cols), "uint32")
            a_factors = T.alloc_tmem((ROWS, 4), "uint32")
            b_factors = T.alloc_tmem((ROWS, cols // 32), "uint32")
            total = T.alloc_tmem((ROWS, cols), "float32")
            result = T.alloc_fragment((ROWS, cols), "float32")
            filled = T.alloc_barrier([ROWS + 32] * stages)
            emptied = T.alloc_barrier([1] * stages)
            summed = T.alloc_barrier([1])
            thread = T.get_thread_binding()
            T.use_swizzle(8)

            if thread < ROWS:
                place = thread % 32 * 4 + thread // 32
                for step in T.serial(steps):
                    stage = step % stages
                    T.mbarrier_wait_parity(emptied[stage], (step // stages + 1) % 2)
                    a_words[stage, place] = word_of_factors(a_scale, by * ROWS + thread, step, group)
                    for part in T.unroll(cols // ROWS):
                        row = bx * cols + part * ROWS + thread
                        b_words[stage, part * ROWS + place] = word_of_factors(b_scale, row, step, group)
                    T.fence_proxy_async()
                    T.mbarrier_arrive(filled[stage])
                T.mbarrier_wait_parity(summed[0], 0)
                T.copy(total, result)
                T.copy(result, c[by * ROWS, bx * cols])
            elif thread < ROWS + 32:
                for step in T.serial(steps):
                    stage = step % stages
                    T.mbarrier_wait_parity(emptied[stage], (step // stages + 1) % 2)
                    k, m, n = step * DEPTH, by * ROWS, bx * cols
                    T.tma_copy(a[m : m + ROWS, k : k + DEPTH], a_tile[stage, :, :], barrier=filled[stage])
                    T.tma_copy(b[n : n + cols, k : k + DEPTH], b_tile[stage, :, :], barrier=filled[stage])
                    T.mbarrier_arrive(filled[stage])
            else:
                for step in T.serial(steps):
                    stage = step % stages
                    T.mbarrier_wait_parity(filled[stage], step // stages % 2)
                    T.tcgen05_cp_warpx4(a_words[stage, :], a_factors)
                    T.tcgen05_cp_warpx4(b_words[stage, :], b_factors)
                    T.tcgen05_gemm_blockscaled(
                        a_tile[stage, :, :], b_tile[stage, :, :], total, a_factors, b_factors,
                        transpose_B=True, clear_accum=step == 0, mbar=emptied[stage],
                        k_start=0, sf_a_granularity_k=RUN, sf_b_granularity_k=RUN,
                    )  # fmt: skip
                T.tcgen05_mma_arrive(summed[0])
            # Tensor memory is given back when the block ends, so no warp may end before the result has been read.
            T.sync_threads()

    return gemm_mxfp8
