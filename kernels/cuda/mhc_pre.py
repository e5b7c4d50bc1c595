"""The hyper-connection's coefficients, and the blend of the streams that the sublayer reads.

The first launch projects the residual on tensor cores, in TF32, and sums its squares; the norm is one number for
each token, so it can be applied afterwards. The projection is too narrow to fill the chip, so each block takes only
`span` features of one stream and leaves partial sums in scratch. In the second launch a block adds those up for one
token and blends a piece of the streams. It takes the tokens from the last, which the cache still holds. One more block
for each token runs Sinkhorn's iteration, in the registers of one thread.

So x is read twice. To read it once, a block would have to hold whole tokens, and would read all of fn for every few.
"""

import tilelang.language as tl
from tilelang.layout import make_swizzled_layout

DYNAMIC = ["T"]
SPACE = {"span": [256, 512, 1024, 2048], "rows": [64, 128], "stages": [2, 3, 4], "vectors": [1, 2, 4]}
SCHEDULES = [({"T": {"max": 256}}, {"span": 256, "rows": 64, "stages": 4, "vectors": 1})]
# The tensor cores are mostly idle, so Hopper's larger instructions and loading warps would gain nothing.
PASS_CONFIGS = {"tl.enable_fast_math": True, "tl.disable_wgmma": True, "tl.disable_warp_specialized": True}

VECTOR = 8  # Elements in a 16-byte access.
DEPTH, THREADS = 64, 128


def build(
    T,
    n,
    H,
    dtype,
    eps,
    hc_eps,
    iters,
    post_mult,
    span=1024,
    rows=128,
    stages=3,
    vectors=2,
    target="cuda:sm_90a",
    target_shared_bytes=232448,
    target_warp=32,
):
    logits = n * (n + 2)
    narrowest = target_warp // 4  # Columns of one tensor core instruction.
    cols = -(-logits // narrowest) * narrowest
    steps = -(-min(span, H) // DEPTH)
    spans = -(-H // (steps * DEPTH))
    splits = n * spans
    stages = min(stages, target_shared_bytes // ((2 * rows + 4 * cols) * DEPTH))
    stages = stages if H % 8 == 0 else 0  # Asynchronous copies need rows aligned to 16 bytes.
    vectors = min(vectors, -(-H // (THREADS * VECTOR)))
    pieces = -(-H // (THREADS * vectors * VECTOR))
    adders = min(THREADS // (cols + 1), splits)  # Threads that share the partial sums of one logit.
    overlap = target == "cuda:sm_90a"  # The second launch may start early, and wait on the device for the first.

    def sigmoid(z):
        return 1 / (1 + tl.exp(-z))

    @tl.macro
    def project(x, fn, partial):
        with tl.Kernel(tl.ceildiv(T, rows) * splits, threads=THREADS) as block:
            x_tile = tl.alloc_shared((rows, DEPTH), dtype)
            fn_tile = tl.alloc_shared((cols, DEPTH), "float32")
            wide = tl.alloc_fragment((rows, DEPTH), "float32")
            squares = tl.alloc_fragment((rows, 4), "float32")
            row_squares = tl.alloc_fragment((rows,), "float32")
            acc = tl.alloc_fragment((rows, cols), "float32")
            first, split = block // splits * rows, block % splits
            stream = split // spans

            tl.annotate_layout({x_tile: make_swizzled_layout(x_tile)})
            if overlap:
                tl.pdl_trigger()
            tl.clear(acc)
            tl.clear(squares)
            for step in tl.Pipelined(steps, num_stages=stages):
                start = (split % spans * steps + step) * DEPTH
                tl.copy(x[first : first + rows, stream, start : start + DEPTH], x_tile)
                # Where this runs on into the next stream's weights, they meet the zeros that pad x.
                tl.copy(fn[0, stream * H + start], fn_tile)
                tl.copy(x_tile, wide)
                for group in tl.unroll(DEPTH // 4):  # A thread holds every fourth column, so this stays its own.
                    for i, j in tl.Parallel(rows, 4):
                        squares[i, j] += wide[i, group * 4 + j] * wide[i, group * 4 + j]
                tl.gemm(wide, fn_tile, acc, transpose_B=True, policy=tl.GemmWarpPolicy.FullRow)
            tl.reduce_sum(squares, row_squares, dim=1)
            tl.copy(acc, partial[first : first + rows, split, :cols])
            for i in tl.Parallel(rows):
                partial[first + i, split, cols] = row_squares[i]

    @tl.macro
    def divide(matrix, at):
        """Divides each row, or each column, by its sum. `at` gives the place of a line's entry."""
        total = tl.alloc_var("float32")
        for line in tl.unroll(n):
            total = hc_eps
            for entry in tl.unroll(n):
                total += matrix[at(line, entry)]
            total = 1 / total
            for entry in tl.unroll(n):
                matrix[at(line, entry)] *= total

    def in_row(row, column):
        return row * n + column

    def in_column(column, row):
        return row * n + column

    @tl.macro
    def sinkhorn(z, comb, token):
        matrix = tl.alloc_local((n * n,), "float32")
        peak, total = tl.alloc_var("float32"), tl.alloc_var("float32")
        for row in tl.unroll(n):
            peak = -tl.infinity("float32")
            total = 0
            for column in tl.unroll(n):
                peak = tl.max(peak, z[(2 + row) * n + column])
            for column in tl.unroll(n):
                matrix[row * n + column] = tl.exp(z[(2 + row) * n + column] - peak)
                total += matrix[row * n + column]
            for column in tl.unroll(n):
                matrix[row * n + column] = matrix[row * n + column] / total + hc_eps
        divide(matrix, in_column)
        for _ in tl.serial(iters - 1):
            divide(matrix, in_row)
            divide(matrix, in_column)
        for row in tl.unroll(n):
            for column in tl.vectorized(n):
                comb[token, row, column] = matrix[row * n + column]

    @tl.prim_func
    def mhc_pre(
        x: tl.Tensor((T, n, H), dtype),
        fn: tl.Tensor((logits, n * H), "float32"),
        scale: tl.Tensor((3,), "float32"),
        base: tl.Tensor((logits,), "float32"),
        y: tl.Tensor((T, H), dtype),
        post: tl.Tensor((T, n), "float32"),
        comb: tl.Tensor((T, n, n), "float32"),
        partial: tl.Tensor((T, splits, cols + 8), "float32"),
    ):
        project(x, fn, partial)

        with tl.Kernel(T * (pieces + 1), threads=THREADS) as block:
            thread = tl.get_thread_binding()
            token, piece = T - 1 - block // (pieces + 1), block % (pieces + 1)
            start = (piece * vectors * THREADS + thread) * VECTOR
            held = tl.alloc_local((vectors, n, VECTOR), dtype)
            blend = tl.alloc_local((VECTOR,), "float32")
            sums = tl.alloc_shared((adders, cols + 1), "float32")
            z = tl.alloc_shared((logits,), "float32")
            m, sum_of_squares = tl.alloc_var("float32", init=0), tl.alloc_var("float32", init=0)

            for i in tl.unroll(vectors):  # The extra block lies past the end, so it loads and stores nothing here.
                for source in tl.unroll(n):
                    for h in tl.vectorized(VECTOR):
                        held[i, source, h] = x[token, source, start + i * THREADS * VECTOR + h]
            factor, shift = scale[tl.min(thread // n, 2)], base[thread]
            if overlap:
                tl.pdl_sync()
            adder, entry = thread // (cols + 1), thread % (cols + 1)
            if adder < adders:
                for turn in tl.unroll(-(-splits // adders)):
                    m += partial[token, turn * adders + adder, entry]
                sums[adder, entry] = m
            tl.sync_threads()
            if thread < logits:
                m = 0
                for other in tl.unroll(adders):
                    m += sums[other, thread]
                    sum_of_squares += sums[other, cols]
                z[thread] = m * tl.rsqrt(sum_of_squares / (n * H) + eps) * factor + shift
            tl.sync_threads()

            if piece < pieces:
                for i in tl.unroll(vectors):
                    tl.clear(blend)
                    for source in tl.unroll(n):
                        pre = sigmoid(z[source]) + hc_eps
                        for h in tl.unroll(VECTOR):
                            blend[h] += pre * tl.cast(held[i, source, h], "float32")
                    for h in tl.vectorized(VECTOR):
                        y[token, start + i * THREADS * VECTOR + h] = blend[h]
            elif thread == 0:
                for i in tl.unroll(n):
                    post[token, i] = post_mult * sigmoid(z[n + i])
                sinkhorn(z, comb, token)

    return mhc_pre
