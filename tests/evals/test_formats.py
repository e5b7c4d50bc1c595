"""Problems in other projects' formats, written for these tests."""

import json
import runpy
import textwrap

import pytest
import torch

from tilewright import UsageError, load_contract
from tilewright.contracts.page import page
from tilewright.evals.formats.flashinfer import import_definitions
from tilewright.evals.formats.flashinfer_export import export_solution
from tilewright.evals.formats.kernelbench import import_problems
from tilewright.evals.formats.model_new import export_model

PROBLEM = '''
import torch
import torch.nn as nn

class Model(nn.Module):
    """One forward pass."""
    def __init__(self, width):
        super(Model, self).__init__()
        self.layer = {layer}

    def forward(self, x):
        return self.layer(x)

rows, width = 1 << 20, 96

def get_inputs():
    return [torch.rand({shape})]

def get_init_inputs():
    return [width]
'''
# For the processor, so that what is exported can be called here.
PRELU = '''"""A single pass."""
import tilelang.language as T

DYNAMIC = ["rows"]


def build(rows, width, dtype):
    @T.prim_func
    def main(x: T.Tensor((rows, width), dtype), weight: T.Tensor((width,), dtype), y: T.Tensor((rows, width), dtype)):
        with T.Kernel(rows) as i:
            for j in T.serial(width):
                value = T.cast(x[i, j], "float32")
                y[i, j] = T.if_then_else(value >= 0, value, value * T.cast(weight[j], "float32"))

    return main
'''


def problems(folder, **layers):
    folder.mkdir(exist_ok=True)
    for number, (name, (layer, shape)) in enumerate(layers.items(), 1):
        (folder / f"{number}_{name}.py").write_text(PROBLEM.format(layer=layer, shape=shape))
    return folder


def test_a_problem_becomes_a_small_contract_or_says_why_not(tmp_path):
    folder = problems(
        tmp_path / "level",
        Spread=("nn.ConvTranspose1d(width, 64, 3, stride=2)", "4, width, rows"),
        Huge=("nn.LayerNorm((rows, width))", "2, rows, width"),
        Chance=("nn.Dropout(0.5)", "rows, width"),
    )
    spread, huge, chance = import_problems(folder, tmp_path / "out").problems
    assert ("the limit for simulating" in huge.reason, "is random" in chance.reason) == (True, True)
    contract = load_contract(spread.contract)
    assert [*map(str, contract.operands)] == [
        "x[M, width, rows]",
        "weight[width, N, 3]",
        "bias[N]",
        "out[M, N, 2*rows+1]",
    ]
    assert contract.elements_at(contract.workloads[0]) <= 1 << 18
    assert "stride=(2,)" in page(contract)

    written = spread.contract.stat().st_mtime_ns
    assert import_problems(folder, tmp_path / "out", only=["1"]).problems == [spread]
    assert import_problems(folder, tmp_path / "out", only=["*_Spr*"]).problems == [spread]
    assert spread.contract.stat().st_mtime_ns == written
    with pytest.raises(UsageError, match="no such problem"):
        import_problems(folder, tmp_path / "out", only=["9"])


@pytest.mark.sweep
def test_an_exported_model_gives_what_the_problem_does(tmp_path):
    folder = problems(tmp_path / "level", Leaky=("nn.PReLU(width)", "rows, width"))
    contract, kernel = import_problems(folder, tmp_path / "out").problems[0].contract, tmp_path / "kernel.py"
    kernel.write_text(PRELU.replace(">= 0", ">= 1"))
    assert export_model(kernel, contract, "cpu", tmp_path / "new.py").file is None
    kernel.write_text(PRELU + "\ntry:\n    import os\nfinally:\n    del os\n")
    with pytest.raises(UsageError, match="refuses `try:`"):
        export_model(kernel, contract, "cpu", tmp_path / "new.py")

    kernel.write_text(PRELU + 'DOMAIN = {"rows": {"max": 4096}}\n')
    with pytest.raises(UsageError, match="outside its DOMAIN"):
        export_model(kernel, contract, "cpu", tmp_path / "new.py")

    kernel.write_text(PRELU)
    file = export_model(kernel, contract, "cpu", tmp_path / "new.py").file
    assert "was not tested" in file.read_text() and " pass." not in file.read_text()
    ours, theirs = runpy.run_path(str(file))["ModelNew"], runpy.run_path(str(folder / "1_Leaky.py"))["Model"]
    x = torch.randn(5, 96).half()
    torch.testing.assert_close(ours(96).half()(x), theirs(96).half()(x))


def trace_set(root, name="leaky", dtype="float32", **changes):
    reference = """
        import torch

        def run(x, slope, weight):
            assert x.shape[1] == 96
            return torch.where(x >= 0, x, x * weight * slope)
    """
    tensor = {"shape": ["rows", "width"], "dtype": "float32"}
    definition = {
        "name": name,
        "op_type": "activation",
        "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 96}},
        "inputs": {"x": tensor, "slope": {"shape": None, "dtype": "float32"}},
        "outputs": {"y": tensor},
        "reference": textwrap.dedent(reference),
    }
    definition["inputs"]["weight"] = {"shape": ["width"], "dtype": dtype}
    inputs = {"x": {"type": "random"}, "slope": {"type": "scalar", "value": 0.5}, "weight": {"type": "random"}}
    workloads = [{"uuid": f"w{rows}", "axes": {"rows": rows}, "inputs": inputs} for rows in range(0, 400, 40)]
    for folder, suffix, lines in (
        ("definitions", "json", [definition | changes]),
        ("workloads", "jsonl", [{"definition": name, "workload": each} for each in workloads]),
    ):
        (root / folder / "activation").mkdir(parents=True, exist_ok=True)
        (root / folder / "activation" / f"{name}.{suffix}").write_text("\n".join(map(json.dumps, lines)))
    return root


def test_a_definition_brings_its_constants_numbers_and_workloads(tmp_path):
    trace_set(tmp_path, "broken", axes=[])
    trace_set(tmp_path, "indexed", dtype="int32")
    trace_set(tmp_path, "ragged", constraints=["rows == weight[-1].item()"])
    broken, indexed, leaky, ragged = import_definitions(trace_set(tmp_path), tmp_path / "out").problems
    assert "malformed at axes" in broken.reason and "--input" in indexed.reason and "by hand" in ragged.reason
    assert import_definitions(trace_set(tmp_path), tmp_path / "out", only=["rag*"]).problems == [ragged]
    contract = load_contract(leaky.contract)
    assert [each.fields() for each in contract.workloads] == [
        {"rows": rows, "width": 96, "slope": 0.5, "dtype": "float32"} for rows in (360, 240, 160, 40)
    ]


@pytest.mark.sweep
def test_a_solution_runs_and_its_traces_hold_what_was_measured(tmp_path):
    contract = import_definitions(trace_set(tmp_path), tmp_path / "out").problems[0].contract
    source = PRELU.replace("width, dtype)", "width, dtype, slope)").replace("value * T", "value * slope * T")
    (tmp_path / "kernel.py").write_text(source)
    made = export_solution(tmp_path / "kernel.py", contract, "cpu", tmp_path)

    (tmp_path / "main.py").write_text(json.loads(made.solution.read_text())["sources"][0]["content"])
    x, weight = torch.randn(7, 96), torch.randn(96)
    got = runpy.run_path(str(tmp_path / "main.py"))["entry"](x, 0.5, weight)
    torch.testing.assert_close(got, torch.where(x >= 0, x, x * weight * 0.5))
    traces = [json.loads(line) for line in made.traces.read_text().splitlines()]
    assert [each["workload"]["uuid"] for each in traces] == ["w360", "w240", "w160", "w40"]
    evaluation, timed = traces[0]["evaluation"], made.verdict.profile.workloads[0]
    assert evaluation["performance"]["latency_ms"] == timed.time.microseconds / 1e3
    assert 0 < evaluation["correctness"]["max_relative_error"] < 1e-6
