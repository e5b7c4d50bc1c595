"""c = a·bᵀ for packed signed 4-bit integers, on int8 tensor cores, since Hopper has none for 4 bits.

The sums are in int32, which is exact.

The kernel computes the transpose, b·aᵀ. A tensor core takes its left operand from registers, while the right one may
be as narrow as 8: so the decoded weights never return to shared memory, and few tokens waste little.

A sum does not depend on the order of K, as long as both operands agree on it. So each thread takes whole words of b
and decodes them in the order that is cheapest, and a first launch decodes a, once, into that same order.

With few tokens there are too few tiles to fill the chip, so `splits` blocks share each tile's K. They leave
partial sums in scratch, and a last launch adds those.
"""

import tilelang.language as T

DYNAMIC = ["M"]
SPACE = {"tokens": [16, 64, 128], "threads": [128, 256], "splits": [1, 4]}
# Fewer tokens take smaller tiles, so that every multiprocessor still gets one.
SCHEDULES = [
    ({"M": {"max": 32}}, {"tokens": 32, "threads": 128, "parts": 1, "splits": 4, "warm": 4}),
    ({"M": {"max": 1024}}, {"tokens": 64, "parts": 1, "warm": 4}),
]


def int4(word, place):
    """The low or the high nibble of four bytes. The product spreads each one's sign."""
    codes = word >> place * 4
    return codes & 0x0F0F0F0F | (codes & 0x08080808) * 0x1E


def prefetch(table, row, column):
    return T.prefetch_l2(table[T.min(row, table.shape[0] - 1), T.min(column, table.shape[1] - 1)])


def build(
    M,
    N,
    K,
    target="cuda:sm_90a",
    target_shared_bytes=232448,
    tokens=128,
    threads=256,
    parts=2,
    depth=256,
    splits=1,
    stages=6,
    warm=0,
):
    """A tile has `parts` accumulators. The tensor cores work on one while the weights of the next are decoded."""
    hopper = target == "cuda:sm_90a"
    tokens, parts, depth = (tokens, parts, depth) if hopper else (min(tokens, 128), 1, min(depth, 128))
    tall = threads // 2
    features = parts * tall
    steps = -(-K // (depth * max(min(splits, K // 896), 1)))  # A short K is not worth as many splits.
    splits = -(-K // (depth * steps))
    stages = min(stages, (target_shared_bytes - 1024) // (depth * (tokens + features // 2)))
    stages = stages if K % 32 == 0 else 0  # Asynchronous copies need rows aligned to 16 bytes.
    padded = -(-K // depth) * depth
    words, registers = depth // 8, depth // 4  # Of one row, in one step.

    def source(register):
        """Its word of the row, and its place in that word. Four threads share a row, and take registers in turn."""
        turn = register % registers // 4
        return register // registers * words + register % 4 * (words // 4) + turn // 2, turn % 2

    def word_of(packed, row, word):
        if K % 8 == 0:
            return T.view(packed, (packed.shape[0], K // 8), "uint32")[row, word]
        return sum(T.cast(packed[row, 4 * word + byte], "uint32") << 8 * byte for byte in range(4))

    @T.macro
    def decode_tokens(a, wide):
        with T.Kernel(T.ceildiv(M, 4), T.ceildiv(padded // 4, 512), threads=128) as (by, bx):
            out = T.view(wide, (M, padded // 4), "uint32")
            made = T.alloc_local((4, 4), "uint32")
            first = (bx * 128 + T.get_thread_binding()) * 4
            if hopper:
                T.pdl_trigger()  # The next launch may start, and prepare itself.
            for i in T.unroll(4):
                for j in T.unroll(4):
                    row = T.min(by * 4 + i, M - 1)
                    word, place = source(first + j)
                    made[i, j] = int4(word_of(a, row, word), place)
            for i in T.unroll(4):
                for j in T.vectorized(4):
                    out[by * 4 + i, first + j] = made[i, j]

    @T.macro
    def decode(packed, part):
        codes = T.alloc_fragment((tall, words), "uint32")
        weights = T.alloc_fragment((tall, depth), "int8")
        decoded = T.alloc_fragment((tall, depth // 4), "uint32")
        if target in ("cuda:sm_90a", "cuda:sm_100a", "cuda:sm_120a"):
            # TileLang frees the slot after the last statement that reads it, and TMA may then overtake a load that is
            # still in flight. The fence prevents that, and the loop makes it part of the same statement.
            for _ in T.serial(1):
                T.copy(packed[part * tall, 0], codes)
                T.fence_proxy_async()
        else:
            T.copy(packed[part * tall, 0], codes)
        for i, j in T.Parallel(tall, depth // 4):
            word, place = source(j)
            decoded[i, j] = int4(codes[i, word], place)
        # The copy costs nothing. Given the view itself, wgmma would read the wrong registers.
        T.copy(T.view(decoded, (tall, depth), "int8"), weights)
        return weights

    @T.macro
    def product(a, b, out):
        with T.Kernel(T.ceildiv(M, tokens), T.ceildiv(N, features), splits, threads=threads) as (bx, by, split):
            totals = [T.alloc_fragment((tall, tokens), "int32") for _ in range(parts)]
            a_tile = T.alloc_shared((tokens, depth), "int8")
            packed = T.alloc_shared((features, words), "uint32")
            token, feature, first = bx * tokens, by * features, split * steps
            if hopper:
                if tokens < 128:
                    T.no_set_max_nreg()  # Otherwise one block takes all of a multiprocessor's registers.
                if warm:  # While it waits, a block asks L2 for its first `warm` steps.
                    for i, j in T.Parallel(features, -(-min(steps, warm) * depth // 256)):
                        prefetch(b, feature + i, first * depth // 2 + 128 * j)
                if splits > 1:
                    T.pdl_trigger()
                T.pdl_sync()
            for total in totals:
                T.clear(total)
            for step in T.Pipelined(steps, num_stages=stages):
                k = (first + step) * depth
                if K % 8 == 0:
                    T.copy(T.view(b, (N, K // 8), "uint32")[feature, k // 8], packed)
                else:
                    for i, j in T.Parallel(features, words):
                        packed[i, j] = word_of(b, feature + i, k // 8 + j)
                T.copy(a[token, k], a_tile)
                for part, total in enumerate(totals):
                    weights = decode(packed, part)
                    multiply = T.gemm if part == parts - 1 else T.wgmma_gemm  # The last waits for them all.
                    multiply(weights, a_tile, total, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            if splits > 1:
                for part, total in enumerate(totals):
                    for i, j in T.Parallel(tall, tokens):
                        out[split, token + j, feature + part * tall + i] = total[i, j]
            else:
                for part, total in enumerate(totals):
                    for i, j in T.Parallel(tall, tokens):
                        out[token + j, feature + part * tall + i] = total[i, j]

    @T.macro
    def add_up(partial, c):
        with T.Kernel(M, T.ceildiv(N, 512), threads=128) as (row, bx):
            total = T.alloc_fragment((512,), "int32")
            T.clear(total)
            if hopper:
                T.pdl_sync()
            for split in T.unroll(splits):
                for j in T.Parallel(512):
                    total[j] += partial[split, row, bx * 512 + j]
            T.copy(total, c[row, bx * 512])

    @T.prim_func
    def gemm_w4a4(
        a: T.Tensor((M, K // 2), "uint8"),
        b: T.Tensor((N, K // 2), "uint8"),
        c: T.Tensor((M, N), "int32"),
        wide: T.Tensor((M, padded), "int8"),
        partial: T.Tensor((splits, M, N) if splits > 1 else (1,), "int32"),
    ):
        decode_tokens(a, wide)
        product(wide, b, partial if splits > 1 else c)
        if splits > 1:
            add_up(partial, c)

    return gemm_w4a4
