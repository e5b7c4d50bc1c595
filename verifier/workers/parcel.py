"""A call, packed for another process. For another machine it takes its files along."""

import io
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.imports import readable_sources
from tilewright.contracts.model import Contract
from tilewright.verifier import store
from tilewright.verifier.workers.base import GaveUp


@dataclass(frozen=True)
class Parcel:
    work: bytes
    # By absolute path. None where the worker sees the same files.
    files: dict[str, bytes] | None

    def perform(self) -> bytes:
        """On the worker. The files stand under a temporary root, which is taken out of the answer again."""
        with nullcontext("") if self.files is None else tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            root = folder and os.path.realpath(folder)
            for name, content in (self.files or {}).items():
                (file := Path(root + name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
            try:
                answer = _load(self.work, lambda label: _arrived(root, *label))()
            except UsageError as error:
                answer = (GaveUp if isinstance(error, GaveUp) else UsageError)(str(error))
            return _dump(answer, lambda value: _without(root, value))


def pack(work: Callable[[], Any], with_files: bool, named: Iterable[Path] = ()) -> Parcel:
    """Finds the files from the paths and contracts in `work`. Those in `named` may stand there as text too."""
    files, beginnings = set[Path](), tuple(map(str, named))

    def label(value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, Contract):
            if value.memory_token:
                raise UsageError(
                    f"A worker cannot load {value.name}, which exists only in memory. Define it in a file."
                )
            if value.origin != "catalogue":
                files.update(readable_sources(value.file), value.files)
            return "contract", os.fsencode(value.address), value.hash
        if isinstance(value, Path) and with_files:
            files.update(filter(Path.is_file, value.rglob("*")) if value.is_dir() else readable_sources(value))
            return "path", os.fsencode(value.absolute())
        if isinstance(value, str) and value.startswith(beginnings):
            return "text", os.fsencode(value)
        return None

    packed = _dump(work, label)
    return Parcel(packed, {str(file): file.read_bytes() for file in files} if with_files else None)


def with_imported_results(work: Callable[[], Any]) -> Callable[[], Any]:
    """A verdict reads these from the store. So they go along, and the worker's own store plays no part."""
    return partial(_in_store, store.imported(), work)


def _in_store(imported: Path, work: Callable[[], Any]) -> Any:
    with store.moved_to(imported.parent):
        return work()


def unpack(answer: bytes) -> Any:
    value = _load(answer, lambda label: label)
    if isinstance(value, UsageError):
        raise value
    return value


def _arrived(root: str, kind: str, spelt: bytes, expected: str | None = None) -> Any:
    name = os.fsdecode(spelt)
    moved = root + name if name.startswith("/") else name
    if kind != "contract":
        return Path(moved) if kind == "path" else moved
    if (contract := load_contract(moved)).hash != expected:
        raise UsageError(f"A worker reads {name} as another contract. If it was edited meanwhile, run this again.")
    return contract


def _without(root: str, value: Any) -> Any:
    if root and isinstance(value, str | Path) and root in str(value):
        return type(value)(str(value).replace(root, ""))
    return None


def _dump(value: Any, label: Callable[[Any], Any]) -> bytes:
    """Whatever `label` has an answer for is stored as that answer."""

    class Packer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            return label(value)

    Packer(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def _load(packed: bytes, restore: Callable[[Any], Any]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, label: Any) -> Any:
            return restore(label)

    return Unpacker(io.BytesIO(packed)).load()
