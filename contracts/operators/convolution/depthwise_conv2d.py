from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tilewright.contracts.bounds import summation
from tilewright.contracts.dtypes import FLOAT32, Format
from tilewright.contracts.encodings import rounded
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Values, Workload
from tilewright.contracts.patterns import LARGE, TINY, constant, normal, outlier
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from torch import Tensor

    from tilewright.contracts.inputs import Rows


def reference(x: Tensor, weight: Tensor, bias: Tensor, **geometry: int) -> Tensor:
    return sum(_terms(x, weight, **geometry), bias[:, None, None])


def _terms(x: Tensor, weight: Tensor, stride: int, padding: int, dilation: int) -> Iterator[Tensor]:
    """Each tap's share of the whole output."""
    from torch.nn.functional import pad

    _, KH, KW = weight.shape
    patches = pad(x, [padding] * 4).unfold(2, dilation * (KH - 1) + 1, stride)
    patches = patches.unfold(3, dilation * (KW - 1) + 1, stride)[..., ::dilation, ::dilation]
    return (weight[:, u, v, None, None] * patches[..., u, v] for u in range(KH) for v in range(KW))


def error(want: Tensor, x: Tensor, weight: Tensor, bias: Tensor, **geometry: int) -> Tensor:
    terms = weight[0].numel() + 1
    return summation(terms) * reference(x.abs(), weight.abs(), bias.abs(), **geometry) + terms * FLOAT32.floor


def _differencing(rows: Rows) -> Tensor:
    """Taps that sum to 0, with one sign in the first place and the other in the last."""
    place = rows.index(1) * rows.width + rows.column
    return 64 * (place == 0) - 64 * (place == rows["KH"] * rows.width - 1)


def _conv2d(x: Tensor, weight: Tensor, bias: Tensor, *, stride: int, padding: int, dilation: int) -> Tensor:
    from torch.nn.functional import conv2d

    return conv2d(x, weight[:, None], bias, stride, padding, dilation, groups=len(bias))


def _in_float32(x: Tensor, weight: Tensor, bias: Tensor, *, stride: int, padding: int, dilation: int) -> Tensor:
    return reference(x, weight.float(), bias.float(), stride=stride, padding=padding, dilation=dilation).to(x.dtype)


def _rows_run_on(x: Tensor, weight: Tensor, bias: Tensor, *, padding: int, **geometry: int) -> Tensor:
    from torch.nn.functional import pad

    width = x.shape[3]
    flat = pad(pad(x, [0, 0, padding, padding]).flatten(2), [padding] * 2)
    return reference(flat.unfold(2, width + 2 * padding, width), weight, bias, padding=0, **geometry)


def _dilation_ignored(x: Tensor, weight: Tensor, bias: Tensor, **geometry: int) -> Tensor:
    rows, cols = reference(x, weight, bias, **geometry).shape[2:]
    return reference(x, weight, bias, **geometry | {"dilation": 1})[..., :rows, :cols]


def _summed_in_16_bits(x: Tensor, weight: Tensor, bias: Tensor, *, form: Format, **geometry: int) -> Tensor:
    total = bias[:, None, None]
    for term in _terms(x, weight, **geometry):
        total = rounded(total + term, form)
    return total


def _outputs(size: str) -> str:
    return f"({size} + 2*padding - dilation*(K{size} - 1) - 1)//stride + 1"


def _workload(name: str, C: int, side: int, taps: int, stride: int, padding: int) -> Workload:
    dims = {"B": 64, "C": C, "H": side, "W": side, "KH": taps, "KW": taps}
    return Workload(name=name, dims=dims, attributes={"stride": stride, "padding": padding, "dilation": 1})


CONTRACT = Contract(
    name="depthwise_conv2d",
    family="convolution",
    origin="catalogue",
    summary="Filters each channel of a batch of images with a small filter of its own, channels first.",
    aliases=("depthwise convolution", "dwconv", "conv2d with groups equal to channels"),
    maths="y[b,c,i,j] = bias[c] + Σ_{u,v} weight[c,u,v]·x[b, c, i·stride - padding + u·dilation, "
    "j·stride - padding + v·dilation], where x is 0 outside the image.",
    dims=(
        Dim(name="B", meaning="images", tiled=False, window=1),
        Dim(name="C", meaning="channels", tiled=False, small=3, window=2),
        Dim(name="H", meaning="image height"),
        Dim(name="W", meaning="image width"),
        Dim(name="KH", meaning="filter height", tiled=False),
        Dim(name="KW", meaning="filter width", tiled=False, small=3),
    ),
    constraints=("H + 2*padding > dilation*(KH - 1)", "W + 2*padding > dilation*(KW - 1)"),
    attributes=(
        Option(name="stride", meaning="between outputs, on both axes", range=Range(min=1), tried=(1, 2, 3)),
        Option(name="padding", meaning="zeros on all four sides", range=Range(min=0), tried=(0, 1, 3)),
        Option(name="dilation", meaning="between taps, on both axes", range=Range(min=1), tried=(1, 2, 3)),
    ),
    inputs=(
        Operand(name="x", shape=("B", "C", "H", "W")),
        Operand(name="weight", shape=("C", "KH", "KW"), usual=normal(0.5)),
        Operand(name="bias", shape=("C",)),
    ),
    outputs=(Operand(name="y", shape=("B", "C", _outputs("H"), _outputs("W"))),),
    reference=reference,
    error=error,
    accuracy="Float32 accumulation in any order, and one rounding of y. No product or partial sum may be rounded to 16 "
    "bits.",
    flops=f"2*B*C*KH*KW*({_outputs('H')})*({_outputs('W')})",
    values=(
        Values(name="signed", meaning="normal", patterns={}),
        Values(
            name="cancelling",
            meaning="products that dwarf their sum",
            patterns={"x": normal(4, 512), "weight": _differencing},
        ),
        Values(name="large", meaning="large times tiny", patterns={"x": normal(LARGE), "weight": normal(TINY)}),
        Values(
            name="tiny",
            meaning="products below float16",
            patterns={"x": normal(TINY), "weight": normal(2**-8), "bias": constant(0)},
        ),
        Values(name="outlier", meaning="one large pixel in each row, often at an edge", patterns={"x": outlier(1000)}),
    ),
    workloads=(
        _workload("mobilenet-v2", 32, 112, 3, stride=1, padding=1),
        _workload("mobilenet-v2-strided", 144, 56, 3, stride=2, padding=1),
        _workload("convnext-t", 96, 56, 7, stride=1, padding=3),
    ),
    peers=(
        Peer(name="F.conv2d", kind="vendor", call=_conv2d),
        Peer(name="torch.compile", kind="compiled", call=_conv2d),
        Peer(name="torch.compile, by taps", kind="compiled", call=_in_float32),
    ),
    mistakes=(
        Mistake(what="A flipped filter.", call=lambda x, w, bias, **how: reference(x, w.flip(1, 2), bias, **how)),
        Mistake(what="Padding that reads the neighbouring row.", call=_rows_run_on),
        Mistake(what="Ignoring the dilation.", call=_dilation_ignored),
        Mistake(
            what="The filter's axes swapped, which square tests with a symmetric filter hide.",
            call=lambda x, w, bias, **how: reference(x, w.mT.reshape(w.shape), bias, **how),
        ),
        Mistake(what="A 16-bit accumulator.", call=_summed_in_16_bits),
    ),
    sources=("tile-ai/TileOPs, manifest/convolution.yaml", "pytorch/vision, torchvision/models/mobilenetv2.py"),
)
