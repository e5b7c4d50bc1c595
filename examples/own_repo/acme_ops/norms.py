import tilelang
import tilelang.language as T
import torch

from acme_ops.checks import dtype_name


@tilelang.jit
def _squares_kernel(width, dtype, rows=4, cols=256):
    tokens = T.dynamic("tokens")

    @T.prim_func
    def squares(x: T.Tensor((tokens, width), dtype), total: T.Tensor((tokens,), "float32")):
        with T.Kernel(T.ceildiv(tokens, rows), threads=256) as block:
            partial = T.alloc_fragment((rows, cols), "float32")
            summed = T.alloc_fragment((rows,), "float32")
            T.clear(partial)
            for step in T.serial(T.ceildiv(width, cols)):
                for i, j in T.Parallel(rows, cols):
                    if block * rows + i < tokens and step * cols + j < width:
                        value = T.cast(x[block * rows + i, step * cols + j], "float32")
                        partial[i, j] += value * value
            T.reduce_sum(partial, summed, dim=1)
            for i in T.Parallel(rows):
                if block * rows + i < tokens:
                    total[block * rows + i] = summed[i]

    return squares


@tilelang.jit
def _scale_kernel(width, dtype, eps, cols=1024):
    tokens = T.dynamic("tokens")

    @T.prim_func
    def scale(
        x: T.Tensor((tokens, width), dtype), total: T.Tensor((tokens,), "float32"), y: T.Tensor((tokens, width), dtype)
    ):
        with T.Kernel(tokens, T.ceildiv(width, cols), threads=256) as (row, across):
            for j in T.Parallel(cols):
                if across * cols + j < width:
                    y[row, across * cols + j] = T.cast(x[row, across * cols + j], "float32") * T.rsqrt(total[row] + eps)

    return scale


def l2_norm(x: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """Scales each row to length 1."""
    tokens, width = x.shape
    total = torch.empty(tokens, dtype=torch.float32, device=x.device)
    y = torch.empty_like(x)
    if tokens:
        _squares_kernel(width, dtype_name(x))(x, total)
        _scale_kernel(width, dtype_name(x), eps)(x, total, y)
    return y
