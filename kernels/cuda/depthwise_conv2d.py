"""One small filter for each channel. No sum runs over channels, so tensor cores have nothing to do.

A thread owns a tile of outputs, and keeps it in registers with the filter. It reads each row of the patch that the tile
sees once, in aligned vectors, and adds it to every output row that it reaches. Neighbouring tiles overlap, which the
cache serves. A filter or a patch too large to unroll takes a plain loop over the taps.
"""

import math

import tilelang.language as T

DYNAMIC = ["B"]
# Without these, nvcc may split a guarded 16-byte store into four.
PASS_CONFIGS = {"tl.enable_lower_ldgstg": True, "tl.enable_lower_ldgstg_predicated": True}
SPACE = {"rows": [2, 4, 7, 8], "threads": [64, 128, 256]}

VECTOR = 8  # Elements in a 16-byte access.
MOST_TAPS, WIDEST_PATCH = 81, 40


def aligned_loads(first, end, vector):
    """Covers the columns from `first` up to `end` with (start, length) pairs, each aligned to its own length."""
    for base in range(first // vector * vector, end, vector):
        low, high = max(first, base), min(end, base + vector) - 1
        length = 1 << (low ^ high).bit_length()
        yield low // length * length, length


def build(B, C, H, W, KH, KW, dtype, stride, padding, dilation, rows=4, threads=128):
    span_h, span_w = dilation * (KH - 1) + 1, dilation * (KW - 1) + 1
    Ho, Wo = (H + 2 * padding - span_h) // stride + 1, (W + 2 * padding - span_w) // stride + 1
    vector = math.gcd(VECTOR, W)  # The longest that every row starts on.
    cols = vector // math.gcd(vector, stride, 2)  # So that each tile's columns of x start on a whole vector.
    rows = min(rows, Ho)
    patch_h, patch_w = (rows - 1) * stride + span_h, (cols - 1) * stride + span_w
    unrolled = KH * KW <= MOST_TAPS and max(patch_h, patch_w) <= WIDEST_PATCH
    down, across = -(-Ho // rows), -(-Wo // cols)
    margin = -(-padding // vector) * vector
    skipped = margin - padding  # Registers before the patch's first column.
    line_length = -(-(skipped + patch_w) // vector) * vector

    def pixel(x, image, channel, row, col):
        inside = T.And(T.And(row >= 0, row < H), T.And(col >= 0, col < W))
        return T.if_then_else(inside, x[image, channel, row, col], T.cast(0, dtype))

    @T.macro
    def load(x, image, channel, row, left, stored, start, length):
        for j in T.vectorized(length):
            stored[start + j] = pixel(x, image, channel, row, left - margin + start + j)

    def load_row(*where):
        for start, length in aligned_loads(skipped, skipped + patch_w, vector):
            load(*where, start, length)

    @T.macro
    def filter_in_registers(x, weight, image, channel, top, left, sums):
        taps = T.alloc_local((KH, KW), "float32")
        stored = T.alloc_local((line_length,), dtype)
        line = T.alloc_local((line_length,), "float32")
        for u in T.unroll(KH):
            for v in T.unroll(KW):
                taps[u, v] = weight[channel, u, v]
        for i in T.unroll(patch_h):
            load_row(x, image, channel, top + i, left, stored)
            for j in T.vectorized(line_length):
                line[j] = stored[j]
            for r in T.unroll(rows):
                below = i - r * stride
                if below >= 0 and below < span_h and below % dilation == 0:
                    for v in T.unroll(KW):
                        for j in T.unroll(cols):
                            sums[r, j] += taps[below // dilation, v] * line[skipped + j * stride + v * dilation]

    @T.macro
    def filter_in_a_loop(x, weight, image, channel, top, left, sums):
        for u, v in T.grid(KH, KW):
            tap = T.cast(weight[channel, u, v], "float32")
            for r in T.unroll(rows):
                for j in T.unroll(cols):
                    row, col = top + r * stride + u * dilation, left - padding + j * stride + v * dilation
                    sums[r, j] += tap * T.cast(pixel(x, image, channel, row, col), "float32")

    @T.prim_func
    def depthwise_conv2d(
        x: T.Tensor((B, C, H, W), dtype),
        weight: T.Tensor((C, KH, KW), dtype),
        bias: T.Tensor((C,), dtype),
        y: T.Tensor((B, C, Ho, Wo), dtype),
    ):
        blocks = -(-C * down * across // threads)
        with T.Kernel(B * blocks, threads=threads) as block:
            image, tile = block // blocks, block % blocks * threads + T.get_thread_binding()
            # Held in variables, these are divided out once in 32 bits, and not in 64 bits for each address.
            place = T.alloc_local((3,), "int32")
            place[0] = tile // (down * across)
            place[1] = tile // across % down
            place[2] = tile % across
            channel, tile_row, tile_col = place[0], place[1], place[2]
            row, col = tile_row * rows, tile_col * cols
            sums = T.alloc_local((rows, cols), "float32")
            if channel >= 0 and channel < C:  # One test here spares one in each access.
                for r in T.unroll(rows):
                    for j in T.unroll(cols):
                        sums[r, j] = bias[channel]
                add_taps = filter_in_registers if unrolled else filter_in_a_loop
                add_taps(x, weight, image, channel, row * stride - padding, col * stride, sums)
                for r in T.unroll(rows):
                    for j in T.vectorized(cols):
                        if col + j < Wo:
                            y[image, channel, row + r, col + j] = sums[r, j]

    return depthwise_conv2d
