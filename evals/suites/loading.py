"""Reads SUITE: the name of one of ours, a YAML file, a folder of `<contract>.py` kernels, or a project file."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.documents import read_yaml
from tilewright.contracts.domain import parse_workloads
from tilewright.contracts.errors import UsageError, keys_of, unknown
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target, load_target
from tilewright.evals.project.file import Cell, Project
from tilewright.evals.retrieval import load_questions
from tilewright.evals.suites.cases import Case, Kernel, Question, Task, Unported
from tilewright.kernels import library
from tilewright.verifier.devices import default_target
from tilewright.verifier.entry import split_address
from tilewright.verifier.findings import CODES
from tilewright.verifier.verdict import Evidence

_CORPUS = Path(__file__).parents[1] / "corpus"
_OPTIONS = {"bind", "domain", "views", "empty"}
_EXPECTED = re.compile(r"# expect: contract=(\w+) target=(\S+) code=(\S+)")
# Before a name, it asks for the built-in suite whatever the working folder holds.
OURS = "builtin:"
_log = logging.getLogger(__name__)


class _Entry(BaseModel, extra="forbid"):
    contract: str
    name: str | None = None
    target: str | None = None
    shapes: list[str] = []
    require: Evidence | None = None


class _KernelEntry(_Entry):
    file: str
    expect: str | None = None
    bind: dict[str, Any] | str | None = None
    domain: dict[str, Any] | str | None = None
    views: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()


class _TaskEntry(_Entry):
    start: str | None = Field(None, alias="from")
    allow_narrowing: dict[str, Any] | None = None


class _QuestionEntry(BaseModel, extra="forbid"):
    text: str
    answers: tuple[str, ...] = Field(min_length=1)


class _File(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    kernels: list[_KernelEntry] = []
    tasks: list[_TaskEntry] = []
    questions: list[_QuestionEntry] = []


_ADVICE = (
    f"A suite has lists of `kernels` ({keys_of(_KernelEntry)}), `tasks` ({keys_of(_TaskEntry)}) "
    f"and `questions` ({keys_of(_QuestionEntry)})."
)


def load_suite(suite: str | Path, targets: Sequence[str | Target] = ()) -> list[Case]:
    """`targets` serve the cases that name none. By default that is this machine's GPU, or cuda:sm_90a."""
    chips = list(dict.fromkeys(map(load_target, targets or [default_target()])))
    path = Path(suite).expanduser().resolve()
    name = suite.removeprefix(OURS) if isinstance(suite, str) else None
    # The user's own comes first, so that no suite which a later release adds can take its place.
    if name in BUILT_IN and not (path.is_file() or any(_folder(path, chips))):
        if path.exists():
            _log.info("The folder %s holds no kernel named <contract>.py, so this is the built-in suite.", suite)
        cases = list(BUILT_IN[name](chips))
    elif path.suffix == ".toml" and path.is_file():
        cases = list(map(case_of, Project(path).cells(targets=targets)))
    elif path.exists():
        cases = list(_folder(path, chips) if path.is_dir() else _file(path, chips))
    else:
        raise UsageError(
            f"There is no suite {str(suite)!r}. Give a folder, a YAML file, or one of {', '.join(BUILT_IN)}."
        )
    if not cases:
        raise UsageError(f"The suite {suite} holds no case. A folder needs kernels that are named <contract>.py.")
    if twice := [name for (name, _), count in Counter(case.key for case in cases).items() if count > 1]:
        raise UsageError(f"The suite {suite} has two cases called {twice[0]}. Give each a `name` of its own.")
    return cases


def case_of(cell: Cell) -> Kernel | Unported:
    if (subject := cell.subject) is None:
        return Unported(cell.name, cell.contract, cell.target)
    (path, function), workloads = split_address(subject.kernel), subject.workloads and list(subject.workloads)
    options = subject.model_dump(include=_OPTIONS, exclude_defaults=True)
    return Kernel(
        cell.name, cell.contract, cell.target, workloads or None, path=path, function=function, options=options
    )


def _library(targets: list[Target]) -> Iterator[Case]:
    for target in targets:
        for name, entry in sorted(library.serving(target).items()):
            yield Kernel(name, load_contract(name), target, path=entry.path)


def _verifier(targets: list[Target]) -> Iterator[Case]:
    """Each of its kernels was written for one target, and is judged there."""
    for wrong in sorted(_CORPUS.glob("faults/*/wrong.py")):
        expected = _EXPECTED.search(wrong.read_text("utf-8"))
        assert expected, wrong
        subject = load_contract(expected[1]), load_target(expected[2])
        yield Kernel(f"{wrong.parent.name}/wrong", *subject, path=wrong, expect=expected[3], pinned=True)
        yield Kernel(f"{wrong.parent.name}/fixed", *subject, path=wrong.with_name("fixed.py"), pinned=True)
    for path in sorted(_CORPUS.glob("right/*/*.py")):
        subject = load_contract(path.parent.name), load_target("H100")
        yield Kernel(f"{path.parent.name}/{path.stem}", *subject, path=path, pinned=True)


def _retrieval(targets: list[Target]) -> Iterator[Case]:
    return (Question(f"thread {each.thread}", each.text, each.answers) for each in load_questions() if each.answers)


BUILT_IN: dict[str, Callable[[list[Target]], Iterator[Case]]] = {
    "library": _library,
    "verifier": _verifier,
    "retrieval": _retrieval,
    "agent": lambda targets: _file(Path(__file__).with_name("agent.yaml"), targets),
}


def _folder(folder: Path, targets: list[Target]) -> Iterator[Case]:
    for path in sorted(folder.glob("[!_.]*.py")):
        own = folder / "contracts" / path.name
        if own.is_file() or path.stem in names():
            contract = load_contract(own if own.is_file() else path.stem)
            yield from (Kernel(path.stem, contract, target, path=path) for target in targets)
        elif re.search(rb"^(\xef\xbb\xbf)?def build\(", path.read_bytes(), re.MULTILINE):
            raise UsageError(
                f"{path} is a kernel, and there is no contract {path.stem!r}. Name it after its contract, "
                f"put that in {own}, or start its name with _ to leave it out."
            )


def _file(path: Path, targets: list[Target]) -> Iterator[Case]:
    suite = read_yaml(_File, path, "suite", _ADVICE)

    def existing(name: str) -> Path:
        if not (file := (path.parent / name).resolve()).is_file():
            raise UsageError(f"{path} names {name}, and there is no {file}. Paths start at the suite's folder.")
        return file

    def subjects(entry: _Entry) -> Iterator[tuple[Contract, Target, Any, Evidence | None]]:
        contract = load_contract(str(path.parent / entry.contract) if ".py" in entry.contract else entry.contract)
        for target in [load_target(entry.target)] if entry.target else targets:
            yield contract, target, parse_workloads(entry.shapes, contract), entry.require

    for kernel in suite.kernels:
        if kernel.expect not in (None, *CODES):
            raise unknown("finding code", str(kernel.expect), CODES)
        file, function = split_address(kernel.file)
        how: dict[str, Any] = {
            "function": function,
            "pinned": bool(kernel.target),
            "options": kernel.model_dump(include=_OPTIONS, exclude_defaults=True),
        }
        for subject in subjects(kernel):
            yield Kernel(kernel.name or kernel.file, *subject, path=existing(str(file)), expect=kernel.expect, **how)
    for task in suite.tasks:
        how = {"allow_narrowing": task.allow_narrowing, "pinned": bool(task.target)}
        if task.start:
            file, function = split_address(task.start)
            how["start"] = Path(f"{existing(str(file))}:{function}") if function else existing(task.start)
        for subject in subjects(task):
            yield Task(task.name or subject[0].name, *subject, **how)
    yield from (Question(each.text, each.text, each.answers) for each in suite.questions)
