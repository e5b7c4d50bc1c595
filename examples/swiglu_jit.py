"""An ordinary `@tilelang.jit` kernel, with nothing added for Tilewright."""

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(out_idx=[-1])
def swiglu(M, N, dtype, block=1024):
    @T.prim_func
    def kernel(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, block), threads=128) as (row, piece):
            for j in T.Parallel(block):
                column = piece * block + j
                if column < N:
                    gate = T.cast(x[row, column], "float32")
                    up = T.cast(x[row, N + column], "float32")
                    y[row, column] = up * gate / (1 + T.exp(-gate))

    return kernel


if __name__ == "__main__":
    x = torch.randn(64, 2 * 1000, dtype=torch.float16, device="cuda")
    gate, up = x.float().chunk(2, dim=-1)
    torch.testing.assert_close(swiglu(64, 1000, "float16")(x), (up * torch.nn.functional.silu(gate)).half())
