"""One small filter for each channel. No sum runs over channels, so the Cube core has nothing to do.

A block owns one plane, and walks down it. One transfer brings the rows of x that a band of outputs sees. Nothing pads
in UB, so each tap asks whether its pixel lies inside the image.
"""

import tilelang.ascend.language as T

DYNAMIC = ["B"]
SPACE = {"rows": [8, 16, 32], "threads": [256, 512]}


def build(B, C, H, W, KH, KW, dtype, stride, padding, dilation, rows=16, threads=256):
    span_h, span_w = dilation * (KH - 1) + 1, dilation * (KW - 1) + 1
    Ho, Wo = (H + 2 * padding - span_h) // stride + 1, (W + 2 * padding - span_w) // stride + 1
    seen, width = (rows - 1) * stride + span_h, -(-W // 16) * 16
    cols = max(1 << (Wo - 1).bit_length(), 32)

    @T.prim_func
    def depthwise_conv2d(
        x: T.Tensor((B, C, H, W), dtype),
        weight: T.Tensor((C, KH, KW), dtype),
        bias: T.Tensor((C,), dtype),
        y: T.Tensor((B, C, Ho, Wo), dtype),
    ):
        with T.Kernel(B * C) as plane:
            patch = T.alloc_shared((seen, width), dtype)
            result = T.alloc_shared((rows, cols), dtype)
            image, channel = plane // C, plane % C

            for band in T.Pipelined(T.ceildiv(Ho, rows), num_stages=2):
                top = band * rows * stride - padding
                start = T.min(T.max(top, 0), H - 1)  # Nothing guards a copy that starts outside its tensor.
                T.copy(x[image, channel, start : start + seen, 0:width], patch)
                with T.SimtVF(threads=threads):
                    sums = T.alloc_fragment((rows, cols), "float32")
                    T.fill(sums, T.cast(bias[channel], "float32"))
                    for u, v in T.grid(KH, KW):
                        tap = T.cast(weight[channel, u, v], "float32")
                        for i, j in T.Parallel(rows, cols):
                            row, col = top + i * stride + u * dilation, j * stride + v * dilation - padding
                            if row >= 0 and row < H and col >= 0 and col < W:
                                sums[i, j] += tap * T.cast(patch[row - start, col], "float32")
                    T.copy(sums, result)
                T.copy(result, y[image, channel, band * rows : (band + 1) * rows, 0:cols])

    return depthwise_conv2d
