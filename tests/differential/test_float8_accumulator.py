"""The model of Hopper's FP8 accumulator that the contracts' bounds assume, against the GPU, bit for bit."""

import pytest
import torch

KEPT_BITS, INSTRUCTION, NO_EXPONENT = 13, 32, -99


def any_code(*shape):
    codes = torch.randint(0, 127, shape) + 128 * torch.randint(0, 2, shape)
    return codes.to(torch.uint8).view(torch.float8_e4m3fn).float()


KINDS = {
    "normal": lambda *shape: torch.randn(shape) * 64,
    "any": any_code,
    "positive": lambda *shape: torch.rand(shape) * 64,
    "small": lambda *shape: torch.randint(-12, 13, shape) * 2.0**-9,
    "sparse": lambda *shape: any_code(*shape) * (torch.rand(shape) < 0.3),
}


def exponent(values, least=NO_EXPONENT):
    return (values.frexp().exponent - 1).clamp(min=least).where(values != 0, NO_EXPONENT)


def cut(values, top):
    step = (top - KEPT_BITS).double().exp2()
    return (values / step).trunc() * step


def modelled(a, b, run):
    """Each `run` elements of K are summed in the narrow accumulator, and those sums in float32."""
    total = torch.zeros(len(a), len(b))
    for left, right in zip(a.double().split(run, 1), b.double().split(run, 1), strict=True):
        narrow = total.new_zeros(total.shape, dtype=torch.float64)
        for these, those in zip(left.split(INSTRUCTION, 1), right.split(INSTRUCTION, 1), strict=True):
            top = (exponent(these, -6)[:, None] + exponent(those, -6)).amax(-1).maximum(exponent(narrow))
            narrow = cut(these[:, None] * those, top[..., None]).sum(-1) + cut(narrow, top)
            narrow = cut(narrow, exponent(narrow))
        total += narrow.float()
    return total


@pytest.mark.gpu
@pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9, reason="needs a Hopper GPU"
)
@pytest.mark.parametrize("K", [32, 128, 1024])
@pytest.mark.parametrize("kind", KINDS)
def test_the_model_gives_the_bits_of_the_device(kind, K):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("The model is of Hopper's accumulator.")
    torch.manual_seed(0)
    a, b = (make(64, K).to(torch.float8_e4m3fn) for make in (KINDS[kind], KINDS["any" if kind == "small" else kind]))
    one = torch.ones((), device="cuda")
    for fast, run in ((True, K), (False, 128)):
        got = torch._scaled_mm(a.cuda(), b.cuda().T, one, one, out_dtype=torch.float32, use_fast_accum=fast)
        assert torch.equal(got.cpu(), modelled(a, b, run))
