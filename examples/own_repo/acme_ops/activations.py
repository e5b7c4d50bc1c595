import tilelang
import tilelang.language as T
import torch

from acme_ops.checks import dtype_name


@tilelang.jit
def _soft_cap_kernel(width, dtype, cap, rows=8, cols=256):
    tokens = T.dynamic("tokens")

    @T.prim_func
    def soft_cap(
        x: T.Tensor((tokens, width), dtype), bias: T.Tensor((width,), dtype), y: T.Tensor((tokens, width), dtype)
    ):
        with T.Kernel(T.ceildiv(tokens, rows), T.ceildiv(width, cols), threads=256) as (down, across):
            for i, j in T.Parallel(rows, cols):
                row, col = down * rows + i, across * cols + j
                if row < tokens and col < width:
                    logit = T.cast(x[row, col], "float32") + T.cast(bias[col], "float32")
                    y[row, col] = logit / (1 + T.abs(logit) / cap)

    return soft_cap


def soft_cap(x: torch.Tensor, bias: torch.Tensor, cap: float = 30.0) -> torch.Tensor:
    """Adds a bias, and squeezes the result smoothly into (-cap, cap)."""
    tokens, width = x.shape
    assert bias.shape == (width,) and bias.dtype == x.dtype
    y = torch.empty_like(x)
    if tokens:
        _soft_cap_kernel(width, dtype_name(x), cap)(x, bias, y)
    return y
