"""Each token's weighted sum of the rows that its experts made, kept in float32 until the one store."""

import tilelang.cpu.language as tl

DYNAMIC = ["T", "R"]


def build(T, H, K, R, dtype):
    @tl.prim_func
    def moe_combine(
        y: tl.Tensor((R, H), dtype),
        pos: tl.Tensor((T, K), "int32"),
        weights: tl.Tensor((T, K), "float32"),
        out: tl.Tensor((T, H), dtype),
    ):
        with tl.Kernel(T) as token:
            total = tl.alloc_local((H,), "float32")
            tl.clear(total)
            for choice in tl.serial(K):
                row, weight = pos[token, choice], weights[token, choice]
                if row >= 0:
                    for j in tl.serial(H):
                        total[j] += weight * tl.cast(y[row, j], "float32")
            for j in tl.serial(H):
                out[token, j] = total[j]

    return moe_combine
