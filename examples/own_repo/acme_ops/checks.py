import torch


def dtype_name(x: torch.Tensor) -> str:
    """TileLang's name for the dtype of a tensor that these kernels can take."""
    if not x.is_cuda or not x.is_contiguous():
        raise ValueError("expected a contiguous tensor on the GPU")
    if x.dtype not in (torch.float16, torch.bfloat16):
        raise TypeError(f"expected float16 or bfloat16, not {x.dtype}")
    return str(x.dtype).removeprefix("torch.")
