from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.contracts.bounds import exponential, summation
from tilewright.contracts.dtypes import E4M3, FORMATS
from tilewright.contracts.encodings import rounded
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Peer, Values, Workload
from tilewright.contracts.operators.quantisation import _scaling
from tilewright.contracts.operators.quantisation._scaling import LEAST_MAXIMUM, power_of_two_scale
from tilewright.contracts.patterns import LARGE, constant, normal, outlier
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from torch import Tensor

    from tilewright.contracts.inputs import Rows
    from tilewright.contracts.judging import Miss

BFLOAT16 = FORMATS["bfloat16"]


def reference(k: Tensor, score: Tensor, ape: Tensor) -> tuple[Tensor, Tensor]:
    return _quantised(_rotated(_pooled(k, (score + ape).softmax(1))))


def _pooled(k: Tensor, weights: Tensor) -> Tensor:
    return rounded((weights * k).sum(1), BFLOAT16)


def _hadamard(like: Tensor) -> Tensor:
    matrix, step = like.new_ones(1, 1), like.new_tensor([[1, 1], [1, -1]])
    while len(matrix) < like.shape[1]:
        matrix = step.kron(matrix)
    return matrix


def _rotated(p: Tensor) -> Tensor:
    return rounded(p @ _hadamard(p) / p.shape[1] ** 0.5, BFLOAT16)


def _maxima(magnitudes: Tensor) -> Tensor:
    return magnitudes.amax(1).clamp(min=LEAST_MAXIMUM)


def _quantised(y: Tensor, amax: Tensor | None = None) -> tuple[Tensor, Tensor]:
    scale = power_of_two_scale(_maxima(y.abs()) if amax is None else amax, 448)
    return rounded(y / scale[:, None], E4M3), scale


def judge(got: tuple[Tensor, Tensor], k: Tensor, score: Tensor, ape: Tensor) -> Iterator[Miss | None]:
    (q, scale), logits = got, score + ape
    weights = logits.softmax(1)
    terms, p = weights * k, _pooled(k, weights)
    each = exponential(score.abs() + ape.abs() + logits.amax(1, keepdim=True).abs())
    relative = each + (each * weights).sum(1, keepdim=True) + 2 * summation(k.shape[1])
    centre, error = terms.sum(1), (relative * terms.abs()).sum(1)
    # Nonzero only where float32's error can carry p across a tie. Equal weights put many there at once.
    flips = rounded(centre + error, BFLOAT16) - rounded(centre - error, BFLOAT16)
    y = _rotated(p)
    slack = 2 * BFLOAT16.unit * (y.abs() + p.abs().amax(1, keepdim=True))
    slack = slack + flips.sum(1, keepdim=True) / k.shape[2] ** 0.5
    yield from _scaling.power_of_two_rules(scale, _maxima(y.abs() - slack), _maxima(y.abs() + slack), 448)
    yield _scaling.code_rule(q, y, slack, scale[:, None], E4M3)


def _with_matrix(k: Tensor, score: Tensor, ape: Tensor) -> tuple[Tensor, ...]:
    return k, score, ape, _hadamard(k[0])


def _in_float32(k: Tensor, score: Tensor, ape: Tensor, hadamard: Tensor) -> tuple[Tensor, Tensor]:
    p = ((score + ape).softmax(1) * k).sum(1).bfloat16()
    y = p.addmm(p, hadamard, beta=0, alpha=p.shape[1] ** -0.5).float()
    scale = _scaling.float32_of(_scaling.scale_byte(_maxima(y.abs()), 448))
    return _scaling.to_e4m3(y / scale[:, None]), scale


def _uneven_pools(rows: Rows) -> Tensor:
    pool = rows.index(0)
    return rows.normal * (pool * 7 % 29 - 18.0).exp2() * (pool % 5 != 3)


def _variant(
    weigh: Callable[[Tensor], Tensor] = lambda logits: logits.softmax(1),
    rotate: Callable[[Tensor], Tensor] = _rotated,
    amax: Callable[[Tensor, Tensor], Tensor] = lambda p, y: _maxima(y.abs()),
) -> Callable[..., tuple[Tensor, Tensor]]:
    def call(k: Tensor, score: Tensor, ape: Tensor) -> tuple[Tensor, Tensor]:
        p = _pooled(k, weigh(score + ape))
        return _quantised(y := rotate(p), amax(p, y))

    return call


def _no_maximum(logits: Tensor) -> Tensor:
    powers = logits.float().exp()
    return powers / powers.sum(1, keepdim=True)


def _finite_start(logits: Tensor) -> Tensor:
    powers = (logits - logits.amax(1, keepdim=True).clamp(min=-5e4)).float().exp()
    return powers / powers.sum(1, keepdim=True)


def _bit_reversed(p: Tensor) -> Tensor:
    return _rotated(p)[:, [int(f"{row:07b}"[::-1], 2) for row in range(128)]]


CONTRACT = Contract(
    name="kpool_compress",
    family="quantisation",
    origin="catalogue",
    summary="Pools an indexer's keys with a learnt softmax, rotates them by a Hadamard matrix and quantises to FP8.",
    aliases=("key pooling", "indexer key compression", "compressor"),
    maths="w[n,:,d] = softmax over the P slots of (score[n,:,d] + ape[:,d]), for each feature on its own; "
    "p[n,d] = bfloat16(Σ_j w[n,j,d]·k[n,j,d]); y[n,i] = bfloat16(Σ_d (-1)^popcount(i & d)·p[n,d] / √D); "
    "scale[n] = 2^ceil(log2(max(max_i |y[n,i]|, 1e-4)/448)); q = y/scale, rounded to the nearest e4m3.",
    dims=(
        Dim(name="N", meaning="pools", window=8),
        Dim(name="P", meaning="consecutive tokens in a pool", tiled=False, small=3),
        Dim(name="D", meaning="features of a key", range=Range(values=(128,)), tiled=False, small=128),
    ),
    dtypes=("bfloat16",),
    inputs=(
        Operand(name="k", shape=("N", "P", "D"), meaning="keys"),
        Operand(name="score", shape=("N", "P", "D"), meaning="a logit for each element of k"),
        Operand(name="ape", shape=("P", "D"), dtype="float32", meaning="added to the logits of each slot of a pool"),
    ),
    outputs=(
        Operand(name="q", shape=("N", "D"), dtype="float8_e4m3fn"),
        Operand(name="scale", shape=("N",), dtype="float32", meaning="y ≈ q·scale"),
    ),
    valid="Finite, and within float16's range.",
    reference=reference,
    judge=judge,
    accuracy="Float32 with a fast exp. Either rounding to bfloat16 may fall the other way, so each y may be off by "
    "2^-7·(|y| + max_d |p|), and by a further step over √D for each p within float32's error of a tie. "
    "scale and q must be exactly what some such y gives.",
    flops="N*D*(6*P + 10)",
    values=(
        Values(name="signed", meaning="standard normal", patterns={}),
        Values(name="peaked", meaning="logits whose exponential overflows", patterns={"score": normal(64)}),
        Values(name="negative", meaning="logits far below zero", patterns={"score": normal(2, -200)}),
        Values(name="lowest", meaning="logits below a mask that is only large", patterns={"score": normal(64, -6e4)}),
        Values(name="flat", meaning="equal weights", patterns={"score": constant(1), "ape": constant(0)}),
        Values(name="uneven", meaning="pools of very different sizes, some zero", patterns={"k": _uneven_pools}),
        Values(name="tiny", meaning="maxima on both sides of 1e-4", patterns={"k": normal(2**-14)}),
        Values(name="large", meaning="rotated keys beyond float16", patterns={"k": normal(LARGE, LARGE)}),
        Values(name="outlier", meaning="one feature, which the rotation spreads", patterns={"k": outlier(-300)}),
    ),
    workloads=(
        Workload(name="glm-5.3-flash-128k", dims={"N": 32768, "P": 4, "D": 128}),
        Workload(name="glm-5.3-flash-8k", dims={"N": 2048, "P": 4, "D": 128}),
        Workload(name="glm-5.3-flash-decode", dims={"N": 64, "P": 4, "D": 128}),
    ),
    peers=(Peer(name="torch.compile", kind="compiled", call=_in_float32, prepare=_with_matrix),),
    mistakes=(
        Mistake(what="A softmax over the features.", call=_variant(weigh=lambda logits: logits.softmax(2))),
        Mistake(
            what="One weight for each token.",
            call=_variant(weigh=lambda logits: logits.mean(2, keepdim=True).softmax(1)),
        ),
        Mistake(what="No maximum subtracted before the exponential.", call=_variant(weigh=_no_maximum)),
        Mistake(what="A maximum that starts from a finite number.", call=_variant(weigh=_finite_start)),
        Mistake(what="Adding ape to k.", call=lambda k, score, ape: reference(k + ape, score, 0 * ape)),
        Mistake(what="No 1/√D.", call=_variant(rotate=lambda p: p @ _hadamard(p))),
        Mistake(what="The Hadamard matrix's rows in another order.", call=_variant(rotate=_bit_reversed)),
        Mistake(what="A scale rounded down.", call=_variant(amax=lambda p, y: _maxima(y.abs()) / 2)),
        Mistake(what="The maximum taken before the rotation.", call=_variant(amax=lambda p, y: _maxima(p.abs()))),
    ),
    sources=("vllm-project/vllm, vllm/models/glm5next/nvidia/ops/kpool_compress.py",),
)
