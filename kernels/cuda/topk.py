"""The K largest entries of each row, by radix selection.

Each entry maps to an unsigned key, the largest entry to the least key. A block holds its row's keys in registers and
finds the K-th a digit at a time, from the top: it counts the keys by their next 11 bits, and keeps the bucket in which
the K-th falls. It stops as soon as that whole bucket is wanted. There is no buffer of candidates for a nearly constant
row to overflow. The chosen columns are gathered in shared memory, so that the outputs are written in whole lines.

A row too long for a block's registers is cut into parts with a block each, and a second launch chooses among their
winners. Where K is too large for that to pay, one block reads the row again for each pass, from the cache.

To sort, each chosen entry counts those that come before it. That is K² comparisons a row, which suits the small K of
sampling.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"per_thread": [16, 32], "part": [8192, 16384, 32768]}

DIGIT = 11  # Bits.
LANES = 32  # Shuffles and warp reductions are this wide on AMD too.
MOST_THREADS = 1024
MOST_STAGED = 4096  # Chosen entries that shared memory holds. More go through scratch.


def build(M, N, K, dtype, sorted, per_thread=32, part=8192):
    bits = 32 if dtype == "float32" else 16
    buckets, last_key, vector = 1 << DIGIT, (1 << bits) - 1, 128 // bits
    parts = -(-N // part) if per_thread * MOST_THREADS < N and part >= 4 * K else 1
    staged = K <= MOST_STAGED

    def flipped(raw):
        """From a number's bits to its key, and back: a positive number has all but its sign flipped."""
        return raw ^ (((raw >> (bits - 1)) - T.uint32(1)) & T.uint32(last_key >> 1))

    def key_of(value):
        return flipped(T.cast(T.reinterpret(value, f"uint{bits}"), "uint32"))

    def value_of(key):
        return T.reinterpret(T.cast(flipped(key), f"uint{bits}"), dtype)

    def selection(length, span, is_last, origins=None):
        """A launch that chooses K from each `span` of a row of `length`. `origins` are the entries' own columns."""
        threads = min(max(1 << (-(-span // per_thread) - 1).bit_length(), 256), MOST_THREADS)
        vectors = min(-(-span // (threads * vector)), per_thread // vector)
        held, warps, own_buckets = vectors * vector, threads // LANES, -(-buckets // threads)
        pieces, spans = -(-span // (threads * held)), -(-length // span)

        def column(piece, i):
            return ((piece * vectors + i // vector) * threads + T.get_thread_binding()) * vector + i % vector

        @T.macro
        def load(source, row, start, piece, keys):
            entries = T.alloc_local((held,), dtype)
            for i in T.unroll(vectors):
                for j in T.vectorized(vector):
                    entries[i * vector + j] = source[row, start + column(piece, i * vector) + j]
            for i in T.unroll(held):
                keys[i] = key_of(entries[i])
            if start + (piece + 1) * threads * held > length:
                for i in T.unroll(held):
                    keys[i] = T.if_then_else(start + column(piece, i) < length, keys[i], T.uint32(last_key))

        @T.macro
        def scan(count, totals, sums):
            """sums[0] is the count of the threads before this one, and sums[1] that of all."""
            lane, warp = T.get_thread_binding() % LANES, T.get_thread_binding() // LANES
            running = T.alloc_var("int32", init=count)
            for bit in T.unroll(LANES.bit_length() - 1):
                earlier = T.shfl_up(running, 1 << bit)
                running += T.if_then_else(lane >= 1 << bit, earlier, 0)
            if lane == LANES - 1:
                totals[warp] = running
            T.sync_threads()
            sums[1] = totals[lane % warps]
            sums[0] = T.warp_reduce_sum(T.if_then_else(lane < warp, sums[1], 0)) + running - count
            sums[1] = T.warp_reduce_sum(T.if_then_else(lane < warps, sums[1], 0))

        @T.macro
        def take(source, row, start, keys, totals, sums, chosen, place, first_slot, is_wanted):
            slot, marks = T.alloc_var("int32"), T.alloc_var("uint32")
            taken = T.alloc_var("int32", init=first_slot)
            for piece in T.serial(pieces):
                if pieces > 1:
                    load(source, row, start, piece, keys)
                marks = 0
                for i in T.unroll(held):
                    marks |= T.if_then_else(is_wanted(keys[i]), T.uint32(1) << T.cast(i, "uint32"), T.uint32(0))
                scan(T.cast(T.popcount(marks), "int32"), totals, sums)
                slot = taken + sums[0]
                while marks != 0 and slot < K:  # Equal keys that are not needed after all get no slot.
                    bit = T.cast(T.popcount(~marks & (marks - T.uint32(1))), "int32")
                    chosen[place, 0, slot] = start + column(piece, bit)
                    marks &= marks - T.uint32(1)
                    slot += 1
                taken += sums[1]
                T.sync_threads()

        @T.macro
        def select(source, values, indices, spilt):
            with T.Kernel(M, spans, threads=threads) as (row, own):
                T.annotate_min_blocks_per_sm(MOST_THREADS // threads)  # At most 64 registers.
                thread, start = T.get_thread_binding(), own * span
                keys = T.alloc_local((held,), "uint32")
                mine = T.alloc_local((own_buckets,), "int32")
                sums = T.alloc_local((2,), "int32")
                counts = T.alloc_shared((own_buckets * threads + 4,), "int32")
                totals = T.alloc_shared((warps,), "int32")
                found = T.alloc_shared((3,), "int32")
                chosen = T.alloc_shared((1, 1 + sorted, K), "int32") if staged else spilt
                place = 0 if staged else row
                # The K-th key lies in a bucket from `low` to `high`, of which so many keys are wanted and so many not.
                low, high = T.alloc_var("uint32", init=0), T.alloc_var("uint32", init=0)
                wanted, surplus = T.alloc_var("int32", init=K), T.alloc_var("int32", init=1)
                bucket, count, rank = T.alloc_var("uint32"), T.alloc_var("int32"), T.alloc_var("int32")

                if pieces == 1:
                    load(source, row, start, 0, keys)
                for step in T.serial(-(-bits // DIGIT)):  # Unrolled, this spills registers.
                    if surplus > 0:
                        shift = T.cast(T.max(bits - DIGIT * (step + 1), 0), "uint32")
                        for j in T.vectorized(own_buckets):
                            counts[thread * own_buckets + j] = 0
                        T.sync_threads()
                        for piece in T.serial(pieces):
                            if pieces > 1:
                                load(source, row, start, piece, keys)
                            for i in T.unroll(held):  # Keys outside the bucket share a spare count, and need no branch.
                                bucket = T.min((keys[i] - low) >> shift, T.uint32(own_buckets * threads))
                                T.atomic_add(counts[T.cast(bucket, "int32")], 1)
                        T.sync_threads()
                        for j in T.vectorized(own_buckets):
                            mine[j] = counts[thread * own_buckets + j]
                        count = 0
                        for j in T.unroll(own_buckets):
                            count += mine[j]
                        scan(count, totals, sums)
                        if sums[0] < wanted and wanted <= sums[0] + count:
                            for j in T.unroll(own_buckets):
                                if sums[0] < wanted:
                                    found[0] = thread * own_buckets + j
                                    found[1] = wanted - sums[0]
                                    found[2] = sums[0] + mine[j] - wanted
                                sums[0] += mine[j]
                        T.sync_threads()
                        low += T.cast(found[0], "uint32") << shift
                        high = low + (T.uint32(1) << shift) - T.uint32(1)
                        wanted = found[1]
                        surplus = found[2]

                if surplus > 0:  # The bucket is one key, which more entries have than are wanted.
                    take(source, row, start, keys, totals, sums, chosen, place, K - wanted, lambda key: key == low)
                    high = low - T.uint32(1)
                take(source, row, start, keys, totals, sums, chosen, place, 0, lambda key: key <= high)

                if sorted and is_last:
                    for turn in T.serial(-(-K // threads)):
                        slot = turn * threads + thread
                        if slot < K:
                            index = chosen[place, 0, slot]
                            chosen[place, 1, slot] = T.reinterpret(key_of(source[row, index]), "int32")
                    T.sync_threads()
                for turn in T.serial(-(-K // threads)):
                    slot = turn * threads + thread
                    if slot < K:
                        index = chosen[place, 0, slot]
                        # A short last part makes up its K with padding, which keeps the last key and so never wins.
                        value = T.if_then_else(index < length, source[row, index], value_of(T.uint32(last_key)))
                        origin = index if origins is None else origins[row, index]
                        rank = slot
                        if sorted and is_last:
                            key = T.reinterpret(chosen[place, 1, slot], "uint32")
                            rank = 0
                            for other in T.serial(K):  # Equal keys go by their slots, so that no two get one rank.
                                rival = T.reinterpret(chosen[place, 1, other], "uint32")
                                rank += T.cast(T.if_then_else(other < slot, rival <= key, rival < key), "int32")
                        values[row, own * K + rank] = value
                        indices[row, own * K + rank] = origin

        return select

    if not staged:

        @T.prim_func
        def topk_of_many(
            x: T.Tensor((M, N), dtype),
            values: T.Tensor((M, K), dtype),
            indices: T.Tensor((M, K), "int32"),
            spilt: T.Tensor((M, 1 + sorted, K), "int32"),
        ):
            selection(N, N, True)(x, values, indices, spilt)

        return topk_of_many

    if parts > 1:

        @T.prim_func
        def topk_in_parts(
            x: T.Tensor((M, N), dtype),
            values: T.Tensor((M, K), dtype),
            indices: T.Tensor((M, K), "int32"),
            winners: T.Tensor((M, parts * K), dtype),
            origins: T.Tensor((M, parts * K), "int32"),
        ):
            selection(N, part, False)(x, winners, origins, None)
            selection(parts * K, parts * K, True, origins)(winners, values, indices, None)

        return topk_in_parts

    @T.prim_func
    def topk(x: T.Tensor((M, N), dtype), values: T.Tensor((M, K), dtype), indices: T.Tensor((M, K), "int32")):
        selection(N, N, True)(x, values, indices, None)

    return topk
