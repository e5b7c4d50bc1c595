"""Quantises each 32 elements of a row to e4m3 or e2m1, with one power-of-two scale.

A thread holds a run of neighbouring elements, and the few threads that hold a group find its maximum with shuffles. The
scale comes from the maximum's bits, since a logarithm is not exact. A thread stores whole bytes, and never shares one
with another.

Hopper has no cast to e2m1. But the code of a magnitude a is min(2a, a + 2, a/2 + 4, 7), rounded to even, and adding 2²³
does that rounding and leaves the code in a float's lowest bits.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"threads": [128, 256, 512], "run": [8, 16, 32]}

GROUP = 32
# The largest element's exponent, its mantissa as float32 holds it, and the least maximum.
FORMATS = {"e4m3": (8, 0x600000, 1e-4), "e2m1": (2, 0x400000, 6 * 2.0**-126)}
ROUNDER = 2.0**23


def e2m1_code(value, inverse):
    """The code is in the low 4 bits, and the next 4 are 0."""
    size = T.abs(value)
    fine, middle = T.fma(size, 2 * inverse, T.float32(ROUNDER)), T.fma(size, inverse, T.float32(ROUNDER + 2))
    coarse = T.min(T.fma(size, inverse / 2, T.float32(ROUNDER + 4)), ROUNDER + 7)
    sign = T.reinterpret(value, "uint32") >> 31
    return T.reinterpret(T.min(T.min(fine, middle), coarse), "uint32") + sign * 8


def build(M, N, dtype, format, scale_rounding, threads=256, run=16):
    top_exponent, top_mantissa, least_maximum = FORMATS[format]
    # Added to the maximum's bits, this carries into the exponent just where its mantissa is above the largest's.
    carry = 0x7FFFFF - top_mantissa if scale_rounding == "ceil" else 0
    per_byte, stored = (1, "float8_e4m3fn") if format == "e4m3" else (2, "uint8")
    runs, team = N // run, GROUP // run

    @T.prim_func
    def mx_quant(
        x: T.Tensor((M, N), dtype),
        q: T.Tensor((M, N // per_byte), stored),
        scale: T.Tensor((M, N // GROUP), "uint8"),
    ):
        with T.Kernel(T.ceildiv(M * runs, threads), threads=threads) as block:
            item = block * threads + T.get_thread_binding()
            row, number = item // runs, item % runs
            held = T.alloc_local((run,), dtype)
            values = T.alloc_local((run,), "float32")
            codes = T.alloc_local((run // per_byte,), stored)
            amax = T.alloc_var("float32", init=least_maximum)

            for j in T.vectorized(run):
                held[j] = x[row, number * run + j]  # Outside x, loads give 0 and stores are dropped.
            for j in T.vectorized(run):
                values[j] = held[j]
            for j in T.unroll(run):
                amax = T.max(amax, T.abs(values[j]))
            for bit in T.unroll(team.bit_length() - 1):
                amax = T.max(amax, T.shfl_xor(amax, 1 << bit))

            byte = ((T.reinterpret(amax, "int32") + carry) >> 23) - top_exponent
            inverse = T.reinterpret((254 - byte) << 23, "float32")
            if format == "e4m3":
                for j in T.vectorized(run):
                    codes[j] = values[j] * inverse  # The cast rounds to even, and saturates.
            else:
                for j in T.unroll(run // 2):
                    pair = e2m1_code(values[2 * j], inverse) + 16 * e2m1_code(values[2 * j + 1], inverse)
                    codes[j] = T.cast(pair, "uint8")

            for j in T.vectorized(run // per_byte):
                q[row, number * (run // per_byte) + j] = codes[j]
            if number % team == 0:
                scale[row, number // team] = byte

    return mx_quant
