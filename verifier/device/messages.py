"""What goes to the device's process, and what comes back."""

from typing import Any

from pydantic import BaseModel

from tilewright.contracts.case import Case
from tilewright.verifier.findings import Fault
from tilewright.verifier.verdict import Timing
from tilewright.verifier.wrappers.steps import Step


class Allocation(BaseModel, frozen=True):
    """A tensor that a program is called with."""

    name: str
    dtype: str
    sizes: tuple[int, ...]


class Binary(BaseModel):
    # One for each of the program's kernels.
    libraries: list[str]
    allocations: list[Allocation]
    # A wrapper's. Without them, the one kernel is called with the allocations.
    steps: list[Step] | None = None
    # Further calls on the same inputs, each of which must give the very same bits.
    repeats: int = 0


class Task(BaseModel):
    """Checks binaries on one case. If `timed`, then races those that passed, and the peers if asked."""

    case: Case
    binaries: list[Binary]
    timed: bool = False
    peers: bool = False
    # Judges a few windows and not every element, which is enough to rank schedules.
    sampled: bool = False


class Failure(BaseModel):
    code: str
    message: str
    element: dict[str, Any] = {}

    def fault(self) -> Fault:
        return Fault(self.code, self.message, None, **self.element)


class Outcome(BaseModel):
    """By binary."""

    failures: dict[int, Failure] = {}
    times: dict[int, Timing] = {}
    peers: dict[str, Timing] = {}
    # Why a peer that applies did not run.
    absent_peers: dict[str, str] = {}
    largest_errors: tuple[float, float] | None = None
    plain_copy: Timing | None = None
    # The binary that left the device unusable, so that the process could not go on.
    fatal: int | None = None


class Ceilings(BaseModel):
    gigabytes_per_second: float
    tflops: float
    cache_bytes: int


class Reply(BaseModel):
    unavailable: str | None = None
    device: str | None = None
    ceilings: Ceilings | None = None
    # One for each task, up to the one that ended the process's work.
    outcomes: list[Outcome] = []
