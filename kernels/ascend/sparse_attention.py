"""Attention over a list of keys for each query, as in DeepSeek-V3.2.

A block takes one query, `rows` of its heads at a time. The Vector cores gather `COLS` listed rows of kv into L1, half
each, and that tile serves as keys and as values. It is too wide for L0, so both products take it in slices.

An entry of -1 is gathered as zeros and scores -inf. The sink joins the denominator once, at the end.
"""

import tilelang.ascend.language as T

DYNAMIC = ["Sq", "Skv"]

COLS = 64
THREADS = 512
NO_PEAK = -1e30  # Below every score, and yet finite, so that a tile of nothing but -1 gives weights of 0 and not NaN.


def build(Sq, Skv, H, D, Dv, K, dtype, scale):
    rows, my_cols = 64 if H > 32 else 32, COLS // 2
    half = rows // 2
    depth, width = (next(size for size in (256, 192, 128, 64) if whole % size == 0) for whole in (D, Dv))

    @T.prim_func
    def sparse_attention(
        q: T.Tensor((Sq, H, D), dtype),
        kv: T.Tensor((Skv, D), dtype),
        indices: T.Tensor((Sq, K), "int32"),
        sink: T.Tensor((H,), "float32"),
        o: T.Tensor((Sq, H, Dv), dtype),
        lse: T.Tensor((Sq, H), "float32"),
    ):
        with T.MixedKernel(Sq) as (query, core):
            q_tile, kv_tile = T.alloc_l1((rows, D), dtype), T.alloc_l1((COLS, D), dtype)
            weight_tile = T.alloc_l1((rows, COLS), dtype)
            q_slice, k_slice = T.alloc_l0a((rows, depth), dtype), T.alloc_l0b((COLS, depth), dtype)
            weight_slice, v_slice = T.alloc_l0a((rows, COLS), dtype), T.alloc_l0b((COLS, width), dtype)
            score_tile, mix_tile = T.alloc_l0c((rows, COLS), "float32"), T.alloc_l0c((rows, width), "float32")
            listed = T.alloc_shared((COLS,), "int32")
            gathered = T.alloc_shared((my_cols, D), dtype)
            scores, weights = T.alloc_shared((half, COLS), "float32"), T.alloc_shared((half, COLS), dtype)
            mix, mixed = T.alloc_shared((half, width), "float32"), T.alloc_shared((half, Dv), "float32")
            peak, total = T.alloc_shared((half,), "float32"), T.alloc_shared((half,), "float32")
            decay = T.alloc_shared((half,), "float32")

            for turn in T.serial(T.ceildiv(H, rows)):
                mine = turn * rows + core * half
                T.copy(q[query, turn * rows : (turn + 1) * rows, :], q_tile)
                with T.SimtVF(threads=THREADS):
                    T.fill(peak, NO_PEAK)
                    T.clear(total)
                    T.clear(mixed)

                for step in T.serial(T.ceildiv(K, COLS)):
                    with T.SimtVF(threads=THREADS):
                        for j in T.Parallel(COLS):
                            listed[j] = T.if_then_else(step * COLS + j < K, indices[query, step * COLS + j], -1)
                        for j, d in T.Parallel(my_cols, D):
                            gathered[j, d] = kv[listed[core * my_cols + j], d]  # TileLang's guard gives 0 for row -1.
                    T.dual_copy(gathered, kv_tile)
                    for part in T.serial(D // depth):
                        T.copy(q_tile[:, part * depth : (part + 1) * depth], q_slice)
                        T.copy(kv_tile[:, part * depth : (part + 1) * depth], k_slice)
                        T.gemm(q_slice, k_slice, score_tile, transpose_B=True, clear_accum=part == 0)
                    T.dual_copy(score_tile, scores)
                    with T.SimtVF(threads=THREADS):
                        held = T.alloc_fragment((half, COLS), "float32")
                        highest, summed = T.alloc_fragment((half,), "float32"), T.alloc_fragment((half,), "float32")
                        for i, j in T.Parallel(half, COLS):
                            held[i, j] = T.if_then_else(listed[j] >= 0, scores[i, j] * scale, -T.infinity("float32"))
                        T.reduce_max(held, highest, dim=1)
                        for i in T.Parallel(half):
                            highest[i] = T.max(highest[i], peak[i])
                        for i, j in T.Parallel(half, COLS):
                            held[i, j] = T.exp(held[i, j] - highest[i])
                            weights[i, j] = held[i, j]
                        T.reduce_sum(held, summed, dim=1)
                        for i in T.Parallel(half):
                            decay[i] = T.exp(peak[i] - highest[i])
                            total[i] = total[i] * decay[i] + summed[i]
                            peak[i] = highest[i]
                    T.dual_copy(weights, weight_tile)
                    T.copy(weight_tile, weight_slice)
                    for part in T.serial(Dv // width):
                        T.copy(kv_tile[:, part * width : (part + 1) * width], v_slice)
                        T.gemm(weight_slice, v_slice, mix_tile, clear_accum=True)
                        T.dual_copy(mix_tile, mix)
                        with T.SimtVF(threads=THREADS):
                            for i, d in T.Parallel(half, width):
                                mixed[i, part * width + d] = mixed[i, part * width + d] * decay[i] + mix[i, d]

                with T.SimtVF(threads=THREADS):
                    for i in T.Parallel(half):
                        lse[query, mine + i] = peak[i] + T.log(total[i])  # With no entry, this is ln 0 = -inf.
                        decay[i] = T.if_then_else(total[i] > 0, 1 / (total[i] + T.exp(sink[mine + i] - peak[i])), 0.0)
                    for i, d in T.Parallel(half, Dv):
                        o[query, mine + i, d] = mixed[i, d] * decay[i]

    return sparse_attention
