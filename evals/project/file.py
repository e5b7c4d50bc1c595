"""Reads and edits `[tool.tilewright]`. The rest of the file, and every comment, stays as it is."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.documents import MIB, read_text
from tilewright.contracts.domain import parse_workloads
from tilewright.contracts.errors import UsageError, check_stored_format, explained, keys_of, unknown
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import DEFAULT_TARGET, Target, load_target
from tilewright.verifier.entry import split_address
from tilewright.verifier.subject import Subject

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

FILE = "pyproject.toml"


class Operator(BaseModel, frozen=True, extra="forbid"):
    """Paths start at the file's folder."""

    entry: str
    contract: str
    # What `contracts new --like` declares.
    inputs: tuple[str, ...] = ()
    bind: dict[str, Any] | str | None = None
    domain: dict[str, Any] | str | None = None
    views: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    # By target: the kernel file that takes the entry point's place there.
    ports: dict[str, str] = {}


class _Table(BaseModel, frozen=True, extra="forbid"):
    format: Literal[1] = 1
    targets: tuple[str, ...] = (DEFAULT_TARGET,)
    ports: str = "ports"
    operators: dict[str, Operator] = {}


@dataclass(frozen=True)
class Cell:
    """One operator on one target."""

    name: str
    operator: Operator
    contract: Contract
    target: Target
    entry: str
    # The target that the entry point was written for.
    home: Target
    # None until it is ported.
    subject: Subject | None


class Project:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent
        try:
            table = _Table.model_validate(read_document(path).unwrap().get("tool", {}).get("tilewright", {}))
        except ValidationError as error:
            check_stored_format(path, error)
            keys = f"The table's keys are {keys_of(_Table)}. An operator's are {keys_of(Operator)}."
            raise UsageError(f"In {path}, tool.tilewright.{explained(error, 1)}. {keys}") from None
        self.targets, self.ports, self.operators = table.targets, table.ports, table.operators

    def address(self, written: str) -> str:
        return os.path.normpath(self.folder / Path(written).expanduser()) if ".py" in written else written

    def named(self, text: str) -> str | None:
        """The operator of that name, or with that entry point."""
        given = Path(text).expanduser().resolve()
        entries = (name for name, each in self.operators.items() if Path(self.address(each.entry)).resolve() == given)
        return text if text in self.operators else next(entries, None)

    def cells(self, names: Sequence[str] = (), targets: Sequence[str | Target] = ()) -> list[Cell]:
        """All of them, unless `names` or `targets` choose."""
        if not self.operators:
            raise UsageError(f"{self.path} lists no operator. `tilewright init` drafts them from the code.")
        if stranger := next((name for name in names if name not in self.operators), None):
            raise unknown(f"operator in {self.path} called", stranger, self.operators)
        wanted = {load_target(each).name for each in targets}
        found = [cell for name in names or self.operators for cell in self._cells(name, wanted)]
        if missing := wanted - {cell.target.name for cell in found}:
            raise UsageError(f"No operator in {self.path} has the target {min(missing)}. Add it to `targets` there.")
        return found

    def _cells(self, name: str, wanted: set[str]) -> Iterator[Cell]:
        from tilewright.agent.start import read_start

        operator = self.operators[name]
        try:
            entry, contract = self.address(operator.entry), self._contract(operator)
            targets = list(dict.fromkeys(map(load_target, operator.targets or self.targets)))
            ports = {load_target(target): self.address(file) for target, file in operator.ports.items()}
            dialect = read_start(*split_address(entry), None).written_for
            workloads = parse_workloads(operator.shapes, contract)
        except UsageError as error:
            raise UsageError(f"{self.path}, operator {name}: {error}") from error
        home = next((each for each in targets if each.dialect == dialect.dialect), dialect)
        for target in (each for each in targets if each.name in wanted or not wanted):
            about: dict[str, Any] = {"contract": contract.address, "target": target.name, "domain": operator.domain}
            if target in ports:
                about["kernel"] = ports[target]
                about |= operator.model_dump(include={"views", "empty"}) if split_address(ports[target])[1] else {}
            elif target.dialect == dialect.dialect:
                about |= {"kernel": entry} | operator.model_dump(include={"bind", "views", "empty"})
            subject = Subject.model_validate(about | {"workloads": workloads}) if "kernel" in about else None
            yield Cell(name, operator, contract, target, entry, home, subject)

    def _contract(self, operator: Operator) -> Contract:
        address = self.address(operator.contract)
        if address.endswith(".py") and not Path(address).exists():
            raise UsageError(
                f"its contract {operator.contract} is not there yet. "
                f"Make it with `tilewright contracts new --like {operator.entry}`, or name another."
            )
        return load_contract(address)

    def port_folder(self, cell: Cell) -> Path:
        folder = self.folder / self.ports / re.sub(r"\W", "_", cell.target.name)
        # A forged file is named after its contract, which several operators may share.
        return folder if cell.name == cell.contract.name else folder / re.sub(r"\W", "_", cell.name)

    def add_port(self, cell: Cell, kernel: Path) -> None:
        import tomlkit

        document = read_document(self.path)
        tool: Any = document["tool"]
        operator = tool["tilewright"]["operators"][cell.name]
        if "ports" not in operator:
            operator["ports"] = tomlkit.inline_table()
        spelt = next((each for each in operator["ports"] if load_target(each) == cell.target), cell.target.name)
        operator["ports"][spelt] = Path(os.path.relpath(kernel, self.folder)).as_posix()
        write_atomically(self.path, tomlkit.dumps(document))


def read_document(path: Path) -> "TOMLDocument":
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        document = tomlkit.parse(read_text(path, "project file", "`tilewright init` drafts one.", MIB))
    except (TOMLKitError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML: {error}. Mend that first.") from None
    if not isinstance(document.get("tool", {}), dict):
        raise UsageError(f"In {path}, `tool` is not a table. Mend that first.")
    return document


def nearest_project() -> Project | None:
    """From the working folder upwards."""
    for path in (folder / FILE for folder in (Path.cwd(), *Path.cwd().parents)):
        if (
            path.is_file()
            and b"tilewright" in path.read_bytes()
            and "tilewright" in read_document(path).get("tool", {})
        ):
            return Project(path)
    return None


def this_project(otherwise: str) -> Project:
    """`otherwise` says what the command takes in its place."""
    if (project := nearest_project()) is None:
        raise UsageError(f"{otherwise}, or run `tilewright init`: no {FILE} here or above has [tool.tilewright].")
    return project
