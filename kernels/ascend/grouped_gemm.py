"""A matrix product for each group of rows, on a grid that does not depend on the offsets.

Tiles of rows start where their group starts, so that none spans two groups. Group g is given the slots of the grid from
offsets[g]//rows + g on, and a small first launch finds each slot's group by binary search. In the second the Cube core
multiplies, and the Vector cores store only the group's own rows. The rows after the last group get zeros.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"cols": [128, 256], "depth": [128, 256]}


def build(M, N, K, G, dtype, rows=128, cols=256, depth=256):
    cols, depth = min(cols, -(-N // 16) * 16), min(depth, -(-K // 16) * 16)
    slots, halvings, across, half = M // rows + G + 1, G.bit_length(), -(-N // cols), rows // 2

    @T.prim_func
    def grouped_gemm(
        a: T.Tensor((M, K), dtype),
        b: T.Tensor((G, N, K), dtype),
        offsets: T.Tensor((G + 1,), "int32"),
        c: T.Tensor((M, N), dtype),
        plan: T.Tensor((slots, 3), "int32"),
    ):
        with T.Kernel(T.ceildiv(slots, 256)) as block, T.SimtVF(threads=256):
            mine = block * 256 + T.get_thread_binding()
            found = T.alloc_var("int32", init=0)
            for turn in T.serial(halvings):
                probe = T.min(found + (2 ** (halvings - 1) >> turn), G)
                found = T.if_then_else(offsets[probe] // rows + probe <= mine, probe, found)
            if mine < slots:
                plan[mine, 0] = found
                plan[mine, 1] = (mine - found) * rows + offsets[found] % rows
                plan[mine, 2] = T.if_then_else(found < G, offsets[T.min(found + 1, G)], M)

        with T.MixedKernel(slots * across) as (block, core):
            a_tile = T.alloc_l1((rows, depth), dtype)
            b_tile = T.alloc_l1((cols, depth), dtype)
            total = T.alloc_l0c((rows, cols), "float32")
            sums = T.alloc_shared((half, cols), "float32")
            slot, left = block % slots, block // slots * cols
            group, first, end = plan[slot, 0], plan[slot, 1], plan[slot, 2]

            if first < end:
                if group < G:
                    for step in T.Pipelined(T.ceildiv(K, depth), num_stages=2):
                        # Rows of the next group may come along. They are multiplied, and never stored.
                        T.copy(a[first : first + rows, step * depth : (step + 1) * depth], a_tile)
                        T.copy(b[group, left : left + cols, step * depth : (step + 1) * depth], b_tile)
                        T.gemm(a_tile, b_tile, total, transpose_B=True, clear_accum=step == 0)
                    T.dual_copy(total, sums)
                with T.SimtVF(threads=256):
                    for i, j in T.Parallel(half, cols):
                        if first + core * half + i < end:
                            c[first + core * half + i, left + j] = T.if_then_else(group < G, sums[i, j], 0.0)

    return grouped_gemm
