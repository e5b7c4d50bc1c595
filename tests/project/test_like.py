"""A kernel as the reference: its bound passes other orders of summing, and refuses what is subtly wrong."""

import pytest
import torch

from tilewright import UsageError, load_contract, verify
from tilewright.contracts.domain import parse_case
from tilewright.contracts.inputs import make_inputs
from tilewright.contracts.judging import exact, judge, stored
from tilewright.contracts.selftest import in_float32, trial_cases
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.like.discovery import new_like
from tilewright.verifier.like.reference import Reference


def scaled(x, squares, eps=1e-6):
    return (x.float() * (squares.float() + eps).rsqrt()).to(x.dtype)


def in_turn(terms):
    """One float32 addition after another, which PyTorch's own sums never do."""
    return torch.from_numpy(terms.numpy().cumsum(-1, dtype="float32")[:, -1:])


def towards_zero(x):
    wide = x.float() * (x.float().square().sum(-1, True) + 1e-6).rsqrt()
    return (wide.view(torch.int32) & -(1 << (16 if x.dtype == torch.bfloat16 else 13))).view(torch.float32).to(x.dtype)


RIGHT = {
    "in turn": lambda x: scaled(x, in_turn(x.float().square())),
    "largest first": lambda x: scaled(x, in_turn(x.float().square().sort(descending=True).values)),
    "by division": lambda x: (x.float() / (x.float().square().sum(-1, True) + 1e-6).sqrt()).to(x.dtype),
}
WRONG = {
    "another eps": lambda x: scaled(x, x.float().square().sum(-1, True), 1.1e-6),
    "the last element left out": lambda x: scaled(x, x[:, :-1].float().square().sum(-1, True)),
    "squares in 16 bits": lambda x: scaled(x, x.square().float().sum(-1, True)),
    "the sum in 16 bits": lambda x: scaled(x, x.float().square().sum(-1, True).to(x.dtype)),
    "the factor in 16 bits": lambda x: x * (x.float().square().sum(-1, True) + 1e-6).rsqrt().to(x.dtype),
    "rounding towards zero": towards_zero,
}


def test_the_bound_passes_any_order_of_summing_and_refuses_small_mistakes(repo):
    contract = load_contract("contracts/l2_norm.py")
    cases = [parse_case(f"TOKENS=8,WIDTH=45,dtype=bf16,values={kind}", contract) for kind in ("signed", "tiny")]
    cases += [parse_case(f"TOKENS=8,WIDTH=4096,dtype=f16,values={kind}", contract) for kind in ("offset", "outlier")]
    inputs = {case: make_inputs(contract, case)[0].whole() for case in cases}

    def refused(port):
        return any(judge(contract, case, [x], [port(x)]) for case, x in inputs.items())

    assert [name for name, port in RIGHT.items() if refused(port)] == []
    assert [name for name, port in WRONG.items() if not refused(port)] == []


def test_the_trusted_kernels_python_stays_in_the_sandbox(repo):
    source = repo / "acme_ops" / "checks.py"
    source.write_text(
        f"import contextlib\nwith contextlib.suppress(OSError):\n    open({str(repo / 'ran')!r}, 'w')\n"
        + source.read_text()
    )
    contract = load_contract("contracts/soft_cap.py").kernel
    contract.confirm = None
    case = parse_case("TOKENS=2,WIDTH=3", contract.contract)
    x, bias = torch.full((2, 3), 28.0, dtype=torch.float64), torch.full((3,), 2.0, dtype=torch.float64)

    assert contract.exact([x, bias], case.fields())[0].tolist() == [[15.0] * 3] * 2
    assert not (repo / "ran").exists()


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["rms_norm", "softmax", "swiglu", "gemm", "attention_fwd", "add_rms_norm", "rope"])
def test_a_library_kernel_as_the_reference_tells_right_from_wrong_as_its_catalogue_contract_does(name, tmp_path):
    theirs, target = load_contract(name), load_target("cuda:sm_80")
    reference = Reference(KernelFile(library.find(theirs, target)), target)
    reference.contract = theirs
    ours = theirs.model_copy(
        update={
            "judge": None,
            "reference": lambda *x, **_: reference.exact(x, case.fields()),
            "error": lambda want, *x, **_: reference.errors(x, case.fields()),
        }
    )
    cases, caught = trial_cases(theirs), set()
    for case in (each for each in cases if each.shape in (cases[0].shape, cases[-1].shape)):
        inputs = [each.whole() for each in make_inputs(theirs, case)]
        assert judge(ours, case, inputs, in_float32(theirs, case, [each.clone() for each in inputs])) is None
        for mistake in theirs.mistakes:
            results = stored(theirs, case, theirs.call(mistake.call, case, *(exact(each).clone() for each in inputs)))
            caught |= {mistake.what} if judge(ours, case, inputs, results) else set()

    # That one shows only at scores below -1e9, where the kernel's own float32 form has no bound.
    assert {each.what for each in theirs.mistakes} - caught <= {
        "Padded keys that score 0, or a mask that is only large."
    }


ROW_SUMS = """
import tilelang
import tilelang.language as T
import torch

@tilelang.jit
def kernel(m, n):
    @T.prim_func
    def main(x: T.Tensor((m, n), "float16"), total: T.Tensor((m,), "float32")):
        with T.Kernel(m, n // 8, threads=8) as (row, part):
            for j in T.Parallel(8):
                T.atomic_add(total[row], T.cast(x[row, part * 8 + j], "float32") * {weight})
    return main

def row_sums(x):
    m, n = x.shape
    assert n % 8 == 0 and x.dtype == torch.float16
    total = torch.{start}(m, device=x.device)
    kernel(m, n)(x, total)
    return total
"""


@pytest.mark.sweep
def test_limits_outputs_and_windows_are_found_and_the_verdict_names_the_reference(tmp_path):
    (trusted := tmp_path / "trusted.py").write_text(ROW_SUMS.format(start="zeros", weight=1))
    made = new_like(f"{trusted}:row_sums", ["x[M,N]"], tmp_path / "sums.py", workloads=["M=64,N=256"])
    contract = load_contract(made.path)

    assert made.passed and made.signature == "x[M, N] -> result[M] float32"
    assert (contract.dtypes, contract.dims[1].range.multiple_of) == (("float16",), 8)
    assert [dim.window for dim in contract.dims] == [8, None]

    (port := tmp_path / "port.py").write_text(ROW_SUMS.format(start="zeros", weight=1.0001))
    verdict = verify(f"{port}:row_sums", contract, "H100")
    assert [each.code for each in verdict.findings] == ["wrong-value", "kernel-reference"]
    assert verdict.contract.reference == "trusted.py:row_sums"


@pytest.mark.sweep
def test_a_kernel_that_reads_garbage_cannot_be_a_reference(tmp_path):
    (trusted := tmp_path / "trusted.py").write_text(ROW_SUMS.format(start="empty", weight=1))
    with pytest.raises(UsageError, match="cannot be a reference: uninitialised-read at line"):
        new_like(f"{trusted}:row_sums", ["x[M,N]"], tmp_path / "sums.py", constraints=["N % 8 == 0"], dtypes=["f16"])
    assert not (tmp_path / "sums.py").exists()
