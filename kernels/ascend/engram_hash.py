"""ids[l,t,c] = (xor of tokens[t,i]·multipliers[l,i] for i up to the n-gram's length) mod size + offset.

The tensors are small and their rows a few elements long, so the threads reach global memory themselves. The 64-bit
modulo costs far more than the products, so each thread makes one id and hashes its own n-gram.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T"]
SPACE = {"threads": [256, 512, 1024]}


def build(T, L, G, J, threads=512):
    columns = (G - 1) * J

    @tl.prim_func
    def engram_hash(
        tokens: tl.Tensor((T, G), "int32"),
        multipliers: tl.Tensor((L, G), "int64"),
        sizes: tl.Tensor((L, G - 1, J), "int32"),
        offsets: tl.Tensor((L, columns), "int32"),
        ids: tl.Tensor((L, T, columns), "int32"),
    ):
        with tl.Kernel(tl.ceildiv(T * columns, threads) * L) as block, tl.SimtVF(threads=threads):
            layer, place = block % L, block // L * threads + tl.get_thread_binding()
            token, column = place // columns, place % columns
            hashed = tl.alloc_var("int64", init=0)
            if token < T:
                for back in tl.unroll(G):
                    if back <= column // J + 1:  # The first J columns are bigrams.
                        hashed ^= tl.cast(tokens[token, back], "int64") * multipliers[layer, back]
                # Nothing is negative, so C's own remainder will do. Only that remainder fits 32 bits.
                row = tl.truncmod(hashed, tl.cast(sizes[layer, column // J, column % J], "int64"))
                ids[layer, token, column] = tl.cast(row, "int32") + offsets[layer, column]

    return engram_hash
