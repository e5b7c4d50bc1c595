"""The device source that TileLang generates for a kernel, from the same sandbox as a verdict."""

from pathlib import Path

from tilewright.contracts.case import Shape
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract
from tilewright.contracts.narrowing import Narrowing
from tilewright.contracts.targets import Target, load_target
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.examination import examine
from tilewright.verifier.record import EFFORTS, Record


def generated_source(
    path: str | Path | KernelFile,
    contract: Contract,
    target: str | Target,
    shape: Shape | None = None,
    narrowing: Narrowing | None = None,
) -> tuple[Shape, str]:
    """By default at the first workload. Raises the `Fault` if the kernel does not get that far."""
    chip, file = load_target(target), path if isinstance(path, KernelFile) else KernelFile(path)
    with examine(file, Domain(contract, chip), chip, None, EFFORTS["default"], Record(), None, False, narrowing) as it:
        shape = shape or next((each.shape for each in it.domain.workloads), None) or it.plan.whole_tiles()
        if shape not in it.domain:
            raise UsageError(f"{shape} lies outside the kernel's DOMAIN, {it.domain.narrowed}.")
        return shape, it.artifact(shape).source
