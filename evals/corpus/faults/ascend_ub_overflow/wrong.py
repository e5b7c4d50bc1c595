"""Two tiles of 112 KiB fit UB, but not beside the 32 KiB that a SimtVF takes. TileLang lowers it."""
# expect: contract=swiglu target=ascend code=target-limit

import tilelang.ascend.language as T

DYNAMIC = ["M"]
DOMAIN = {"N": {"max": 512}}


def build(M, N, dtype, rows=112):
    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            gate = T.alloc_shared((rows, 512), dtype)  # <- fault
            up = T.alloc_shared((rows, 512), dtype)
            T.copy(x[block * rows, 0], gate)
            T.copy(x[block * rows, N], up)
            with T.SimtVF(threads=256):
                for i, j in T.Parallel(rows, 512):
                    value = T.cast(gate[i, j], "float32")
                    up[i, j] = value / (1 + T.exp(-value)) * T.cast(up[i, j], "float32")
            T.copy(up, y[block * rows, 0])

    return swiglu
