"""Reads the results that come back, and keeps those that are about the sources as they are now."""

import json
from dataclasses import dataclass
from pathlib import Path

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.documents import MIB, read_json, read_text
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target
from tilewright.verifier.backends import backend_for
from tilewright.verifier.bundle import evidence
from tilewright.verifier.bundle.model import RESULTS, Packed, Results, is_intact
from tilewright.verifier.entry import split_address
from tilewright.verifier.findings import CODES
from tilewright.verifier.subject import Subject
from tilewright.verifier.verdict import Imported
from tilewright.verifier.versions import tilelang_version

_KIND, _ADVICE = "file of results", f"Give the {RESULTS} that the bundle's run.py wrote."
_AGAIN = "Make a new bundle, and run that."


@dataclass(frozen=True)
class Taken:
    name: str
    subject: Subject
    # Why its results were not kept, if they were not.
    refused: str | None


def import_results(path: str | Path) -> list[Taken]:
    """`path` is the file, or the folder that holds it. From then on, verdicts on the same sources count them."""
    results = _read(Path(path).expanduser().absolute())
    taken = []
    for kernel in results.bundle.kernels:
        subject = _as_found_here(kernel.subject, results.bundle.made_in)
        try:
            _keep(results, kernel, subject)
            taken.append(Taken(kernel.name, subject, None))
        except UsageError as reason:
            taken.append(Taken(kernel.name, subject, str(reason)))
    return taken


def _read(path: Path) -> Results:
    path = path / RESULTS if path.is_dir() else path
    results = read_json(Results, path, _KIND, _ADVICE)
    failures = (each for ran in results.runs.values() for one in ran.reply.outcomes for each in one.failures.values())
    if not is_intact(json.loads(read_text(path, _KIND, _ADVICE, 256 * MIB))) or any(
        each.code not in CODES for each in failures
    ):
        raise UsageError(f"{path} is not as run.py wrote it: it was edited or damaged. Copy it again, or run again.")
    if (theirs := results.bundle.tilelang) != tilelang_version():
        raise UsageError(f"The bundle was made with TileLang {theirs}, and this is {tilelang_version()}. {_AGAIN}")
    return results


def _as_found_here(subject: Subject, made_in: str) -> Subject:
    """Another checkout of the same repository will do."""

    def found(address: str) -> str:
        if Path(address).is_relative_to(made_in):
            here = Path.cwd() / Path(address).relative_to(made_in)
            if split_address(here)[0].is_file():
                return str(here)
        return address

    return subject.model_copy(update={"kernel": found(subject.kernel), "contract": found(subject.contract)})


def _keep(results: Results, kernel: Packed, subject: Subject) -> None:
    if (ran := results.runs.get(kernel.name)) is None:
        raise UsageError("The run was cut short before it came to this kernel. Run the bundle again.")
    if ran.unjudged:
        raise UsageError(f"It was not judged there: {ran.unjudged.rstrip('.')}.")
    trouble = backend_for(load_target(subject.target)).toolchain_trouble
    for error in filter(trouble.search, ran.compile_errors.values()):
        raise UsageError(f"It was not run, since that machine's compiler is at fault: {error}")
    if subject.file().hash != kernel.kernel_hash:
        raise UsageError(f"{subject.kernel}, or a file that it imports, has changed since it was bundled. {_AGAIN}")
    if load_contract(subject.contract).hash != kernel.contract_hash:
        raise UsageError(f"The contract {subject.contract} has changed since the kernel was bundled. {_AGAIN}")
    stamp = Imported(device=ran.reply.device or "another machine", torch=results.torch, date=results.date)
    evidence.keep(evidence.Kept(stamp=stamp, kernel=kernel, ran=ran), kernel.kernel_hash)
