from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Peer, Workload
from tilewright.contracts.operators.gemm import _scaled
from tilewright.contracts.operators.gemm._scaled_values import scaled_values
from tilewright.contracts.ranges import Range
from tilewright.contracts.windows import in_blocks

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = 128


def _by_row(b_scale: Tensor, b: Tensor, rows: int = _BLOCK) -> Tensor:
    return b_scale.repeat_interleave(rows, 0)[: len(b)]


def reference(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return _scaled.product(a, b, a_scale, _by_row(b_scale, b))


def error(want: Tensor, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return _scaled.narrow_error(want, a, b, a_scale, _by_row(b_scale, b))


def _column_major(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> tuple[Tensor, ...]:
    """Those who call cuBLAS have their quantiser write a_scale this way, so turning it is not timed."""
    return a, b, a_scale.T.contiguous().T, b_scale


def _scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *, dtype: str) -> Tensor:
    import torch

    return torch._scaled_mm(a, b.T, a_scale, b_scale.T, out_dtype=getattr(torch, dtype))


def _decode_then_multiply(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, *, dtype: str) -> Tensor:
    import torch

    left, right = _scaled.scaled(a.float(), a_scale), _scaled.scaled(b.float(), _by_row(b_scale, b))
    return left.to(getattr(torch, dtype)) @ right.to(getattr(torch, dtype)).T


def _never_cleared(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    left, right = (each.unflatten(1, (-1, _BLOCK)).transpose(0, 1) for each in (a, b))
    return ((left @ right.mT).cumsum(0) * a_scale.T[:, :, None] * _by_row(b_scale, b).T[:, None, :]).sum(0)


CONTRACT = Contract(
    name="gemm_fp8_block",
    family="gemm",
    origin="catalogue",
    summary="FP8 matrix product with a scale for each 1×128 block of activations and each 128×128 block of weights.",
    aliases=("deepgemm", "blockwise fp8 matmul", "block-scaled fp8 gemm", "deepseek fp8 gemm"),
    maths="c[m,n] = Σ_k a[m,k]·a_scale[m,k//128]·b[n,k]·b_scale[n//128,k//128]",
    dims=(
        Dim(name="M", meaning="tokens", window=32),
        Dim(name="N", meaning="output features", window=32),
        Dim(name="K", meaning="input features, summed over", range=Range(min=128, multiple_of=128)),
    ),
    inputs=(
        Operand(name="a", shape=("M", "K"), dtype="float8_e4m3fn"),
        Operand(name="b", shape=("N", "K"), dtype="float8_e4m3fn"),
        Operand(name="a_scale", shape=("M", "K//128"), dtype="float32", meaning="row-major, like every operand"),
        Operand(
            name="b_scale",
            shape=("ceildiv(N,128)", "K//128"),
            dtype="float32",
            meaning="its last row may cover fewer than 128 rows of b",
        ),
    ),
    outputs=(Operand(name="c", shape=("M", "N")),),
    reference=reference,
    error=error,
    widen_window=in_blocks("N", _BLOCK, "ceildiv(N,128)"),
    valid="No NaN codes. Scales are positive, need not be powers of two, and may differ widely between neighbouring "
    "blocks. c fits its dtype.",
    accuracy=_scaled.NARROW_ACCURACY,
    flops="2*M*N*K",
    matrix_units=True,
    values=scaled_values("e4m3", "e4m3", "float32"),
    workloads=(
        Workload(name="deepseek-v3-attention-out", dims={"M": 4096, "N": 7168, "K": 16384}),
        Workload(name="deepseek-v3-query-up", dims={"M": 4096, "N": 24576, "K": 1536}),
        Workload(name="deepseek-v3-decode", dims={"M": 128, "N": 2112, "K": 7168}),
    ),
    peers=(
        Peer(
            name="torch._scaled_mm",
            kind="vendor",
            call=_scaled_mm,
            prepare=_column_major,
            applies="M%4 == 0 and N%16 == 0 and K%512 == 0",
        ),
        Peer(name="decode, then cuBLAS", kind="compiled", call=_decode_then_multiply),
    ),
    mistakes=(
        Mistake(
            what="Scaling once, after the loop over K.",
            call=lambda a, b, a_scale, b_scale: reference(a, b, a_scale[:, -1:], b_scale[:, -1:]),
        ),
        Mistake(what="Not clearing the partial sum between blocks of K.", call=_never_cleared),
        Mistake(
            what="One b_scale for a tile that crosses a boundary of 128 columns.",
            call=lambda a, b, a_scale, b_scale: _scaled.product(a, b, a_scale, _by_row(b_scale[::2], b, 2 * _BLOCK)),
        ),
        Mistake(
            what="Reading a_scale as [K//128, M], the layout that cuBLAS and DeepGEMM take.",
            call=lambda a, b, a_scale, b_scale: reference(a, b, a_scale.reshape(-1, len(a)).T, b_scale),
        ),
    ),
    sources=(
        "deepseek-ai/DeepGEMM, deep_gemm/utils/math.py and tests/generators.py",
        "tile-ai/tilelang, examples/deepseek_deepgemm/example_deepgemm_fp8_2xAcc.py",
        _scaled.ACCUMULATOR_SOURCE,
    ),
)
