"""The check that most kernels get: one aligned shape, `torch.rand` in float16, and `allclose` at 1e-2, five times."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from tilewright.contracts.case import Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.inputs import LazyTensor, make_inputs
from tilewright.contracts.judging import as_tuple, exact
from tilewright.contracts.model import Contract, Operand
from tilewright.verifier import sandbox
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device.messages import Allocation

TRIALS, TOLERANCE = 5, 1e-2
_ALIGNED, _SECONDS = 1024, 30.0
_CALLED = "tilewright-called"


def usual_shape(domain: Domain) -> Shape:
    wanted = {dim.name: _ALIGNED if dim.tiled else dim.small for dim in domain.contract.dims}
    return domain.shape(wanted)


def _usual_input(operand: Operand, lazy: LazyTensor, device: str) -> torch.Tensor:
    """Indices, scales and the like must be valid, so they are the contract's own."""
    if operand.usual or operand.dtype:
        return lazy.whole(device)
    return torch.rand(lazy.shape, dtype=getattr(torch, lazy.dtype), device=device)


def passes(
    contract: Contract, shape: Shape, kernel: Callable[..., Any], allocations: Sequence[Allocation], device: str
) -> bool:
    """Outputs and scratch start as zeros, as fresh device memory usually does."""
    for trial in range(TRIALS):
        torch.manual_seed(trial)
        own = make_inputs(contract, shape.case(contract.values[0].name, trial))
        inputs = [_usual_input(operand, lazy, device) for operand, lazy in zip(contract.inputs, own, strict=True)]
        tensors = inputs + [
            torch.zeros(each.sizes, dtype=getattr(torch, each.dtype), device=device)
            for each in allocations[len(inputs) :]
        ]
        wants = as_tuple(contract.call(contract.reference, shape, *(exact(each).clone() for each in inputs)))
        kernel(*tensors)
        results = (tensors[contract.operands.index(each)].double() for each in contract.results)
        pairs = zip(results, wants, strict=True)
        if not all(torch.allclose(got, want.double(), rtol=TOLERANCE, atol=TOLERANCE) for got, want in pairs):
            return False
    return True


def measure(
    contract: Contract, shape: Shape, library: bytes, allocations: Sequence[Allocation]
) -> tuple[bool | None, str | None]:
    """Whether a binary passes on the GPU, or None if it could not be tried there; and what went wrong."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        (path := Path(folder) / "kernel.so").write_bytes(library)
        payload = {
            "contract": contract.name,
            "shape": shape.model_dump(),
            "library": str(path),
            "allocations": [each.model_dump() for each in allocations],
        }
        grants: frozenset[sandbox.Grant] = frozenset({"device", "toolchain"})
        job = sandbox.Job(f"{__name__}:run", payload, _SECONDS, None, (Path(folder),), grants, urgent=True)
        result = sandbox.submit(job).result()
    if result.end == "returned":
        return result.value, "PyTorch sees no GPU" if result.value is None else None
    # A crash or a hang counts against the kernel only once it has been called.
    return False if _CALLED in result.log else None, shortened(result.error or result.end, 300)


def run(payload: dict[str, Any]) -> bool | None:
    """Runs in the sandbox."""
    from tilelang import tvm

    module = tvm.runtime.load_module(payload["library"])
    contract, shape = load_contract(payload["contract"]), Shape.model_validate(payload["shape"])
    if not torch.cuda.is_available():
        return None

    def kernel(*tensors: torch.Tensor) -> None:
        print(_CALLED, flush=True)
        module(*tensors)

    return passes(contract, shape, kernel, [Allocation(**each) for each in payload["allocations"]], "cuda")
