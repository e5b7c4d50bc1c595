import ast
import importlib.util
import inspect
import math
import sys

import pytest
import torch

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.errors import UsageError
from tilewright.contracts.judging import as_tuple
from tilewright.contracts.targets import load_target
from tilewright.kernels import library
from tilewright.kernels.export import backward_source, export
from tilewright.kernels.renaming import free_name

TARGET = "cuda:sm_90a"
ROWS = """
DYNAMIC = ["M"]
SCHEDULES = [
    ({"target": "cuda:sm_80"}, {"rows": 80}),
    ({"target": "cuda:sm_90a", "M": {"max": 64}}, {"rows": 1}),
    ({"M": {"multiple_of": 128}}, {"rows": 2}),
    ({"N": {"min": 1024}, "M": {"min": 65}}, {"rows": 3}),
]
def build(M, N, rows=4): ...
"""


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def exported(name, folder, schedules=(), target=TARGET):
    return export(library.find(name, target), name, target, folder / f"my_{name}.py", schedules)


def half(*sizes):
    return torch.zeros(sizes, dtype=torch.float16)


def test_needs_only_tilelang_and_torch(tmp_path):
    nodes = list(ast.walk(ast.parse(exported("attention_fwd", tmp_path).read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.split(".")[0] for module in modules} - set(sys.stdlib_module_names) == {"tilelang", "torch"}


def test_the_backward_kernel_can_be_left_out(tmp_path):
    kernel, out = library.find("rms_norm", TARGET), tmp_path / "out.py"
    carried = [backward_source(export(kernel, "rms_norm", TARGET, out, (), each).read_text()) for each in (True, False)]

    assert "rms_norm_bwd" in carried[0] and carried[1] is None


def test_a_size_that_divides_by_a_dimension_is_asked_for_and_not_solved(tmp_path):
    swiglu = load_contract("swiglu")
    inputs = (swiglu.inputs[0].model_copy(update={"shape": ("M", "ceildiv(M, N)")}),)
    contract = swiglu.model_copy(update={"inputs": inputs})

    assert (
        "def swiglu(x, *, N)" in export(library.find(swiglu, TARGET), contract, TARGET, tmp_path / "o.py").read_text()
    )


def test_exporting_again_changes_nothing_and_keeps_additions(tmp_path):
    rows = [({"M": 7}, {"threads": 64})]
    first = exported("rms_norm", tmp_path, rows)
    first.write_text(first.read_text() + "\nmine = rms_norm\n")
    for again in ((), rows):
        assert export(first, "rms_norm", TARGET, tmp_path / "again.py", again).read_text() == first.read_text()


def test_newer_rows_come_first_then_older_then_the_files_own(tmp_path):
    (kernel := tmp_path / "k.py").write_text(ROWS)
    first = export(kernel, "softmax", TARGET, tmp_path / "out.py", [({"M": 7}, {"rows": 7}), ({"M": 8}, {"rows": 8})])
    launcher = load(export(first, "softmax", TARGET, first, [({"M": 7}, {"rows": 70})]))._launcher
    picked = [launcher.schedule({"M": M, "N": 8}).get("rows") for M in (7, 8, 9, 100, 128)]
    assert picked == [70, 8, 1, None, 2]


@pytest.mark.parametrize(("N", "rows"), [(8, {None, 1, 2}), (4096, {1, 2, 3})])
def test_the_first_call_finds_every_schedule_that_a_token_count_can_select(tmp_path, N, rows):
    (kernel := tmp_path / "k.py").write_text(ROWS)
    launcher = load(export(kernel, "softmax", TARGET, tmp_path / "out.py"))._launcher
    assert {each.get("rows") for each in launcher.reachable_schedules({"M": 1, "N": N})} == rows


def meta_call(contract, shape):
    inputs = [
        torch.empty(x.sizes(shape), dtype=getattr(torch, x.dtype_at(shape)), device="meta") for x in contract.inputs
    ]
    wanted = [(each.sizes(shape), getattr(torch, each.dtype_at(shape))) for each in contract.outputs]
    return inputs, wanted


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", names())
def test_the_operator_gives_the_contracts_shapes_and_dtypes(tmp_path, name, compiled):
    (kernel := tmp_path / "k.py").write_text("def build(): ...")
    contract, module = load_contract(name), load(export(kernel, name, TARGET, tmp_path / "out.py"))
    function = getattr(module, name)
    named = inspect.signature(function).parameters
    for shape in contract.workloads:
        inputs, wanted = meta_call(contract, shape)
        keywords = {key: value for key, value in shape.fields().items() if key in named}
        fields = module._launcher.signature.checked(inputs, keywords)
        assert fields == shape.fields() | ({} if contract.has_dtype else {"dtype": fields["dtype"]})
        call = function
        if compiled:
            torch.compiler.reset()
            call = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
        got = call(*inputs, **keywords)
        assert [(each.shape, each.dtype) for each in (as_tuple(got) if wanted else ())] == wanted
    changed = [each.name for each in function.operator._schema.arguments if each.is_write]
    assert changed == [each.name for each in contract.inputs if each.in_place]


def test_a_dtype_that_no_input_shows_may_be_given_either_way(tmp_path):
    contract = load_contract("gemm_fp8_rowwise")
    function, (inputs, _) = (
        load(exported(contract.name, tmp_path)).gemm_fp8_rowwise,
        meta_call(contract, contract.workloads[0]),
    )
    given = [{}, {"dtype": "float16"}, {"dtype": torch.float16}]
    assert [function(*inputs, **each).dtype for each in given] == [torch.bfloat16, torch.float16, torch.float16]


def test_a_target_without_pytorch_tensors_says_so(tmp_path):
    (kernel := tmp_path / "k.py").write_text("def build(): ...")
    target = load_target(TARGET).model_copy(update={"torch_device": None})
    with pytest.raises(RuntimeError, match="PyTorch has no tensors"):
        load(export(kernel, "softmax", target, tmp_path / "out.py")).softmax(half(2, 8))


@pytest.mark.parametrize(
    ("name", "inputs", "keywords", "error", "words"),
    [
        ("gemm", (half(2, 8), half(4, 9)), {}, ValueError, r"b must be \[N, K\], here \[4, 8\]"),
        ("gemm", (half(2, 8), half(4, 8).bfloat16()), {}, TypeError, "b must be float16, not bfloat16"),
        ("gemm", (half(2, 8), half(8, 4).T), {}, ValueError, "b must be contiguous"),
        ("gemm", (half(2, 8), [1.0]), {}, TypeError, "b must be a torch.Tensor"),
        ("softmax", (half(2, 8).float(),), {}, ValueError, "dtype is 'float32'"),
        ("softmax", (half(8),), {}, ValueError, r"x must be \[M, N\]"),
        ("softmax", (half(0, 8),), {}, ValueError, "M is 0"),
        ("softmax", (half(2, 8),), {}, ValueError, "one cuda device"),
        ("swiglu", (half(2, 9),), {}, ValueError, r"x must be \[M, 2\*N\]"),
        ("rms_norm", (half(2, 8), half(8)), {"eps": 0.0}, ValueError, "eps is 0.0"),
        ("attention_fwd", (half(1, 3, 1, 64), *[half(1, 2, 1, 64)] * 2), {}, ValueError, "needs Sq <= Skv"),
    ],
)
def test_bad_calls_are_explained(tmp_path, name, inputs, keywords, error, words):
    with pytest.raises(error, match=words):
        getattr(load(exported(name, tmp_path)), name)(*inputs, **keywords)


def test_an_infinite_attribute_survives_as_a_default_and_in_a_row(tmp_path):
    (kernel := tmp_path / "k.py").write_text("def build(T, clamp, rows=1): ...")
    first = export(kernel, "fused_moe", TARGET, tmp_path / "out.py", [({"clamp": math.inf}, {"rows": 2})])
    module = load(export(first, "fused_moe", TARGET, first))
    assert module.fused_moe.__kwdefaults__ == {"clamp": math.inf}
    assert [module._launcher.schedule({"clamp": clamp}) for clamp in (math.inf, 10.0)] == [{"rows": 2}, {}]


def test_the_files_own_domain_is_enforced(tmp_path):
    (kernel := tmp_path / "k.py").write_text('DOMAIN = {"N": {"multiple_of": 8}}\ndef build(M, N, dtype): ...')
    with pytest.raises(ValueError, match=r"N is 12.*multiple_of"):
        load(export(kernel, "softmax", TARGET, tmp_path / "out.py")).softmax(half(2, 12))


@pytest.mark.parametrize(
    "source",
    [
        "def pow(a, b):  # é\n    return a ** b\ndef build():\n    return ('é', pow(2, 3))[1]",
        "from math import pow\ndef build():\n    return pow(2, 3)",
        "from operator import mul as pow\npow_ = 4\ndef build():\n    return pow(2, pow_)",
        '"""Doc."""\nfrom math import *\ndef build():\n    return pow(2, 3)',
        '"""Doc."""\nfrom __future__ import annotations\ndef build():\n    return pow(2, 3)',
        "pow = 8\ndef same(pow=pow):\n    return pow\ndef build():\n    return same(pow=same())",
        "pow = 7\ndef build():\n    global pow\n    pow += 1\n    return int(f'{pow}')",
    ],
)
def test_a_taken_name_is_freed(source):
    namespace = {}
    freed = free_name(source + "\n", "pow")
    exec(freed + "pow = None\n", namespace)
    assert namespace["build"]() == 8
    assert free_name(freed, "pow") == freed


def test_the_kernels_names_and_the_exported_ones_do_not_clash(tmp_path):
    (kernel := tmp_path / "k.py").write_text(
        "zip = _launcher = 1\nsoftmax = lambda n: n * zip + _launcher\nbuild = lambda N: softmax(N)"
    )
    module = load(export(kernel, "softmax", TARGET, tmp_path / "out.py"))
    assert module.build(1) == 2
    with pytest.raises(TypeError, match=r"x must be a torch\.Tensor"):
        module.softmax(1)


@pytest.mark.parametrize(
    ("source", "words"),
    [("import helper", "would not travel"), ("from . import x", "would not travel"), ("def (", "not valid Python")],
)
def test_refuses_what_would_not_run_alone(tmp_path, source, words):
    (tmp_path / "helper.py").touch()
    (kernel := tmp_path / "k.py").write_text(source)
    with pytest.raises(UsageError, match=words):
        export(kernel, "softmax", TARGET, tmp_path / "out.py")
    assert not (tmp_path / "out.py").exists()


@pytest.mark.parametrize(
    ("source", "packages"),
    [
        ("from pkg.util import TILE", ()),
        ("from pkg import util", ()),
        ("import common", ("pkg", "pkg/k")),
        ("__import__('pkg.util')", ("pkg", "pkg/k")),
    ],
)
def test_refuses_a_kernel_that_needs_the_rest_of_its_repository(tmp_path, source, packages):
    (tmp_path / "pkg/k").mkdir(parents=True)
    for file in ("pkg/util.py", "common.py", *(f"{each}/__init__.py" for each in packages)):
        (tmp_path / file).touch()
    (kernel := tmp_path / "pkg/k/sq.py").write_text(source)
    with pytest.raises(UsageError, match="would not travel"):
        export(kernel, "softmax", TARGET, tmp_path / "out.py")
