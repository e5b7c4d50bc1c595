"""Targets and dtypes as people and tools write them."""

import pytest
import torch

from tilewright.agent.narrowing import needed_domain
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.dtypes import dtype_name
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract, Operand, Workload
from tilewright.contracts.targets import load_target
from tilewright.kernels.interface import contract_data, target_data
from tilewright.kernels.launcher import _Launcher
from tilewright.verifier.candidate import KernelFile

TARGETS = {
    "cuda:sm_90a": "sm90|SM_90|h100|NVIDIA H100 80GB HBM3|H100-SXM5|compute_90|9.0|cuda -arch=sm_90a|Hopper",
    "cuda:sm_80": "NVIDIA A100-SXM4-80GB|A100 40G|cuda:sm80",
    "cuda:sm_89": "NVIDIA GeForce RTX 4090|4090|L40S",
    "cuda:sm_75": "Tesla T4",
    "cutedsl:sm_90a": "cutedsl:H100",
    "hip:gfx942": "MI300X|mi300|AMD Instinct MI300X OAM|rocm:gfx942|gfx942:sramecc+:xnack-|hip -mcpu=gfx942",
    "ascend": "Ascend 950|npu",
    "metal": "Apple M2|mps",
    "cpu": "CPU|llvm",
}
DECLARED = """import torch
import tilelang.language as T

DOMAIN = {"dtype": [torch.float16, T.bfloat16]}
SCHEDULES = [({"target": "MI300X"}, {"rows": 1}), ({"dtype": "bf16", "target": ["A100", "H100"]}, {"rows": 2})]

def build(rows=0): ...
"""


@pytest.mark.parametrize("name", TARGETS)
def test_targets(name):
    assert {load_target(spelling).name for spelling in TARGETS[name].split("|")} == {name}


@pytest.mark.parametrize(
    ("spelling", "cause"), [("cuda", "not one chip.*sm_80"), ("ROCm", "not one chip.*gfx942"), ("A1000", "no target")]
)
def test_a_target_is_never_guessed(spelling, cause):
    with pytest.raises(UsageError, match=cause):
        load_target(spelling)


def test_dtypes_in_options_and_contracts():
    assert {dtype_name(each) for each in ("BF16", "torch.bfloat16", "T.bfloat16", torch.bfloat16)} == {"bfloat16"}
    swiglu = load_contract("swiglu")
    assert needed_domain(swiglu, load_target("H100"), {"dtype": "bf16"}, None).dtypes == ["bfloat16"]
    assert Contract(**dict(swiglu) | {"dtypes": (torch.float16, "bf16")}).dtypes == swiglu.dtypes
    assert Operand(name="x", shape=("M",), dtype="fp32").dtype == Workload(name="w", dims={}, dtype="f32").dtype


def test_an_exported_file_reads_its_declarations_as_the_verifier_does(tmp_path):
    (path := tmp_path / "k.py").write_text(DECLARED)
    declared, contract, target = KernelFile(path).declarations, load_contract("swiglu"), load_target("sm90")
    names = {}
    exec(DECLARED.replace("import tilelang.language as T", "T = torch"), names)
    launcher = _Launcher(contract_data(contract, target), target_data(target), names)
    for dtype, schedule in (("bfloat16", {"rows": 2}), ("float16", {})):
        shape = contract.workloads[0].model_copy(update={"dtype": dtype})
        assert declared.schedule_at(shape, target) == launcher.schedule(shape.fields()) == schedule
        assert dtype in declared.domain["dtype"]
        launcher.signature.check_ranges({"dtype": dtype})
