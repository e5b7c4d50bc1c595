"""A[t,c] = beta_t·exp(g_cum_t - g_cum_j)·(k_t·k_j) for the tokens j before t in its chunk, and 0 elsewhere.

A block multiplies one chunk of one key head by itself on tensor cores. beta and the decay go on afterwards, in
float32, so that one product serves all the value heads that share those keys.
"""

import tilelang.language as tl

DYNAMIC = ["B", "T"]
SPACE = {"rows_per_warp": [16, 32]}
PASS_CONFIGS = {"tl.enable_fast_math": True}


def build(B, T, H, Hv, D, dtype, chunk, gated, target_warp=32, rows_per_warp=16):
    group = Hv // H
    threads = target_warp * max(1, chunk // rows_per_warp)

    @tl.prim_func
    def chunk_scaled_dot_kkt(
        k: tl.Tensor((B, T, H, D), dtype),
        beta: tl.Tensor((B, T, Hv), dtype),
        g_cum: tl.Tensor((B, T, Hv), "float32"),
        A: tl.Tensor((B, T, Hv, chunk), "float32"),
    ):
        # A token's heads are neighbours in memory, so their blocks are too.
        with tl.Kernel(H, tl.ceildiv(T, chunk), B, threads=threads) as (key_head, block, batch):
            k_tile = tl.alloc_shared((chunk, D), dtype)
            betas = tl.alloc_shared((group, chunk), "float32")
            gates = tl.alloc_shared((group, chunk), "float32")
            dots = tl.alloc_fragment((chunk, chunk), "float32")
            scaled = tl.alloc_fragment((chunk, chunk), "float32")
            first = block * chunk

            tl.copy(k[batch, first : first + chunk, key_head, :], k_tile)
            for member, i in tl.Parallel(group, chunk):
                betas[member, i] = beta[batch, first + i, key_head * group + member]
                if gated:
                    gates[member, i] = g_cum[batch, first + i, key_head * group + member]
            tl.gemm(k_tile, k_tile, dots, transpose_B=True, clear_accum=True, policy=tl.GemmWarpPolicy.FullRow)

            for member in tl.serial(group):
                for i, j in tl.Parallel(chunk, chunk):
                    decay = tl.exp(gates[member, i] - gates[member, j]) if gated else 1
                    # Above the diagonal the decay can be infinite, so select; a product with 0 would be NaN.
                    scaled[i, j] = tl.if_then_else(j < i, dots[i, j] * betas[member, i] * decay, 0)
                tl.copy(scaled, A[batch, first : first + chunk, key_head * group + member, :])

    return chunk_scaled_dot_kkt
