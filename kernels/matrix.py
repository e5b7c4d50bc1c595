"""Operators by targets: the evidence in each cell, or why there is none. Run as a module, it writes the docs' copy."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.files import write_atomically
from tilewright.contracts.targets import TARGETS, Target
from tilewright.kernels import evidence, library
from tilewright.verifier.verdict import Evidence

State = Literal["accepted", "rejected", "inconclusive", "changed", "unverified", "absent"]
LEGEND = {
    "T": "accepted: run and timed on a device",
    "R": "accepted: run on a device",
    "C": "accepted: simulated and compiled",
    "S": "accepted: simulated and lowered",
    "*": "after a letter: only within the kernel's own DOMAIN, which is narrower than the contract's",
    "~": "not verified since the kernel or its contract changed",
    "?": "not verified on this target yet",
    "x": "rejected or inconclusive on this target, for the reason below",
    "-": "no kernel is written for this backend",
}
_MARKS = {"timed": "T", "run": "R", "changed": "~", "unverified": "?", "absent": "-"}


class Cell(BaseModel, frozen=True):
    state: State
    path: Path | None = None
    # Only for a kernel that is accepted as it is now.
    evidence: Evidence | None = None
    compiled: bool = False
    narrowed: bool = False
    why: str | None = None

    @property
    def mark(self) -> str:
        simulated = "C" if self.compiled else "S"
        mark = _MARKS.get(self.evidence, simulated) if self.evidence else _MARKS.get(self.state, "x")
        return mark + "*" * self.narrowed


class Row(BaseModel, frozen=True):
    """One operator on one backend. `path` is the kernel that most of its targets use."""

    contract: str
    backend: str
    path: Path
    targets: dict[str, Cell]


Matrix = dict[str, dict[str, Cell]]


def column(target: Target, operators: Iterable[str] | None = None) -> dict[str, Cell]:
    kernels, record = library.serving(target), evidence.read(target)
    return {name: _cell(name, kernels.get(name), record.get(name)) for name in operators or names()}


def _cell(name: str, kernel: library.Entry | None, shown: evidence.Shown | None) -> Cell:
    if kernel is None:
        return Cell(state="absent", why=LEGEND["-"])
    if shown is None:
        return Cell(state="unverified", path=kernel.path, why=LEGEND["?"])
    if not shown.is_about(kernel.path, name):
        return Cell(state="changed", path=kernel.path, why=f"{LEGEND['~']}; before that, {shown.status}")
    if shown.status != "accepted":
        return Cell(state=shown.status, path=kernel.path, why=shown.why)
    return Cell(state="accepted", path=kernel.path, **shown.model_dump(include={"evidence", "compiled", "narrowed"}))


def matrix(targets: Iterable[Target] | None = None) -> Matrix:
    """By target, then by operator."""
    return {target.name: column(target) for target in targets or TARGETS.values()}


def rows(cells: Matrix) -> list[Row]:
    """A kernel is not listed for a backend where every verdict on it is a rejection."""
    grouped: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for target, operators in cells.items():
        for name, cell in operators.items():
            grouped[TARGETS[target].backend, name][target] = cell
    found = []
    for (backend, name), targets in grouped.items():
        paths, states = [c.path for c in targets.values() if c.path], {cell.state for cell in targets.values()}
        if paths and not ("rejected" in states and states <= {"rejected", "unverified", "absent"}):
            found.append(Row(contract=name, backend=backend, path=max(paths, key=paths.count), targets=targets))
    return found


def table(cells: Matrix) -> list[list[str]]:
    """A row of marks for each operator, and the counts of those accepted."""
    operators = sorted(names(), key=lambda name: load_contract(name).family)
    counts = [str(sum(cell.state == "accepted" for cell in each.values())) for each in cells.values()]
    return [*([name, *(each[name].mark for each in cells.values())] for name in operators), ["accepted", *counts]]


def refusals(cells: Matrix) -> list[str]:
    """Each reason once, with the operators and the target that it holds for."""
    operators: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for target, each in cells.items():
        for name, cell in each.items():
            if cell.mark == "x":
                operators[target, cell.why].append(name)
    return [f"{', '.join(refused)} on {target}: {why}" for (target, why), refused in operators.items()]


def _markdown(header: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def document() -> str:
    cells = matrix(target for target in TARGETS.values() if not target.plug_in)
    parts = [
        "# The library on each target",
        "Generated by `make docs` from the record of verdicts, which `tilewright kernels sweep` writes. "
        "`tilewright kernels list` prints the same for the files as they are now. See [backends](backends.md).",
        _markdown(["Mark", "Meaning"], ([f"`{mark}`", meaning] for mark, meaning in LEGEND.items())),
        _markdown(["Operator", *(name.replace(":", " ") for name in cells)], table(cells)),
    ]
    if reasons := refusals(cells):
        parts += ["## Why not", "\n".join(f"- {each}" for each in reasons)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    write_atomically(Path(sys.argv[1]) / "matrix.md", document())
