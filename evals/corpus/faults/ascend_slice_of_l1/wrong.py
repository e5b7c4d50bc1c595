"""TileLang's product from L1 drops a slice's offset along K, so the first half is summed twice."""
# expect: contract=gemm target=ascend code=miscompiled

import tilelang.ascend.language as T

DYNAMIC = ["M"]
DOMAIN = {"M": {"max": 256}, "N": {"max": 64}, "K": {"max": 128}}


def build(M, N, K, dtype):
    @T.prim_func
    def gemm(a: T.Tensor((M, K), dtype), b: T.Tensor((N, K), dtype), c: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(M, 64)) as block:
            a_tile, b_tile = T.alloc_l1((64, 128), dtype), T.alloc_l1((64, 128), dtype)
            total = T.alloc_l0c((64, 64), "float32")
            T.copy(a[block * 64, 0], a_tile)
            T.copy(b[0, 0], b_tile)
            for half in T.serial(2):
                at = half * 64
                T.gemm(a_tile[:, at : at + 64], b_tile[:, at : at + 64], total, False, True, 0, half == 0)  # <- fault
            T.copy(total, c[block * 64, 0])

    return gemm
