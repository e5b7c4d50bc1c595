"""ids[l,t,c] = (xor of tokens[t,i]·multipliers[l,i] for i up to the n-gram's length) mod size + offset.

A 64-bit modulo would cost far more than the products. So a thread takes one column of `each` tokens, divides by its
size once, in float64, and leaves only a 32-bit modulo for every id. Neighbouring threads write neighbouring ids.
"""

import tilelang.language as tl

DYNAMIC = ["T"]
SPACE = {"threads": [128, 256], "each": [1, 2, 4]}


def remainder(hashed, size):
    """Exact. Despite three roundings the quotient is never too large, and leaves less than size + 2¹⁴."""
    inverse = tl.float64(1 - 2**-50) / tl.cast(size, "float64")
    quotient = tl.cast(tl.cast(hashed, "float64") * inverse, "int64")
    left = tl.cast(hashed - quotient * tl.cast(size, "int64"), "uint32")
    return tl.cast(left % tl.cast(size, "uint32"), "int32")


def build(T, L, G, J, threads=256, each=4):
    columns = (G - 1) * J

    @tl.prim_func
    def engram_hash(
        tokens: tl.Tensor((T, G), "int32"),
        multipliers: tl.Tensor((L, G), "int64"),
        sizes: tl.Tensor((L, G - 1, J), "int32"),
        offsets: tl.Tensor((L, columns), "int32"),
        ids: tl.Tensor((L, T, columns), "int32"),
    ):
        with tl.Kernel(tl.ceildiv(tl.ceildiv(T, each) * columns, threads), L, threads=threads) as (block, layer):
            place = block * threads + tl.get_thread_binding()
            first, column = place // columns * each, place % columns
            hashed = tl.alloc_local((each,), "int64")
            size = tl.alloc_var("int32", init=sizes[layer, column // J, column % J])
            offset = tl.alloc_var("int32", init=offsets[layer, column])
            for i in tl.unroll(each):
                hashed[i] = 0
                for back in tl.unroll(G):
                    used = tl.cast(back <= column // J + 1, "int32")  # The first J columns are bigrams.
                    token = tokens[tl.min(first + i, T - 1), back] * used
                    hashed[i] ^= tl.cast(token, "int64") * multipliers[layer, back]
            for i in tl.unroll(each):  # Apart from the guarded stores, so that the division is done once.
                hashed[i] = tl.cast(remainder(hashed[i], size) + offset, "int64")
            for i in tl.unroll(each):
                ids[layer, first + i, column] = tl.cast(hashed[i], "int32")

    return engram_hash
