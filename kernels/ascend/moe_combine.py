"""out[t] = Σ_k weights[t,k] · y[pos[t,k]], as a gather.

A block owns a token. The scalar program reads each position and fetches that row of y, while the Vector core adds the
row before it into a float32 sum in UB.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T", "R"]
SPACE = {"width": [2048, 4096, 8192], "threads": [256, 512]}


def build(T, H, K, R, dtype, width=8192, threads=512):
    width = min(width, -(-H // (2 * threads)) * 2 * threads)

    @tl.prim_func
    def moe_combine(
        y: tl.Tensor((R, H), dtype),
        pos: tl.Tensor((T, K), "int32"),
        weights: tl.Tensor((T, K), "float32"),
        out: tl.Tensor((T, H), dtype),
    ):
        with tl.Kernel(T) as token:
            piece = tl.alloc_shared((width,), dtype)
            total = tl.alloc_shared((width,), "float32")
            result = tl.alloc_shared((width,), dtype)

            for step in tl.serial(tl.ceildiv(H, width)):
                with tl.SimtVF(threads=threads):
                    tl.clear(total)
                for k in tl.Pipelined(K, num_stages=2):
                    row = pos[token, k]
                    if row >= 0:  # Skipped, not weighted by 0: a row that nothing names may hold NaN.
                        tl.copy(y[row, step * width : (step + 1) * width], piece)
                        with tl.SimtVF(threads=threads):
                            for j in tl.Parallel(width):
                                total[j] += weights[token, k] * tl.cast(piece[j], "float32")
                with tl.SimtVF(threads=threads):
                    tl.copy(total, result)
                tl.copy(result, out[token, step * width : (step + 1) * width])

    return moe_combine
