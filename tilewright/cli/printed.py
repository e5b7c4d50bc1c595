"""What commands print with --json, where that is not a record that the layers below already have."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tilewright.contracts.targets.model import Peak
from tilewright.kernels.matrix import Cell
from tilewright.verifier.verdict import Evidence, Status, Verdict


class CardName(BaseModel, frozen=True):
    id: str
    title: str


class Explained(Verdict, frozen=True):
    cards: list[CardName]


class Packed(BaseModel, frozen=True):
    name: str
    kernel: str
    target: str
    cases: int


class Bundled(BaseModel, frozen=True):
    bundle: Path
    kernels: list[Packed]


class Returned(BaseModel, frozen=True):
    name: str
    refused: str | None
    verdict: Verdict | None


class BundleImport(BaseModel, frozen=True):
    kernels: list[Returned]


class Chip(BaseModel, frozen=True):
    """What a `Target` says of the hardware, its `Reach` here, and the library's kernels for it."""

    name: str
    backend: str
    arch: str
    cards: tuple[str, ...]
    dialect: str
    dtypes: tuple[str, ...]
    has_tf32: bool
    shared_bytes_per_block: int
    shared_bytes_per_core: int
    other_memories: dict[str, int]
    threads_per_block: int
    threads_per_core: int
    registers_per_core: int
    warp: int
    grid: tuple[int, int, int]
    peak: Peak | None
    sources: tuple[str, ...]
    simulated: bool
    simulator_checked_on: str | None
    plug_in: str | None
    evidence: Evidence
    compiles: bool
    missing: str | None
    operators: dict[str, Cell]


class ListedCard(BaseModel, frozen=True, from_attributes=True):
    id: str
    kind: str
    confidence: str
    title: str


class ListedRun(BaseModel, frozen=True):
    id: str
    contract: str
    target: str
    status: Status | Literal["running", "interrupted"]
    attempts: int
    tokens: int
    seconds: float
    author: str
