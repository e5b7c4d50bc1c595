"""`forge --all`: gets a kernel for each operator and target that has no accepted one, and lists it in the project."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.agent.forge import forge, resume
from tilewright.agent.options import LIMITS, read_options
from tilewright.agent.record import find_run, runs_folder
from tilewright.agent.result import Forged
from tilewright.contracts.domain import parse_workloads
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.narrowing import parse_narrowing
from tilewright.evals.project.file import Cell, Project
from tilewright.evals.suites.cases import Kernel, Settings
from tilewright.evals.suites.loading import case_of
from tilewright.evals.suites.report import Result
from tilewright.evals.suites.running import run_case
from tilewright.kernels import library
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.entry import split_address


class _Begun(BaseModel):
    """The run that is still to deliver a cell's kernel."""

    format: Literal[1] = 1
    run: str


class Ported(BaseModel, frozen=True):
    results: list[Result]
    # By operator and target, for those that needed a kernel.
    runs: dict[str, dict[str, Forged]]


def forge_all(
    project: Project,
    names: Sequence[str] = (),
    targets: Sequence[str] = (),
    *,
    fresh: bool = False,
    progress: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Ported:
    """`options` are `forge`'s, for each run. Called again, it goes on where each run stopped, unless `fresh` is set."""
    options = {name: value for name, value in options.items() if value is not None}
    effort, results, runs = read_options(**options).effort, list[Result](), dict[str, dict[str, Forged]]()
    for cell in project.cells(names, targets):

        def say(step: str, cell: Cell = cell) -> None:
            progress(f"{cell.name} on {cell.target.name}: {step}")

        result = run_case(case_of(cell), Settings(effort, progress=say), None)[0]
        # The team's own code is never replaced on the target that it was written for.
        if (result.outcome == "failed" or _has_no_kernel(cell)) and cell.target != cell.home:
            forged = runs.setdefault(cell.name, {})[cell.target.name] = _forge(project, cell, fresh, say, options)
            if forged.kernel and forged.verdict:
                project.add_port(cell, forged.kernel)
                result = Kernel(cell.name, cell.contract, cell.target, path=forged.kernel).given(forged.verdict)
        results.append(result)
    return Ported(results=results, runs=runs)


def _has_no_kernel(cell: Cell) -> bool:
    return cell.subject is None or not split_address(cell.subject.kernel)[0].exists()


def _forge(project: Project, cell: Cell, fresh: bool, say: Callable[[str], None], options: dict[str, Any]) -> Forged:
    if str(options.get("model")).startswith("relay:"):
        options = options | {"model": options["model"] + "/" + re.sub(r"\W", "_", f"{cell.name}_{cell.target.name}")}
    changeable = {name: value for name, value in options.items() if name in {*LIMITS, "model", "base_url"}}
    own = {
        "start": cell.entry,
        "start_target": cell.home.name,
        "out": project.port_folder(cell),
        "allow_narrowing": _narrowing(cell),
        "workloads": parse_workloads(cell.operator.shapes, cell.contract),
    }
    if "model" not in options and cell.contract.address in library.serving(cell.target):
        own |= {"start": None, "start_target": None}
    fixed = sorted((name, value) for name, value in (options | own).items() if name not in changeable)
    facts = cell.target.name, cell.contract.hash, KernelFile(cell.entry).hash, fixed
    note = runs_folder() / ".projects" / f"{digest(repr(facts), 24)}.json"
    earlier = None
    with suppress(OSError, ValidationError, UsageError):
        earlier = None if fresh else find_run(_Begun.model_validate_json(note.read_bytes()).run)
    if earlier:
        forged = resume(earlier.id, progress=say, **changeable)
    else:
        forged = forge(cell.contract, cell.target, fresh=fresh, progress=say, **options | own)
    if forged.kernel:
        note.unlink(missing_ok=True)
    else:
        write_atomically(note, _Begun(run=forged.run).model_dump_json())
    return forged


def _narrowing(cell: Cell) -> dict[str, Any] | None:
    if not cell.operator.domain:
        return None
    return {name: each.model_dump() for name, each in parse_narrowing(cell.operator.domain, cell.contract).items()}
