"""What is found in a kernel file is found when a wrapper launches the same kernel."""

import ast
import re
from pathlib import Path

import pytest

import tilewright.evals
from tilewright import load_contract, verify

FAULTS = sorted((Path(tilewright.evals.__file__).parent / "corpus/faults").glob("*/wrong.py"))
WRAPPER = """
import tilelang
import torch

def wrapper({tensors}, {fields}):
    function = build({fields})
    buffers = [function.buffer_map[each] for each in function.params[{count}:]]
    scratch = [{first}.new_empty([*map(int, each.shape)], dtype=getattr(torch, str(each.dtype))) for each in buffers]
    tilelang.compile(function)({tensors}, *scratch)
"""


def wrapped(source, contract):
    names = [each.name for each in load_contract(contract).operands]
    [build] = [each for each in ast.parse(source).body if getattr(each, "name", "") == "build"]
    fields = [each.arg for each in build.args.args[: len(build.args.args) - len(build.args.defaults)]]
    return source + WRAPPER.format(tensors=", ".join(names), fields=", ".join(fields), count=len(names), first=names[0])


@pytest.mark.sweep
@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.parent.name)
def test_a_silent_fault_is_refused(path, tmp_path):
    source = path.read_text("utf-8")
    contract, target, code = re.search(r"# expect: contract=(\w+) target=(\S+) code=(\S+)", source).groups()
    stated = re.search(r"^DOMAIN = (.*)", source, re.MULTILINE)
    (file := tmp_path / "wrapped.py").write_text(wrapped(source, contract), "utf-8")
    verdict = verify(f"{file}:wrapper", contract, target, domain=stated and ast.literal_eval(stated[1]), device=False)

    assert (verdict.status, [each.code for each in verdict.findings[:1]]) == ("rejected", [code]), verdict.findings
