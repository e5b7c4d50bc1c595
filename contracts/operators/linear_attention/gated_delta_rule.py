from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tilewright.contracts.dtypes import Format
from tilewright.contracts.encodings import rounded
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Peer, Values, Workload
from tilewright.contracts.operators.linear_attention._chunks import (
    CHUNK,
    KEY_HEADS,
    SCALE,
    SEQUENCES,
    USUAL_SCALE,
    VALUE_HEADS,
    between_0_and_1,
    by_value_head,
    decay_between,
    head_rates,
    head_size,
    heads_in_turn,
    in_chunks,
    in_sequence,
    unit_length,
    with_key_head,
)
from tilewright.contracts.operators.linear_attention._delta_rule import DEVIATIONS, Chunks, chunks_of, errors, results
from tilewright.contracts.patterns import constant, normal

if TYPE_CHECKING:
    from torch import Tensor

    from tilewright.contracts.inputs import Pattern


def reference(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float
) -> tuple[Tensor, Tensor]:
    return results(chunks_of(q, k, v, g, beta), state, scale)


def error(want: tuple[Tensor, Tensor], *inputs: Tensor, scale: float, form: Format) -> tuple[Tensor, Tensor]:
    return errors(chunks_of(*inputs[:-1]), inputs[-1], *want, scale, form)


def _in_working_precision(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float
) -> tuple[Tensor, Tensor]:
    """Products in the dtype, for all chunks at once. Each chunk comes down to S = step·S + added, in float32."""
    import torch

    tokens, heads = v.shape[1:3]
    sequences = by_value_head(q, heads), by_value_head(k, heads), v, g[..., None], beta[..., None]
    q, k, v, g, beta = (in_chunks(each, CHUNK) for each in sequences)
    g_cum, identity = g.cumsum(-2), torch.eye(CHUNK, device=g.device)
    decay, since_start, last = decay_between(g_cum), g_cum.exp(), g_cum[..., -1:, :]
    overlaps = k @ k.mT * decay * beta
    inverse = torch.linalg.solve_triangular(overlaps, identity, upper=False, unitriangular=True).to(v.dtype)
    unerased, erased = inverse @ (beta * v), inverse @ (beta * since_start * k).to(v.dtype)
    writing = ((last - g_cum).exp() * k).to(v.dtype).mT
    steps = last.exp() * torch.eye(k.shape[-1], device=g.device) - writing @ erased
    # The compiler would unroll this loop, which takes it minutes.
    states = torch.compiler.disable(_walk)(steps.movedim(2, 0), (writing @ unerased).movedim(2, 0), state)
    before = states[:-1].movedim(0, 2).to(v.dtype)
    o = since_start * (q @ before) + (q @ k.mT * decay).to(v.dtype) @ (unerased - erased @ before)
    return in_sequence((scale * o).to(v.dtype), tokens).contiguous(), states[-1]


def _walk(steps: Tensor, added: Tensor, state: Tensor) -> Tensor:
    """S before each chunk and after the last, at one launch a chunk."""
    states = state.new_empty(len(steps) + 1, *state.shape)
    states[0], states[1:] = state, added
    for step, (before, after) in zip(steps.flatten(1, 2), pairwise(states.flatten(1, 2)), strict=True):
        after.baddbmm_(step, before)
    return states


def _one_token(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float
) -> tuple[Tensor, Tensor]:
    query, key = (by_value_head(each, v.shape[2])[:, 0, :, :, None] for each in (q, k))
    state = state * g[:, 0, :, None, None].exp()
    state = state + key * (beta[:, 0, :, None] * (v[:, 0] - (state * key).sum(2)))[:, :, None]
    return (scale * (state * query).sum(2)).to(v.dtype)[:, None], state


def _changed(change: Callable[[Chunks], Chunks]) -> Callable[..., Any]:
    """A mistake in the chunked form."""
    return lambda *inputs, scale: results(change(chunks_of(*inputs[:-1])), inputs[-1], scale)


def _decayed_late(chunks: Chunks) -> Chunks:
    """Each token's correction then sees S without that token's own decay."""
    own = chunks.g_cum.diff(dim=-2, prepend=0 * chunks.g_cum[..., :1, :]).exp()
    return chunks._replace(erasing=chunks.erasing / own, overlaps=chunks.overlaps / own)


def _quotient_of_decays(chunks: Chunks) -> Chunks:
    since_start = chunks.g_cum.float().exp()
    return chunks._replace(scores=(chunks.scores * since_start.mT / since_start.mT).tril())


def _last_from_padding(chunks: Chunks) -> Chunks:
    if chunks.tokens % CHUNK:
        chunks.writing[:, :, -1] /= chunks.kept[:, :, -1]
        chunks.kept[:, :, -1] = 1
    return chunks


def _heads_in_turn(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    return reference(heads_in_turn(q, v.shape[2]), heads_in_turn(k, v.shape[2]), v, *rest, scale=scale)


def _gates(slowest: float, fastest: float) -> Pattern:
    rates = head_rates(slowest, fastest)
    return lambda rows: -2 * rates(rows) * between_0_and_1(rows)


def _workload(name: str, *sizes: int) -> Workload:
    dims = dict(zip(("B", "T", "H", "Hv", "Dk", "Dv"), sizes, strict=True))
    return Workload(name=name, dims=dims, attributes=USUAL_SCALE)


CONTRACT = Contract(
    name="gated_delta_rule",
    family="linear_attention",
    origin="catalogue",
    summary="Linear attention whose state decays, and in which each token replaces what its key recalled.",
    aliases=("gated deltanet", "gdn", "delta rule", "chunk_gated_delta_rule", "qwen3-next linear attention"),
    maths="Value head h reads q and k of head h // (Hv/H). For each sequence and value head, S starts as state, a "
    "Dk×Dv matrix. For t = 0 … T-1, in this order: S *= exp(g_t); u = beta_t·(v_t - Sᵀk_t); S += k_t·uᵀ; "
    "o_t = scale·Sᵀq_t. state_out is the last S. For a chunk of tokens, let G be the running sum of g, and "
    "Γ[i,j] = exp(G_i - G_j) for j <= i, else 0. Let A be beta∘(K·Kᵀ)∘Γ below the diagonal, else 0. Then U solves "
    "(I + A)·U = beta∘(V - exp(G)∘K·S); O = scale·(exp(G)∘Q·S + (Q·Kᵀ∘Γ)·U); and "
    "S = exp(G_last)·S + (exp(G_last - G)∘K)ᵀ·U.",
    dims=(
        SEQUENCES,
        Dim(name="T", meaning="tokens"),
        KEY_HEADS,
        VALUE_HEADS,
        head_size("Dk", "size of a query or key"),
        head_size("Dv", "size of a value"),
    ),
    constraints=("Hv % H == 0",),
    attributes=(SCALE,),
    inputs=(
        Operand(name="q", shape=("B", "T", "H", "Dk"), usual=unit_length(normal())),
        Operand(name="k", shape=("B", "T", "H", "Dk"), usual=unit_length(normal())),
        Operand(name="v", shape=("B", "T", "Hv", "Dv")),
        Operand(
            name="g",
            shape=("B", "T", "Hv"),
            dtype="float32",
            meaning="the natural logarithm of each token's own decay",
            usual=_gates(2**-10, 2**-4),
        ),
        Operand(name="beta", shape=("B", "T", "Hv"), meaning="how strongly each token writes", usual=between_0_and_1),
        Operand(name="state", shape=("B", "Hv", "Dk", "Dv"), dtype="float32", meaning="S before the first token"),
    ),
    outputs=(
        Operand(name="o", shape=("B", "T", "Hv", "Dv")),
        Operand(name="state_out", shape=("B", "Hv", "Dk", "Dv"), dtype="float32"),
    ),
    valid="Finite and within float16's range. g is at most 0, and exp of its sum over a chunk may underflow. beta is "
    "from 0 to 1. Each k has unit length up to rounding, and keys may be nearly parallel. o, S, u and every q·k fit "
    "the dtype.",
    reference=reference,
    error=error,
    widen_window=with_key_head,
    accuracy="Token by token, or in chunks of up to 128 tokens. S is carried and all sums are taken in float32, with "
    "a fast exp, and o is rounded once. Any operand of a chunk's products may be rounded to the dtype: S, U, A, "
    "(I + A)⁻¹ and its products with V and K, the scores, and q, k and v with beta, a decay or scale applied. "
    f"The bound is statistical: {DEVIATIONS} standard deviations of those roundings, taken as independent and carried "
    "through the recurrence, in the worst column of each row.",
    flops="6*B*T*Hv*Dk*Dv",
    matrix_units=True,
    values=(
        Values(name="typical", meaning="random unit keys, and a mild decay that differs by head", patterns={}),
        Values(
            name="lasting",
            meaning="no decay, so that an error in S stays; long queries and large values",
            patterns={"q": normal(), "v": normal(256), "g": constant(0), "state": normal(256)},
        ),
        Values(
            name="alike",
            meaning="nearly parallel keys, so that each token undoes the last and A is far from small",
            patterns={"k": unit_length(normal(0.5, 1)), "beta": lambda rows: 1 - between_0_and_1(rows) / 4},
        ),
        Values(
            name="abrupt",
            meaning="beta is 0 or 1, and now and then a decay below float32's range wipes S",
            patterns={"g": lambda rows: -(2.0**-6) - 110 * (rows.below(48) == 0), "beta": lambda rows: rows.below(2)},
        ),
        Values(
            name="faint",
            meaning="updates and decays so slight that only a float32 state keeps them",
            patterns={"g": _gates(2**-16, 2**-13), "beta": lambda rows: between_0_and_1(rows) / 1024},
        ),
    ),
    workloads=(
        _workload("qwen3-next-prefill", 1, 8192, 16, 32, 128, 128),
        _workload("qwen3-next-decode", 64, 1, 16, 32, 128, 128),
        _workload("qwen3.5", 1, 32768, 16, 16, 128, 128),
    ),
    peers=(
        Peer(name="torch.compile, in chunks", kind="compiled", call=_in_working_precision, applies="T > 1"),
        Peer(name="torch.compile, one step", kind="compiled", call=_one_token, applies="T == 1"),
    ),
    mistakes=(
        Mistake(what="Decaying S after the correction.", call=_changed(_decayed_late)),
        Mistake(what="The output before the update.", call=_changed(lambda c: c._replace(scores=c.scores.tril(-1)))),
        Mistake(what="Inverting I - A.", call=_changed(lambda c: c._replace(overlaps=-c.overlaps))),
        Mistake(what="exp(G_i)/exp(G_j), which underflows to 0/0.", call=_changed(_quotient_of_decays)),
        Mistake(what="G_last from the padding of a short last chunk.", call=_changed(_last_from_padding)),
        Mistake(what="Key head h % H.", call=_heads_in_turn),
        Mistake(
            what="Reading the state as [Dv,Dk].",
            call=lambda *inputs, scale: results(
                chunks_of(*inputs[:-1]), inputs[-1].view(inputs[-1].mT.shape).mT, scale
            ),
        ),
        Mistake(
            what="Carrying S in 16 bits.",
            call=lambda *inputs, scale, form: results(chunks_of(*inputs[:-1]), rounded(inputs[-1], form), scale),
        ),
    ),
    sources=(
        "fla-org/flash-linear-attention, fla/ops/gated_delta_rule/naive.py",
        "fla-org/flash-linear-attention, fla/ops/gated_delta_rule/chunk.py",
    ),
)
