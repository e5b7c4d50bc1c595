"""Sorts the (token, choice) pairs by expert, then copies each token to its pairs' rows.

No list is ever sorted. A pair's row is the number of pairs that come before it, which a warp adds up just before it
copies. With few tokens, the warp counts them among all the pairs, and there is one launch.

With many, a first launch cuts the tokens into a chunk for each lane of a warp. In a chunk, each expert has a bit for
each token, so a pair's rank among its expert's is a count of bits, which keeps the sort stable. The launch leaves those
ranks, and how many of each chunk's pairs lie below each expert. A row is then one load for each lane, and a sum.
"""

import tilelang.language as tl

DYNAMIC = ["T"]
# Without these, nvcc may split a guarded 16-byte store into four.
PASS_CONFIGS = {"tl.enable_lower_ldgstg": True, "tl.enable_lower_ldgstg_predicated": True}
SPACE = {"chunked": [True, False], "threads": [64, 128, 256], "vectors": [1, 2, 4]}
SCHEDULES = [({"T": {"max": 128}}, {"chunked": False, "vectors": 1})]

VECTOR = 8  # Elements in a 16-byte access.
WORDS = 4  # Of 32 bits for each expert, and so of 32 tokens.
LANES = 32  # Shuffles and warp reductions are this wide on AMD too.
CHUNKS = LANES
COUNTING_THREADS = 1024
IDS_IN_FLIGHT = 8


def build(T, H, E, K, dtype, chunked=True, threads=128, vectors=2, target="cuda:sm_90a"):
    vectors = min(vectors, -(-H // (threads * VECTOR)))
    width = threads * vectors * VECTOR
    pieces = -(-H // width)
    batch = 32 * WORDS
    counters = min(-(-(E + 1) // LANES) * LANES, COUNTING_THREADS)  # Threads of the first launch, each with an expert.
    turns = -(-batch * K // counters)
    overlap = target == "cuda:sm_90a"  # The second launch may start early, and wait on the device for the first.

    def batches():
        return tl.ceildiv(T, CHUNKS * batch)

    def given(experts, pair):
        return tl.if_then_else(pair < T * K, experts[pair // K, pair % K], -1)

    @tl.macro
    def count_chunks(experts, ranks, below):
        with tl.Kernel(CHUNKS, -(-(E + 1) // counters), threads=counters) as (chunk, tile):
            thread, first_expert = tl.get_thread_binding(), tile * counters
            warp, lane = thread // LANES, thread % LANES
            bits = tl.alloc_shared((WORDS, counters), "uint32")
            before = tl.alloc_shared((WORDS, counters), "int32")
            by_warp = tl.alloc_shared((counters // LANES,), "int32")
            lowers = tl.alloc_shared((counters // LANES,), "int32")  # Pairs of the experts before this block's.
            found = tl.alloc_local((turns,), "int32")
            own, lower = tl.alloc_var("int32", init=0), tl.alloc_var("int32", init=0)
            running = tl.alloc_var("int32")

            if overlap:
                tl.pdl_trigger()
            for step in tl.serial(batches()):
                first = (chunk * batches() + step) * batch
                for turn in tl.unroll(turns):
                    pair = turn * counters + thread
                    found[turn] = tl.if_then_else(pair < batch * K, given(experts, first * K + pair), -1)
                for word in tl.unroll(WORDS):
                    bits[word, thread] = 0
                tl.sync_threads()
                for turn in tl.unroll(turns):
                    token, expert = (turn * counters + thread) // K, found[turn] - first_expert
                    lower += tl.cast(found[turn] >= 0 and expert < 0, "int32")
                    if expert >= 0 and expert < counters:  # A token's experts are distinct, so no bit is added twice.
                        tl.atomic_add(bits[token // 32, expert], tl.uint32(1) << tl.cast(token % 32, "uint32"))
                tl.sync_threads()
                for word in tl.unroll(WORDS):
                    before[word, thread] = own
                    own += tl.cast(tl.popcount(bits[word, thread]), "int32")
                tl.sync_threads()
                for turn in tl.unroll(turns):
                    pair = turn * counters + thread
                    token, expert = pair // K, found[turn] - first_expert
                    if expert >= 0 and expert < counters:
                        earlier = bits[token // 32, expert] & ((tl.uint32(1) << tl.cast(token % 32, "uint32")) - 1)
                        ranks[first + token, pair % K] = before[token // 32, expert] + tl.cast(
                            tl.popcount(earlier), "int32"
                        )
                tl.sync_threads()

            running = own
            for bit in tl.unroll(LANES.bit_length() - 1):
                previous = tl.shfl_up(running, 1 << bit)
                running += tl.if_then_else(lane >= 1 << bit, previous, 0)
            lower = tl.warp_reduce_sum(lower)
            if lane == LANES - 1:
                by_warp[warp] = running
                lowers[warp] = lower
            tl.sync_threads()
            lower = 0
            if lane < counters // LANES:
                lower = lowers[lane] + tl.if_then_else(lane < warp, by_warp[lane], 0)
            lower = tl.warp_reduce_sum(lower)
            below[first_expert + thread, chunk] = lower + running - own

    @tl.macro
    def count_before(experts, below, token, keys, counts, length):
        """For each key, the used pairs of lower experts, and those of that expert in earlier tokens or chunks."""
        lane = tl.get_thread_binding() % LANES
        if chunked:
            is_earlier = tl.cast(lane < token // (batches() * batch), "int32")
            for k in tl.unroll(length):
                counts[k] = below[tl.min(keys[k] + is_earlier, E), lane]
        else:
            for k in tl.unroll(length):
                counts[k] = 0
            found = tl.alloc_local((IDS_IN_FLIGHT,), "int32")
            for step in tl.serial(tl.ceildiv(T * K, IDS_IN_FLIGHT * LANES)):
                for i in tl.unroll(IDS_IN_FLIGHT):
                    found[i] = given(experts, (step * IDS_IN_FLIGHT + i) * LANES + lane)
                for i in tl.unroll(IDS_IN_FLIGHT):
                    precedes = tl.cast((step * IDS_IN_FLIGHT + i) * LANES + lane < token * K, "int32")
                    order = tl.if_then_else(found[i] < 0, E, found[i] - precedes)
                    for k in tl.unroll(length):
                        counts[k] += tl.cast(order < keys[k], "int32")
        for k in tl.unroll(length):
            counts[k] = tl.warp_reduce_sum(counts[k])

    @tl.macro
    def copy_tokens(x, experts, y, offsets, pos, ranks, below):
        with tl.Kernel(T * pieces, threads=threads) as block:
            thread = tl.get_thread_binding()
            token, start = block // pieces, block % pieces * width + thread * VECTOR
            held = tl.alloc_local((vectors, VECTOR), dtype)
            keys = tl.alloc_local((K + 1,), "int32")
            rows = tl.alloc_local((K + 1,), "int32")
            for i in tl.unroll(vectors):
                for j in tl.vectorized(VECTOR):
                    held[i, j] = x[token, start + i * threads * VECTOR + j]
            for k in tl.unroll(K):
                keys[k] = experts[token, k]
            keys[K] = E  # One more count gives the rows in use.
            if overlap and chunked:
                tl.pdl_sync()
            count_before(experts, below, token, keys, rows, K + 1)
            for k in tl.unroll(K):
                rank = ranks[token, k] if chunked else 0
                rows[k] = tl.if_then_else(keys[k] >= 0, rows[k] + rank, -1)

            for k in tl.unroll(K):
                row = rows[k]
                for i in tl.unroll(vectors):
                    for j in tl.vectorized(VECTOR):
                        y[row, start + i * threads * VECTOR + j] = held[i, j]  # A store to row -1 is dropped.
                if block % pieces == 0 and thread == 0:
                    pos[token, k] = row
            for row in tl.serial(tl.max(token * K, rows[K]), (token + 1) * K):  # The token's share of the unused rows.
                for i in tl.unroll(vectors):
                    for j in tl.vectorized(VECTOR):
                        y[row, start + i * threads * VECTOR + j] = 0

            warps = threads // LANES
            for turn in tl.serial(tl.ceildiv(E + 1, T * pieces * warps)):
                keys[0] = (turn * warps + thread // LANES) * T * pieces + block
                if keys[0] <= E:
                    count_before(experts, below, 0, keys, rows, 1)
                    if thread % LANES == 0:
                        offsets[keys[0]] = rows[0]

    if not chunked:

        @tl.prim_func
        def moe_dispatch(
            x: tl.Tensor((T, H), dtype),
            experts: tl.Tensor((T, K), "int32"),
            y: tl.Tensor((T * K, H), dtype),
            offsets: tl.Tensor((E + 1,), "int32"),
            pos: tl.Tensor((T, K), "int32"),
        ):
            copy_tokens(x, experts, y, offsets, pos, None, None)

        return moe_dispatch

    @tl.prim_func
    def moe_dispatch_in_chunks(
        x: tl.Tensor((T, H), dtype),
        experts: tl.Tensor((T, K), "int32"),
        y: tl.Tensor((T * K, H), dtype),
        offsets: tl.Tensor((E + 1,), "int32"),
        pos: tl.Tensor((T, K), "int32"),
        ranks: tl.Tensor((T, K), "int32"),
        below: tl.Tensor((E + 1, CHUNKS), "int32"),
    ):
        count_chunks(experts, ranks, below)
        copy_tokens(x, experts, y, offsets, pos, ranks, below)

    return moe_dispatch_in_chunks
