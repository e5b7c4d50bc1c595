"""A[t,c] = beta_t·exp(g_cum_t - g_cum_j)·(k_t·k_j) for the tokens j before t in its chunk, and 0 elsewhere.

A block takes one chunk. For each key head the Cube core multiplies the chunk by itself. The Vector cores put beta and
the decay on afterwards, in float32, so that one product serves all the value heads that share those keys.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["B", "T"]
SPACE = {"threads": [128, 256]}


def build(B, T, H, Hv, D, dtype, chunk, gated, threads=256):
    group, half = Hv // H, chunk // 2

    @tl.prim_func
    def chunk_scaled_dot_kkt(
        k: tl.Tensor((B, T, H, D), dtype),
        beta: tl.Tensor((B, T, Hv), dtype),
        g_cum: tl.Tensor((B, T, Hv), "float32"),
        A: tl.Tensor((B, T, Hv, chunk), "float32"),
    ):
        with tl.MixedKernel(tl.ceildiv(T, chunk) * B) as (block, core):
            keys = tl.alloc_l1((chunk, D), dtype)
            product = tl.alloc_l0c((chunk, chunk), "float32")
            dots = tl.alloc_shared((half, chunk), "float32")
            scaled = tl.alloc_shared((half, chunk), "float32")
            batch, first = block % B, block // B * chunk
            own = first + core * half

            for key_head in tl.Pipelined(H, num_stages=2):
                tl.copy(k[batch, first : first + chunk, key_head, :], keys)
                tl.gemm(keys, keys, product, transpose_B=True, clear_accum=True)
                tl.dual_copy(product, dots)
                for member in tl.serial(group):
                    head = key_head * group + member
                    with tl.SimtVF(threads=threads):
                        for i, j in tl.Parallel(half, chunk):
                            decay = tl.exp(g_cum[batch, own + i, head] - g_cum[batch, first + j, head]) if gated else 1
                            weighted = dots[i, j] * tl.cast(beta[batch, own + i, head], "float32") * decay
                            # Above the diagonal the decay can be infinite, so select; a product with 0 would be NaN.
                            scaled[i, j] = tl.if_then_else(first + j < own + i, weighted, 0.0)
                    tl.copy(scaled, A[batch, own : own + half, head, :])

    return chunk_scaled_dot_kkt
