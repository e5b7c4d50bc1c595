"""The K largest entries of each row, by radix selection.

Each entry maps to an unsigned key in the same order. A block finds its row's K-th largest key a byte at a time, from
the top: it counts the next byte of the keys that match so far, in UB, and keeps the bucket in which the K-th falls. A
last walk takes every larger key, and as many equal ones as are still wanted. A row that fits one tile is loaded once.

To sort, a second launch counts how many of the chosen entries come before each one, which suits a small K.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"width": [8192, 16384, 32768], "threads": [256, 512]}
PASS_CONFIGS = {"tirx.disable_vectorize": True}

RADIX = 16  # A scan over the buckets takes two steps of this many.
BUCKETS = RADIX * RADIX
RANK_TILE = 64


def build(M, N, K, dtype, sorted, width=16384, threads=256):
    bits = 32 if dtype == "float32" else 16
    width = min(width, -(-N // threads) * threads)
    pieces = -(-N // width)

    def key_of(value):
        """The sign bit is set for a positive number, and a negative one has all its bits flipped."""
        raw = T.cast(T.reinterpret(value, f"uint{bits}"), "uint32")
        sign = T.uint32(1) << (bits - 1)
        return raw ^ (sign | (raw >> (bits - 1)) * (sign - 1))

    @T.macro
    def keep_bucket(counts, runs, prefix, wanted):
        with T.SimtVF(threads=BUCKETS):
            total = T.alloc_var("int32", init=0)
            above = T.alloc_var("int32", init=0)
            bucket, still = T.get_thread_binding(), wanted[0]
            if bucket < RADIX:
                for other in T.serial(RADIX):
                    total += counts[bucket * RADIX + other]
                runs[bucket] = total
            T.sync_threads()
            for other in T.serial(RADIX):
                above += T.if_then_else(other > bucket // RADIX, runs[other], 0)
                above += T.if_then_else(other > bucket % RADIX, counts[bucket // RADIX * RADIX + other], 0)
            if above < still and still <= above + counts[bucket]:
                prefix[0] = prefix[0] << 8 | T.cast(bucket, "uint32")
                wanted[0] = still - above

    @T.macro
    def select(x, values, indices):
        with T.Kernel(M) as row:
            tile = T.alloc_shared((width,), dtype)
            counts = T.alloc_shared((BUCKETS,), "int32")
            runs = T.alloc_shared((RADIX,), "int32")
            prefix = T.alloc_shared((8,), "uint32")
            wanted = T.alloc_shared((8,), "int32")  # Among the keys that start with the prefix.
            taken = T.alloc_shared((8,), "int32")  # Of larger keys, and of equal ones.

            with T.SimtVF(threads=32):
                T.clear(prefix)
                T.clear(taken)
                T.fill(wanted, K)
            if pieces == 1:
                T.copy(x[row, 0:width], tile)
            for byte in T.serial(bits // 8):
                with T.SimtVF(threads=threads):
                    T.clear(counts)
                for piece in T.serial(pieces):
                    if pieces > 1:
                        T.copy(x[row, piece * width : (piece + 1) * width], tile)
                    with T.SimtVF(threads=threads):
                        # Bit operations go through this, since TileLang is slow to lower them in a condition.
                        digits = T.alloc_fragment((width,), "uint32")
                        for j in T.Parallel(width):  # Where the prefix matches, only the next byte is left.
                            rest = (key_of(tile[j]) >> T.cast(bits - 8 - 8 * byte, "uint32")) ^ (prefix[0] << 8)
                            digits[j] = T.if_then_else(piece * width + j < N, rest, T.uint32(BUCKETS))
                        for j in T.Parallel(width):
                            if digits[j] < BUCKETS:
                                T.atomic_add(counts[T.cast(digits[j], "int32")], 1)
                keep_bucket(counts, runs, prefix, wanted)

            for piece in T.serial(pieces):
                if pieces > 1:
                    T.copy(x[row, piece * width : (piece + 1) * width], tile)
                with T.SimtVF(threads=threads):
                    keys = T.alloc_fragment((width,), "uint32")
                    for j in T.Parallel(width):
                        keys[j] = T.if_then_else(piece * width + j < N, key_of(tile[j]), T.uint32(0))
                    for j in T.Parallel(width):
                        if keys[j] >= prefix[0]:  # No entry has the key 0, which is a NaN's.
                            is_equal = T.cast(keys[j] == prefix[0], "int32")
                            slot = T.atomic_add(taken[is_equal], 1, return_prev=True) + is_equal * (K - wanted[0])
                            if slot < K:
                                values[row, slot] = tile[j]
                                indices[row, slot] = piece * width + j

    @T.prim_func
    def topk(x: T.Tensor((M, N), dtype), values: T.Tensor((M, K), dtype), indices: T.Tensor((M, K), "int32")):
        select(x, values, indices)

    if not sorted:
        return topk

    @T.prim_func
    def sorted_topk(
        x: T.Tensor((M, N), dtype),
        values: T.Tensor((M, K), dtype),
        indices: T.Tensor((M, K), "int32"),
        chosen: T.Tensor((M, K), dtype),
        columns: T.Tensor((M, K), "int32"),
    ):
        select(x, chosen, columns)
        with T.Kernel(M) as row, T.SimtVF(threads=threads):
            ahead = T.alloc_fragment((RANK_TILE, RANK_TILE), "int32")
            rank = T.alloc_fragment((RANK_TILE,), "int32")
            for tile in T.serial(T.ceildiv(K, RANK_TILE)):
                T.clear(ahead)
                for step in T.serial(T.ceildiv(K, RANK_TILE)):
                    for i, j in T.Parallel(RANK_TILE, RANK_TILE):
                        mine, other = tile * RANK_TILE + i, step * RANK_TILE + j
                        a, b = T.cast(chosen[row, mine], "float32"), T.cast(chosen[row, other], "float32")
                        # Equal entries go by their slots, so that no two get the same rank.
                        ahead[i, j] += T.cast(other < K and (b > a or (b == a and other < mine)), "int32")
                T.reduce_sum(ahead, rank, dim=1)
                for i in T.Parallel(RANK_TILE):
                    if tile * RANK_TILE + i < K:
                        values[row, rank[i]] = chosen[row, tile * RANK_TILE + i]
                        indices[row, rank[i]] = columns[row, tile * RANK_TILE + i]

    return sorted_topk
