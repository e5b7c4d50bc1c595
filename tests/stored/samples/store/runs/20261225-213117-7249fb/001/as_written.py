import tilelang.cpu.language as T

DYNAMIC = ["M"]
DOMAIN = {"N": [32]}
SPACE = {"width": [8, 32]}


def build(M, N, dtype, width=8):
    @T.prim_func
    def square(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            for piece, at in T.grid(N // width, width):
                j = piece * width + at
                y[row, j] = x[row, j] + x[row, j]

    return square
