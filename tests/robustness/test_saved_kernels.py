"""A kernel file means the same however it was saved."""

import json

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target
from tilewright.kernels.export import exported_text
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.ir.nodes import Call
from tilewright.verifier.ir.walk import find
from tilewright.verifier.postponed import without_postponing

FUTURE = "from __future__ import annotations\n"
KERNEL = """import tilelang.language as T


def build(M, N, dtype):
    both = 2 * N

    @T.prim_func
    def swiglu(x: T.Tensor((M, both), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=128) as row:
            for j in T.Parallel(N):
                gate = T.cast(x[row, j], "float32")
                y[row, j] = gate / (1 + T.exp(-gate)) * x[row, N + j]

    return swiglu
"""
HINTED = "\n\ndef unused(rows: int, tensor: torch.Tensor) -> (\n    Later\n):\n    pass\n"
SAVED = {
    "BOM and CRLF": ("\ufeff" + KERNEL.replace("\n", "\r\n")).encode(),
    "tabs, no last newline": KERNEL.replace("    ", "\t").rstrip().encode(),
    "not ASCII": ("# σ(x)·x\u2028é\n\x0c\n" + KERNEL.replace("gate", "门")).encode(),
    "Latin-1": ("# coding: latin-1\n# é\n" + KERNEL).encode("latin-1"),
    "postponed annotations": (FUTURE + KERNEL + HINTED).encode(),
    "a script": f"print('{{')\n{KERNEL}\nif __name__ == '__main__':\n    raise SystemExit(1)\n".encode(),
    "a sibling": b"from beside import build\n",
}


def traced(path):
    """The kernel's parameters and arithmetic, and the warnings."""
    contract, file = load_contract("swiglu"), KernelFile(path)
    function = Candidate(file, contract, load_target("H100"), None).program(contract.workloads[0]).function
    params = [(each.dtype, [size.value for size in each.shape]) for each in function.params]
    return json.dumps([params, [call.op for call in find(function, Call)]]), file.warnings


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    (path := tmp_path_factory.mktemp("clean") / "k.py").write_text(KERNEL)
    return traced(path)[0]


@pytest.mark.parametrize("form", SAVED)
def test_a_kernel_traces_as_the_clean_one_does(tmp_path, clean, form):
    (folder := tmp_path / "my kernels (é)").mkdir()
    (folder / "beside.py").write_bytes(("\ufeff" + FUTURE + KERNEL).replace("\n", "\r\n").encode())
    (path := folder / "swi glu.py").write_bytes(SAVED[form])
    program, warnings = traced(path)
    assert program == clean and "exp" in program
    assert any("__future__" in each for each in warnings) == (form in ("postponed annotations", "a sibling"))


def test_an_exported_file_needs_no_help_with_its_annotations(tmp_path, clean):
    (path := tmp_path / "k.py").write_bytes(SAVED["postponed annotations"])
    path.write_text(exported_text(path, load_contract("swiglu"), load_target("H100"), (), None))
    assert traced(path) == (clean, [])


@pytest.mark.parametrize(
    "source",
    [
        FUTURE + HINTED,
        "from __future__ import (\n    annotations,\n); é: Later = 1\nclass A:\n    b: list[A]\n    c: 'A' | None",
    ],
)
def test_without_the_import_a_module_still_runs_and_keeps_its_lines(source):
    plain = without_postponing(source)
    exec(compile(plain, "k.py", "exec", dont_inherit=True), {})
    assert "__future__" not in plain and plain.count("\n") == source.count("\n")


def test_line_ends_do_not_change_the_hash(tmp_path):
    hashes = set()
    for opening, end in (("", "\n"), ("\ufeff", "\r\n")):
        (tmp_path / "beside.py").write_bytes((opening + KERNEL.replace("\n", end)).encode())
        (tmp_path / "k.py").write_bytes(f"{opening}from beside import build{end}".encode())
        hashes.add(KernelFile(tmp_path / "k.py").hash)
    assert len(hashes) == 1


def test_a_library_kernel_has_the_same_hash_once_it_is_installed(tmp_path):
    for root in ("checkout", "tilewright"):
        (tmp_path / root / "kernels").mkdir(parents=True)
        (tmp_path / root / "kernels/__init__.py").touch()
        (tmp_path / root / "kernels/k.py").write_text(KERNEL)
    (tmp_path / "tilewright/__init__.py").touch()
    assert KernelFile(tmp_path / "checkout/kernels/k.py").hash == KernelFile(tmp_path / "tilewright/kernels/k.py").hash


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no kernel file"), (b" \r\n", "empty"), (b"#" * (2 << 20), "larger"), (KERNEL.encode("utf-16"), "UTF-8")],
    ids=["missing", "empty", "oversized", "UTF-16"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "k.py").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        KernelFile(tmp_path / "k.py")
