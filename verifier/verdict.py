"""The verifier's answer: what was shown about one kernel on one target, and nothing more."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from tilewright.contracts.case import Shape
from tilewright.verifier.entry import Entry
from tilewright.verifier.findings import CODES, Finding

Status = Literal["accepted", "rejected", "inconclusive"]
Stage = Literal["trace", "static", "lower", "compile", "simulate", "run", "profile"]
Outcome = Literal["passed", "failed", "skipped"]
Evidence = Literal["none", "lowered", "compiled", "simulated", "run", "timed"]

STAGES: tuple[Stage, ...] = get_args(Stage)
LEVELS: tuple[Evidence, ...] = get_args(Evidence)
EXIT_CODES: dict[Status, int] = {"accepted": 0, "rejected": 1, "inconclusive": 3}


class CheckedShape(Shape):
    """How far one shape was taken. `sampled` means that windows of the output were simulated."""

    simulated: Literal["whole", "sampled"] | None = None
    simulated_as_compiled: bool = False
    lowered: bool = False
    compiled: bool = False
    run: bool = False


class Resources(BaseModel, frozen=True):
    """What one launch of the compiled kernel takes. Registers and spills need the compile stage."""

    threads: int
    shared_bytes: int
    # Blocks along x, y and z, at the shape that this is reported for.
    grid: tuple[int, ...] | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    occupancy: float | None = None


class Timing(BaseModel, frozen=True):
    """The median of repeated cold-cache runs, and their interquartile range as a share of it."""

    microseconds: float
    spread: float
    # The call synchronises, or launches too much to be queued ahead, so the host's time may be in the figure.
    waits_for_host: bool = False


class Advice(BaseModel, frozen=True):
    """One thing that holds a launch back, and what to do about it. `card` names the knowledge card that says more."""

    code: str
    message: str
    launch: int
    line: int | None = None
    card: str


class Estimate(BaseModel, frozen=True):
    """A model's time for the lowered code, and what each limit alone would take. It is never a measurement."""

    microseconds: float
    limited_by: str
    limits: dict[str, float]
    # Whether a loop's length depends on values that the kernel computes, and was taken as 1.
    guessed: bool = False


class WorkloadProfile(BaseModel, frozen=True):
    workload: str
    shape: Shape
    flops: int
    bytes: int
    bound_by: Literal["memory", "compute"] | None = None
    roofline_microseconds: float | None = None
    launches: list[Resources] = []
    # What the kernel itself asks for, counted by the simulator in the blocks that it ran and scaled to the grid.
    counted_bytes: int | None = None
    counted_matrix_flops: int | None = None
    estimate: Estimate | None = None
    advice: list[Advice] = []
    # The rest needs a device.
    time: Timing | None = None
    peers: dict[str, Timing] = {}
    # Why a peer that applies did not run.
    absent_peers: dict[str, str] = {}
    # The largest absolute and relative error in one window, against float64. None where several answers are right.
    largest_errors: tuple[float, float] | None = None
    best_peer: str | None = None
    speedup: float | None = None
    roofline_share: float | None = None
    # For an operator without matrix products: the time of a device copy that moves as many bytes, over the kernel's.
    copy_share: float | None = None
    tflops: float | None = None
    gigabytes_per_second: float | None = None


class Profile(BaseModel, frozen=True):
    """Measured on a device against ceilings from the same run, or estimated from the target's data sheet."""

    kind: Literal["estimate", "measured"]
    device: str | None = None
    ceiling_gigabytes_per_second: float | None = None
    ceiling_tflops: float | None = None
    workloads: list[WorkloadProfile] = []
    imported: bool = Field(False, exclude_if=lambda imported: not imported)

    def warnings(self) -> list[Finding]:
        """The advice that is grave enough to be a finding, once for each line."""
        grave = {(each.code, each.line): each for one in self.workloads for each in one.advice if each.code in CODES}
        return [Finding(code=each.code, message=each.message, line=each.line) for each in grave.values()]


class ContractStamp(BaseModel, frozen=True):
    name: str
    hash: str
    origin: str
    # The kernel that stands for what is right, where a kernel does.
    reference: str | None = Field(None, exclude_if=lambda reference: reference is None)


class Imported(BaseModel, frozen=True):
    """Where a bundle was run. What it showed there rests on the word of whoever ran it."""

    device: str
    torch: str
    date: str


class Verdict(BaseModel, frozen=True, ser_json_inf_nan="strings"):
    format: int = 1
    status: Status
    evidence: Evidence
    imported: Imported | None = Field(None, exclude_if=lambda imported: imported is None)
    stages: dict[Stage, Outcome]
    skipped: dict[Stage, str]
    domain: dict[str, Any]
    narrowed: dict[str, Any]
    findings: list[Finding]
    profile: Profile | None
    kernel: str
    # The function in it, where that is not `build`.
    entry: Entry | None = Field(None, exclude_if=lambda entry: entry is None)
    kernel_hash: str
    schedule: dict[str, Any]
    contract: ContractStamp
    target: str
    tilelang: str
    effort: str
    cases: int
    shapes: list[CheckedShape]
    simulated_ir: list[Literal["traced", "compiled"]]
    simulator_checked_on: str | None
    seconds: float

    @property
    def address(self) -> str:
        return f"{self.kernel}:{self.entry.function}" if self.entry else self.kernel
