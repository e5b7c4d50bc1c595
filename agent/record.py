"""The record of one run: what was asked, what was answered and what the verifier said."""

import re
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from tilewright.agent.reply import Reply
from tilewright.contracts.documents import read_json
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.verifier import store
from tilewright.verifier.findings import Finding
from tilewright.verifier.verdict import ContractStamp, Evidence, Status

Purpose = Literal["write", "port", "repair", "optimise"]

_FOLDERS = re.compile(r"(?<![\w.:/)\]])/(?:[\w.@+~-]+/)+(?=[\w.])")


def without_folders(text: str) -> str:
    """Cuts each absolute path down to its file name, for text that leaves this machine."""
    # The known roots go first, since they may hold spaces.
    for root in filter(None, (store.home(), store.users_folder())):
        if root.name:
            text = text.replace(f"{root}/", "/root/")
    return _FOLDERS.sub("", text)


class Turn(BaseModel):
    """A reply that asked for look-ups, and what each gave. The results are None until they are in."""

    reply: Reply
    results: list[str] | None = None


class Speed(BaseModel, frozen=True):
    """Measured on one workload."""

    workload: str
    microseconds: float
    peer: str | None = None
    peer_microseconds: float | None = None


class Attempt(BaseModel, use_attribute_docstrings=True):
    """One kernel. With a request and no reply, it is still open. With a reply and no status, it is yet to be judged."""

    purpose: Purpose = "write"
    follows: int | None = None
    """The attempt whose kernel it starts from. 0 is the user's own file."""
    lane: int = 0
    """Which of the candidates that are tried side by side."""
    request: str | None = None
    exchange: int | None = None
    """The number of the request that is out."""
    turns: list[Turn] = []
    reply: Reply | None = None
    status: Status | None = None
    evidence: Evidence = "none"
    findings: list[Finding] = []
    objection: str | None = None
    """Why the attempt failed, where the verdict does not say: no code, or narrowing that was not allowed."""
    speeds: list[Speed] = []
    tuned_speeds: list[Speed] = []

    @property
    def open(self) -> bool:
        return self.request is not None and self.reply is None

    @property
    def replies(self) -> list[Reply]:
        return [turn.reply for turn in self.turns] + ([self.reply] if self.reply else [])


class Tokens(BaseModel, frozen=True):
    input: int
    output: int
    estimated: bool

    @property
    def total(self) -> int:
        return self.input + self.output

    def __str__(self) -> str:
        return f"{'about ' * self.estimated}{self.total:,}"


class Run(BaseModel, use_attribute_docstrings=True):
    format: Literal[1] = 1
    id: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")
    contract: ContractStamp
    target: str
    author: str
    withhold: bool = False
    library: bool = True
    cards: bool = True
    allow_narrowing: dict[str, Any] = {}
    start: Attempt | None = None
    """How the user's own file did."""
    attempts: list[Attempt] = []
    exchanges: int = 0
    """The number of the last request."""
    best: int | None = None
    device: str | None = None
    seconds: float = 0
    status: Status | None = None
    stopped: str | None = None

    def attempt(self, number: int) -> Attempt:
        return self.start if number == 0 and self.start else self.attempts[number - 1]

    @property
    def made(self) -> int:
        return sum(not attempt.open for attempt in self.attempts)

    @property
    def tokens(self) -> Tokens:
        replies = [reply for attempt in self.attempts for reply in attempt.replies]
        return Tokens(
            input=sum(reply.input_tokens or 0 for reply in replies),
            output=sum(reply.output_tokens or 0 for reply in replies),
            estimated=any(reply.estimated for reply in replies),
        )

    @property
    def folder(self) -> Path:
        """Holds the record, and each kernel file as it was verified."""
        return runs_folder() / self.id

    @property
    def path(self) -> Path:
        return self.folder / "run.json"

    def source(self, number: int) -> Path:
        return self.folder / f"{number:03}" / "as_written.py"

    def save(self) -> None:
        write_atomically(self.path, self.model_dump_json(indent=1) + "\n")


def runs_folder() -> Path:
    return store.home() / "runs"


def run_ids() -> list[str]:
    """The newest first."""
    records = sorted(runs_folder().glob("*/run.json"), key=lambda file: (file.parent.name[:15], file.stat().st_mtime))
    return [file.parent.name for file in reversed(records)]


def find_run(name: str) -> Run:
    """By its id, by a part of the id that no other has, or as `last`."""
    ids = run_ids()
    matches = ids[:1] if name == "last" else [each for each in ids if name in each]
    if len(matches) != 1:
        problem = f"{len(matches)} runs match" if matches else "There is no run"
        raise UsageError(f"{problem} {name!r} in {runs_folder()}. `tilewright runs` lists them.")
    return load_run(runs_folder() / matches[0] / "run.json").model_copy(update={"id": matches[0]})


def load_run(path: Path) -> Run:
    return read_json(Run, path, "record of a run", "Give the run.json that a forge run left.")
