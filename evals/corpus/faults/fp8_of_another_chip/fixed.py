"""OCP bytes are multiplied as FNUZ, where each is worth half, and the sum is made up for it."""

import tilelang.language as T


def as_fnuz(value):
    """The byte 0x80 is OCP's negative zero, and FNUZ's NaN."""
    byte = T.reinterpret(value, "uint8")
    return T.reinterpret(T.if_then_else(byte == 0x80, T.uint8(0), byte), "float8_e4m3fnuz")


def build(M, N, K, dtype):
    @T.prim_func
    def gemm_fp8_rowwise(
        a: T.Tensor((M, K), "float8_e4m3fn"),
        b: T.Tensor((N, K), "float8_e4m3fn"),
        a_scale: T.Tensor((M,), "float32"),
        b_scale: T.Tensor((N,), "float32"),
        c: T.Tensor((M, N), dtype),
    ):
        with T.Kernel(T.ceildiv(N, 64), T.ceildiv(M, 64), threads=256) as (bx, by):
            a_tile, b_tile = T.alloc_shared((64, 64), "float8_e4m3fnuz"), T.alloc_shared((64, 64), "float8_e4m3fnuz")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.serial(T.ceildiv(K, 64)):
                for i, k in T.Parallel(64, 64):
                    a_tile[i, k] = as_fnuz(a[by * 64 + i, step * 64 + k])
                    b_tile[i, k] = as_fnuz(b[bx * 64 + i, step * 64 + k])
                T.gemm(a_tile, b_tile, total, transpose_B=True)
            for i, j in T.Parallel(64, 64):
                c[by * 64 + i, bx * 64 + j] = 4 * total[i, j] * a_scale[by * 64 + i] * b_scale[bx * 64 + j]

    return gemm_fp8_rowwise
