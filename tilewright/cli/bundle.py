"""`bundle`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilewright.cli import options, project
from tilewright.cli.judging import show_verdict
from tilewright.cli.output import complain, progress, show, show_json, show_rows
from tilewright.contracts.errors import UsageError

if TYPE_CHECKING:
    from tilewright.verifier.subject import Subject


def bundle(
    kernels: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KERNEL]...",
            help="Kernel files, FILE.py:function, or names: of this project's operators, or else of the library's. "
            "By default, all of this project's.",
        ),
    ] = None,
    contract: Annotated[
        str | None, typer.Option(help="The files' contract. By default, the one that each is named after.")
    ] = None,
    target: options.TargetName = None,
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("bundle"),
    shape: options.Shapes = None,
    domain: options.Domains = None,
    bind: options.Binds = None,
    results: Annotated[
        Path | None, typer.Option("--import", help="Take the results.json that came back, and verify with it.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Check and time kernels on another machine. This writes the folder to take there, or imports its results."""
    if results:
        if kernels or contract or target or shape or domain or bind:
            raise UsageError("The results say what they are about. Give --import alone.")
        raise typer.Exit(_import(results, as_json))
    from tilewright.verifier import sandbox

    sandbox.start()
    from tilewright.cli.printed import Bundled, Packed
    from tilewright.verifier.bundle.making import make_bundle

    stated = {name: options.merged(value, f"--{name}") for name, value in (("domain", domain), ("bind", bind)) if value}
    subjects = [_with(each, stated, shape) for each in _subjects(kernels or [], contract, target)]
    with progress("bundle") as say:
        packed = make_bundle(subjects, out, say).kernels
    rows = [
        Packed(name=each.name, kernel=each.subject.kernel, target=each.subject.target, cases=len(each.tasks))
        for each in packed
    ]
    folder = out.expanduser().resolve()
    if as_json:
        show_json(Bundled(bundle=folder, kernels=rows))
        return
    show_rows(rows, as_json)
    show(f"\nCopy {folder} to the machine with the device, and there run: python run.py")
    show("Then bring results.json back, and run: tilewright bundle --import results.json")


def _subjects(kernels: list[str], contract: str | None, target: str | None) -> "list[Subject]":
    from tilewright.contracts.catalogue import load_contract, names
    from tilewright.evals.project.file import nearest_project
    from tilewright.kernels import library
    from tilewright.verifier.entry import split_address
    from tilewright.verifier.subject import Subject

    chip, own = options.target_from(target), None if contract else nearest_project()
    if not kernels:
        cells = project.this_project("Name the kernels to bundle").cells(targets=[chip])
        if not (ported := [each.subject for each in cells if each.subject]):
            raise UsageError(f"No operator has a kernel for {chip.name}. `tilewright forge --all` ports them.")
        return ported

    def subject(text: str) -> Subject:
        if own and own.named(text):
            return project.operator_named(text, chip.name)
        if ".py" not in text and not Path(text).exists():
            return Subject(kernel=str(library.find(load_contract(text), chip)), contract=text, target=chip.name)
        file, function = split_address(text)
        if not contract and (function or file.stem) not in names():
            raise UsageError(f"{text} is not named after a contract of the catalogue. Give --contract.")
        return Subject(kernel=text, contract=contract or function or file.stem, target=chip.name)

    return list(map(subject, dict.fromkeys(kernels)))


def _with(subject: "Subject", stated: dict[str, Any], shapes: list[str] | None) -> "Subject":
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.domain import parse_workloads

    workloads = parse_workloads(shapes, load_contract(subject.contract))
    return subject.model_copy(update=stated | ({"workloads": tuple(workloads)} if workloads else {}))


def _import(results: Path, as_json: bool) -> int:
    """Exits with 1 if a kernel is rejected, or else with 2 if results were refused, and otherwise as `verify` does."""
    from tilewright.cli.printed import BundleImport, Returned
    from tilewright.verifier.bundle.importing import import_results
    from tilewright.verifier.verdict import EXIT_CODES

    taken, codes, shown = import_results(results), set[int](), []
    for each in taken:
        verdict = None
        if each.refused:
            complain(f"The results for {each.name} are refused. {each.refused}")
        else:
            with progress(f"verify {each.name}") as say:
                verdict = each.subject.verify(device=False, progress=say)
        codes.add(EXIT_CODES[verdict.status] if verdict else 2)
        shown.append(Returned(name=each.name, refused=each.refused, verdict=verdict))
        if verdict and not as_json:
            show_verdict(verdict)
            show("")
    if as_json:
        show_json(BundleImport(kernels=shown))
    return min(codes - {0}, default=0)
