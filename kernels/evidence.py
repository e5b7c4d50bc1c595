"""The record of verdicts on the library's kernels: a file for each target, which only a verdict writes to."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.documents import read_json
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels import library
from tilewright.verifier import store
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.source import kernel_hash, read_source
from tilewright.verifier.verdict import LEVELS, Evidence, Status, Verdict

FOLDER = Path(__file__).resolve().parent / "verdicts"


class Shown(BaseModel, frozen=True):
    """What one verdict showed, and about exactly which kernel and contract."""

    kernel_hash: str
    contract_hash: str
    tilelang: str
    status: Status
    evidence: Evidence
    compiled: bool
    simulated_as_compiled: bool
    narrowed: bool
    device: str | None = None
    # The finding that kept it from being accepted.
    why: str | None = None

    def is_about(self, kernel: Path, contract: str) -> bool:
        now = kernel_hash(kernel, read_source(kernel)), load_contract(contract).hash
        return (self.kernel_hash, self.contract_hash) == now

    def outranks(self, later: "Shown") -> bool:
        """A machine without the device or the toolchain shows less, and takes nothing back."""
        same = (self.kernel_hash, self.contract_hash) == (later.kernel_hash, later.contract_hash)
        ours, theirs = ((LEVELS.index(each.evidence), each.compiled) for each in (self, later))
        weaker = later.status == "inconclusive" or (later.status == "accepted" and ours > theirs)
        return same and self.status == "accepted" and weaker


class _File(BaseModel):
    format: Literal[1] = 1
    operators: dict[str, Shown] = {}


def _path(target: Target) -> Path:
    """A plug-in's verdicts are the user's own."""
    folder = store.home() / "verdicts" if target.plug_in else FOLDER
    return folder / f"{target.name.replace(':', '-')}.json"


def lock(target: Target, what: str = "") -> FileLock:
    """Among processes. It lies outside the record's folder, which is under version control."""
    name = digest(f"{_path(target)} {what}")
    return FileLock(Path(tempfile.gettempdir()) / f"tilewright-verdicts-{os.getuid()}" / name)


def read(target: Target) -> dict[str, Shown]:
    path, advice = _path(target), "Restore it, or delete it and run `tilewright kernels sweep`."
    return read_json(_File, path, "record of verdicts", advice).operators if path.exists() else {}


def note(verdict: Verdict) -> bool:
    """Keeps a verdict on the whole of a contract, if it is about the library's own kernel as it is now."""
    target, name = load_target(verdict.target), verdict.contract.name
    entry = library.serving(target).get(name)
    cause = next((each for each in verdict.findings if each.severity != "warning"), None)
    shown = Shown(
        kernel_hash=verdict.kernel_hash,
        contract_hash=verdict.contract.hash,
        tilelang=verdict.tilelang,
        status=verdict.status,
        evidence=verdict.evidence,
        compiled=verdict.stages["compile"] == "passed",
        simulated_as_compiled="compiled" in verdict.simulated_ir,
        narrowed=bool(verdict.narrowed),
        device=verdict.profile and verdict.profile.device,
        why=cause and f"{cause.code}: {_portable(cause.message)}",
    )
    if entry is None or verdict.schedule or not shown.is_about(entry.path, name):
        return False
    with lock(target):
        operators = read(target)
        if name in operators and operators[name].outranks(shown):
            return False
        operators = dict(sorted((operators | {name: shown}).items()))
        write_atomically(_path(target), _File(operators=operators).model_dump_json(indent=1, exclude_none=True) + "\n")
    return True


def _portable(message: str) -> str:
    """One line, without this machine's folders."""
    words = (word.rpartition("/")[2] if word.count("/") > 1 else word for word in message.split())
    return shortened(" ".join(words), 300)
