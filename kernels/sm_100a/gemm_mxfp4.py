"""c = a·bᵀ for MXFP4 operands, on Blackwell's block-scaled tensor cores.

TileLang offers the instruction that takes one element to a byte, and TMA spreads nibbles into bytes only where K is a
multiple of 128. So four warps do it, to e4m3, which holds every e2m1 number. They also gather each row's factors into
one word, in the order that tensor memory wants. A fifth warp issues the products, and the factors are applied there.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"cols": [128, 256], "stages": [2, 3, 4]}
# The instruction has 128 rows, and a step takes the 4 runs of 32 elements whose factors fill a word.
ROWS, DEPTH = 128, 128
BAND = 16  # Rows spread at a time: 16 bytes for each thread.


def as_e4m3(nibble):
    """From code 2 on, the exponent's bias goes from 1 to 7. Code 1 is e2m1's only subnormal, 0.5."""
    size = nibble & 7
    magnitude = T.if_then_else(size < 2, size * 0x30, 0x30 + size * 4)
    return T.reinterpret(T.cast(magnitude | (nibble & 8) << 4, "uint8"), "float8_e4m3fn")


def four_bytes(scales, row, first):
    """Past the end of K the tiles hold 0, so the last factor will do."""
    parts = [T.cast(scales[row, T.min(first + n, scales.shape[1] - 1)], "uint32") << 8 * n for n in range(4)]
    return parts[0] | parts[1] | parts[2] | parts[3]


def build(M, N, K, dtype, cols=128, stages=3):
    steps = -(-K // DEPTH)

    @T.macro
    def fill(packed, scales, tile, words, first_row, step):
        for band in T.serial(tile.shape[1] // BAND):
            for i, j in T.Parallel(BAND, DEPTH):
                byte = T.cast(packed[first_row + band * BAND + i, (step * DEPTH + j) // 2], "int32")
                tile[step % stages, band * BAND + i, j] = as_e4m3(byte >> j % 2 * 4 & 15)
        for place in T.Parallel(tile.shape[1]):
            row = first_row + place // ROWS * ROWS + place % 4 * 32 + place % ROWS // 4
            words[step % stages, place] = four_bytes(scales, row, step * 4)

    @T.prim_func
    def gemm_mxfp4(
        a: T.Tensor((M, K // 2), "uint8"),
        b: T.Tensor((N, K // 2), "uint8"),
        a_scale: T.Tensor((M, K // 32), "uint8"),
        b_scale: T.Tensor((N, K // 32), "uint8"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, cols), T.ceildiv(M, ROWS), threads=ROWS + 32) as (bx, by):
            a_tile = T.alloc_shared((stages, ROWS, DEPTH), "float8_e4m3fn")
            b_tile = T.alloc_shared((stages, cols, DEPTH), "float8_e4m3fn")
            a_words, b_words = T.alloc_shared((stages, ROWS), "uint32"), T.alloc_shared((stages, cols), "uint32")
            a_factors, b_factors = T.alloc_tmem((ROWS, 4), "uint32"), T.alloc_tmem((ROWS, cols // 32), "uint32")
            total, result = T.alloc_tmem((ROWS, cols), "float32"), T.alloc_fragment((ROWS, cols), "float32")
            filled, emptied = T.alloc_barrier([ROWS] * stages), T.alloc_barrier([1] * stages)
            summed = T.alloc_barrier([1])
            T.use_swizzle(8)

            if T.get_thread_binding() < ROWS:
                for step in T.serial(steps):
                    T.mbarrier_wait_parity(emptied[step % stages], (step // stages + 1) % 2)
                    fill(a, a_scale, a_tile, a_words, by * ROWS, step)
                    fill(b, b_scale, b_tile, b_words, bx * cols, step)
                    T.fence_proxy_async()
                    T.mbarrier_arrive(filled[step % stages])
                T.mbarrier_wait_parity(summed[0], 0)
                T.copy(total, result)
                T.copy(result, c[by * ROWS, bx * cols])
            else:
                for step in T.serial(steps):
                    stage = step % stages
                    T.mbarrier_wait_parity(filled[stage], step // stages % 2)
                    T.tcgen05_cp_warpx4(a_words[stage, :], a_factors)
                    T.tcgen05_cp_warpx4(b_words[stage, :], b_factors)
                    T.tcgen05_gemm_blockscaled(
                        a_tile[stage, :, :], b_tile[stage, :, :], total, a_factors, b_factors,
                        transpose_B=True, clear_accum=step == 0, mbar=emptied[stage],
                        k_start=0, sf_a_granularity_k=32, sf_b_granularity_k=32,
                    )  # fmt: skip
                T.tcgen05_mma_arrive(summed[0])
            # Tensor memory is given back when the block ends, so no warp may end before the result has been read.
            T.sync_threads()

    return gemm_mxfp4
