"""What the mutation study records: a line of JSON for each phase of each kernel."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.errors import UsageError
from tilewright.evals.mutation.mutants import Change

Phase = Literal["simulate", "device"]
# `untraced` is a mutant that is no kernel at all. `error` is a failure to judge, and is tried again by the next run.
Status = Literal["accepted", "rejected", "inconclusive", "untraced", "error"]
Sameness = Literal["identical-code", "identical-outputs"]


class Judgement(BaseModel):
    status: Status
    code: str | None = None
    stage: str | None = None
    message: str | None = None
    case: Case | None = None
    # For a survivor: how it was shown to equal its original, and a shape at which their code differs.
    same: Sameness | None = None
    differs_at: Shape | None = None
    # From the device. `usual_passes` is None where the usual rule was not measured.
    device: str | None = None
    usual_passes: bool | None = None
    usual_note: str | None = None


class Row(Judgement):
    format: Literal[1] = 1
    id: str
    phase: Phase
    target: str
    change: Change | None = None
    seconds: float = 0.0


class Results:
    """One target's rows of a file. The last for a kernel and phase counts, so files can be joined with `cat`."""

    def __init__(self, path: Path, target: str) -> None:
        self.path, self.target = path, target
        self.rows: dict[tuple[str, Phase], Row] = {}
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        if path.is_dir() or (text and not text.startswith('{"status"')):
            raise UsageError(f"{path} is not a file of this study's results. Name another with --out.")
        self._cut_short = bool(text) and not text.endswith("\n")
        for line in text.split("\n"):
            # A run that is killed may leave half a line, and that work is done again.
            with suppress(ValidationError):
                self._keep(Row.model_validate_json(line))

    def _keep(self, row: Row) -> None:
        if row.target == self.target:
            self.rows[row.id, row.phase] = row

    def add(self, row: Row) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as stream:
            stream.write("\n" * self._cut_short + row.model_dump_json(exclude_none=True) + "\n")
        self._cut_short = False
        self._keep(row)
