"""What the importers share: a folder of contracts, each beside a reference file that remembers where it came from."""

import ast
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pprint import pformat
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts.derived.api import new_contract
from tilewright.contracts.derived.file import is_untouched
from tilewright.contracts.errors import UsageError, check_format, check_stored_format
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract
from tilewright.verifier.compiler_text import shortened

REPORT = "import.json"
_REFERENCES, _ORIGIN = "references", "IMPORTED_FROM"


class Imported(BaseModel, frozen=True):
    problem: str
    # One of these two is set.
    contract: Path | None = None
    reason: str | None = None
    notes: list[str] = []


class Report(BaseModel, frozen=True):
    format: Literal[1] = 1
    problems: list[Imported]


@dataclass(frozen=True)
class Draft:
    """A problem in the terms of `contracts new`."""

    source: str
    function: str
    inputs: Sequence[str]
    options: dict[str, Any]
    # What the exporter will need.
    origin: dict[str, Any]
    notes: list[str] = field(default_factory=list)


def identifier(text: str) -> str:
    name = re.sub(r"\W+|_+", "_", text, flags=re.ASCII).strip("_")
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"n_{name}"


def import_all(
    drafts: Iterable[tuple[str, str, Callable[[], Draft]]], out: Path, say: Callable[[str], None] | None
) -> Report:
    """Takes each problem's title, its contract's name, and how to read it. Unchanged problems are not derived again."""
    done = {each.problem: each for each in _earlier(out)}
    found: list[Imported] = []
    for problem, name, read in drafts:
        (say or str)(problem)
        try:
            if any(each.contract == out / f"{name}.py" for each in found):
                raise UsageError(f"Another problem is already called {name}. Rename one of them.")
            result = _import_one(problem, name, read(), out, done.get(problem))
        except UsageError as error:
            result = Imported(problem=problem, reason=shortened(str(error), 600))
        found.append(result)
        done[problem] = result
        write_atomically(out / REPORT, Report(problems=list(done.values())).model_dump_json(indent=1))
    return Report(problems=found)


def _earlier(out: Path) -> list[Imported]:
    try:
        return Report.model_validate_json((out / REPORT).read_bytes()).problems
    except FileNotFoundError:
        return []
    except ValidationError as error:
        check_stored_format(out / REPORT, error)
        return []


def _import_one(problem: str, name: str, draft: Draft, out: Path, earlier: Imported | None) -> Imported:
    contract, reference = out / f"{name}.py", out / _REFERENCES / f"{name}.py"
    origin = {"format": 1, "problem": problem, "declared": [list(draft.inputs), draft.options]} | draft.origin
    text = f"{draft.source.rstrip()}\n\n\n{_ORIGIN} = {pformat(origin, width=110, sort_dicts=False)}\n"
    unchanged = reference.is_file() and reference.read_text("utf-8") == text
    if unchanged and earlier and earlier.contract and contract.is_file():
        return earlier.model_copy(update={"contract": contract})
    if contract.exists() and not is_untouched(contract):
        raise UsageError(f"{contract} was edited, and the problem has changed. Move it away to import this again.")
    contract.unlink(missing_ok=True)
    write_atomically(reference, text)
    made = new_contract(f"{reference}:{draft.function}", draft.inputs, contract, name=name, **draft.options)
    if failed := next((each for each in made.checks if not each.passed), None):
        contract.unlink()
        raise UsageError(f"Its contract fails its own test `{failed.name}`. {failed.detail}")
    return Imported(problem=problem, contract=contract, notes=[*draft.notes, *made.notes])


def origin_of(contract: Contract, kind: str) -> tuple[dict[str, Any], str]:
    """What the importer noted, and the reference's source."""
    for path in contract.files[1:]:
        source = path.read_text("utf-8-sig")
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == _ORIGIN:
                origin = ast.literal_eval(statement.value)
                check_format(path, origin.get("format"))
                if origin.get("kind") == kind:
                    return origin, source
    raise UsageError(f"{contract.name} was not made by `tilewright {kind} import`. Give a contract that was.")
