"""What the tools return: typed, and short enough for a context window."""

from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel

from tilewright.contracts.listing import Listed
from tilewright.knowledge.card import Source
from tilewright.verifier.verdict import Evidence, Outcome, Stage, Status

Result = TypeVar("Result")


class Reply(BaseModel, frozen=True, use_attribute_docstrings=True):
    pass


class Catalogue(Reply):
    contracts: list[Listed]


class ContractPage(Reply):
    name: str
    page: str
    """Markdown."""


class CardText(Reply):
    id: str
    title: str
    text: str | None = None
    """Left out where the reply would grow long. `get_card` has it."""
    sources: tuple[Source, ...] | None = None
    """The pages that it rests on. Left out with the text."""
    outdated: str | None = None
    """Set if it was written for another TileLang than the installed one."""


class Cards(Reply):
    cards: list[CardText]
    notes: list[str]


class LibraryKernel(Reply):
    contract: str
    path: str
    source: str


class LibraryKernels(Reply):
    kernels: list[LibraryKernel]


class Fault(Reply):
    code: str
    severity: str
    message: str
    line: int | None
    file: str | None = None
    """Set where the line is in another module than the kernel file."""
    code_at_line: str | None
    counterexample: str | None
    """The smallest case that shows it. `verify_kernel` replays it as `case`."""


class Judged(Reply):
    status: Status
    evidence: Evidence
    """The most that was shown. `simulated` means that the kernel has not run on a GPU."""
    kernel: str
    """Its path, which the other tools take."""
    target: str
    stages: dict[Stage, Outcome]
    skipped: dict[Stage, str]
    narrowed: dict[str, Any]
    """What the kernel's DOMAIN leaves of the contract, if it leaves anything out."""
    findings: list[Fault]
    cards: list[CardText]
    profile: str | None


class Generated(Reply):
    shape: str
    source: str
    characters: int
    next_offset: int | None
    """Where the rest begins, if this is not all."""


class Schedule(Reply):
    workload: str
    schedule: dict[str, Any]
    origin: Literal["measured", "stored", "file"]
    microseconds: float | None


class Tuned(Reply):
    device: str | None
    schedules: list[Schedule]
    notes: list[str]
    verdict: Judged | None


class Exported(Reply):
    path: str | None
    """None if the kernel was not accepted. Then nothing was written."""
    call: str | None
    verdict: Judged


class NewContract(Reply):
    path: str
    """Give it as `contract` to the other tools."""
    signature: str
    outline: str
    """The start of a kernel file for it."""
    workloads: list[str]
    failed_checks: list[str]
    """What its self-test found. With any, the contract needs an edit before it can be trusted."""
    notes: list[str]


class JobReply(Reply, Generic[Result]):
    state: Literal["done", "running", "cancelled"]
    """While it is `running`, call `job_result` with `job` until it is `done`."""
    job: str
    step: str
    result: Result | None = None
