"""out[t,j] = post[t,j]·x[t] + Σ_i comb[t,i,j]·residual[t,i].

A block walks along one token's features. One transfer brings a stretch of every stream, and one takes all the mixed
streams away. The few coefficients are read from global memory, through its cache.
"""

import tilelang.ascend.language as tl

DYNAMIC = ["T"]
SPACE = {"width": [1024, 2048], "threads": [256, 512]}


def build(T, n, H, dtype, width=1024, threads=512):
    @tl.prim_func
    def mhc_post(
        x: tl.Tensor((T, H), dtype),
        residual: tl.Tensor((T, n, H), dtype),
        post: tl.Tensor((T, n), "float32"),
        comb: tl.Tensor((T, n, n), "float32"),
        out: tl.Tensor((T, n, H), dtype),
    ):
        with tl.Kernel(T) as token:
            update = tl.alloc_shared((width,), dtype)
            streams = tl.alloc_shared((n, width), dtype)
            mixed = tl.alloc_shared((n, width), dtype)

            for step in tl.Pipelined(tl.ceildiv(H, width), num_stages=2):
                tl.copy(x[token, step * width : (step + 1) * width], update)
                tl.copy(residual[token, :, step * width : (step + 1) * width], streams)
                with tl.SimtVF(threads=threads):
                    total = tl.alloc_fragment((width,), "float32")
                    for destination in tl.serial(n):
                        for h in tl.Parallel(width):
                            total[h] = post[token, destination] * tl.cast(update[h], "float32")
                        for source in tl.serial(n):
                            for h in tl.Parallel(width):
                                total[h] += comb[token, source, destination] * tl.cast(streams[source, h], "float32")
                        for h in tl.Parallel(width):
                            mixed[destination, h] = total[h]
                tl.copy(mixed, out[token, :, step * width : (step + 1) * width])

    return mhc_post
