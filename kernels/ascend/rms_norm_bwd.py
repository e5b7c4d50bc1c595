"""dx = r·(g - z·mean(g·z)) and dweight = Σ_rows dy·z, where r = rsqrt(mean(x²) + eps), z = x·r and g = dy·weight.

dx needs sums along a row and dweight a sum down each column. The blocks take the rows in turn, read each once, and keep
their shares of dweight in UB. A second launch adds the shares, so the result repeats bit for bit.
"""

import tilelang.ascend.language as T

DYNAMIC = ["M"]
SPACE = {"shares": [64, 128, 256], "threads": [256, 512]}

SUM_COLS = 128


def build(M, N, dtype, eps, shares=128, threads=512):
    width = -(-N // (2 * threads)) * 2 * threads

    def wide(row, j):
        """Past the end of the row, UB holds whatever it held before."""
        return T.if_then_else(j < N, T.cast(row[j], "float32"), 0.0)

    @T.prim_func
    def rms_norm_bwd(
        dy: T.Tensor((M, N), dtype),
        x: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), dtype),
        dx: T.Tensor((M, N), dtype),
        dweight: T.Tensor((N,), "float32"),
        partial: T.Tensor((shares, N), "float32"),
    ):
        with T.Kernel(shares) as share:
            gradient = T.alloc_shared((width,), dtype)
            held = T.alloc_shared((width,), dtype)
            result = T.alloc_shared((width,), dtype)
            scale = T.alloc_shared((width,), dtype)
            columns = T.alloc_shared((width,), "float32")

            T.copy(weight[0:width], scale)
            with T.SimtVF(threads=threads):
                T.clear(columns)
            for turn in T.Pipelined(T.ceildiv(M, shares), num_stages=2):
                row = turn * shares + share
                if row < M:
                    T.copy(dy[row, 0:width], gradient)
                    T.copy(x[row, 0:width], held)
                    with T.SimtVF(threads=threads):
                        terms = T.alloc_fragment((width,), "float32")
                        squares = T.alloc_fragment((1,), "float32")
                        products = T.alloc_fragment((1,), "float32")
                        for j in T.Parallel(width):
                            terms[j] = wide(held, j) * wide(held, j)
                        T.reduce_sum(terms, squares, dim=0)
                        for j in T.Parallel(width):
                            terms[j] = wide(gradient, j) * wide(scale, j) * wide(held, j)
                        T.reduce_sum(terms, products, dim=0)
                        r = T.rsqrt(squares[0] / N + eps)
                        mean = products[0] * r / N
                        for j in T.Parallel(width):
                            z = wide(held, j) * r
                            columns[j] += wide(gradient, j) * z
                            result[j] = r * (wide(gradient, j) * wide(scale, j) - z * mean)
                    T.copy(result, dx[row, 0:width])
            T.copy(columns, partial[share, 0:width])

        with T.Kernel(T.ceildiv(N, SUM_COLS)) as block:
            tile = T.alloc_shared((shares, SUM_COLS), "float32")
            sums = T.alloc_shared((SUM_COLS,), "float32")
            T.copy(partial[:, block * SUM_COLS : (block + 1) * SUM_COLS], tile)
            with T.SimtVF(threads=threads):
                parts = T.alloc_fragment((shares, SUM_COLS), "float32")
                total = T.alloc_fragment((SUM_COLS,), "float32")
                T.copy(tile, parts)
                T.reduce_sum(parts, total, dim=0)
                T.copy(total, sums)
            T.copy(sums, dweight[block * SUM_COLS : (block + 1) * SUM_COLS])

    return rms_norm_bwd
