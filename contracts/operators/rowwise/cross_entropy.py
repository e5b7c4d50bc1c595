from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tilewright.contracts.bounds import FEW_OPERATIONS, exponential, summation
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Values, Workload
from tilewright.contracts.patterns import LARGE, constant, normal, outlier, ramp
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch import Tensor

    from tilewright.contracts.inputs import Rows


def reference(logits: Tensor, labels: Tensor, *, ignore_index: int) -> tuple[Tensor, Tensor]:
    return _with_loss(logits.logsumexp(-1), logits, labels, ignore_index)


def _chosen(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.gather(1, labels[:, None] % logits.shape[1])[:, 0]


def _with_loss(lse: Tensor, logits: Tensor, labels: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    return (lse - _chosen(logits, labels)).where(labels != ignore_index, 0.0), lse


def error(want: tuple[Tensor, Tensor], logits: Tensor, labels: Tensor, *, ignore_index: int) -> tuple[Tensor, Tensor]:
    peak = logits.amax(-1).abs()
    # A relative error of the sum is an absolute one of its logarithm.
    of_sum = (exponential(logits.abs() + peak[:, None]) * logits.softmax(-1)).sum(-1) + summation(logits.shape[1])
    of_lse = of_sum + FEW_OPERATIONS * (want[1].abs() + peak)
    return (of_lse + FEW_OPERATIONS * _chosen(logits, labels).abs()) * (labels != ignore_index), of_lse


def _in_float32(logits: Tensor, labels: Tensor, *, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Written as a softmax starts, which the compiler turns into one pass."""
    wide = logits.float()
    peak = wide.amax(-1, keepdim=True)
    lse = peak + (wide - peak).exp().sum(-1, keepdim=True).log()
    return _with_loss(lse[:, 0], logits, labels, ignore_index)


def _labels(rows: Rows) -> Tensor:
    """Any class, often the first or the last; and one row in five is ignored."""
    size = rows["V"]
    labels = (rows.below(size + size // 2) - size // 4).clamp(0, size - 1)
    return labels.where(rows.column % 5 != rows.tensor.seed % 5, rows["ignore_index"])


def _confident(rows: Rows) -> Tensor:
    labels = rows.tensor.others["labels"].rows(rows.numbers.new_zeros(1))[0]
    return rows.normal + 24 * (rows.column == labels[rows.index(0)])


def _with_lse(lse: Callable[[Tensor], Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    return lambda logits, labels, *, ignore_index: _with_loss(lse(logits), logits, labels, ignore_index)


def _peak_from_zero(logits: Tensor) -> Tensor:
    peak = logits.amax(-1).clamp(min=0)
    return peak + (logits - peak[:, None]).float().exp().sum(-1).log()


def _not_rescaled(logits: Tensor) -> Tensor:
    first = logits[:, : (logits.shape[1] + 1) // 2]
    shifted = logits - logits.amax(-1, keepdim=True)
    shifted[:, : first.shape[1]] = first - first.amax(-1, keepdim=True)
    return logits.amax(-1) + shifted.logsumexp(-1)


def _log_of_softmax(logits: Tensor, labels: Tensor, *, ignore_index: int) -> tuple[Tensor, Tensor]:
    loss = -_chosen(logits.float().softmax(-1), labels).log()
    return loss.where(labels != ignore_index, 0.0), logits.logsumexp(-1)


def _whole_tiles_only(logits: Tensor, labels: Tensor, *, ignore_index: int) -> tuple[Tensor, Tensor]:
    seen = (labels < logits.shape[1] // 32 * 32)[:, None]
    return _with_loss(logits.logsumexp(-1), logits * seen, labels, ignore_index)


def _negative_is_ignored(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return reference(logits, labels.clamp(min=-1), ignore_index=-1)


def _workload(name: str, tokens: int, vocabulary: int) -> Workload:
    return Workload(name=name, dims={"M": tokens, "V": vocabulary}, attributes={"ignore_index": -100})


CONTRACT = Contract(
    name="cross_entropy",
    family="rowwise",
    origin="catalogue",
    summary="The cross-entropy loss of each row of logits against its label, with the log-sum-exp. Forward only.",
    aliases=("softmax cross entropy", "negative log likelihood", "nll loss", "language model loss"),
    maths="lse[m] = ln Σ_v exp(logits[m,v]); loss[m] = lse[m] - logits[m, labels[m]]. "
    "Where labels[m] is ignore_index, loss[m] is exactly 0 and lse[m] is as usual.",
    dims=(Dim(name="M", meaning="tokens", window=4), Dim(name="V", meaning="classes")),
    attributes=(
        Option(
            name="ignore_index",
            meaning="the label of rows with no loss; it may be a class, such as the padding token",
            range=Range(),
            tried=(-100, 0),
        ),
    ),
    inputs=(
        Operand(name="logits", shape=("M", "V")),
        Operand(name="labels", shape=("M",), dtype="int64", meaning="each row's class", usual=_labels),
    ),
    outputs=(
        Operand(name="loss", shape=("M",), dtype="float32"),
        Operand(name="lse", shape=("M",), dtype="float32", meaning="a natural logarithm"),
    ),
    valid="Logits are finite and within float16's range. Each label is in [0, V) or equals ignore_index.",
    reference=reference,
    error=error,
    accuracy="Absolute: a fast exp and log, a float32 sum, and float32 roundings at the size of lse, of the row's "
    "maximum and of the chosen logit. No exponential or statistic may be rounded to 16 bits.",
    flops="4*M*V",
    values=(
        Values(name="signed", meaning="normal, spread over a few units", patterns={"logits": normal(2)}),
        Values(name="confident", meaning="the label holds nearly all the mass", patterns={"logits": _confident}),
        Values(name="negative", meaning="far below zero, so that padding shows", patterns={"logits": normal(2, -120)}),
        Values(name="spike", meaning="one logit underflows all the others", patterns={"logits": outlier(300)}),
        Values(name="ramp", meaning="rows that climb or fall", patterns={"logits": ramp(24)}),
        Values(name="large", meaning="exponentials far beyond float32", patterns={"logits": normal(LARGE)}),
        Values(name="lowest", meaning="below any mask that is only large", patterns={"logits": normal(64, -65504)}),
        Values(name="flat", meaning="equal logits, so that the sum counts them", patterns={"logits": constant(0)}),
    ),
    workloads=(
        _workload("llama-3.1", 4096, 128256),
        _workload("deepseek-v3", 4096, 129280),
        _workload("qwen3-next", 16384, 151936),
    ),
    peers=(Peer(name="torch.compile", kind="compiled", call=_in_float32),),
    mistakes=(
        Mistake(
            what="Loading a logit at ignore_index.",
            call=lambda logits, labels: reference(logits, labels, ignore_index=logits.shape[1]),
        ),
        Mistake(what="Taking every negative label as ignored, and no other.", call=_negative_is_ignored),
        Mistake(what="A base-2 logarithm.", call=_with_lse(lambda logits: logits.logsumexp(-1) / math.log(2))),
        Mistake(what="-log(softmax), which underflows for an unlikely label.", call=_log_of_softmax),
        Mistake(what="Missing a label in the last, partial tile.", call=_whole_tiles_only),
        Mistake(what="No maximum subtracted, or a maximum that starts at 0.", call=_with_lse(_peak_from_zero)),
        Mistake(
            what="Padding with 0, or with a number that is only large.",
            call=_with_lse(lambda logits: logits.logsumexp(-1).logaddexp(logits.new_tensor(-6e4))),
        ),
        Mistake(what="Not rescaling a running sum when the maximum grows.", call=_with_lse(_not_rescaled)),
    ),
    sources=("fla-org/flash-linear-attention, fla/modules/fused_cross_entropy.py",),
)
