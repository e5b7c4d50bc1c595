"""Sorts the (token, choice) pairs by expert, then copies each token to its pairs' rows.

The sort is by counting, with one block for each expert. The ids are few, so every block reads them all: the number
below its own is where its rows start. Each thread takes one stretch of the pairs, in order, so the sort is stable.

Unused pairs sort last, as if to an expert E, so every row of y has exactly one pair. The copy needs no arithmetic: a
token comes into UB once, and the scalar program sends it, or zeros, to each of its rows.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T"]
SPACE = {"threads": [128, 256, 512]}


def build(T, H, E, K, dtype, threads=256):
    width = -(-H // 16) * 16

    def expert_of(experts, pair):
        """Past the last pair, a number that no block counts."""
        given = experts[pair // K, pair % K]
        return tl.if_then_else(pair < T * K, tl.if_then_else(given < 0, E, given), E + 1)

    @tl.prim_func
    def moe_dispatch(
        x: tl.Tensor((T, H), dtype),
        experts: tl.Tensor((T, K), "int32"),
        y: tl.Tensor((T * K, H), dtype),
        offsets: tl.Tensor((E + 1,), "int32"),
        pos: tl.Tensor((T, K), "int32"),
        ranks: tl.Tensor((T, K), "int32"),
    ):
        with tl.Kernel(E + 1) as expert:
            counts = tl.alloc_shared((2, threads), "int32")
            stretch = tl.ceildiv(T * K, threads)
            with tl.SimtVF(threads=threads):
                below = tl.alloc_var("int32", init=0)
                own = tl.alloc_var("int32", init=0)
                rank = tl.alloc_var("int32", init=0)
                thread = tl.get_thread_binding()
                for step in tl.serial(stretch):
                    found = expert_of(experts, thread * stretch + step)
                    below += tl.cast(found < expert, "int32")
                    own += tl.cast(found == expert, "int32")
                counts[0, thread] = below
                counts[1, thread] = own
                tl.sync_threads()

                for other in tl.serial(threads):
                    rank += counts[0, other] + tl.if_then_else(other < thread, counts[1, other], 0)
                if thread == 0:
                    offsets[expert] = rank
                for step in tl.serial(stretch):
                    pair = thread * stretch + step
                    if expert_of(experts, pair) == expert:
                        ranks[pair // K, pair % K] = rank
                        pos[pair // K, pair % K] = tl.if_then_else(expert < E, rank, -1)
                        rank += 1

        with tl.Kernel(T) as token:
            row = tl.alloc_shared((width,), dtype)
            zeros = tl.alloc_shared((width,), dtype)
            tl.copy(x[token, 0:width], row)
            with tl.SimtVF(threads=threads):
                tl.clear(zeros)
            for k in tl.serial(K):
                place = ranks[token, k]
                if experts[token, k] >= 0:
                    tl.copy(row, y[place, 0:width])
                else:
                    tl.copy(zeros, y[place, 0:width])

    return moe_dispatch
