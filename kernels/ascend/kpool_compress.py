"""Pools P keys with a softmax for each feature, rotates the result by a Hadamard matrix, and quantises it to e4m3.

A block takes a few pools. The softmax runs over the slots as they arrive, rescaling its sums when the maximum grows.
The rotation is a butterfly over the 7 bits of a feature's index. A SimtVF has no shuffles, so it goes through UB.
"""

import tilelang.ascend.language as T

DYNAMIC = ["N"]
SPACE = {"pools": [16, 32], "threads": [256, 512]}
PASS_CONFIGS = {"tirx.disable_vectorize": True}  # A SimtVF has no vectors of bytes.

LEAST_MAXIMUM = 1e-4
LOWEST = -1e30  # Below every valid logit, but finite, so that no difference is NaN.


def build(N, P, D, dtype, pools=32, threads=512):
    def as_stored(value):
        return T.cast(T.cast(value, "bfloat16"), "float32")

    def exponent_for(amax):
        """448 is 1.75·2^8. The addition carries into the exponent just where the mantissa is above 1.75."""
        return ((T.reinterpret(T.max(amax, LEAST_MAXIMUM), "int32") + 0x1FFFFF) >> 23) - 8

    @T.prim_func
    def kpool_compress(
        k: T.Tensor((N, P, D), dtype),
        score: T.Tensor((N, P, D), dtype),
        ape: T.Tensor((P, D), "float32"),
        q: T.Tensor((N, D), "float8_e4m3fn"),
        scale: T.Tensor((N,), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, pools)) as block:
            keys = T.alloc_shared((pools, D), dtype)
            scores = T.alloc_shared((pools, D), dtype)
            peaks = T.alloc_shared((pools, D), "float32")
            totals = T.alloc_shared((pools, D), "float32")
            values = T.alloc_shared((pools, D), "float32")
            codes = T.alloc_shared((pools, D), "float8_e4m3fn")
            first = block * pools

            with T.SimtVF(threads=threads):
                T.fill(peaks, LOWEST)
                T.clear(totals)
                T.clear(values)
            for slot in T.Pipelined(P, num_stages=2):
                T.copy(k[first : first + pools, slot, :], keys)
                T.copy(score[first : first + pools, slot, :], scores)
                with T.SimtVF(threads=threads):
                    for i, d in T.Parallel(pools, D):
                        logit = T.cast(scores[i, d], "float32") + ape[slot, d]
                        kept, weight = T.exp(T.min(peaks[i, d] - logit, 0)), T.exp(T.min(logit - peaks[i, d], 0))
                        totals[i, d] = totals[i, d] * kept + weight
                        values[i, d] = values[i, d] * kept + weight * T.cast(keys[i, d], "float32")
                        peaks[i, d] = T.max(peaks[i, d], logit)
            with T.SimtVF(threads=threads):
                for i, d in T.Parallel(pools, D):
                    values[i, d] = as_stored(values[i, d] / totals[i, d])

            for _ in T.serial(D.bit_length() - 1):
                # Each pass combines the lowest bit and moves it to the top, so all passes index alike.
                with T.SimtVF(threads=threads):
                    for i, d in T.Parallel(pools, D // 2):
                        totals[i, d] = values[i, 2 * d] + values[i, 2 * d + 1]
                        totals[i, D // 2 + d] = values[i, 2 * d] - values[i, 2 * d + 1]
                with T.SimtVF(threads=threads):
                    T.copy(totals, values)

            with T.SimtVF(threads=threads):
                turned = T.alloc_fragment((pools, D), "float32")
                amax = T.alloc_fragment((pools,), "float32")
                for i, d in T.Parallel(pools, D):
                    turned[i, d] = as_stored(values[i, d] * D**-0.5)
                T.reduce_absmax(turned, amax, dim=1)
                for i, d in T.Parallel(pools, D):
                    codes[i, d] = turned[i, d] * T.reinterpret((254 - exponent_for(amax[i])) << 23, "float32")
                for i in T.Parallel(pools):
                    scale[first + i] = T.reinterpret(exponent_for(amax[i]) << 23, "float32")
            T.copy(codes, q[first : first + pools, :])

    return kpool_compress
