"""What products of scaled 8- and 4-bit floats share: decoding, the error bound, and the mistakes common to all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.contracts.encodings import from_e2m1, from_ue8m0, unpack
from tilewright.contracts.operators.gemm import gemm

if TYPE_CHECKING:
    from torch import Tensor

# Hopper's FP8 instructions add 32 products to their accumulator at a time. All are cut to 13 bits after the leading
# bit of the largest, and so is the sum. A kernel may leave `RUN` elements of K in that accumulator.
RUN, _INSTRUCTION, _NARROW_UNIT = 128, 32, 2.0**-13
_LEAST_NORMAL_E4M3 = 2.0**-6

NARROW_ACCURACY = (
    "Up to 128 elements of K at a time may be summed in an accumulator that truncates to 14 bits, as FP8 tensor cores "
    "on Hopper do: (n + 16)·2⁻¹³ of the terms' magnitudes for n ≤ 128 terms that are not zero, and less below 8. Those "
    "partial sums are scaled and added in float32, in any order, and c is rounded once. A long K must not stay in the "
    "narrow accumulator. No scale or scaled element may be rounded to 16 bits. Small whole numbers must sum exactly."
)
UE8M0_MEANING = "ue8m0: the byte s multiplies its elements by 2^(s - 127)"
E2M1_MEANING = (
    "two e2m1 codes to a byte, the even k in the low nibble; codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4, 6, and bit 3 is "
    "the sign"
)
MX_VALID = (
    "No NaN codes. Scale bytes lie in 1 to 254. Scaled elements and their sums fit float32, though not float16, and c "
    "fits its dtype. Terms below 2⁻¹²⁶ may be flushed to 0."
)
ACCUMULATOR_SOURCE = "The model of the FP8 accumulator that this bound assumes matched torch._scaled_mm on an H200"


def elements(stored: Tensor) -> Tensor:
    return stored if stored.is_floating_point() else from_e2m1(unpack(stored))


def scaled(values: Tensor, scale: Tensor) -> Tensor:
    """Each row's scales, floats or ue8m0 bytes, cover equal stretches of it."""
    factors = (scale if scale.is_floating_point() else from_ue8m0(scale)).reshape(len(values), -1, 1)
    return (values.unflatten(1, (factors.shape[1], -1)) * factors).flatten(1)


def decoded(stored: Tensor, scale: Tensor) -> Tensor:
    return scaled(elements(stored), scale)


def product(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return decoded(a, a_scale) @ decoded(b, b_scale).T


def float32_error(want: Tensor, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return gemm.error(want, decoded(a, a_scale), decoded(b, b_scale))


def narrow_error(want: Tensor, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """No cut loses more than 2⁻¹³ of its run's magnitude, so it does not matter how K is divided into runs."""
    a, b = elements(a), elements(b)
    left, right = scaled(a, a_scale), scaled(b, b_scale)
    a_size, b_size = scaled(_as_aligned(a), a_scale), scaled(_as_aligned(b), b_scale)
    terms = a.count_nonzero(1)[:, None].minimum(b.count_nonzero(1)).clamp(max=RUN)
    # An instruction also cuts the sum that it is given and the one that it gives. Ada takes half as many products.
    cuts = terms + 2 * terms.clamp(max=2 * RUN // _INSTRUCTION)
    whole = (left == left.round()).all(1)[:, None] & (right == right.round()).all(1)
    exact = whole & (RUN * a_size.amax(1)[:, None] * b_size.amax(1) <= 1 / _NARROW_UNIT)
    return gemm.error(want, left, right) + (a_size @ b_size.T) * cuts * _NARROW_UNIT * ~exact


def _as_aligned(values: Tensor) -> Tensor:
    """Products are aligned by their exponent fields, in which a subnormal looks like the least normal number."""
    return values.abs().clamp(min=_LEAST_NORMAL_E4M3) * (values != 0)


def all_of_k_narrow(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """The mistake of never moving the sum to float32."""
    left, right = decoded(a, a_scale), decoded(b, b_scale)
    total = left.new_zeros(len(left), len(right))
    # A short K hides it, and is dear to model.
    if left.shape[1] < 8 * RUN:
        return left @ right.T
    for these, those in zip(left.split(_INSTRUCTION, 1), right.split(_INSTRUCTION, 1), strict=True):
        step = total.frexp().exponent.double().exp2()[..., None] * _NARROW_UNIT / 2
        total += ((these[:, None] / step * those).trunc() * step).sum(-1)
    return total


def swapped_nibbles(packed: Tensor) -> Tensor:
    return packed >> 4 | packed << 4


def one_scale_for(scale: Tensor, groups: int) -> Tensor:
    """The mistake of using the first scale of every so many for them all."""
    return scale[:, ::groups].repeat_interleave(groups, 1)[:, : scale.shape[1]]


def through_bfloat16(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *, dtype: str) -> Tensor:
    """A peer for ue8m0 scales: bfloat16 holds every scaled element exactly."""
    import torch

    def widened(stored: Tensor, scale: Tensor) -> Tensor:
        if stored.dtype == torch.uint8:
            codes = torch.stack([stored & 15, stored >> 4], -1).flatten(1).short()
            stored = ((codes & 7) << 9 | (codes & 8) << 12).view(torch.float16) * 2**14
        return scaled(stored.float(), (scale.int() << 23).view(torch.float32)).bfloat16()

    left, right = widened(a, a_scale), widened(b, b_scale).T
    return left @ right if dtype == "bfloat16" else torch.mm(left, right, out_dtype=torch.float32).half()
