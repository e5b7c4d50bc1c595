import functools

import torch

from . import kernels


@functools.cache
def _block(device):
    return 256 if torch.cuda.get_device_properties(device).multi_processor_count > 16 else 64


def rms_norm(hidden, gain, eps=1e-6):
    if not hidden.is_cuda or hidden.device != gain.device:
        raise ValueError("both tensors must be on one GPU")
    rows = hidden.flatten(0, -2)
    if rows.stride(-1) != 1:
        rows = rows.contiguous()
    if rows.numel() == 0:
        return torch.empty_like(hidden)
    dtype, block = str(hidden.dtype).removeprefix("torch."), _block(hidden.device)
    with torch.cuda.device(hidden.device):
        sums = torch.zeros(len(rows), device=hidden.device)
        kernels.add_squares(dtype, block)(rows, sums)
        return kernels.scale(dtype, block)(rows, gain.float().contiguous(), sums, eps).view_as(hidden)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        ctx.save_for_backward(x, weight)
        return rms_norm(x, weight, eps)
