from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilewright.contracts.bounds import FEW_OPERATIONS, exponential, summation
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.encodings import rounded
from tilewright.contracts.model import Contract, Mistake, Operand, Option, Peer, Values
from tilewright.contracts.operators.residual._streams import (
    HYPER_CONNECTIONS,
    STREAMS,
    TOKENS,
    WIDTH,
    four_streams,
    sigmoid_error,
)
from tilewright.contracts.patterns import LARGE, TINY, mixed_rows, normal, outlier
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from torch import Tensor

    from tilewright.contracts.inputs import Rows

# Tensor cores cut a float32 down to 10 bits of mantissa, without rounding.
_TF32_CUT = 2.0**-10
_ROWS, _COLUMNS = 2, 1


def reference(
    x: Tensor, fn: Tensor, scale: Tensor, base: Tensor, *, eps: float, hc_eps: float, iters: int, post_mult: float
) -> tuple[Tensor, Tensor, Tensor]:
    return _from_projection(x, _normalised(x.flatten(1), eps) @ fn.T, scale, base, hc_eps, iters, post_mult)


def _from_projection(
    x: Tensor, m: Tensor, scale: Tensor, base: Tensor, hc_eps: float, iters: int, post_mult: float
) -> tuple[Tensor, Tensor, Tensor]:
    z_pre, z_post, z_comb = _logits(m, scale, base, x.shape[1])
    comb = z_comb.softmax(_ROWS) + hc_eps
    for axis in _sinkhorn_axes(iters):
        comb = _divided(comb, axis, hc_eps)
    return ((z_pre.sigmoid() + hc_eps)[..., None] * x).sum(1), post_mult * z_post.sigmoid(), comb


def _normalised(x: Tensor, eps: float) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def _logits(m: Tensor, scale: Tensor, base: Tensor, n: int) -> tuple[Tensor, Tensor, Tensor]:
    parts = zip(m.split([n, n, n * n], 1), scale, base.split([n, n, n * n]), strict=True)
    pre, post, comb = (part * factor + shift for part, factor, shift in parts)
    return pre, post, comb.unflatten(1, (n, n))


def _sinkhorn_axes(iters: int) -> list[int]:
    return [_COLUMNS, *[_ROWS, _COLUMNS] * (iters - 1)]


def _divided(comb: Tensor, axis: int, hc_eps: float) -> Tensor:
    return comb / (comb.sum(axis, keepdim=True) + hc_eps)


def error(
    want: Any,
    x: Tensor,
    fn: Tensor,
    scale: Tensor,
    base: Tensor,
    *,
    eps: float,
    hc_eps: float,
    iters: int,
    post_mult: float,
) -> tuple[Tensor, Tensor, Tensor]:
    f, n = _normalised(x.flatten(1), eps), x.shape[1]
    # Both operands may be TF32. The product is one long sum, and the root halves the error of the other.
    relative = 2 * _TF32_CUT + 1.5 * summation(f.shape[1]) + FEW_OPERATIONS
    z_pre, z_post, z_comb = _logits(f @ fn.T, scale, base, n)
    off_pre, off_post, off_comb = _logits(relative * f.abs() @ fn.abs().T, scale.abs(), FEW_OPERATIONS * base.abs(), n)
    pre = sigmoid_error(z_pre, z_pre - off_pre, z_pre + off_pre) + summation(n) * (z_pre.sigmoid() + hc_eps)
    post = abs(post_mult) * sigmoid_error(z_post, z_post - off_post, z_post + off_post)
    return (pre[..., None] * x.abs()).sum(1), post, _sinkhorn_error(z_comb, off_comb, hc_eps, iters)


def _sinkhorn_error(z: Tensor, off: Tensor, hc_eps: float, iters: int) -> Tensor:
    """Follows the slope of each entry's logarithm in each logit, since the steps' worst cases add up to too much."""
    import torch

    n, weights = z.shape[1], z.softmax(_ROWS)
    rounding = 2 * iters * (summation(n) + FEW_OPERATIONS)
    off = (off + exponential(2 * z.abs().amax(_ROWS, keepdim=True)) + rounding).flatten(1)[:, None, None]
    comb, own = weights + hc_eps, torch.eye(n * n, dtype=z.dtype, device=z.device).view(n, n, -1)
    slopes = (own - (weights[..., None] * own).sum(_ROWS, keepdim=True)) * (weights / comb)[..., None]
    for axis in _sinkhorn_axes(iters):
        comb = _divided(comb, axis, hc_eps)
        slopes -= (comb[..., None] * slopes).sum(axis, keepdim=True)
    curvature = (2 * off.amax(-1)).square()
    return comb * ((slopes.abs() * off).sum(-1) + curvature + rounding).clamp(max=40).expm1()


def _fn_in_two_halves(x: Tensor, fn: Tensor, scale: Tensor, base: Tensor) -> tuple[Tensor, ...]:
    """Two 16-bit terms hold more of fn than TF32 does, and let the tensor cores read x as it is."""
    import torch

    high = fn.to(x.dtype)
    return x, torch.cat([high, (fn - high).to(x.dtype)]), scale, base


def _on_tensor_cores(
    x: Tensor, halves: Tensor, scale: Tensor, base: Tensor, *, eps: float, hc_eps: float, iters: int, post_mult: float
) -> tuple[Tensor, Tensor, Tensor]:
    import torch

    f = x.flatten(1)
    # PyTorch has no product with a wider result on the CPU.
    both = torch.mm(f, halves.T, out_dtype=torch.float32) if x.is_cuda else f.float() @ halves.T.float()
    m = both.unflatten(1, (2, -1)).sum(1) * (f.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    y, post, comb = _from_projection(x, m, scale, base, hc_eps, iters, post_mult)
    return y.to(x.dtype), post, comb


def _fn_of_unit_gain(rows: Rows) -> Tensor:
    return rows.normal / rows.width**0.5


def _fn_below_a_bfloat16_tie(rows: Rows) -> Tensor:
    """Bfloat16 rounds every element down by nearly half a step, so that its errors add up."""
    return (rows.column * 0 + 1 + 2.0**-8 - 2.0**-16) * 2.0 ** -rows.width.bit_length()


def _then(change: Callable[..., Any]) -> Callable[..., Any]:
    """A mistake that is made on the right results, given hc_eps too."""
    return lambda *inputs, **attributes: change(*reference(*inputs, **attributes), attributes["hc_eps"])


def _norm_by_stream(x: Tensor, *rest: Tensor, **attributes: Any) -> tuple[Tensor, Tensor, Tensor]:
    return reference(x, *rest, **attributes)[0], *reference(_normalised(x, attributes["eps"]), *rest, **attributes)[1:]


def _y_normalised(x: Tensor, *rest: Tensor, **attributes: Any) -> tuple[Tensor, Tensor, Tensor]:
    return reference(_normalised(x.flatten(1), attributes["eps"]).view_as(x), *rest, **attributes)


CONTRACT = Contract(
    name="mhc_pre",
    family="residual",
    origin="catalogue",
    summary="Starts a sublayer with hyper-connections: blends the residual's streams into its input, and computes "
    "the coefficients for mhc_post.",
    aliases=("hyper-connections pre", "manifold-constrained hyper-connections", "hc_pre", "sinkhorn"),
    maths="For each token, f is x[t] as one vector of n·H, and m = fn·f / √(mean(f²) + eps). Cut m and base into "
    "parts 0, 1 and 2, of n, n and n² entries, and let z_p = m_p·scale[p] + base_p. "
    "y[t] = Σ_i (sigmoid(z_0[i]) + hc_eps)·x[t,i], and post[t] = post_mult·sigmoid(z_1). "
    "Read z_2 as a row-major n×n matrix, take the softmax of each row, and add hc_eps to every entry. Divide each "
    "column by (its sum + hc_eps). Then, iters - 1 times, do the same to the rows and then to the columns. "
    "That is comb[t].",
    dims=(TOKENS, STREAMS, WIDTH),
    attributes=(
        Option(name="eps", meaning="added to the mean square", range=Range(min=1e-30), tried=(1e-6, 1e-5)),
        Option(name="hc_eps", meaning="keeps coefficients off zero", range=Range(min=1e-30), tried=(1e-6, 1e-2)),
        Option(name="iters", meaning="rounds of Sinkhorn's iteration", range=Range(min=1), tried=(20, 1)),
        Option(name="post_mult", meaning="the largest value of post", range=Range(min=0), tried=(2.0, 1.0)),
    ),
    inputs=(
        Operand(name="x", shape=("T", "n", "H"), meaning="the residual"),
        Operand(
            name="fn",
            shape=("n*(n + 2)", "n*H"),
            dtype="float32",
            meaning="the projection, with the norm's weight folded in",
            usual=_fn_of_unit_gain,
        ),
        Operand(name="scale", shape=("3",), dtype="float32", meaning="one factor for each part of m"),
        Operand(name="base", shape=("n*(n + 2)",), dtype="float32", meaning="a bias for each entry of m"),
    ),
    outputs=(
        Operand(name="y", shape=("T", "H"), meaning="the sublayer's input"),
        Operand(name="post", shape=("T", "n"), dtype="float32"),
        Operand(name="comb", shape=("T", "n", "n"), dtype="float32"),
    ),
    reference=reference,
    error=error,
    accuracy="Everything in float32, with fast exp, rsqrt and division, and one rounding of y. The operands of fn·f "
    "may be cut to TF32, but fn may not be rounded to bfloat16.",
    flops="2*T*n*H*(n*(n + 2) + 2)",
    matrix_units=True,
    values=(
        Values(name="signed", meaning="logits of about 1", patterns={}),
        Values(name="large", meaning="squares beyond float16", patterns={"x": normal(LARGE / 4)}),
        Values(name="near_eps", meaning="a mean square close to eps", patterns={"x": normal(2**-10)}),
        Values(
            name="mixed",
            meaning="streams of very different sizes, some zero",
            patterns={"x": lambda rows: mixed_rows()(rows) / 4},
        ),
        Values(
            name="sparse",
            meaning="each logit reads one element, so that it is nearly exact however wide the streams are",
            patterns={"fn": outlier(1, 0)},
        ),
        Values(
            name="positive",
            meaning="terms of one sign, on which the errors of a narrowed fn add up",
            patterns={"x": normal(0.2, 1), "fn": _fn_below_a_bfloat16_tie},
        ),
        Values(
            name="sharp",
            meaning="coefficients near hc_eps, on which the iteration is far from settled",
            patterns={"scale": normal(TINY), "base": normal(8)},
        ),
        Values(
            name="saturated",
            meaning="logits whose exp is beyond float32",
            patterns={"scale": normal(TINY), "base": normal(100)},
        ),
    ),
    workloads=four_streams(HYPER_CONNECTIONS, eps=1e-6, hc_eps=1e-6, iters=20, post_mult=2.0),
    peers=(Peer(name="torch.compile", kind="compiled", call=_on_tensor_cores, prepare=_fn_in_two_halves),),
    mistakes=(
        Mistake(what="A norm for each stream.", call=_norm_by_stream),
        Mistake(what="y from the normalised input.", call=_y_normalised),
        Mistake(what="A transposed comb.", call=_then(lambda y, post, comb, _: (y, post, comb.mT))),
        Mistake(
            what="Ending on a step over the rows.",
            call=_then(lambda y, post, comb, hc_eps: (y, post, _divided(comb, _ROWS, hc_eps))),
        ),
        Mistake(
            what="One iteration too many.",
            call=lambda *inputs, iters, **attributes: reference(*inputs, **attributes, iters=iters + 1),
        ),
        Mistake(what="hc_eps added to post.", call=_then(lambda y, post, comb, hc_eps: (y, post + hc_eps, comb))),
        Mistake(
            what="fn rounded to bfloat16.",
            call=lambda x, fn, *rest, **attributes: reference(x, rounded(fn, FORMATS["bfloat16"]), *rest, **attributes),
        ),
    ),
    sources=(
        "deepseek-ai/TileKernels, tile_kernels/torch/mhc.py",
        "tile-ai/tilelang, examples/deepseek_mhc/example_mhc_pre.py",
    ),
)
