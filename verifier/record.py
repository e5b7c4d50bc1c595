"""How hard one verdict tries, and what it has shown so far."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tilewright.contracts.case import Case, Shape
from tilewright.verifier.device.messages import Reply
from tilewright.verifier.findings import Fault
from tilewright.verifier.verdict import Imported, Outcome, Profile, Stage


@dataclass(frozen=True)
class Effort:
    drawn_cases: int
    windows: int
    # Further kinds of values are tried at a shape while their cost, in the simulator's counted seconds, is below this.
    budget: float
    # Whether every lowered program is also compiled and, at real sizes too, simulated as compiled.
    thorough: bool


EFFORTS = {"default": Effort(12, 3, 0.1, False), "full": Effort(150, 8, 5.0, True)}


class Record:
    def __init__(self) -> None:
        self.outcomes: dict[Stage, Outcome] = {}
        self.skipped: dict[Stage, str] = {}
        self.shapes: dict[Shape, dict[str, Any]] = defaultdict(dict)
        self.cases: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.unfenced: set[str] = set()
        self.source_only: str | None = None
        self.timed: Reply | None = None
        self.imported: Imported | None = None
        self.profile: Profile | None = None
        self.stage_of: dict[Fault, Stage] = {}

    @contextmanager
    def stage(self, stage: Stage, case: Case | None = None) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.stage_of.setdefault(fault, stage)
            raise fault.at(case) if case else fault from None
