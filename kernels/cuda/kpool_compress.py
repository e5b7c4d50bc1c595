"""Pools P keys with a softmax for each feature, rotates the result by a Hadamard matrix, and quantises it to e4m3.

A few threads share a pool, each with a vector of features, and nothing leaves their registers until the end. The
softmax needs no exchange. The rotation is a butterfly over the 7 bits of a feature's index: the low ones lie within a
thread, and the others are shuffles. That is 7 additions an element, which is less than building the matrix for a tensor
core.
"""

import tilelang.language as T

DYNAMIC = ["N"]
SPACE = {"threads": [64, 128, 256], "vector": [4, 8]}
PASS_CONFIGS = {"tl.enable_fast_math": True}

AT_ONCE = 4  # Slots.
LEAST_MAXIMUM = 1e-4


def build(N, P, D, dtype, threads=128, vector=4):
    lanes = D // vector
    pools = threads // lanes
    bits_within, bits_between = vector.bit_length() - 1, lanes.bit_length() - 1

    def as_stored(value):
        return T.cast(T.cast(value, "bfloat16"), "float32")

    @T.macro
    def add_slots(k, score, ape, pool, first_slot, slots, first, peaks, totals, values):
        """Adds some slots to a running softmax. All their loads are in flight together."""
        keys = T.alloc_local((slots, vector), dtype)
        scores = T.alloc_local((slots, vector), dtype)
        logits = T.alloc_local((slots, vector), "float32")
        peak = T.alloc_var("float32")
        for slot in T.unroll(slots):
            for j in T.vectorized(vector):
                scores[slot, j] = score[pool, first_slot + slot, first + j]
                keys[slot, j] = k[pool, first_slot + slot, first + j]
            for j in T.vectorized(vector):
                logits[slot, j] = ape[first_slot + slot, first + j]
        for j in T.unroll(vector):
            peak = peaks[j]
            for slot in T.unroll(slots):
                logits[slot, j] += T.cast(scores[slot, j], "float32")
                peak = T.max(peak, logits[slot, j])
            if P > AT_ONCE:
                totals[j] *= T.exp(peaks[j] - peak)
                values[j] *= T.exp(peaks[j] - peak)
                peaks[j] = peak
            for slot in T.unroll(slots):
                weight = T.exp(logits[slot, j] - peak)
                totals[j] += weight
                values[j] += weight * T.cast(keys[slot, j], "float32")

    @T.macro
    def rotate(values, lane):
        partners = T.alloc_local((vector,), "float32")
        for bit in T.unroll(bits_within):
            for j in T.unroll(vector):
                partners[j] = values[j ^ (1 << bit)]
            for j in T.unroll(vector):
                values[j] = partners[j] + T.if_then_else((j >> bit) % 2 == 0, values[j], -values[j])
        for bit in T.unroll(bits_between):
            for j in T.unroll(vector):
                partners[j] = T.shfl_xor(values[j], 1 << bit)
            for j in T.unroll(vector):
                values[j] = partners[j] + T.if_then_else((lane >> bit) % 2 == 0, values[j], -values[j])

    @T.prim_func
    def kpool_compress(
        k: T.Tensor((N, P, D), dtype),
        score: T.Tensor((N, P, D), dtype),
        ape: T.Tensor((P, D), "float32"),
        q: T.Tensor((N, D), "float8_e4m3fn"),
        scale: T.Tensor((N,), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, pools), threads=threads) as block:
            thread = T.get_thread_binding()
            # Pools past the end load zeros and store nothing, but their threads still take part in the shuffles.
            pool, lane = block * pools + thread // lanes, thread % lanes
            first = lane * vector
            peaks = T.alloc_local((vector,), "float32")
            totals = T.alloc_local((vector,), "float32")
            values = T.alloc_local((vector,), "float32")
            amax = T.alloc_var("float32", init=LEAST_MAXIMUM)

            for j in T.unroll(vector):
                peaks[j] = -T.infinity("float32")
                totals[j] = 0
                values[j] = 0
            for step in T.serial(P // AT_ONCE):
                add_slots(k, score, ape, pool, step * AT_ONCE, AT_ONCE, first, peaks, totals, values)
            if P % AT_ONCE != 0:
                add_slots(k, score, ape, pool, P - P % AT_ONCE, P % AT_ONCE, first, peaks, totals, values)
            for j in T.unroll(vector):
                values[j] = as_stored(values[j] / totals[j])

            rotate(values, lane)
            for j in T.unroll(vector):
                values[j] = as_stored(values[j] * D**-0.5)
                amax = T.max(amax, T.abs(values[j]))
            for bit in T.unroll(bits_between):
                amax = T.max(amax, T.shfl_xor(amax, 1 << bit))

            # 448 is 1.75·2^8. The addition carries into the exponent just where the mantissa is above 1.75.
            exponent = ((T.reinterpret(amax, "int32") + 0x1FFFFF) >> 23) - 8
            inverse = T.reinterpret((254 - exponent) << 23, "float32")
            for j in T.vectorized(vector):
                q[pool, first + j] = values[j] * inverse
            if lane == 0:
                scale[pool] = T.reinterpret(exponent << 23, "float32")

    return kpool_compress
