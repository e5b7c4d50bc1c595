"""Each row's log-sum-exp, and its loss. A pass for the maximum brings the row into the cache for the sum."""

import tilelang.cpu.language as T

DYNAMIC = ["M"]
SPACE = {"lanes": [64, 128, 256]}


def build(M, V, dtype, ignore_index, lanes=256):
    @T.macro
    def logit(logits, row, at):
        return T.if_then_else(at < V, T.cast(logits[row, at], "float32"), -T.infinity("float32"))

    @T.prim_func
    def cross_entropy(
        logits: T.Tensor((M, V), dtype),
        labels: T.Tensor((M,), "int64"),
        loss: T.Tensor((M,), "float32"),
        lse: T.Tensor((M,), "float32"),
    ):
        with T.Kernel(M) as row:
            parts = T.alloc_local((lanes,), "float32")
            peak = T.alloc_local((1,), "float32")
            total = T.alloc_local((1,), "float32")

            T.fill(parts, -T.infinity("float32"))
            for piece in T.serial(T.ceildiv(V, lanes)):
                for j in T.serial(lanes):
                    parts[j] = T.max(parts[j], logit(logits, row, piece * lanes + j))
            T.reduce_max(parts, peak, dim=0)

            T.clear(parts)
            for piece in T.serial(T.ceildiv(V, lanes)):
                for j in T.serial(lanes):
                    parts[j] += T.exp(logit(logits, row, piece * lanes + j) - peak[0])
            T.reduce_sum(parts, total, dim=0)

            lse[row] = peak[0] + T.log(total[0])
            if labels[row] == ignore_index:
                loss[row] = 0.0
            else:
                loss[row] = lse[row] - T.cast(logits[row, T.cast(labels[row], "int32")], "float32")

    return cross_entropy
