"""The operands are OCP e4m3, and an MI300X multiplies the same bytes as FNUZ."""
# expect: contract=gemm_fp8_rowwise target=hip:gfx942 code=wrong-encoding

import tilelang.language as T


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
            a_tile, b_tile = T.alloc_shared((64, 64), "float8_e4m3fn"), T.alloc_shared((64, 64), "float8_e4m3fn")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for step in T.serial(T.ceildiv(K, 64)):
                T.copy(a[by * 64, step * 64], a_tile)
                T.copy(b[bx * 64, step * 64], b_tile)
                T.gemm(a_tile, b_tile, total, transpose_B=True)  # <- fault
            for i, j in T.Parallel(64, 64):
                c[by * 64 + i, bx * 64 + j] = total[i, j] * a_scale[by * 64 + i] * b_scale[bx * 64 + j]

    return gemm_fp8_rowwise
