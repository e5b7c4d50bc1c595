import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import load_target
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.findings import Fault

BUILD = """
def build(target, target_shared_bytes, target_warp=0, rows=1):
    raise ValueError(f"{target} {target_shared_bytes} {target_warp} {rows}")
"""


def traced(folder, declarations, target):
    (path := folder / "k.py").write_text(declarations + BUILD)
    contract = load_contract("softmax")
    Candidate(KernelFile(path), contract, load_target(target), None).program(contract.workloads[0])


@pytest.mark.parametrize(
    ("declarations", "target", "words"),
    [
        ('SCHEDULES = [({"target": "cuda:sm_90a"}, {"rows": 2})]', "sm_90a", "cuda:sm_90a 232448 32 2"),
        ('SCHEDULES = [({"target": ["cuda:sm_90a"]}, {"rows": 2})]', "sm_80", "cuda:sm_80 166912 32 1"),
        ('SCHEDULES = [({"target": "abacus"}, {"rows": 2})]', "sm_90a", "may name only: .*cuda:sm_90a"),
        ('SPACE = {"target_warp": [32]}', "sm_90a", "SPACE names `target_warp`"),
    ],
)
def test_the_target_reaches_build_and_picks_rows(tmp_path, declarations, target, words):
    with pytest.raises(Fault, match=words):
        traced(tmp_path, declarations, target)


def test_a_file_with_no_build_lists_what_could_be_named(tmp_path):
    (path := tmp_path / "k.py").write_text("def _kernel(): ...\ndef norm(x): ...\n")
    with pytest.raises(Fault, match=r"It has: k\.py:norm, k\.py:_kernel\."):
        _ = KernelFile(path).declarations
