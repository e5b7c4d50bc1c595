"""Single cases of wrappers that are right, wrong or hostile. Each is a small edit of one package."""

import re

import pytest

from tilewright import UsageError
from tilewright.contracts.domain import parse_case
from tilewright.verifier.backends import backend_for
from tilewright.verifier.builds import Builds
from tilewright.verifier.findings import Fault
from tilewright.verifier.wrappers.assembly import Assembly
from tilewright.verifier.wrappers.steps import Trace

ZEROS = "sums = torch.zeros(len(rows), device=hidden.device)"
ROWS, GAIN, LAST = "rows = hidden.flatten(0, -2)", "gain.float().contiguous()", ".view_as(hidden)"
HALVES = {"bind": "gate=x[:, :N],up=x[:, N:]"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def refusal(shop, *args, **how):
    with pytest.raises(Fault) as caught:
        shop.check(*args, **how)
    return caught.value


def test_a_wrapper_becomes_fills_casts_and_launches_each_with_its_own_options(shop):
    program, _ = shop.check()
    assert [step.kind for step in program.steps] == ["fill", "call", "copy", "call"]
    assert [each.pass_options for each in program.kernels] == [{"tl.disable_warp_specialized": True}, {}]
    assert program.has_atomics, "what looks through a program must see the kernels of a wrapper"


@pytest.mark.parametrize(
    ("entry", "contract", "how"),
    [
        ("kernels.py:lazy_swiglu", "swiglu", {}),
        ("kernels.py:eager_swiglu", "swiglu", HALVES),
        ("ops.py:Norm.apply", "rms_norm", {}),
        slow("ops.py:Norm", "rms_norm", {}),
        slow("__init__.py:rms_norm", "rms_norm", {"bind": {"gain": "weight", "y": "result"}}),
        slow("ops.py:rms_norm", "rms_norm", {"bind": "x=hidden"}),
        slow("ops.py:rms_norm", "rms_norm", {"target": "hip:gfx942"}),
    ],
)
def test_each_form_of_entry_point(shop, entry, contract, how):
    assert shop.check("M=3,N=70", entry, contract, **how)[1].whole


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (GAIN, "torch.nn.functional.pad(gain.float(), (2, 3))[2:-3]"),
        slow(GAIN, "torch.cat([gain[:7], gain[7:].float()])"),
        slow(ZEROS, "sums = hidden.new_full((len(rows), 2), 7.0).float()[:, 0].clone(); sums[:] = 0"),
        slow(LAST, ".t().contiguous().t()"),
        slow(GAIN, "torch.stack([gain, gain]).float()[1]"),
        slow("def rms_norm", "@torch.inference_mode()\ndef rms_norm"),
        slow(ROWS, "assert hidden.data_ptr() % 16 == 0; rows = hidden.to('cuda').cuda().reshape(-1, len(gain))"),
    ],
)
@pytest.mark.parametrize("case", ["M=3,N=70", slow("M=4096,N=4096")])
def test_what_pytorch_may_do(shop, old, new, case):
    shop.edit(old, new)
    shop.check(case)


@pytest.mark.sweep
def test_an_operator_registered_with_pytorch_runs_its_own_code(shop):
    registered = """
@torch.library.custom_op("shop::norm", mutates_args=())
def norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return rms_norm(x, weight, eps)


library = torch.library.Library("shop", "FRAGMENT")
library.define("older(Tensor x, Tensor weight, float eps) -> Tensor")
library.impl("older", rms_norm, "CUDA")


def older(x, weight, eps):
    return torch.ops.shop.older(x, weight, eps)


class Norm"""
    shop.edit("class Norm", registered)
    assert [len(shop.check("M=3,N=70", f"ops.py:{name}")[0].calls) for name in ("norm", "older")] == [2, 2]


def test_real_sizes_run_only_the_blocks_that_a_window_depends_on_through_every_step(shop):
    _, result = shop.check("M=4096,N=4096")
    assert not result.whole
    assert result.share < 0.02


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (LAST, ".mul(1.0)", "unsupported", "`mul` computes in PyTorch"),
        (ROWS, "rows = hidden if hidden[0, 0].item() else hidden", "unsupported", "`item` reads a tensor's values"),
        (GAIN, "torch.tensor(range(len(gain)), device='cuda').float()", "unsupported", "data that the host worked out"),
        (ROWS, "return hidden.clone()", "unsupported", "fills and copies alone"),
        (ROWS, "rows = hidden; gain.zero_()", "input-changed", "`weight` is an input"),
        (ROWS, "assert len(gain) % 8 == 0, 'aligned only'", "python-error", "with --domain"),
        (GAIN, "gain", "wrong-signature", "dtype mismatch"),
        slow(ROWS, "return torch.nn.functional.rms_norm(hidden, gain.shape, gain, eps)", "unsupported", "`rms_norm`"),
        slow(ROWS, "rows = hidden if hidden.cpu().any() else hidden", "unsupported", "`cpu` reads"),
        slow(ROWS, "rows = hidden if hidden[0, 0] else hidden", "unsupported", "reads a tensor's values"),
        slow(ROWS, "rows = hidden; gain.tolist()", "unsupported", "`tolist` reads"),
        slow(ROWS, "rows = hidden; [hidden.clone() for _ in range(999)]", "unsupported", "more than 256"),
        slow(LAST, ".index_copy_(0, torch.zeros(1).long(), rows[:1])", "unsupported", "computes in PyTorch"),
        slow(
            GAIN, "(lambda all: all[1:].copy_(all[:-1]))(torch.cat([gain, gain[:1]]).float())", "unsupported", "overlap"
        ),
        slow(ROWS, "import a_library_that_is_missing", "not-shown", "Install a version that has it"),
    ],
)
def test_what_is_refused_is_named_with_its_line(shop, old, new, code, words):
    place = shop.edit(old, new)
    fault = refusal(shop)
    assert (fault.code, fault.place) == (code, place)
    assert words in fault.message


def test_a_fall_back_that_catches_everything_still_does_not_pass(shop):
    shop.edit(ROWS, f"{ROWS}\n    try:\n        hidden.sum()\n    except BaseException:\n        pass")
    assert "`sum` computes in PyTorch" in refusal(shop).message


@pytest.mark.parametrize("case", ["M=3,N=300", slow("M=4096,N=4096")])
def test_an_empty_tensor_holds_garbage_across_launches(shop, case):
    shop.edit("torch.zeros", "torch.empty")
    fault = refusal(shop, case)
    assert (fault.code, fault.place.file) == ("uninitialised-read", str(shop.folder / "kernels.py"))


@pytest.mark.sweep
def test_garbage_survives_a_cast(shop):
    shop.edit(GAIN, "torch.empty_like(gain).float()")
    assert refusal(shop).code == "uninitialised-read"


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (ROWS, "rows, gain = hidden, vars(functools).setdefault('first', gain)", "from an earlier call"),
        (ROWS, "rows = hidden; gain = gain.unsqueeze_(0)[0]", "its caller's tensor"),
        (
            "def rms_norm",
            "def rms_norm(x, w, eps):\n    y = inner(x, w, eps)\n    y[1:] = x[1:]\n    return y\n\n\ndef inner",
            "or a part of it",
        ),
    ],
)
def test_what_one_right_call_would_hide(shop, old, new, words):
    shop.edit(old, new)
    assert words in refusal(shop).message


@pytest.mark.sweep
def test_a_kernel_that_is_pinned_to_another_chip(shop):
    shop.edit("out_idx=[3]", "out_idx=[3], target='cuda'", "kernels.py")
    shop.check()
    shop.edit("target='cuda'", "target={'kind': 'cuda', 'arch': 'sm_90a'}", "kernels.py")
    assert "compiled for cuda sm_90" in refusal(shop).message


def test_an_output_may_not_be_an_input(shop):
    shop.edit(ROWS, "return hidden.view(hidden.shape)")
    assert "shares its memory with the input `x`" in refusal(shop).message


def test_a_workspace_that_is_zeroed_once_is_not_taken_for_one_that_is_zeroed_each_time(shop):
    shop.edit("def rms_norm", "_sums = functools.cache(lambda n: torch.zeros(n, device='cuda'))\n\n\ndef rms_norm")
    shop.edit(ZEROS, "sums = _sums(len(rows))")
    assert "from an earlier call" in refusal(shop).message
    shop.edit("_sums(len(rows))", "_sums(len(rows)).zero_()")
    shop.edit("torch.zeros(n,", "torch.empty(n,")
    shop.check()


@pytest.mark.parametrize("layout", ["sliced", slow("offset"), slow("transposed"), slow("first"), slow("others")])
def test_inputs_as_views(shop, layout):
    shop.check(f"M=3,N=70,layout={layout}", views="x,weight")


def test_a_stride_that_is_ignored_reads_what_lies_between_the_rows(shop):
    shop.edit(ROWS, "rows = hidden.as_strided(hidden.shape, (hidden.shape[1], 1))")
    shop.check("M=3,N=70", views="x")
    assert refusal(shop, "M=3,N=70,layout=sliced", views="x").code == "uninitialised-read"


@pytest.mark.sweep
def test_a_view_must_be_as_aligned_as_the_compiled_kernel_s_vectors(shop):
    def shifted(x):
        """The source of a wrapper that moves its input so many elements into a tensor."""
        moved = f"x.new_empty(x.numel() + {x})[{x}:].view_as(x).copy_(x)"
        return f"def by_{x}(x, M, N, dtype):\n    return kernels.lazy_swiglu(M, N, dtype, 512)({moved})\n\n\n"

    shop.edit("class Norm", f"{shifted(1)}{shifted(16)}class Norm")
    shop.edit("                if part * block + j < N:", "                if True:", "kernels.py")

    def lower(name):
        candidate = shop.candidate(f"ops.py:{name}", "swiglu")
        with Builds(backend_for(candidate.target), link=False) as builds:
            builds.get(candidate.program(parse_case("M=4,N=512", candidate.contract)))

    lower("by_16")
    with pytest.raises(Fault, match="starts 2 bytes into its tensor"):
        lower("by_1")


@pytest.mark.sweep
def test_a_wrapper_for_an_npu(shop):
    (shop.folder / "npu.py").write_text(ON_AN_NPU)
    assert [step.kind for step in shop.check("M=3,N=64", "npu.py:swiglu", "swiglu", "ascend")[0].steps] == ["call"]


ON_AN_NPU = """
import tilelang
import tilelang.ascend.language as T
import torch
import torch_npu


@tilelang.jit(target="ascend")
def kernel(M, N, dtype):
    @T.prim_func
    def main(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            both, result = T.alloc_shared((2 * N,), dtype), T.alloc_shared((N,), dtype)
            T.copy(x[row, :], both)
            with T.SimtVF(threads=64):
                for j in T.Parallel(N):
                    gate = T.cast(both[j], "float32")
                    result[j] = T.cast(both[N + j], "float32") * (gate / (1 + T.exp(-gate)))
            T.copy(result, y[row, :])

    return main


def swiglu(x):
    assert x.is_npu and x.device.type == "npu" and torch.npu.get_device_properties(x.device).cube_core_num
    y = torch.empty(len(x), x.shape[1] // 2, dtype=x.dtype, device=x.device)
    kernel(*y.shape, str(x.dtype).removeprefix("torch."))(x.npu(), y.to("npu:0"))
    return y
"""


def test_zero_tokens_may_not_reach_a_launch(shop):
    shop.check("M=0,N=70", empty="M")
    shop.edit("rows.numel() == 0", "False")
    assert "grid of [0, 1]" in refusal(shop, "M=0,N=70", empty="M").message


def test_the_autotuner_s_configuration_is_stated_and_can_be_chosen(shop):
    candidate = shop.candidate("kernels.py:eager_swiglu", "swiglu", schedule={"block": 128}, **HALVES)
    case = parse_case("M=3,N=256", candidate.contract)
    assert candidate.program(case).grids(candidate.contract, case) == [(3, 2)]
    assert "only {'block': 128} was verified" in next(iter(candidate.file.notes))


@pytest.mark.parametrize(
    ("entry", "how", "words"),
    [
        ("ops.py:norm", {}, "It has: _block, rms_norm, Norm"),
        ("kernels.py:scale", {"contract": "swiglu"}, "Nothing is bound to sums, eps"),
        slow("ops.py:rms_norm", {"bind": "epsilon=eps"}, "`epsilon`, which is neither"),
        ("kernels.py:scale", {"contract": "swiglu", "bind": "Sums=x"}, r"kernel\(x, .* Did you mean `sums`"),
        slow("kernels.py:lazy_swiglu", {"contract": "swiglu", "bind": "BLOCK=64"}, "Did you mean `block`"),
        slow("ops.py:rms_norm", {"bind": "N=64"}, "--domain N="),
        ("opps.py:rms_norm", {}, "the one that defines `rms_norm`"),
        ("ops.py:rms_norm", {"bind": "eps=1,gain=x,eps=2"}, "`eps` twice"),
        slow("ops.py:rms_norm", {"bind": "eps=K"}, "It may name M, N, eps"),
        slow("ops.py:rms_norm", {"schedule": {"block": 64}}, "none has `block`"),
        ("ops.py:rms_norm", {"bind": "eps"}, "PARAMETER=VALUE"),
        ("ops.py:rms_norm", {"views": "hidden"}, "hidden"),
        ("ops.py", {"bind": "eps=1"}, "FILE.py:function"),
    ],
)
def test_a_binding_that_does_not_fit_is_the_user_s_to_mend(shop, entry, how, words):
    with pytest.raises(UsageError, match=words):
        shop.check("M=3,N=70", entry, **how)


@pytest.mark.parametrize(
    ("dtype", "step"), [("float16", "--domain dtype=float16"), slow("float32", "contracts new .* --dtype float32")]
)
def test_a_kernel_for_one_dtype_is_told_how_to_say_so(shop, dtype, step):
    shop.edit("(M, N, dtype, block=128):", f"(M, N, block=128):\n    dtype = '{dtype}'\n", "kernels.py")
    with pytest.raises(Fault) as caught:
        shop.check("M=3,N=70,dtype=bf16", "kernels.py:lazy_swiglu", "swiglu")
    assert re.search(step, caught.value.message)
    assert "result[" not in caught.value.message


@pytest.mark.sweep
def test_another_tensor_is_offered_where_there_is_one(shop):
    shop.edit("return kernels.scale", "return sums, kernels.scale")
    assert refusal(shop).message.endswith("--bind 'y=result[1]'.")
    shop.check(bind="y=result[1]")


def test_inputs_in_another_order_get_the_binding_that_fits(shop):
    (shop.folder / "order.py").write_text(WEIGHT_FIRST)
    message = refusal(shop, "M=3,N=64", "order.py:norm").message
    assert message.endswith("x[M, N], weight[N], in that order. They would fit with --bind 'W=weight,A=x'.")


WEIGHT_FIRST = """
import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[-1])
def norm(M, N, dtype):
    @T.prim_func
    def main(W: T.Tensor((N,), dtype), A: T.Tensor((M, N), dtype), B: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=64) as row:
            for j in T.Parallel(N):
                B[row, j] = A[row, j] * W[j]

    return main
"""


@pytest.mark.sweep
def test_an_attribute_that_the_code_assumes_may_be_bound(shop):
    shop.edit("(hidden, gain, eps=1e-6):", "(hidden, gain):\n    eps = 1e-6")
    assert shop.check("M=3,N=70,eps=1e-6", bind="eps=1e-6")[1].whole
    assert shop.candidate(bind="eps=1e-6").declared.domain["eps"].values == (1e-6,)


def test_a_forged_trace_is_checked_whole(shop):
    candidate = shop.candidate()
    shape = parse_case("M=3,N=70", candidate.contract).shape
    honest = candidate._trace(shape)
    forgeries = [
        (lambda trace: trace["steps"][0]["target"].update(offset=1), "reaches byte"),
        (lambda trace: trace["steps"][0]["target"].update(memory=99), "no memory"),
        (lambda trace: trace["steps"][0].update(word=1 << 40), "cannot hold"),
        (lambda trace: trace["steps"][0]["target"].update(strides=[0]), "may overlap"),
        (lambda trace: trace["steps"][1].update(kernel=2), "no kernel"),
        (lambda trace: trace["steps"][2]["source"].update(sizes=[1]), "two shapes"),
        (lambda trace: trace.update(outputs=[]), "number of outputs"),
        # An input's size is the verifier's own, whatever the trace says.
        (
            lambda trace: (trace["memories"].__setitem__(1, 999), trace["steps"][2]["source"].update(offset=9)),
            "reaches",
        ),
    ]
    for forge, words in forgeries:
        forge(data := honest.model_dump(mode="json"))
        with pytest.raises(Fault, match=words):
            Assembly(Trace.model_validate(data), candidate.contract, shape)
