"""The derived bound on many kinds of functions, with PyTorch in float32 standing in for kernels."""

import math
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F

import tilewright
from tilewright.contracts.domain import Domain
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import as_tuple, judge, stored
from tilewright.contracts.selftest import self_test, trial_cases


@dataclass
class Example:
    inputs: str
    function: object
    # Other float32 algorithms for the same thing, and near misses. Their floats arrive as float32.
    right: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    options: dict = field(default_factory=dict)


def half(x):
    return x.half().float()


def serial_sum(x, keep=lambda total: total):
    total = torch.zeros_like(x[..., :1])
    for part in x.split(max(x.shape[-1] // 64, 1), -1):
        total = keep(total + part.sum(-1, keepdim=True))
    return total


def centred(x, bias, eps=1e-5, total=lambda x: x.sum(-1, keepdim=True), less=0):
    d = x - total(x) / x.shape[-1]
    return d / torch.sqrt(total(d**2) / (x.shape[-1] - less) + eps) + bias


def one_pass(x, bias):
    mean = serial_sum(x) / x.shape[-1]
    r = (serial_sum(x * x) / x.shape[-1] - mean * mean + 1e-5).rsqrt()
    return x * r + (bias - mean * r)


def fast_exp(x, peak):
    return torch.exp2(x * 1.442695041 - peak * 1.442695041)


def fast_softmax(x):
    weights = fast_exp(x, x.amax(-1, keepdim=True))
    return weights * serial_sum(weights).reciprocal()


def attention(q, k, v, narrow=lambda p: p, diagonal=0):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(diagonal), -math.inf)
    weights = fast_exp(scores, scores.amax(-1, keepdim=True))
    return narrow(weights) @ v / weights.sum(-1, keepdim=True)


def add_then_norm(x, residual, eps=1e-6):
    h = x + residual
    return h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps), h


def norm_of_stored(x, residual):
    h = half(x + residual)
    return add_then_norm(h, 0)


def quantised(x, top=448.0):
    y = F.silu(x.float())
    scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-4) / top
    return (y / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale.squeeze(-1)


def int8_groups(x, group=32, to_whole=torch.round):
    parts = x.float().view(x.shape[0], -1, group)
    scale = parts.abs().amax(-1, keepdim=True).clamp(min=1e-6) / 127
    return to_whole(parts / scale).to(torch.int8).view_as(x), scale.squeeze(-1)


def rotated(x, angle):
    pairs = torch.view_as_complex(x.float().reshape(x.shape[0], -1, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angle), angle)).flatten(1).type_as(x)


def rotated_by_hand(x, angle, sign=1):
    even, odd, sin = x[:, ::2], x[:, 1::2], sign * angle.sin()
    return torch.stack([even * angle.cos() - odd * sin, even * sin + odd * angle.cos()], -1).flatten(1)


def cached(cache, new, slot):
    kept = slot >= 0
    cache[slot[kept]] = new[kept]


def adam(p, m, v, g, lr=0.01, eps=1e-8):
    m.lerp_(g, 0.1)
    v.mul_(0.99).addcmul_(g, g, value=0.01)
    p.addcdiv_(m, v.sqrt().add_(eps), value=-lr)


def recurrence(x, decay):
    state, out = torch.zeros_like(x[:, 0], dtype=torch.float32), torch.empty_like(x)
    for step in range(x.shape[1]):
        state = state * decay + x[:, step]
        out[:, step] = state
    return out


@torch.inference_mode()
def linear_relu(x, w, b):
    return F.relu(F.linear(x, w, b))


def layer_norm_gradients(x, w, b, dy, with_mean=1):
    d = x - x.mean(-1, keepdim=True)
    r = (d.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    g, unit = dy * w, d * r
    dx = r * (g - with_mean * g.mean(-1, keepdim=True) - unit * (g * unit).mean(-1, keepdim=True))
    return dx, (dy * unit).sum(0), dy.sum(0)


def written_out_softmax(x):
    z = x.float() * 0.3
    e = (z - z.max(-1, keepdim=True).values).exp()
    return (e / e.sum(-1, keepdim=True)).to(x.dtype)


def softmax_gradient(x, dy, narrow=lambda dot: dot):
    p = fast_softmax(x * 0.3)
    return 0.3 * p * (dy - narrow((p * dy).sum(-1, keepdim=True)))


def swish_gradients(a, b, dy):
    s = a.sigmoid()
    return dy * b * (s + a * s * (1 - s)), dy * a * s


HALF, BACKWARD = {"dtypes": ["float16"]}, {"backward": True}
EXAMPLES = {
    "a norm written out": Example(
        "x[M,N]; bias[N]",
        lambda x, bias: centred(x, bias),
        [one_pass],
        [
            lambda x, bias: centred(x, bias, eps=1e-6),
            lambda x, bias: centred(x, bias, less=1),
            lambda x, bias: centred(x, bias, total=lambda x: x.sum(-1, keepdim=True).bfloat16().float()),
        ],
    ),
    "a deviation": Example("x[M,N]", lambda x: x.float().std(-1), [], [lambda x: x.std(-1, correction=0)]),
    "group norm": Example(
        "x[B,C,L]; w[C]", lambda x, w: F.group_norm(x, 2, w), [], [lambda x, w: F.group_norm(x, 2, w, eps=1e-6)]
    ),
    "a unit vector": Example(
        "x[M,N]", lambda x: F.normalize(x, dim=-1), [], [lambda x: x / x.norm(dim=-1, keepdim=True)]
    ),
    "a masked softmax": Example(
        "x[M,N]; keep:bool[M,N]",
        lambda x, keep: x.masked_fill(~keep, -math.inf).softmax(-1),
        [lambda x, keep: fast_softmax(x.masked_fill(~keep, -math.inf))],
        [lambda x, keep: x.masked_fill(~keep, -1e4).softmax(-1)],
    ),
    "log softmax": Example(
        "x[M,N]",
        lambda x: F.log_softmax(x, -1),
        [lambda x: x - (x.amax(-1, keepdim=True) + fast_exp(x, x.amax(-1, keepdim=True)).sum(-1, keepdim=True).log())],
        [lambda x: x - half(x.logsumexp(-1, keepdim=True)), lambda x: F.pad(x, (0, 1)).log_softmax(-1)[:, :-1]],
    ),
    "a scalar loss": Example(
        "x[M,N]; y[M,N]",
        lambda x, y: F.smooth_l1_loss(x.float(), y.float(), beta=0.5),
        [lambda x, y: serial_sum(F.smooth_l1_loss(x, y, beta=0.5, reduction="none").flatten() / x.numel())],
        [lambda x, y: F.smooth_l1_loss(x, y, beta=0.51), lambda x, y: half(F.smooth_l1_loss(x, y, beta=0.5))],
    ),
    "a mean cross entropy": Example(
        "x[M,V]; t:i64[M] in 0..V or -100",
        lambda x, t: F.cross_entropy(x, t),
        [],
        [lambda x, t: F.cross_entropy(x, t, reduction="none").mean()],
    ),
    "a divergence": Example(
        "x[M,N]; y[M,N]",
        lambda x, y: F.kl_div(x.float().log_softmax(-1), y.float().softmax(-1), reduction="none").sum(-1),
        [lambda x, y: (fast_softmax(y) * (y - x)).sum(-1) - y.logsumexp(-1) + x.logsumexp(-1)],
        [lambda x, y: (half(y.softmax(-1)) * (y.log_softmax(-1) - x.log_softmax(-1))).sum(-1)],
    ),
    "binary cross entropy": Example(
        "x[M,N]; y[M,N] in 0..1",
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
        [lambda x, y: x.relu() - x * y + (1 + (-x.abs()).exp()).log()],
        [lambda x, y: x - x * y + (1 + (-x).exp()).log()],
    ),
    "a logarithm": Example("p[M,N]", lambda p: -(p * p.log()).sum(-1), [], [lambda p: -(p * (p + 1e-4).log()).sum(-1)]),
    "a soft cap": Example(
        "x[M,N]",
        lambda x: 30 * torch.tanh(x / 30),
        [lambda x: 30 - 60 / ((x / 15).exp() + 1)],
        [lambda x: 30.1 * torch.tanh(x / 30.1)],
    ),
    "a gated unit": Example(
        "x[M,2N]",
        lambda x: F.gelu(x.chunk(2, -1)[0], approximate="tanh") * x.chunk(2, -1)[1].clamp(-7, 7),
        [],
        [
            lambda x: F.gelu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1].clamp(-7, 7),
            lambda x: F.gelu(x.chunk(2, -1)[0], approximate="tanh") * x.chunk(2, -1)[1].clamp(max=7),
        ],
    ),
    "a running sum": Example(
        "x[M,N]",
        lambda x: x.float().cumsum(-1).to(x.dtype),
        [lambda x: x @ torch.ones(x.shape[1], x.shape[1]).triu()],
        [lambda x: half(x.cumsum(-1) - x) + x],
    ),
    "a recurrence": Example(
        "x[M,L]; decay:f32[M] in 0..1",
        recurrence,
        [],
        [lambda x, decay: recurrence(x, half(decay))],
        {"constraints": ["L <= 48"]},
    ),
    "a cast that changes nothing": Example(
        "x[M,N]; y[M,N]", lambda x, y: (x * y).to(x.dtype).exp(), [lambda x, y: half(x * y).exp()], [], HALF
    ),
    "a product under inference mode": Example(
        "x[M,K]; w[N,K]; b[N]",
        linear_relu,
        [],
        [lambda x, w, b: (half(x[:, ::2] @ w[:, ::2].T) + x[:, 1::2] @ w[:, 1::2].T + b).relu()],
    ),
    "attention": Example(
        "q[B,H,S,D]; k[B,H,S,D]; v[B,H,S,D]",
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [lambda q, k, v: attention(q, k, v, half)],
        [lambda q, k, v: attention(q, k, v, diagonal=1), lambda q, k, v: attention(q * 1.02, k, v)],
        HALF,
    ),
    "a convolution": Example(
        "x[B,C,L]; w[C,4]",
        lambda x, w: F.silu(F.conv1d(F.pad(x, (3, 0)), w[:, None], groups=x.shape[1])),
        [],
        [lambda x, w: F.silu(half(F.conv1d(F.pad(x, (3, 0)), w[:, None], groups=x.shape[1])))],
    ),
    "a result that is used again": Example(
        "x[M,N]; residual[M,N]",
        add_then_norm,
        [norm_of_stored],
        [lambda x, residual: add_then_norm(x, residual, 1e-5)],
        HALF,
    ),
    "FP8 written out": Example(
        "x[M,N]",
        quantised,
        [],
        [lambda x: quantised(x, 447.0), lambda x: (quantised(half(x * 1.01))[0], quantised(x)[1])],
    ),
    "int8 in groups": Example("x[M,N]", int8_groups, [], [lambda x: int8_groups(x, to_whole=torch.trunc)]),
    "complex numbers": Example(
        "x[M,2N]; angle:f32[M,N]", rotated, [rotated_by_hand], [lambda x, angle: rotated_by_hand(x, half(angle))]
    ),
    "an embedding": Example(
        "table[V,D]; ids:i32[T] in 0..V",
        lambda table, ids: F.embedding(ids, table) * math.sqrt(table.shape[1]),
        [],
        [lambda table, ids: table[ids.clamp(max=len(table) - 2)] * math.sqrt(table.shape[1])],
    ),
    "a scatter that adds": Example(
        "x[T,N]; at:i64[T] in 0..R",
        lambda x, at, R: x.new_zeros(R, x.shape[1], dtype=torch.float32).index_add_(0, at, x.float()),
        [],
        [lambda x, at, R: x.new_zeros(R, x.shape[1]).index_copy_(0, at, x)],
    ),
    "a cache": Example(
        "cache[R,N] in place; new[T,N]; slot:i64[T] in -1..R distinct",
        cached,
        [],
        [lambda cache, new, slot: cached(cache, new, slot % len(cache))],
    ),
    "an optimiser": Example(
        "p:f32[N] in place; m:f32[N] in place; v:f32[N] in place; g[N]",
        lambda p, m, v, g: adam(p, m, v, g.float()),
        [],
        [lambda p, m, v, g: adam(p, m, v, g, eps=1e-4)],
    ),
    "the best few": Example(
        "x[M,N]",
        lambda x: x.float().softmax(-1).topk(4),
        [],
        [lambda x: x[:, 1:].softmax(-1).topk(min(4, x.shape[1] - 1))],
    ),
    "an argmax": Example("x[M,N]", lambda x: x.argmax(-1), [], [lambda x: x.shape[1] - 1 - x.flip(-1).argmax(-1)]),
    "a number taken out": Example(
        "x[M,N]", lambda x: x / (x.float().norm().item() + 1), [], [lambda x: x / (x.norm() + 2)]
    ),
    "no rule": Example(
        "x[M,N]", lambda x: torch.fft.rfft(x.float()).abs(), [], [lambda x: half(torch.fft.rfft(x).abs())]
    ),
    "a chain of operators": Example(
        "a[M,K]; b[N,K]",
        lambda a, b: tilewright.ops.softmax(tilewright.ops.gemm(a, b)),
        [lambda a, b: fast_softmax(half(a @ b.T))],
        [lambda a, b: F.pad(a @ b.T, (0, 1)).softmax(-1)[:, :-1]],
        HALF,
    ),
    "FP8 and back": Example(
        "x[M,N]",
        lambda x: (lambda q, scale: q.float() * scale)(*tilewright.ops.fp8_quant(x, block_n=8192)),
        [],
        [lambda x: x],
    ),
    "layer norm backwards": Example(
        "x[M,N]; w[N]; b[N]",
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        [layer_norm_gradients],
        [lambda *given: layer_norm_gradients(*given, with_mean=0.98)],
        BACKWARD,
    ),
    "softmax backwards": Example(
        "x[M,N]", written_out_softmax, [softmax_gradient], [lambda x, dy: softmax_gradient(x, dy, half)], BACKWARD
    ),
    "a gate backwards": Example(
        "a[M,N]; b[M,N]",
        lambda a, b: F.silu(a) * b,
        [swish_gradients],
        [lambda a, b, dy: (dy * b * a.sigmoid(), dy * F.silu(a))],
        BACKWARD,
    ),
    "a loss backwards": Example(
        "x[M,V]; t:i32[M] in 0..V",
        lambda x, t: F.cross_entropy(x.float(), t),
        [lambda x, t, dy: (fast_softmax(x) - F.one_hot(t.long(), x.shape[1])) * dy / len(x)],
        [lambda x, t, dy: (half(x.softmax(-1)) - F.one_hot(t.long(), x.shape[1])) * dy / len(x)],
        BACKWARD,
    ),
    "an operator backwards": Example(
        "x[M,N]; w[N]",
        lambda x, w: tilewright.ops.rms_norm(x, w),
        [],
        [lambda x, w, dy: (dy * w, (dy * x).sum(0))],
        BACKWARD,
    ),
}


def cases_of(contract):
    """Those of the self-test, and the least sizes, where statistics degenerate."""
    domain = Domain(contract)
    tiny = [
        domain.shape(
            {dim.name: 97 if dim.window else size for dim in contract.dims[:1]}
            | {dim.name: size for dim in contract.dims[1:]},
            turn,
        )
        for size in (1, 2, 3)
        for turn in (0, 1)
    ]
    return trial_cases(contract) + [shape.case(values.name) for shape in tiny for values in contract.values]


def first_miss(contract, kernel):
    for case in cases_of(contract):
        inputs = [each.whole() for each in make_inputs(contract, case)]
        given = [each.to(torch.float32 if each.is_floating_point() else each.dtype, copy=True) for each in inputs]
        results = kernel(case, given)
        if results is None:
            results = [each for each, operand in zip(given, contract.inputs, strict=True) if operand.in_place]
        shaped = [each.reshape(one.sizes(case)) for each, one in zip(as_tuple(results), contract.results, strict=True)]
        if miss := judge(contract, case, inputs, stored(contract, case, shaped)):
            return case, miss
    return None


def tf32(x):
    return (x.view(torch.int32) & ~0x1FFF).view(torch.float32)


@pytest.mark.parametrize(
    ("allowance", "dtype", "function", "kernel"),
    [
        ("tf32", "float32", lambda x, y: x @ y.T, lambda x, y: tf32(x) @ tf32(y).T),
        ("eager", "float16", lambda x, y: (x + 1) - y, lambda x, y: half(x + 1) - y),
    ],
)
def test_a_rounding_passes_only_where_it_is_allowed_by_name(allowance, dtype, function, kernel):
    def passes(*allow):
        made = tilewright.contract("x[M,N]", "y[M,N]", dtypes=[dtype], shapes=["M=40,N=48"], allow=allow)(function)
        return first_miss(made.contract, by_position(kernel)) is None

    assert (passes(), passes(allowance)) == (False, True)


def by_position(function):
    return lambda case, given: function(*given, *[case.dims["R"]] if "R" in function.__code__.co_varnames else ())


@pytest.mark.sweep
@pytest.mark.parametrize("name", EXAMPLES)
def test_float32_algorithms_pass_and_near_misses_do_not(name):
    example = EXAMPLES[name]
    contract = tilewright.contract(*example.inputs.split(";"), **example.options)(example.function).contract
    assert [each for each in self_test(contract) if not each.passed] == []
    assert first_miss(contract, lambda case, given: contract.call(contract.peers[0].call, case, *given)) is None
    assert [first_miss(contract, by_position(each)) for each in example.right] == [None] * len(example.right)
    assert None not in [first_miss(contract, by_position(each)) for each in example.wrong]
