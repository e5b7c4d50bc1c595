"""Times kernels against their peers and the roofline. Only what the verifier has just accepted gets a figure."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pydantic import ValidationError

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError, check_stored_format
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels import library
from tilewright.kernels.bench_report import Bench, Benched, markdown
from tilewright.kernels.export import Row
from tilewright.kernels.shelf import Shelf
from tilewright.kernels.tune import device_for, stored_rows
from tilewright.verifier import store, workers
from tilewright.verifier.identity import Identity
from tilewright.verifier.pipeline import verify

Progress = Callable[[str], None]
JSON, TABLE, PLOT = "bench.json", "bench.md", "roofline.svg"


@dataclass(frozen=True)
class _Work:
    name: str
    contract: Contract
    path: Path
    target: Target
    workloads: Sequence[Workload] | None
    rows: list[Row]

    @cached_property
    def key(self) -> str:
        shapes = [each.model_dump() for each in self.workloads or ()]
        return digest(repr([*Identity.now(self.path, self.contract), self.rows, shapes]))

    def run(self, progress: Progress) -> Benched:
        def say(step: str) -> None:
            progress(f"{self.name}: {step}")

        contract, key = self.contract, self.key
        file = Shelf(self.path, contract, self.target).with_rows(self.rows)
        verdict = workers.call(verify, file, contract, self.target, workloads=self.workloads, progress=say)
        return Benched(
            contract=contract.name,
            kernel=str(self.path),
            key=key,
            status=verdict.status,
            evidence=verdict.evidence,
            findings=verdict.findings,
            tuned=self.rows,
            peer_kinds={peer.name: peer.kind for peer in contract.peers},
            profile=verdict.profile if verdict.status == "accepted" else None,
            seconds=verdict.seconds,
        )


def default_folder(target: Target) -> Path:
    return store.home() / "bench" / target.name.replace(":", "-")


def bench(
    contracts: Sequence[Contract | str],
    target: Target | str,
    *,
    kernel: Path | str | None = None,
    workloads: Sequence[Workload] | None = None,
    out: Path | str | None = None,
    budget_seconds: float | None = None,
    jobs: int = 1,
    progress: Progress | None = None,
) -> Bench:
    """The library's kernels for `contracts` (all of them when it is empty), or `kernel` for one contract.

    The folder `out` gets the results as they come, and those that it holds for unchanged kernels are kept. The default
    folder's are kept only if their run did not finish. No kernel is started after `budget_seconds`.
    """
    if (budget_seconds is not None and not budget_seconds > 0) or jobs < 1:
        raise UsageError("A budget and a number of jobs must be positive. Leave them out for the defaults.")
    deadline, target = time.monotonic() + (budget_seconds or math.inf), load_target(target)
    wanted, device = _wanted(contracts, target, kernel, workloads), device_for(target)
    folder = Path(out).expanduser().resolve() if out else default_folder(target)
    earlier = _earlier(folder, target, device, asked=out is not None)
    named = {work.name for work in wanted}
    done = {each.contract: each for each in earlier if each.contract in named or _library_unchanged(each, target)}
    todo = [work for work in wanted if not (work.name in done and _still_holds(done[work.name], work))]
    for work in todo:
        done.pop(work.name, None)

    def report() -> Bench:
        pending = [work.name for work in wanted if work.name not in done]
        found = Bench(target=target.name, device=device, kernels=[done[n] for n in sorted(done)], pending=pending)
        write_atomically(folder / JSON, found.model_dump_json(indent=1))
        return found

    # Where the device is the processor, one verdict's simulation would slow another's timing.
    jobs = 1 if target.backend == "cpu" else min(jobs, len(todo))
    if jobs > 1:
        # The longest files first, since their verdicts mostly take longest.
        todo.sort(key=lambda work: -work.path.stat().st_size)
    in_time = (work for place, work in enumerate(todo) if not place or time.monotonic() <= deadline)
    with workers.pool(jobs):
        for benched in workers.each(partial(_Work.run, progress=progress or (lambda _: None)), in_time):
            done[benched.contract] = benched
            report()
    _illustrate(finished := report(), folder)
    return finished


def _wanted(
    contracts: Sequence[Contract | str], target: Target, kernel: Path | str | None, shapes: Sequence[Workload] | None
) -> list[_Work]:
    if (kernel or shapes) and len(contracts) != 1:
        raise UsageError(
            f"A kernel file or a shape belongs to one contract, and {len(contracts)} were named. Name one."
        )
    wanted = {}
    for contract in map(load_contract, contracts or sorted(library.serving(target))):
        path = Path(kernel).expanduser().resolve() if kernel else library.find(contract, target, "--kernel")
        wanted[contract.name] = _Work(
            contract.name, contract, path, target, shapes, stored_rows(path, contract, target)
        )
    return list(wanted.values())


def _earlier(folder: Path, target: Target, device: str | None, asked: bool) -> list[Benched]:
    try:
        report = Bench.model_validate_json((folder / JSON).read_bytes())
    except FileNotFoundError:
        return []
    except ValidationError as error:
        check_stored_format(folder / JSON, error)
        report = None
    if report and (report.target, report.device) == (target.name, device):
        return report.kernels if asked or report.pending else []
    if not asked:
        return []
    holds = f"figures for {report.target} on {report.device or 'no device'}" if report else "something else"
    raise UsageError(f"{folder / JSON} holds {holds}, which this run would overwrite. Give another folder.")


def _still_holds(benched: Benched, work: _Work) -> bool:
    """What was not settled may have been for want of time or memory, and gets another try."""
    return benched.key == work.key and benched.status != "inconclusive"


def _library_unchanged(benched: Benched, target: Target) -> bool:
    """Of an earlier result that this run does not ask for. Only the library's own can be checked, and so be kept."""
    try:
        return _still_holds(benched, _wanted([benched.contract], target, None, None)[0])
    except UsageError:
        return False


def _illustrate(report: Bench, folder: Path) -> None:
    write_atomically(folder / TABLE, markdown(report))
    (folder / PLOT).unlink(missing_ok=True)
    if report.kind == "measured":
        from tilewright.kernels.roofline_plot import roofline_svg

        if plot := roofline_svg(report):
            write_atomically(folder / PLOT, plot)
