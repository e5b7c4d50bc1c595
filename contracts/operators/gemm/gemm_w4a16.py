from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.contracts.bounds import summation
from tilewright.contracts.dtypes import FLOAT32, Format
from tilewright.contracts.encodings import rounded, unpack
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Values, Workload
from tilewright.contracts.operators.gemm._scaled import scaled, swapped_nibbles
from tilewright.contracts.patterns import LARGE, TINY, codes, constant, integers, normal, with_zeros
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from torch import Tensor

    from tilewright.contracts.inputs import Pattern, Rows


def _by_element(table: Tensor, numbers: Tensor) -> Tensor:
    return table.repeat_interleave(numbers.shape[1] // table.shape[1], 1)


def _weights(numbers: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return scaled(numbers - _by_element(zero, numbers), scale)


def reference(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return a @ _weights(unpack(b), scale, zero).T


def error(want: Tensor, a: Tensor, b: Tensor, scale: Tensor, zero: Tensor, *, form: Format) -> Tensor:
    numbers, terms = unpack(b), a.shape[1]
    w = _weights(numbers, scale, zero)
    # A kernel may sum a·u and a·zero apart, or centre both on 8, and subtract afterwards.
    magnitude = a.abs() @ scaled((numbers + _by_element(zero, numbers)).clamp(min=16), scale.abs()).T
    whole = (a == a.round()).all(1)[:, None] & (scale == scale.round()).all(1)
    summed = (summation(terms) * magnitude + terms * FLOAT32.floor) * ~(whole & (magnitude < 2**23))
    return summed + a.abs() @ (rounded(w, form) - w).abs().T


def _scales(size: float, doublings: int = 1) -> Pattern:
    return lambda rows: size * (1 + rows.below(1024) / 1024) * rows.below(doublings, 1).float().exp2()


def _shrinking_with_depth(rows: Rows) -> Tensor:
    return _scales(1 / 32)(rows) / rows["K"] ** 0.5


def _opposed_halves(rows: Rows) -> Tensor:
    """Whole scales, positive for half of the groups and negative for as many."""
    half = rows.width // 2
    return ((rows.column < half) * 2 - (rows.column < 2 * half) * 1) * (1 + rows.index(0) % 2)


def _repacked(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor) -> tuple[Tensor, ...]:
    import torch

    table = torch.stack([scale, (8 - zero.float()).to(scale.dtype) * scale], -1).transpose(0, 1).contiguous()
    return a, torch._convert_weight_to_int4pack(swapped_nibbles(b), 8), table


def _int4pack_mm(a: Tensor, packed: Tensor, table: Tensor, *, group: int) -> Tensor:
    import torch

    return torch._weight_int4pack_mm(a, packed, group, table)


def _decode_then_multiply(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    import torch

    # Broadcasting alone, which torch.compile fuses into one pass over the weights.
    shifts = torch.arange(0, 8, 4, dtype=torch.uint8, device=b.device)
    numbers = (b[..., None] >> shifts & 15).reshape(*scale.shape, -1)
    return a @ ((numbers.to(a.dtype) - zero[..., None]) * scale[..., None]).flatten(1).T


def _wrapped(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return a @ scaled((unpack(b) - _by_element(zero, unpack(b))) % 256, scale).T


def _groups_by_byte(a: Tensor, b: Tensor, *tables: Tensor) -> Tensor:
    return reference(a, b, *(each.repeat_interleave(2, 1)[:, : each.shape[1]] for each in tables))


def _halves_rounded(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor, *, form: Format) -> Tensor:
    halves = zip(a.chunk(2, 1), _weights(unpack(b), scale, zero).chunk(2, 1), strict=True)
    first, second = (rounded(left @ right.T, form) for left, right in halves)
    return first + second


def _rounded_twice(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor, *, form: Format) -> Tensor:
    return a @ (rounded(scaled(unpack(b), scale), form) - _by_element(rounded(zero * scale, form), a)).T


CONTRACT = Contract(
    name="gemm_w4a16",
    family="gemm",
    origin="catalogue",
    summary="Matrix product of 16-bit activations and 4-bit integer weights, with a scale and a zero point per group.",
    aliases=("weight-only int4 matmul", "gptq", "awq", "marlin", "dequantize gemm", "int4pack_mm"),
    maths="w[n,k] = (u[n,k] - zero[n,k//group])·scale[n,k//group], where u[n,k] is nibble k%2 of b[n,k//2]; "
    "c[m,n] = Σ_k a[m,k]·w[n,k]",
    dims=(
        Dim(name="M", meaning="tokens", window=32),
        Dim(name="N", meaning="output features", window=32),
        Dim(name="K", meaning="input features, summed over", range=Range(min=32, multiple_of=32)),
    ),
    attributes=(
        Option(
            name="group",
            meaning="weights along K that share a scale and a zero point",
            range=Range(values=(32, 64, 128, 256)),
            tried=(128, 32, 64, 256),
        ),
    ),
    constraints=("K % group == 0",),
    inputs=(
        Operand(name="a", shape=("M", "K")),
        Operand(
            name="b",
            shape=("N", "K//2"),
            dtype="uint8",
            meaning="two unsigned 4-bit numbers u to a byte, the even k in the low nibble",
            usual=codes(),
        ),
        Operand(name="scale", shape=("N", "K//group"), usual=_scales(2**-8, 2)),
        Operand(
            name="zero",
            shape=("N", "K//group"),
            dtype="uint8",
            meaning="one zero point to a byte, not packed; u - zero can be negative",
            usual=codes(0, 15),
        ),
    ),
    outputs=(Operand(name="c", shape=("M", "N")),),
    reference=reference,
    error=error,
    valid="zero lies in 0 to 15, and 8 is the symmetric case. A scale may have either sign, or be 0. a, w and c are "
    "finite and within float16's range.",
    accuracy="w may be rounded once, to the nearest number of the dtype. Then float32 accumulation in any order, and "
    "one rounding of c. The scale and the zero point may instead be applied to float32 partial sums. No partial sum "
    "may be rounded to 16 bits. Small whole numbers must sum exactly.",
    flops="2*M*N*K",
    matrix_units=True,
    values=(
        Values(name="quantised", meaning="normal activations, every code and zero point", patterns={}),
        Values(name="integers", meaning="small whole numbers", patterns={"a": integers(2), "scale": codes(1, 2)}),
        Values(
            name="cancelling",
            meaning="large partial sums that cancel",
            patterns={
                "a": lambda rows: max(4, 16384 // rows.width) + rows.below(3) - 1,
                "b": constant(0xED),
                "scale": _opposed_halves,
                "zero": constant(2),
            },
        ),
        Values(
            name="uneven_scales",
            meaning="neighbouring scales that differ widely, of either sign, and some 0",
            patterns={"scale": lambda rows: _scales(2**-11, 11)(rows) * (rows.below(7, 2) - 3).sign()},
        ),
        Values(
            name="one_term",
            meaning="one term in each sum, which shows a single weight",
            patterns={"a": lambda rows: rows.normal * (rows.column == rows.chosen_column(0)), "scale": _scales(1)},
        ),
        Values(
            name="large_a", meaning="a near the limit", patterns={"a": normal(LARGE), "scale": _shrinking_with_depth}
        ),
        Values(name="large_w", meaning="tiny times large", patterns={"a": normal(TINY), "scale": _scales(2048)}),
        Values(name="tiny", meaning="scales below float16's normal range", patterns={"scale": _scales(2**-20, 3)}),
        Values(
            name="symmetric",
            meaning="zero points of 8, rows of zeros",
            patterns={"a": with_zeros(), "zero": constant(8)},
        ),
    ),
    workloads=(
        Workload(name="llama-3.1-8b-decode-gate-up", dims={"M": 1, "N": 28672, "K": 4096}, attributes={"group": 128}),
        Workload(name="llama-3.1-8b-decode-down", dims={"M": 16, "N": 4096, "K": 14336}, attributes={"group": 128}),
        Workload(name="llama-3.1-70b-decode-out", dims={"M": 1, "N": 8192, "K": 8192}, attributes={"group": 128}),
        # Sizes are tested up to the largest workload's, and prefill runs on the same weights.
        Workload(name="llama-3.1-8b-prefill-out", dims={"M": 2048, "N": 4096, "K": 4096}, attributes={"group": 128}),
    ),
    peers=(
        Peer(
            name="torch._weight_int4pack_mm",
            kind="vendor",
            call=_int4pack_mm,
            prepare=_repacked,
            applies="dtype == 'bfloat16' and N % 8 == 0 and K % 128 == 0",
        ),
        Peer(name="decode, then cuBLAS", kind="compiled", call=_decode_then_multiply),
    ),
    mistakes=(
        Mistake(what="Swapping the nibbles.", call=lambda a, b, *rest: reference(a, swapped_nibbles(b), *rest)),
        Mistake(what="Sign-extending a nibble.", call=lambda a, b, *rest: a @ _weights((unpack(b) ^ 8) - 8, *rest).T),
        Mistake(what="Unsigned wrap-around in u - zero.", call=_wrapped),
        Mistake(what="Taking the group from the byte's position.", call=_groups_by_byte),
        Mistake(what="16-bit partial sums or atomics in split-K.", call=_halves_rounded),
        Mistake(what="Rounding u·scale and zero·scale apart, and then subtracting.", call=_rounded_twice),
    ),
    sources=(
        "tile-ai/TileOPs, manifest/gemm.yaml and workloads/gemm.py",
        "pytorch/pytorch, torch/testing/_internal/common_quantization.py",
    ),
)
