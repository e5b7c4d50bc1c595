"""c = a·wᵀ, with the 4-bit weights decoded in registers on their way to the tensor cores.

The kernel computes the transpose, b·aᵀ. A tensor core takes its left operand from registers, while the right one may
be as narrow as 8: so the decoded weights never return to shared memory, and few tokens waste little.

With few tokens there are too few tiles to fill the chip, so `splits` blocks share each tile's K. They leave
partial sums in scratch, and a last launch adds those.
"""

import tilelang.language as T
from tilelang.layout import make_swizzled_layout

DYNAMIC = ["M"]
SPACE = {"tokens": [16, 64, 128], "threads": [128, 256], "splits": [1, 4]}
# Fewer tokens take smaller tiles, so that every multiprocessor still gets one.
SCHEDULES = [
    ({"target": "cuda:sm_90a", "M": {"max": 8}}, {"tokens": 8, "threads": 128, "splits": 8, "stages": 4, "warm": 1}),
    ({"M": {"max": 16}}, {"tokens": 16, "threads": 128, "splits": 8, "stages": 4, "warm": 1}),
    ({"M": {"max": 256}}, {"tokens": 64, "threads": 128, "stages": 4, "warm": 1}),
]

# These bits are a number whose last place is worth 1, so an integer put in its low bits is added to it.
WHOLE = {"float16": 0x6400, "bfloat16": 0x4300}


def twice(half):
    """In both halves of a word."""
    return T.cast(half, "uint32") * 0x10001


def dequantised(codes, zero, scale, dtype):
    """The low nibble of each half. Both it and the zero point get WHOLE added, and their difference is exact."""
    zero, scale = twice(zero) + twice(WHOLE[dtype]), twice(scale)
    offset = codes & 0x000F000F | zero & T.uint32(0xFFF0FFF0)  # One instruction, which two constants would not be.
    offset, zero, scale = (T.reinterpret(each, dtype + "x2") for each in (offset, zero, scale))
    return T.reinterpret((offset - zero) * scale, "uint32")


def prefetch(table, row, column):
    return T.prefetch_l2(table[T.min(row, table.shape[0] - 1), T.min(column, table.shape[1] - 1)])


def build(
    M,
    N,
    K,
    group,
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
    run = min(group, depth)  # So many weights share a scale.

    @T.macro
    def load_scales(scale, zero, scales, zeros, feature, k):
        """Past the end of N or K a scale reads as 0, and so does its weight."""
        for i, j in T.Parallel(tall, depth // run):
            scales[i, j] = T.reinterpret(scale[feature + i, (k + j * run) // group], "uint16")
            zeros[i, j] = zero[feature + i, (k + j * run) // group]

    @T.macro
    def unpack(packed, part, scales, zeros, decoded):
        for i, j in T.Parallel(tall, depth // 2):
            codes = T.cast(packed[part * tall + i, j], "uint32") * 0x1001  # The high nibble lands in the high half.
            decoded[i, j] = dequantised(codes, zeros[i, 2 * j // run], scales[i, 2 * j // run], dtype)

    @T.macro
    def decode(packed, part, scales, zeros):
        weights = T.alloc_fragment((tall, depth), dtype)
        decoded = T.alloc_fragment((tall, depth // 2), "uint32")
        if target in ("cuda:sm_90a", "cuda:sm_100a", "cuda:sm_120a"):
            # TileLang frees the slot after the last statement that reads it, and TMA may then overtake a load that is
            # still in flight. The fence prevents that, and the loop makes it part of the same statement.
            for _ in T.serial(1):
                unpack(packed, part, scales, zeros, decoded)
                T.fence_proxy_async()
        else:
            unpack(packed, part, scales, zeros, decoded)
        # The copy costs nothing. Given the view itself, wgmma would read the wrong registers.
        T.copy(T.view(decoded, (tall, depth), dtype), weights)
        return weights

    @T.macro
    def product(a, b, scale, zero, out):
        with T.Kernel(T.ceildiv(M, tokens), T.ceildiv(N, features), splits, threads=threads) as (bx, by, split):
            totals = [T.alloc_fragment((tall, tokens), "float32") for _ in range(parts)]
            scales = [T.alloc_fragment((tall, depth // run), "uint32") for _ in range(parts)]
            zeros = [T.alloc_fragment((tall, depth // run), "uint32") for _ in range(parts)]
            a_tile = T.alloc_shared((tokens, depth), dtype)
            packed = T.alloc_shared((features, depth // 2), "uint8")
            token, feature, first = bx * tokens, by * features, split * steps
            if hopper:
                T.annotate_layout({packed: make_swizzled_layout(packed)})
                if tokens < 128:
                    T.no_set_max_nreg()  # Otherwise one block takes all of a multiprocessor's registers.
                if tokens == 8 and features <= 64 and depth <= 128:
                    T.annotate_min_blocks_per_sm(4)  # One block decodes while others wait.
                if warm:  # No pipeline hides the scales' way from memory.
                    for i, j in T.Parallel(features, steps * depth // group // 32 + 2):
                        prefetch(scale, feature + i, first * depth // group + 32 * j)
                        prefetch(zero, feature + i, first * depth // group + 32 * j)
                if splits > 1:
                    T.pdl_trigger()
            for part, total in enumerate(totals):
                T.clear(total)
                load_scales(scale, zero, scales[part], zeros[part], feature + part * tall, first * depth)
            for step in T.Pipelined(steps, num_stages=stages):
                k = (first + step) * depth
                T.copy(b[feature, k // 2], packed)
                T.copy(a[token, k], a_tile)
                ahead = (first + T.min(step + 1, steps - 1)) * depth
                for part, total in enumerate(totals):
                    weights = decode(packed, part, scales[part], zeros[part])
                    # The next step's scales arrive during the product.
                    load_scales(scale, zero, scales[part], zeros[part], feature + part * tall, ahead)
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
    def gemm_w4a16(
        a: T.Tensor((M, K), dtype),
        b: T.Tensor((N, K // 2), "uint8"),
        scale: T.Tensor((N, K // group), dtype),
        zero: T.Tensor((N, K // group), "uint8"),
        c: T.Tensor((M, N), dtype),
        partial: T.Tensor((splits, M, N) if splits > 1 else (1,), "float32"),
    ):
        product(a, b, scale, zero, partial if splits > 1 else c)
        if splits > 1:
            add_up(partial, c)

    return gemm_w4a16
