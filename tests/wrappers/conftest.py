import shutil
from pathlib import Path

import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import parse_case
from tilewright.contracts.targets import load_target
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.simulation import simulate
from tilewright.verifier.wrappers.candidate import candidate_for


class Shop:
    """A copy of the package beside this file, to plant faults in."""

    def __init__(self, folder):
        self.folder = Path(shutil.copytree(Path(__file__).parent / "shop", folder / "shop"))

    def edit(self, old, new, file="ops.py"):
        """Gives the place of the new text's last line."""
        path = self.folder / file
        before, found, after = path.read_text().partition(old)
        assert found
        path.write_text(before + new + after)
        return str(path), (before + new).count("\n") + 1

    def address(self, entry="ops.py:rms_norm"):
        return f"{self.folder}/{entry}"

    def candidate(self, entry="ops.py:rms_norm", contract="rms_norm", target="cuda:sm_80", schedule=None, **how):
        file = KernelFile(self.address(entry), **how)
        return candidate_for(file, file.entry.widened(load_contract(contract)), load_target(target), schedule)

    def check(self, case="M=3,N=300", *args, **how):
        """One case, through the trace, the static checks and the simulator."""
        candidate = self.candidate(*args, **how)
        case = parse_case(case, candidate.contract)
        candidate.check(case)
        return candidate.program(case), simulate(candidate.program(case), candidate.contract, case, windows=2)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
