"""What tuning found, stored by kernel, contract, target, device and shape."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts.case import Shape
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.imports import readable_sources
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target
from tilewright.kernels.export import Row, read_kernel, schedule_table
from tilewright.verifier import store
from tilewright.verifier.source import kernel_hash
from tilewright.verifier.verdict import Timing


class Result(BaseModel, frozen=True):
    """The best schedule for one shape on one device. `baseline` is the time of the file's own, if that passed."""

    format: Literal[1] = 1
    shape: Shape
    device: str
    schedule: dict[str, Any]
    changed: bool
    time: Timing
    baseline: Timing | None
    tried: int
    refused: int
    complete: bool
    # How many schedules their estimates ruled out.
    pruned: int = 0

    @property
    def row(self) -> Row:
        # Only the shape that was timed and verified, its dynamic dimensions included.
        return self.shape.fields(), self.schedule


class Shelf:
    """The stored results of one kernel file. Any edit to the file or the contract starts an empty shelf."""

    def __init__(self, path: Path, contract: Contract, target: Target) -> None:
        self.path, self.source = path, read_kernel(path)
        self.imported = [file for file in sorted(readable_sources(path)) if file != path]
        kernel = kernel_hash(path, self.source)
        self.folder = store.home() / "tuning" / f"{kernel}-{contract.hash}" / target.name.replace(":", "-")

    def results(self, device: str | None = None) -> dict[str, Result]:
        """By shape: those of one device, or else the newest of any."""
        found = {}
        for file in sorted(self.folder.glob("*.json"), key=lambda file: file.stat().st_mtime_ns):
            try:
                result = Result.model_validate_json(file.read_bytes())
            except (OSError, ValidationError):
                continue  # Damaged, or of another format: tuning again replaces it.
            if device in (None, result.device):
                found[shape_key(result.shape)] = result
        return found

    def keep(self, result: Result) -> None:
        name = f"{digest(result.device)}-{digest(shape_key(result.shape))}.json"
        write_atomically(self.folder / name, result.model_dump_json(indent=1))

    def with_rows(self, rows: Sequence[Row]) -> Path:
        """A copy of the kernel with these rows first and its lines where they were. It stays, so findings replay."""
        if not rows:
            return self.path
        table, root = schedule_table(rows), os.path.commonpath([file.parent for file in (self.path, *self.imported)])
        copy = self.folder / digest(self.source + table) / Path(root).name
        for file in self.imported:
            write_atomically(copy / file.relative_to(root), read_kernel(file))
        write_atomically(copy / self.path.relative_to(root), f"{self.source}\n\n{table}")
        return copy / self.path.relative_to(root)


def shape_key(shape: Shape) -> str:
    return repr(sorted(shape.shape.fields().items()))
