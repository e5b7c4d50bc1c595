"""Chooses each token's K experts. A block takes a tile of tokens, and every reduction runs along its rows.

Experts that are out of the running (padding, dropped groups, those already taken) hold -inf as their rank r, which no
finite r equals. Each of K rounds finds the largest r, then the lowest id that has it, and takes that one alone: so a
tie never gives the same expert twice.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T"]
SPACE = {"rows": [8, 16], "threads": [256, 512]}

SCORES = {
    "sigmoid": lambda x: 1 / (1 + tl.exp(-x)),
    # This form of softplus neither overflows for a large x nor rounds to 0 for a negative one.
    "sqrtsoftplus": lambda x: tl.sqrt(tl.max(x, 0) + log_1_plus(tl.exp(-tl.abs(x)))),
}


def log_1_plus(x):
    """Adding 1 loses x's low bits, and the quotient puts them back."""
    return tl.if_then_else(x < 1e-4, x - x * x / 2, tl.log(1 + x) * x / (tl.max(1 + x, 1.00005) - 1))


def build(T, E, K, scoring, groups, keep_groups, renormalize, route_scale, rows=8, threads=256):
    width, run = max(32, 1 << (E - 1).bit_length()), E // groups
    padded_groups, padded_k = -(-groups // 8) * 8, -(-K // 8) * 8
    lowest = -tl.infinity("float32")

    @tl.macro
    def score(tile, bias, top, scores, ranks):
        with tl.SimtVF(threads=threads):
            s = tl.alloc_fragment((rows, width), "float32")
            peak = tl.alloc_fragment((rows,), "float32")
            total = tl.alloc_fragment((rows,), "float32")
            for i, e in tl.Parallel(rows, width):  # Past the edges UB is stale, and ids must never come of that.
                s[i, e] = tl.if_then_else(e < E, tl.if_then_else(top + i < T, tile[i, e], 0.0), lowest)
            if scoring == "softmax":
                tl.reduce_max(s, peak, dim=1)
                for i, e in tl.Parallel(rows, width):
                    s[i, e] = tl.exp(s[i, e] - peak[i])
                tl.reduce_sum(s, total, dim=1)
            for i, e in tl.Parallel(rows, width):
                value = s[i, e] / total[i] if scoring == "softmax" else SCORES[scoring](s[i, e])
                scores[i, e] = value
                ranks[i, e] = tl.if_then_else(e < E, value + bias[e], lowest)

    @tl.macro
    def drop_groups(ranks):
        """A thread for each group of each token finds its merit, then its place among the others."""
        merits = tl.alloc_shared((rows, padded_groups), "float32")
        with tl.SimtVF(threads=threads):
            first, second = tl.alloc_var("float32"), tl.alloc_var("float32")
            for i, group in tl.Parallel(rows, groups):
                first = lowest
                second = lowest
                for e in tl.serial(run):
                    second = tl.max(second, tl.min(first, ranks[i, group * run + e]))
                    first = tl.max(first, ranks[i, group * run + e])
                merits[i, group] = first + second
        with tl.SimtVF(threads=threads):
            ahead = tl.alloc_var("int32")
            for i, e in tl.Parallel(rows, E):
                ahead = 0
                for other in tl.serial(groups):
                    tied = merits[i, other] == merits[i, e // run] and other < e // run
                    ahead += tl.cast(merits[i, other] > merits[i, e // run] or tied, "int32")
                ranks[i, e] = tl.if_then_else(ahead < keep_groups, ranks[i, e], lowest)

    @tl.prim_func
    def moe_route(
        logits: tl.Tensor((T, E), "float32"),
        bias: tl.Tensor((E,), "float32"),
        weights: tl.Tensor((T, K), "float32"),
        experts: tl.Tensor((T, K), "int32"),
    ):
        with tl.Kernel(tl.ceildiv(T, rows)) as block:
            tile = tl.alloc_shared((rows, width), "float32")
            scores = tl.alloc_shared((rows, width), "float32")
            ranks = tl.alloc_shared((rows, width), "float32")
            chosen = tl.alloc_shared((rows, padded_k), "int32")
            top = block * rows

            tl.copy(logits[top : top + rows, 0:width], tile)
            score(tile, bias, top, scores, ranks)
            if keep_groups < groups:
                drop_groups(ranks)
            with tl.SimtVF(threads=threads):
                r = tl.alloc_fragment((rows, width), "float32")
                ids = tl.alloc_fragment((rows, width), "int32")
                best = tl.alloc_fragment((rows,), "float32")
                winner = tl.alloc_fragment((rows,), "int32")
                tl.copy(ranks, r)
                for k in tl.serial(K):
                    tl.reduce_max(r, best, dim=1)
                    for i, e in tl.Parallel(rows, width):
                        ids[i, e] = tl.if_then_else(r[i, e] == best[i], e, E - 1)
                    tl.reduce_min(ids, winner, dim=1)
                    for i, e in tl.Parallel(rows, width):
                        r[i, e] = tl.if_then_else(e == winner[i], lowest, r[i, e])
                    for i in tl.Parallel(rows):
                        chosen[i, k] = winner[i]
            with tl.SimtVF(threads=threads):
                chosen_sum = tl.alloc_var("float32")
                for i, k in tl.Parallel(rows, K):
                    chosen_sum = 0
                    for other in tl.serial(K):
                        chosen_sum += scores[i, chosen[i, other]]
                    scale = route_scale / tl.max(chosen_sum, 1e-20) if renormalize else route_scale
                    experts[top + i, k] = chosen[i, k]
                    weights[top + i, k] = scores[i, chosen[i, k]] * scale

    return moe_route
