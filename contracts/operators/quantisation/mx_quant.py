from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.contracts.dtypes import E4M3, FLOAT32, Format
from tilewright.contracts.encodings import E2M1, from_e2m1, from_ue8m0, pack, rounded, to_e2m1, unpack
from tilewright.contracts.judging import Miss, between
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Values, Workload
from tilewright.contracts.operators.quantisation import _scaling
from tilewright.contracts.patterns import LARGE, mixed_rows, normal, outlier, with_zeros
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from torch import Tensor

    from tilewright.contracts.inputs import Pattern, Rows

GROUP = 32
ELEMENTS = {"e4m3": E4M3, "e2m1": E2M1}
LEAST_MAXIMA = {"e4m3": _scaling.LEAST_MAXIMUM, "e2m1": 6 * 2.0**-126}


def reference(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    scale = scale_bytes(x.abs(), format, scale_rounding)
    quotient = x / from_ue8m0(scale).repeat_interleave(GROUP, 1)
    return rounded(quotient, E4M3) if format == "e4m3" else pack(to_e2m1(quotient)), scale


def scale_bytes(magnitudes: Tensor, format: str, scale_rounding: str) -> Tensor:
    amax = magnitudes.unflatten(1, (-1, GROUP)).amax(-1).clamp(min=LEAST_MAXIMA[format])
    return _scaling.scale_byte(amax, ELEMENTS[format].largest, scale_rounding == "ceil")


def judge(
    got: tuple[Tensor, Tensor], x: Tensor, *, format: str, scale_rounding: str, slack: Tensor | float = 0.0
) -> Iterator[Miss | None]:
    """`slack` is how far each element of x may be off, where an earlier step of a fused kernel computed it."""
    (q, scale), off = got, x.new_zeros(x.shape) + slack
    low, high = (scale_bytes(x.abs() + each, format, scale_rounding) for each in (-off, off))
    yield between("scale", scale.int(), low, high, f"127 plus the group's exponent, by the {scale_rounding} rule")
    scales = from_ue8m0(scale).repeat_interleave(GROUP, 1)
    if format == "e4m3":
        yield _scaling.code_rule(q, x, off, scales, E4M3)
        return
    codes = from_e2m1(unpack(q))
    for nibble, half in (("low", slice(0, None, 2)), ("high", slice(1, None, 2))):
        what = f"the {nibble} nibble, decoded,"
        yield _scaling.code_rule(codes[:, half], x[:, half], off[:, half], scales[:, half], E2M1, what)


def _in_float32(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    scale = scale_bytes(x.float().abs(), format, scale_rounding)
    quotient = (x.float().unflatten(1, (-1, GROUP)) * _scaling.float32_of(254 - scale)[..., None]).flatten(1)
    if format == "e4m3":
        return _scaling.to_e4m3(quotient), scale.byte()
    size, codes = quotient.abs(), 8 * (quotient < 0).int()
    for below, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        codes = codes + (size >= midpoint if below % 2 else size > midpoint)
    return pack(codes), scale.byte()


def _by_format(make: Callable[[Format], Pattern]) -> Pattern:
    return lambda rows: make(ELEMENTS[rows["format"]])(rows)


def _near_the_least(rows: Rows) -> Tensor:
    """Float16 cannot reach e2m1's least maximum, and gets its own subnormals."""
    size = 2.0**-15 if rows["format"] == "e4m3" else 2.0**-125 if rows["dtype"] == "bfloat16" else 2.0**-23
    values = rows.normal * size * (rows.chance(0) * 3).floor().exp2()
    return values * (values.abs() >= FLOAT32.floor)


def _other_rule(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    return reference(x, format=format, scale_rounding="floor" if scale_rounding == "ceil" else "ceil")


def _inexact_logarithm(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    q, _ = reference(x, format=format, scale_rounding=scale_rounding)
    return q, scale_bytes(x.abs() * (1 + 2.0**-22), format, scale_rounding)


def _ties_towards_zero(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    q, scale = reference(x, format=format, scale_rounding=scale_rounding)
    shrunk = x * (1 - 2.0**-22) / from_ue8m0(scale).repeat_interleave(GROUP, 1)
    return q if format == "e4m3" else pack(to_e2m1(shrunk)), scale


def _swapped_nibbles(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    q, scale = reference(x, format=format, scale_rounding=scale_rounding)
    return q if format == "e4m3" else q >> 4 | q << 4, scale


def _no_least_maximum(x: Tensor, *, format: str, scale_rounding: str) -> tuple[Tensor, Tensor]:
    q, scale = reference(x, format=format, scale_rounding=scale_rounding)
    return q, scale * (x != 0).unflatten(1, (-1, GROUP)).any(-1)


def _workload(name: str, rows: int, columns: int, format: str) -> Workload:
    return Workload(name=name, dims={"M": rows, "N": columns}, attributes={"format": format, "scale_rounding": "ceil"})


CONTRACT = Contract(
    name="mx_quant",
    family="quantisation",
    origin="catalogue",
    summary="Quantises to MXFP8 or MXFP4: e4m3 or e2m1 elements, with a power-of-two scale for each 32 of a row.",
    aliases=("microscaling quantize", "to_mx", "mxfp8 cast", "mxfp4 cast", "fp4_quant"),
    maths="For each 32 elements of a row: amax = max(max|x|, low); e = ceil(log2(amax/top)), or with the floor rule "
    "floor(log2 amax) - floor(log2 top); scale = e + 127; q = x·2^-e, clamped to ±top and rounded to nearest with ties "
    "to the even code. (top, low) is (448, 1e-4) for e4m3 and (6, 6·2^-126) for e2m1. The e2m1 codes 0 to 7 mean "
    "0, 0.5, 1, 1.5, 2, 3, 4, 6, and bit 3 is the sign. Byte j holds element 2j in its low nibble, 2j+1 in its high.",
    dims=(
        Dim(name="M", meaning="tokens, or a weight's rows", window=8),
        Dim(name="N", meaning="features", range=Range(min=GROUP, multiple_of=GROUP)),
    ),
    attributes=(
        Option(name="format", meaning="of the elements", range=Range(values=tuple(ELEMENTS)), tried=tuple(ELEMENTS)),
        Option(
            name="scale_rounding",
            meaning="ceil is DeepSeek's rule, which never saturates; floor is the OCP's",
            range=Range(values=("ceil", "floor")),
            tried=("ceil", "floor"),
        ),
    ),
    inputs=(Operand(name="x", shape=("M", "N")),),
    outputs=(
        Operand(
            name="q",
            shape=("M", "N if format == 'e4m3' else N//2"),
            dtype="'float8_e4m3fn' if format == 'e4m3' else 'uint8'",
        ),
        Operand(name="scale", shape=("M", "N//32"), dtype="uint8", meaning="ue8m0: a byte b means 2^(b-127)"),
    ),
    valid="Finite, within float16's range, and with no bfloat16 subnormals.",
    reference=reference,
    judge=judge,
    accuracy="Bit-exact, but for the sign of zero.",
    flops="3*M*N",
    values=(
        Values(name="signed", meaning="standard normal", patterns={}),
        Values(name="ties", meaning="every code and every midpoint of two", patterns={"x": _by_format(_scaling.ties)}),
        Values(
            name="thresholds",
            meaning="maxima on and beside 2^j and top·2^j",
            patterns={"x": _by_format(_scaling.thresholds)},
        ),
        Values(name="uneven", meaning="groups of very different sizes", patterns={"x": _scaling.uneven_blocks}),
        Values(name="zeros", meaning="whole groups of zeros", patterns={"x": with_zeros()}),
        Values(name="tiny", meaning="maxima on both sides of the least", patterns={"x": _near_the_least}),
        Values(name="large", meaning="near the limit of float16", patterns={"x": normal(2 * LARGE)}),
        Values(name="outlier", meaning="one negative element leaves subnormal codes", patterns={"x": outlier(-3e4)}),
        Values(name="mixed", meaning="rows of very different sizes, some zero", patterns={"x": mixed_rows()}),
    ),
    workloads=(
        _workload("deepseek-v4-flash-fp8", 4096, 4096, "e4m3"),
        _workload("deepseek-v4-flash-fp4", 4096, 4096, "e2m1"),
        _workload("mega-moe-input", 8192, 7168, "e4m3"),
        _workload("gpt-oss-weights", 5760, 2880, "e2m1"),
    ),
    peers=(Peer(name="torch.compile", kind="compiled", call=_in_float32),),
    mistakes=(
        Mistake(what="The other rule for the scale.", call=_other_rule),
        Mistake(what="An approximate log2, which is one too high at exact powers of two.", call=_inexact_logarithm),
        Mistake(what="e2m1 ties going towards zero, and not to the even code.", call=_ties_towards_zero),
        Mistake(what="Swapped nibbles.", call=_swapped_nibbles),
        Mistake(what="No least maximum, so that a group of zeros gets the scale byte 0.", call=_no_least_maximum),
    ),
    sources=(
        "deepseek-ai/TileKernels, tile_kernels/torch/cast.py and quant/common.py",
        "tile-ai/tilelang, examples/deepseek_v4/act_quant.py",
        "pytorch/ao, torchao/prototype/mx_formats/mx_tensor.py",
    ),
)
