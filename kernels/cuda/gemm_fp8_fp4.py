"""c = a·bᵀ for e4m3 activations and packed e2m1 weights, on 16-bit tensor cores.

The weights' scales change every 32 elements, and cannot be folded into an e4m3 copy, whose range is too small. Bfloat16
holds every scaled element of both operands exactly.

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
    ({"M": {"max": 256}}, {"tokens": 64, "threads": 128, "depth": 256, "warm": 8}),
]

GROUP = 32


def twice(half):
    """In both halves of a word."""
    return T.cast(half, "uint32") * 0x10001


def scaled(pair, bias, scale):
    """A code at the foot of a bfloat16's exponent lacks the difference of the biases, subnormal or not."""
    pair, restore, scale = (T.reinterpret(each, "bfloat16x2") for each in (pair, twice(254 - bias << 7), scale))
    return T.reinterpret(pair * restore * scale, "uint32")


def e2m1(word, place, scale):
    """Codes `place` and `place + 4`. One product copies each to where its magnitude and its sign belong."""
    codes = word >> place // 2 * 8 & T.uint32(0x000F000F) << place % 2 * 4
    return scaled(codes * (T.uint32(0x1040) >> place % 2 * 4) & T.uint32(0x81C081C0), 1, scale)


def e4m3(word, scale):
    """The codes in the high bytes of the word's halves."""
    return scaled(word & T.uint32(0x80008000) | word >> 4 & 0x07F007F0, 7, scale)


def prefetch(table, row, column):
    return T.prefetch_l2(table[T.min(row, table.shape[0] - 1), T.min(column, table.shape[1] - 1)])


def build(
    M,
    N,
    K,
    a_group,
    dtype,
    target="cuda:sm_90a",
    target_shared_bytes=232448,
    tokens=256,
    threads=256,
    parts=1,
    depth=128,
    splits=1,
    stages=6,
    warm=0,
):
    """A tile has `parts` accumulators. The tensor cores work on one while the weights of the next are decoded."""
    hopper = target == "cuda:sm_90a"
    tokens, parts, depth = (tokens, parts, depth) if hopper else (min(tokens, 128), 1, min(depth, 64))
    tall = threads // 2
    features = parts * tall
    steps = -(-K // (depth * max(min(splits, K // 896), 1)))  # A short K is not worth as many splits.
    splits = -(-K // (depth * steps))
    stages = min(stages, (target_shared_bytes - 1024) // (depth * (2 * tokens + features // 2)))
    padded = -(-K // depth) * depth
    words, registers = depth // 8, depth // 2  # Of one row, in one step.
    run = min(GROUP, depth // 4)  # So many of a thread's weights share a scale.

    def source(register):
        """Its word of the row, and its place in that word. Four threads share a row, and take registers in turn."""
        turn = register % registers // 4
        return register // registers * words + register % 4 * (words // 4) + turn // 4, turn % 4

    @T.macro
    def decode_tokens(a, a_scale, wide):
        with T.Kernel(T.ceildiv(M, 4), T.ceildiv(padded // 2, 512), threads=128) as (by, bx):
            a_words = T.view(a, (M, K // 4), "uint32")
            out = T.view(wide, (M, padded // 2), "uint32")
            made = T.alloc_local((4, 4), "uint32")
            first = (bx * 128 + T.get_thread_binding()) * 4
            if hopper:
                T.pdl_trigger()  # The next launch may start, and prepare itself.
            for i in T.unroll(4):
                for j in T.unroll(4):
                    row = T.min(by * 4 + i, M - 1)
                    word, place = source(first + j)
                    scale = twice(a_scale[row, word * 8 // a_group]) << 7
                    low, high = a_words[row, 2 * word] >> 8 * place, a_words[row, 2 * word + 1] >> 8 * place
                    made[i, j] = e4m3((low & 255) << 8 | high << 24, scale)
            for i in T.unroll(4):
                for j in T.vectorized(4):
                    out[by * 4 + i, first + j] = made[i, j]

    @T.macro
    def load_scales(b_scale, scales, feature, k):
        """Past the end of N or K a scale reads as 0, and so does its weight."""
        for i, j in T.Parallel(tall, depth // run):
            scales[i, j] = b_scale[feature + i, (k + j * run) // GROUP]

    @T.macro
    def decode(packed, part, scales):
        codes = T.alloc_fragment((tall, words), "uint32")
        weights = T.alloc_fragment((tall, depth), "bfloat16")
        decoded = T.alloc_fragment((tall, depth // 2), "uint32")
        if target in ("cuda:sm_90a", "cuda:sm_100a", "cuda:sm_120a"):
            # TileLang frees the slot after the last statement that reads it, and TMA may then overtake a load that is
            # still in flight. The fence prevents that, and the loop makes it part of the same statement.
            for _ in T.serial(1):
                T.copy(packed[part * tall, 0], codes)
                T.fence_proxy_async()
        else:
            T.copy(packed[part * tall, 0], codes)
        for i, j in T.Parallel(tall, depth // 2):
            word, place = source(j)
            decoded[i, j] = e2m1(codes[i, word], place, twice(scales[i, word * 8 // run]) << 7)
        # The copy costs nothing. Given the view itself, wgmma would read the wrong registers.
        T.copy(T.view(decoded, (tall, depth), "bfloat16"), weights)
        return weights

    @T.macro
    def product(a, b, b_scale, out):
        with T.Kernel(T.ceildiv(M, tokens), T.ceildiv(N, features), splits, threads=threads) as (bx, by, split):
            totals = [T.alloc_fragment((tall, tokens), "float32") for _ in range(parts)]
            scales = [T.alloc_fragment((tall, depth // run), "uint32") for _ in range(parts)]
            a_tile = T.alloc_shared((tokens, depth), "bfloat16")
            packed = T.alloc_shared((features, words), "uint32")
            b_words = T.view(b, (N, K // 8), "uint32")
            token, feature, first = bx * tokens, by * features, split * steps
            if hopper:
                if tokens < 128:
                    T.no_set_max_nreg()  # Otherwise one block takes all of a multiprocessor's registers.
                if warm:  # While it waits, a block asks L2 for its first `warm` steps.
                    for i, j in T.Parallel(features, -(-min(steps, warm) * depth // 256)):
                        prefetch(b, feature + i, first * depth // 2 + 128 * j)
                    for i, j in T.Parallel(features, steps * depth // GROUP // 32 + 2):
                        prefetch(b_scale, feature + i, first * depth // GROUP + 32 * j)
                if splits > 1:
                    T.pdl_trigger()
                T.pdl_sync()
            for part, total in enumerate(totals):
                T.clear(total)
                load_scales(b_scale, scales[part], feature + part * tall, first * depth)
            for step in T.Pipelined(steps, num_stages=stages):
                k = (first + step) * depth
                T.copy(b_words[feature, k // 8], packed)
                T.copy(a[token, k], a_tile)
                ahead = (first + T.min(step + 1, steps - 1)) * depth
                for part, total in enumerate(totals):
                    weights = decode(packed, part, scales[part])
                    load_scales(b_scale, scales[part], feature + part * tall, ahead)  # They arrive during the product.
                    multiply = T.gemm if part == parts - 1 else T.wgmma_gemm  # The last waits for them all.
                    multiply(weights, a_tile, total, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            if splits > 1:
                for part, total in enumerate(totals):
                    for i, j in T.Parallel(tall, tokens):
                        out[split, token + j, feature + part * tall + i] = total[i, j]
            else:
                c_tile = T.alloc_shared((tokens, features), dtype)  # Turns the tile back, for a coalesced store.
                for part, total in enumerate(totals):
                    for i, j in T.Parallel(tall, tokens):
                        c_tile[j, part * tall + i] = total[i, j]
                T.copy(c_tile, out[token, feature])

    @T.macro
    def add_up(partial, c):
        with T.Kernel(M, T.ceildiv(N, 512), threads=128) as (row, bx):
            total = T.alloc_fragment((512,), "float32")
            T.clear(total)
            if hopper:
                T.pdl_sync()
            for split in T.unroll(splits):
                for j in T.Parallel(512):
                    total[j] += partial[split, row, bx * 512 + j]
            T.copy(total, c[row, bx * 512])

    @T.prim_func
    def gemm_fp8_fp4(
        a: T.Tensor((M, K), "float8_e4m3fn"),
        b: T.Tensor((N, K // 2), "uint8"),
        a_scale: T.Tensor((M, K // a_group), "uint8"),
        b_scale: T.Tensor((N, K // GROUP), "uint8"),
        c: T.Tensor((M, N), dtype),
        wide: T.Tensor((M, padded), "bfloat16"),
        partial: T.Tensor((splits, M, N) if splits > 1 else (1,), "float32"),
    ):
        decode_tokens(a, a_scale, wide)
        product(wide, b, b_scale, partial if splits > 1 else c)
        if splits > 1:
            add_up(partial, c)

    return gemm_fp8_fp4
