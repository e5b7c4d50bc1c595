from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilewright.contracts.dtypes import E4M3, FLOAT32, Format
from tilewright.contracts.encodings import rounded, spacing
from tilewright.contracts.judging import Miss, between
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Values, Window, Workload
from tilewright.contracts.operators.quantisation import _scaling
from tilewright.contracts.operators.quantisation._scaling import LEAST_MAXIMUM, power_of_two_scale
from tilewright.contracts.patterns import LARGE, normal, outlier, with_zeros
from tilewright.contracts.ranges import Range
from tilewright.contracts.windows import in_blocks

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from torch import Tensor

    from tilewright.contracts.case import Shape

ROW_BLOCKS, COLUMN_BLOCKS = "ceildiv(M, block_m)", "ceildiv(N, block_n)"
# Dividing by the scale and multiplying by its reciprocal are both right, fast or not.
QUOTIENT_ERROR = 2.0**-21


def reference(x: Tensor, *, block_m: int, block_n: int, pow2_scale: bool) -> tuple[Tensor, Tensor]:
    amax = block_maxima(x.abs(), block_m, block_n).clamp(min=LEAST_MAXIMUM)
    scale = power_of_two_scale(amax, 448) if pow2_scale else amax / 448
    return rounded(x / per_element(scale, x, block_m, block_n), E4M3), scale


def _in_blocks(x: Tensor, block_m: int, block_n: int) -> Tensor:
    import torch

    rows, columns = min(block_m, x.shape[0]), min(block_n, x.shape[1])
    padded = torch.nn.functional.pad(x, (0, -x.shape[1] % columns, 0, -x.shape[0] % rows))
    return padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))


def block_maxima(x: Tensor, block_m: int, block_n: int) -> Tensor:
    return _in_blocks(x, block_m, block_n).amax((1, 3))


def per_element(scale: Tensor, x: Tensor, block_m: int, block_n: int) -> Tensor:
    rows, columns = x.shape
    return scale.repeat_interleave(min(block_m, rows), 0).repeat_interleave(min(block_n, columns), 1)[:rows, :columns]


def judge(
    got: tuple[Tensor, Tensor], x: Tensor, *, block_m: int, block_n: int, pow2_scale: bool, slack: Tensor | float = 0.0
) -> Iterator[Miss | None]:
    """`slack` is how far each element of x may be off, where an earlier step of a fused kernel computed it."""
    q, scale = got
    least, most = (block_maxima(x.abs() + off, block_m, block_n).clamp(min=LEAST_MAXIMUM) for off in (-slack, slack))
    if pow2_scale:
        yield from _scaling.power_of_two_rules(scale, least, most, 448)
    else:
        low, high = least / 448, most / 448
        low, high = low - 2 * spacing(low, FLOAT32), high + 2 * spacing(high, FLOAT32)
        yield between("scale", scale, low, high, "the block's largest magnitude over 448")
        slack = slack + QUOTIENT_ERROR * (x.abs() + slack)
    yield _scaling.code_rule(q, x, slack, per_element(scale, x, block_m, block_n), E4M3)


def _whole_blocks(window: Window, shape: Shape) -> Window:
    window = in_blocks("M", int(shape.attributes["block_m"]), ROW_BLOCKS)(window, shape)
    return in_blocks("N", int(shape.attributes["block_n"]), COLUMN_BLOCKS)(window, shape)


def _in_float32(x: Tensor, *, block_m: int, block_n: int, pow2_scale: bool) -> tuple[Tensor, Tensor]:
    blocks = _in_blocks(x, block_m, block_n).float()
    amax = blocks.abs().amax((1, 3), keepdim=True).clamp(min=LEAST_MAXIMUM)
    scale = _scaling.float32_of(_scaling.scale_byte(amax, 448)) if pow2_scale else amax / 448
    q = _scaling.to_e4m3(blocks / scale).flatten(2).flatten(0, 1)
    return q[: x.shape[0], : x.shape[1]], scale[:, 0, :, 0]


def _variant(
    magnitude: Callable[[Tensor], Tensor] = lambda x: x.abs(),
    least: float = LEAST_MAXIMUM,
    cast: Callable[[Tensor, Format], Tensor] = lambda quotient, form: quotient,
) -> Callable[..., tuple[Tensor, Tensor]]:
    def call(x: Tensor, *, block_m: int, block_n: int, pow2_scale: bool, form: Format) -> tuple[Tensor, Tensor]:
        amax = block_maxima(magnitude(x), block_m, block_n).clamp(min=least)
        scale = power_of_two_scale(amax, 448) if pow2_scale else amax / 448
        return cast(x / per_element(scale, x, block_m, block_n), form), scale

    return call


def _truncated(quotient: Tensor, form: Format) -> Tensor:
    return (quotient / spacing(quotient, E4M3)).trunc() * spacing(quotient, E4M3)


def _reciprocal(x: Tensor, **attributes: Any) -> tuple[Tensor, Tensor]:
    q, scale = reference(x, **attributes)
    return q, 1 / scale


def _workload(name: str, rows: int, columns: int, block: tuple[int, int], pow2_scale: bool = False) -> Workload:
    attributes = {"block_m": block[0], "block_n": block[1], "pow2_scale": pow2_scale}
    return Workload(name=name, dims={"M": rows, "N": columns}, attributes=attributes)


CONTRACT = Contract(
    name="fp8_quant",
    family="quantisation",
    origin="catalogue",
    summary="Quantises to FP8 (e4m3) with a float32 scale for each block: per group, per tile or per row.",
    aliases=("act_quant", "per_token_cast_to_fp8", "per_block_cast_to_fp8", "blockwise fp8 quantize"),
    maths="For each block of block_m rows and block_n columns: amax = max(max|x|, float32(1e-4)); scale = amax/448, or "
    "2^ceil(log2(amax/448)) with pow2_scale; q = x/scale, rounded to the nearest e4m3 with ties to even. "
    "Edge blocks cover only real elements, so block_n >= N gives one scale for each row.",
    dims=(Dim(name="M", meaning="tokens, or a weight's rows", window=8), Dim(name="N", meaning="features", window=256)),
    constraints=("block_m == 1 or block_n <= 256",),
    attributes=(
        Option(name="block_m", meaning="rows that share a scale", range=Range(min=1), tried=(1, 128)),
        Option(name="block_n", meaning="columns that share a scale", range=Range(min=1), tried=(128, 8192, 96)),
        Option(
            name="pow2_scale",
            meaning="rounds each scale up to a power of two",
            range=Range(values=(False, True)),
            tried=(False, True),
        ),
    ),
    inputs=(Operand(name="x", shape=("M", "N")),),
    outputs=(
        Operand(name="q", shape=("M", "N"), dtype="float8_e4m3fn"),
        Operand(name="scale", shape=(ROW_BLOCKS, COLUMN_BLOCKS), dtype="float32", meaning="x ≈ q·scale"),
    ),
    valid="Finite, and within float16's range.",
    reference=reference,
    judge=judge,
    widen_window=_whole_blocks,
    accuracy="With pow2_scale, bit-exact but for the sign of zero. Otherwise scale is within 2 float32 ulps, and each "
    "code is the rounding of some number within a relative 2^-21 of x over the kernel's own scale, so that dividing "
    "and multiplying by a reciprocal both pass. Nothing may be rounded to 16 bits on the way.",
    flops="3*M*N",
    values=(
        Values(name="signed", meaning="standard normal", patterns={}),
        Values(name="ties", meaning="every code and every midpoint of two", patterns={"x": _scaling.ties(E4M3)}),
        Values(name="uneven", meaning="blocks of very different sizes", patterns={"x": _scaling.uneven_blocks}),
        Values(name="thresholds", meaning="maxima on and beside 448·2^j", patterns={"x": _scaling.thresholds(E4M3)}),
        Values(name="zeros", meaning="whole blocks of zeros", patterns={"x": with_zeros()}),
        Values(name="tiny", meaning="maxima on both sides of 1e-4", patterns={"x": normal(2**-15)}),
        Values(name="large", meaning="near the limit of float16", patterns={"x": normal(2 * LARGE)}),
        Values(name="outlier", meaning="one negative element leaves subnormal codes", patterns={"x": outlier(-3e4)}),
    ),
    workloads=(
        _workload("deepseek-v3-prefill", 4096, 7168, (1, 128)),
        _workload("deepseek-v3-decode", 128, 7168, (1, 128)),
        _workload("deepseek-v3-weights", 7168, 16384, (128, 128)),
        _workload("deepseek-v3-pow2", 4096, 7168, (1, 128), pow2_scale=True),
        _workload("llama-3.1-70b-rows", 4096, 8192, (1, 8192)),
    ),
    peers=(Peer(name="torch.compile", kind="compiled", call=_in_float32),),
    mistakes=(
        Mistake(what="No least maximum, so that a block of zeros gives NaN.", call=_variant(least=0.0)),
        Mistake(what="The maximum of x, and not of |x|.", call=_variant(magnitude=lambda x: x)),
        Mistake(what="Storing 1/scale.", call=_reciprocal),
        Mistake(what="Truncating to e4m3.", call=_variant(cast=_truncated)),
        Mistake(what="Passing through 16 bits on the way to e4m3, which rounds twice.", call=_variant(cast=rounded)),
        Mistake(
            what="Doubling a scale that is already a power of two.",
            call=_variant(magnitude=lambda x: x.abs() * (1 + 2.0**-40)),
        ),
    ),
    sources=(
        "deepseek-ai/TileKernels, tile_kernels/torch/cast.py and quant/common.py",
        "deepseek-ai/DeepGEMM, deep_gemm/utils/math.py",
    ),
)
