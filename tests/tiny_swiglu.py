import tilelang.language as T

DYNAMIC = ["M"]
DOMAIN = {"M": {"max": 4}, "N": [24], "dtype": ["float16"]}  # Tiny, so that accepting it is quick.


def build(M, N, dtype):
    @T.prim_func
    def kernel(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=32) as row:
            for j in T.Parallel(N):
                gate = T.cast(x[row, j], "float32")
                y[row, j] = T.cast(x[row, N + j], "float32") * (gate / (1 + T.exp(-gate)))

    return kernel
