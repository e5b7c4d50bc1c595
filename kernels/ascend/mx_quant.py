"""Quantises each 32 elements of a row to e4m3 or e2m1, with one power-of-two scale.

A block walks along a few rows. One VF finds each group's scale from its maximum's bits, since a logarithm is not exact,
and the next makes the codes. An e2m1 code is counted from the midpoints below the value, two to a thread.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"rows": [4, 8, 16], "threads": [256, 512]}
PASS_CONFIGS = {"tirx.disable_vectorize": True}  # A SimtVF has no vectors of bytes.

GROUP, GROUPS = 32, 32  # A row of a tile's scales is then 32 bytes.
# The largest element, its exponent, its mantissa as float32 holds it, and the least maximum.
FORMATS = {"e4m3": (448.0, 8, 0x600000, 1e-4), "e2m1": (6.0, 2, 0x400000, 6 * 2.0**-126)}
E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def e2m1_code(value):
    code = T.if_then_else(value < 0, 8, 0)
    for below, midpoint in enumerate(E2M1_MIDPOINTS):  # A tie goes up only from an odd code.
        code += T.cast(T.abs(value) >= midpoint if below % 2 else T.abs(value) > midpoint, "int32")
    return code


def build(M, N, dtype, format, scale_rounding, rows=8, threads=256):
    largest, top_exponent, top_mantissa, least_maximum = FORMATS[format]
    # Added to the maximum's bits, this carries into the exponent just where its mantissa is above the largest's.
    carry = 0x7FFFFF - top_mantissa if scale_rounding == "ceil" else 0
    per_byte, stored = (1, "float8_e4m3fn") if format == "e4m3" else (2, "uint8")
    width = GROUP * GROUPS
    row_bytes = width // per_byte

    def scaled(tile, exponents, i, j):
        inverse = T.reinterpret((254 - T.cast(exponents[i, j // GROUP], "int32")) << 23, "float32")
        return T.cast(tile[i, j], "float32") * inverse

    @T.prim_func
    def mx_quant(
        x: T.Tensor((M, N), dtype),
        q: T.Tensor((M, N // per_byte), stored),
        scale: T.Tensor((M, N // GROUP), "uint8"),
    ):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            tile = T.alloc_shared((rows, width), dtype)
            exponents = T.alloc_shared((rows, GROUPS), "uint8")
            codes = T.alloc_shared((rows, row_bytes), stored)
            top = block * rows

            for step in T.Pipelined(T.ceildiv(N, width), num_stages=2):
                # A group lies wholly inside x or wholly outside, and those outside are never stored.
                T.copy(x[top : top + rows, step * width : (step + 1) * width], tile)
                with T.SimtVF(threads=threads):
                    sizes = T.alloc_fragment((rows * GROUPS, GROUP), "float32")
                    amax = T.alloc_fragment((rows * GROUPS,), "float32")
                    for group, j in T.Parallel(rows * GROUPS, GROUP):
                        sizes[group, j] = T.abs(T.cast(tile[group // GROUPS, group % GROUPS * GROUP + j], "float32"))
                    T.reduce_max(sizes, amax, dim=1)
                    for group in T.Parallel(rows * GROUPS):
                        bits = T.reinterpret(T.max(amax[group], least_maximum), "int32")
                        exponents[group // GROUPS, group % GROUPS] = ((bits + carry) >> 23) - top_exponent
                with T.SimtVF(threads=threads):
                    for i, j in T.Parallel(rows, row_bytes):
                        if format == "e4m3":
                            codes[i, j] = T.clamp(scaled(tile, exponents, i, j), -largest, largest)
                        else:
                            low, high = scaled(tile, exponents, i, 2 * j), scaled(tile, exponents, i, 2 * j + 1)
                            codes[i, j] = e2m1_code(low) + 16 * e2m1_code(high)
                T.copy(codes, q[top : top + rows, step * row_bytes : (step + 1) * row_bytes])
                T.copy(exponents, scale[top : top + rows, step * GROUPS : (step + 1) * GROUPS])

    return mx_quant
