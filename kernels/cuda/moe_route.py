"""Chooses each token's K experts, with one warp for each token.

The ranks r = score + bias stay in registers. Experts that are out of the running (padding and dropped groups) hold
-inf, which no finite r equals. Finding the largest r K times over would touch every register K times. Instead, each
lane offers its own largest, and the K-th of those is a threshold that at least K experts reach, and seldom many more.
Those few are listed in shared memory, where each counts how many come before it.
"""

import tilelang.language as tl

DYNAMIC = ["T"]
SPACE = {"warps": [1, 2, 4, 8]}
PASS_CONFIGS = {"tl.enable_fast_math": True}

LANES = 32  # Shuffles and warp reductions are this wide on AMD too.
MINUS_INFINITY_BITS = -0x800000
SCORES = {
    "sigmoid": lambda x: 1 / (1 + tl.exp(-x)),
    # This form of softplus neither overflows for a large x nor rounds to 0 for a negative one.
    "sqrtsoftplus": lambda x: tl.sqrt(tl.max(x, 0) + tl.log1p(tl.exp(-tl.abs(x)))),
}


def ordered(bits):
    """From a float's bits to an integer in the same order, and back. A warp reduces integers in one instruction."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def build(T, E, K, scoring, groups, keep_groups, renormalize, route_scale, warps=4):
    vector = 4 if 4 * LANES <= E else 1
    vectors = -(-E // (vector * LANES))
    held, run = vectors * vector, E // groups
    warps = max(min(warps, 2048 // (held * LANES)), 1)
    team = 1 << (max(LANES // groups, 1).bit_length() - 1)  # Lanes that share a group.
    lowest = -tl.infinity("float32")

    def expert(lane, i):
        return (i // vector * LANES + lane) * vector + i % vector

    @tl.macro
    def largest(values, peak):
        peak[0] = values[0]
        for i in tl.unroll(held):
            peak[0] = tl.max(peak[0], values[i])

    @tl.macro
    def softmax(s, lane, peak):
        total = tl.alloc_var("float32", init=0)
        for i in tl.unroll(held):
            s[i] = tl.if_then_else(expert(lane, i) < E, s[i], lowest)
        largest(s, peak)
        peak[0] = tl.reinterpret(ordered(tl.warp_reduce_max(ordered(tl.reinterpret(peak[0], "int32")))), "float32")
        for i in tl.unroll(held):
            s[i] = tl.exp(s[i] - peak[0])
            total += s[i]
        total = 1 / tl.warp_reduce_sum(total)
        for i in tl.unroll(held):
            s[i] *= total

    @tl.macro
    def share(values, everyone, warp, lane):
        for i in tl.unroll(vectors):
            for j in tl.vectorized(vector):
                everyone[warp, expert(lane, i * vector) + j] = values[i * vector + j]

    @tl.macro
    def drop_groups(r, warp, lane):
        """A team of lanes finds each group's merit. Then a lane finds the group's place among the others."""
        all_r = tl.alloc_shared((warps, held * LANES), "float32")
        merits = tl.alloc_shared((warps, groups), "float32")
        places = tl.alloc_shared((warps, groups), "int32")
        first, second, ahead = tl.alloc_var("float32"), tl.alloc_var("float32"), tl.alloc_var("int32")
        steps = -(-run // team)
        share(r, all_r, warp, lane)
        tl.sync_threads()
        for turn in tl.serial(-(-groups * team // LANES)):
            group = (turn * LANES + lane) // team
            first = lowest
            second = lowest
            for step in tl.unroll(steps):
                member = (step + group) % steps * team + lane % team  # Staggered, so that teams read different banks.
                value = tl.if_then_else(group < groups and member < run, all_r[warp, group * run + member], lowest)
                second = tl.max(second, tl.min(first, value))
                first = tl.max(first, value)
            for bit in tl.unroll(team.bit_length() - 1):
                other_first = tl.shfl_xor(first, 1 << bit)
                other_second = tl.shfl_xor(second, 1 << bit)
                second = tl.max(tl.max(second, other_second), tl.min(first, other_first))
                first = tl.max(first, other_first)
            if group < groups and lane % team == 0:
                merits[warp, group] = first + second
        tl.sync_threads()
        for turn in tl.serial(-(-groups // LANES)):
            group = turn * LANES + lane
            if group < groups:
                ahead = 0
                for other in tl.serial(groups):
                    tied = merits[warp, other] == merits[warp, group] and other < group
                    ahead += tl.cast(merits[warp, other] > merits[warp, group] or tied, "int32")
                places[warp, group] = ahead
        tl.sync_threads()
        for i in tl.unroll(held):
            r[i] = tl.if_then_else(places[warp, tl.min(expert(lane, i) // run, groups - 1)] < keep_groups, r[i], lowest)

    @tl.prim_func
    def moe_route(
        logits: tl.Tensor((T, E), "float32"),
        bias: tl.Tensor((E,), "float32"),
        weights: tl.Tensor((T, K), "float32"),
        experts: tl.Tensor((T, K), "int32"),
    ):
        with tl.Kernel(tl.ceildiv(T, warps), threads=warps * LANES) as block:
            warp, lane = tl.get_thread_binding() // LANES, tl.get_thread_binding() % LANES
            token = block * warps + warp
            s = tl.alloc_local((held,), "float32")
            r = tl.alloc_local((held,), "float32")
            peak = tl.alloc_local((1,), "float32")
            all_s = tl.alloc_shared((warps, held * LANES), "float32")
            listed_r = tl.alloc_shared((warps, held * LANES), "float32")
            listed = tl.alloc_shared((warps, held * LANES), "int32")
            counts = tl.alloc_shared((warps,), "int32")
            chosen = tl.alloc_shared((warps, K), "int32")
            offer, best = tl.alloc_var("int32"), tl.alloc_var("int32")
            count, slot = tl.alloc_var("int32", init=0), tl.alloc_var("int32")
            ahead, rival = tl.alloc_var("int32"), tl.alloc_var("int32")
            chosen_sum = tl.alloc_var("float32", init=0)

            for i in tl.unroll(vectors):
                for j in tl.vectorized(vector):
                    s[i * vector + j] = logits[token, expert(lane, i * vector) + j]
                for j in tl.vectorized(vector):
                    r[i * vector + j] = bias[expert(lane, i * vector) + j]
            if scoring == "softmax":
                softmax(s, lane, peak)
            else:
                for i in tl.unroll(held):
                    s[i] = SCORES[scoring](s[i])
            share(s, all_s, warp, lane)
            for i in tl.unroll(held):
                r[i] = tl.if_then_else(expert(lane, i) < E, s[i] + r[i], lowest)
            if keep_groups < groups:
                drop_groups(r, warp, lane)

            # Equal offers leave together, which can only lower the threshold. It stays above -inf.
            largest(r, peak)
            offer = ordered(tl.reinterpret(peak[0], "int32"))
            for _ in tl.serial(min(K, LANES + 1)):
                best = tl.warp_reduce_max(offer)
                offer = tl.if_then_else(offer == best, ordered(MINUS_INFINITY_BITS), offer)
            threshold = tl.max(tl.reinterpret(ordered(best), "float32"), -3e38)

            for i in tl.unroll(held):
                count += tl.cast(r[i] >= threshold, "int32")
            slot = count
            for bit in tl.unroll(LANES.bit_length() - 1):
                earlier = tl.shfl_up(slot, 1 << bit)
                slot += tl.if_then_else(lane >= 1 << bit, earlier, 0)
            slot -= count
            count = tl.warp_reduce_sum(count)
            for i in tl.unroll(held):
                if r[i] >= threshold:
                    listed_r[warp, slot] = r[i]
                    listed[warp, slot] = expert(lane, i)
                    slot += 1
            if lane == 0:
                counts[warp] = count
            tl.sync_threads()

            # TileLang puts barriers in this loop, so every warp must go round as often.
            longest = tl.warp_reduce_max(counts[lane % warps])
            for turn in tl.serial(tl.ceildiv(longest, LANES)):
                entry = turn * LANES + lane
                if entry < count:
                    own = listed_r[warp, entry]
                    ahead = 0
                    rival = 0
                    while rival < count and ahead < K:  # Ties go by their place in the list.
                        other = listed_r[warp, rival]
                        ahead += tl.cast(other > own or (other == own and rival < entry), "int32")
                        rival += 1
                    if ahead < K:
                        chosen[warp, ahead] = listed[warp, entry]
            tl.sync_threads()

            for turn in tl.serial(-(-K // LANES)):
                if turn * LANES + lane < K:
                    chosen_sum += all_s[warp, chosen[warp, turn * LANES + lane]]
            scale = route_scale / tl.max(tl.warp_reduce_sum(chosen_sum), 1e-20) if renormalize else route_scale
            for turn in tl.serial(-(-K // LANES)):
                k = turn * LANES + lane
                if k < K:
                    experts[token, k] = chosen[warp, k]
                    weights[token, k] = all_s[warp, chosen[warp, k]] * scale

    return moe_route
