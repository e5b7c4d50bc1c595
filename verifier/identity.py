"""What a verdict is about. One that is kept holds only while all of this stays the same."""

from pathlib import Path
from typing import NamedTuple, Self

from tilewright.contracts.model import Contract
from tilewright.verifier.verdict import Verdict
from tilewright.verifier.versions import tilelang_version


class Identity(NamedTuple):
    kernel_hash: str
    contract_hash: str
    tilelang: str

    @classmethod
    def now(cls, kernel: Path | str, contract: Contract) -> Self:
        from tilewright.verifier.candidate import KernelFile  # It imports PyTorch.

        return cls(KernelFile(kernel).hash, contract.hash, tilelang_version())

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        return cls(verdict.kernel_hash, verdict.contract.hash, verdict.tilelang)
