"""The mutation study: `python -m tilewright.evals.mutation --out results.jsonl`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.evals.mutation.mutants import choose, mutants_of, right_kernels
from tilewright.evals.mutation.results import Phase, Results, Row
from tilewright.evals.mutation.score import as_text, score
from tilewright.evals.mutation.study import Study, run
from tilewright.verifier import sandbox
from tilewright.verifier.backends import backend_for


class Phases(StrEnum):
    all = "all"
    simulate = "simulate"
    device = "device"
    score = "score"


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def main(
    out: Annotated[Path, typer.Option(help="Results are appended here, and what it holds is not done again.")],
    mutants: Annotated[int, typer.Option(min=0, help="How many to choose. A few will not trace.")] = 330,
    workers: Annotated[int | None, typer.Option(min=1, help="By default, one for each core.")] = None,
    phase: Annotated[Phases, typer.Option(help="`all` leaves out the device if there is none.")] = Phases.all,
    seconds: Annotated[float | None, typer.Option(min=1, help="Stop after this long, and score what is done.")] = None,
    refused: Annotated[int, typer.Option(min=0, help="How many of the refused mutants go to the GPU.")] = 80,
    only: Annotated[list[str] | None, typer.Option(help="Work only on ids that contain this.")] = None,
    redo: Annotated[bool, typer.Option(help="Judge again what is done, as after a change to the verifier.")] = False,
    seed: int = 0,
    target: str = DEFAULT_TARGET,
    json: Annotated[bool, typer.Option(help="Print the score as JSON.")] = False,
) -> None:
    """Mutates right kernels, and scores the verifier beside the GPU and beside the usual rule."""
    chip = load_target(target)
    results, right = Results(out, chip.name), right_kernels()
    every = [mutant for kernel in right for mutant in mutants_of(kernel)]
    phases: set[Phase] = {name for name in ("simulate", "device") if phase in (name, Phases.all)}
    if "device" in phases and (missing := backend_for(chip).missing_device()):
        if phase == Phases.device:
            raise UsageError(f"The device phase cannot run: {missing}. Take {out} to a machine with {chip.name}.")
        print(f"The GPU's verdicts and the usual rule are not measured here: {missing}.", file=sys.stderr)
        phases.remove("device")
    if phases:
        right_ones, offered = (
            [each for each in group if not only or any(part in each.id for part in only)] for group in (right, every)
        )
        chosen = choose(offered, mutants, seed)
        if not right_ones + chosen:
            raise UsageError(f"No id contains {' or '.join(only or [])}. Try a contract's name, such as gemm.")
        study = Study(right_ones, chosen, phases, refused)
        if redo:
            for subject, each in list(study.jobs(results)):
                results.rows.pop((subject.id, each), None)
        if left := run(study, results, workers or sandbox.workers(), seconds, _tell):
            print(f"Out of time with at least {left} jobs left. Run again to go on.", file=sys.stderr)
    # Rows of a kernel that has been edited since no longer count.
    current = {each.id for each in (*right, *every)}
    report = score([row for row in Results(out, chip.name).rows.values() if row.id in current])
    print(report.model_dump_json(indent=2, exclude_none=True) if json else as_text(report))


def _tell(row: Row) -> None:
    print(f"{row.phase} {row.id} {row.status} {row.code or row.same or ''} {row.seconds:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    try:
        app()
    except UsageError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
