from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tilewright.contracts.bounds import summation
from tilewright.contracts.dtypes import FLOAT32, Format
from tilewright.contracts.encodings import rounded
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Peer, Values, Workload
from tilewright.contracts.operators.moe._routing import NONE, with_unused
from tilewright.contracts.patterns import LARGE, TINY, mixed_rows, normal, tabled

if TYPE_CHECKING:
    from torch import Tensor

    from tilewright.contracts.inputs import LazyTensor, Rows


def reference(y: Tensor, pos: Tensor, weights: Tensor) -> Tensor:
    return _terms(y, pos, weights).sum(1)


def _terms(y: Tensor, pos: Tensor, weights: Tensor) -> Tensor:
    return (weights[..., None] * y[pos.clamp(min=0)]).where(pos[..., None] >= 0, 0)


def error(want: Tensor, y: Tensor, pos: Tensor, weights: Tensor, *, K: int) -> Tensor:
    return summation(K) * _terms(y, pos, weights).abs().sum(1) + K * FLOAT32.floor


# Each row once, as after moe_dispatch; where the rows are too few, each several times.
_SHUFFLED = tabled(lambda pos: pos.random().permutation(max(math.prod(pos.shape), pos["R"]))[: math.prod(pos.shape)])


def _scattered(rows: Rows) -> Tensor:
    return _SHUFFLED(rows) % rows["R"]


def _inner_rows(rows: Rows) -> Tensor:
    """Never the first row or the last, which is where a kernel lands that clamps -1 or lets it wrap."""
    return 1 + rows.below(rows["R"] - 2, salt=1) if rows["R"] > 2 else NONE(rows)


def _referred_to(y: LazyTensor) -> Tensor:
    return (y.others["pos"].whole().flatten() + 1).bincount(minlength=y["R"] + 1)[1:] > 0


def _nan_elsewhere(rows: Rows) -> Tensor:
    return rows.normal.where(rows.tensor.once(_referred_to, rows.numbers.device)[rows.numbers, None], math.nan)


def _opposed(rows: Rows) -> Tensor:
    """2 for the first half of the choices and -2 for the second, with 0 for one left over."""
    half = rows.width // 2
    return 4 * (rows.column < half) - 2 * (rows.column < 2 * half)


def _in_float32(y: Tensor, pos: Tensor, weights: Tensor) -> Tensor:
    """A term for each choice, which compiles to one elementwise kernel and not a reduction."""
    first, *rest = (_terms(y, pos[:, k, None], weights[:, k, None])[:, 0] for k in range(pos.shape[1]))
    return sum(rest, first).to(y.dtype)


def _summed_in_16_bits(y: Tensor, pos: Tensor, weights: Tensor, *, form: Format) -> Tensor:
    total, *rest = _terms(y, pos, weights).unbind(1)
    for term in rest:
        total = rounded(total, form) + term
    return total


CONTRACT = Contract(
    name="moe_combine",
    family="moe",
    origin="catalogue",
    summary="Gathers each token's rows from the experts' outputs, and adds them up by their routing weights.",
    aliases=("moe unpermute", "token combine", "weighted gather", "reduce fused"),
    maths="out[t] = Σ_k weights[t,k]·y[pos[t,k]], over the k with pos[t,k] >= 0. A token with no such k gives 0.",
    dims=(
        Dim(name="T", meaning="tokens", window=8),
        Dim(name="H", meaning="hidden size", window=256),
        Dim(name="K", meaning="choices of each token", tiled=False, small=3),
        Dim(name="R", meaning="rows of y, which is T·K after moe_dispatch but may be any number"),
    ),
    inputs=(
        Operand(name="y", shape=("R", "H"), meaning="the experts' outputs", gathered=True),
        Operand(name="pos", shape=("T", "K"), dtype="int32", meaning="a row of y, or -1 for none", usual=_scattered),
        Operand(
            name="weights",
            shape=("T", "K"),
            dtype="float32",
            meaning="ignored where pos is -1",
            usual=lambda rows: rows.normal.sigmoid() * (2 / rows.width),
        ),
    ),
    outputs=(Operand(name="out", shape=("T", "H")),),
    valid="pos lies in [-1, R), and may repeat. Weights have any sign and sum. Rows of y that pos never names may hold "
    "NaN. All else is finite, within float16's range, and such that out fits its dtype.",
    reference=reference,
    error=error,
    accuracy="Float32 products, summed in any order, and one rounding of out. Neither a weight nor a partial sum may "
    "be rounded to 16 bits.",
    flops="2*T*K*H",
    traffic="2*H*(min(R, T*K) + T) + 8*T*K",
    values=(
        Values(name="signed", meaning="normal rows in a shuffled order, and weights that sum to about 1", patterns={}),
        Values(
            name="unused",
            meaning="unused choices and tokens, and NaN in each row that nothing names",
            patterns={"y": _nan_elsewhere, "pos": with_unused(_inner_rows), "weights": normal()},
        ),
        Values(name="none", meaning="no choice is used, and y is NaN", patterns={"y": _nan_elsewhere, "pos": NONE}),
        Values(
            name="repeated",
            meaning="all tokens share the first row and the last",
            patterns={"pos": lambda rows: rows.below(2) * (rows["R"] - 1), "weights": normal()},
        ),
        Values(
            name="cancelling",
            meaning="terms beyond float16 that cancel",
            patterns={"y": normal(256, 5 * LARGE), "weights": _opposed},
        ),
        Values(name="tiny", meaning="weights below float16", patterns={"y": normal(LARGE), "weights": normal(TINY**2)}),
        Values(name="mixed", meaning="rows from tiny to large", patterns={"y": mixed_rows()}),
    ),
    workloads=(
        Workload(name="deepseek-v3", dims={"T": 4096, "H": 7168, "K": 8, "R": 32768}),
        Workload(name="deepseek-v3-decode", dims={"T": 32, "H": 7168, "K": 8, "R": 256}),
        Workload(name="qwen3-next", dims={"T": 4096, "H": 2048, "K": 10, "R": 40960}),
    ),
    peers=(Peer(name="torch.compile", kind="compiled", call=_in_float32),),
    mistakes=(
        Mistake(
            what="Multiplying a skipped row by 0, which keeps its NaN.",
            call=lambda y, pos, weights: reference(y, pos.clamp(min=0), weights * (pos >= 0)),
        ),
        Mistake(what="A 16-bit sum, or 16-bit atomics.", call=_summed_in_16_bits),
        Mistake(
            what="Weights rounded to 16 bits.",
            call=lambda y, pos, weights, *, form: reference(y, pos, rounded(weights, form)),
        ),
        Mistake(
            what="Indexing weights by the row of y.",
            call=lambda y, pos, weights: reference(y, pos, weights.flatten()[pos % weights.numel()]),
        ),
        Mistake(
            what="Stopping at a token's first -1.",
            call=lambda y, pos, weights: reference(y, pos.where(pos.cummin(1).values >= 0, -1), weights),
        ),
    ),
    sources=("deepseek-ai/TileKernels, tile_kernels/torch/reduce_fused.py",),
)
