"""What a bundle says about itself, and what it sends back."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel

from tilewright.verifier.device.messages import Reply, Task
from tilewright.verifier.findings import CODES
from tilewright.verifier.subject import Subject

MANIFEST, RESULTS, RUNTIME = "bundle.json", "results.json", "runtime"


class Packed(BaseModel, frozen=True):
    """One kernel in a bundle. A task names each library by the digest of the program that it is compiled from."""

    name: str
    subject: Subject
    kernel_hash: str
    contract_hash: str
    # A catalogue name, or an address from the bundle's folder.
    contract: str
    device: str
    arch: str
    loader: str
    tasks: list[Task]
    # As in a verdict. The results say nothing outside it.
    narrowed: dict[str, Any] = {}
    # For Ascend's msprof: the names of the device functions.
    profiled: tuple[str, ...] = ()


class Manifest(BaseModel, frozen=True):
    format: Literal[1] = 1
    tilelang: str
    # The working folder. Paths below it are also looked for below the one where the results are imported.
    made_in: str
    kernels: list[Packed]
    # The digest of every other file, by its path.
    files: dict[str, str]


class Ran(BaseModel, frozen=True):
    reply: Reply
    # By program.
    compile_errors: dict[str, str] = {}
    # By task: the text of each table that msprof wrote, by its path.
    msprof: dict[int, dict[str, str]] = {}

    @property
    def unjudged(self) -> str | None:
        """Why it says nothing about the kernel, if so: as with no device, too little memory, or a failing reference."""
        failures = (each for outcome in self.reply.outcomes for each in outcome.failures.values())
        gaps = (each.message for each in failures if CODES[each.code][0] != "error")
        return self.reply.unavailable or next(gaps, None)

    @property
    def failed(self) -> bool:
        return not self.unjudged and bool(self.compile_errors or any(each.failures for each in self.reply.outcomes))


class Results(BaseModel, frozen=True):
    format: Literal[1] = 1
    bundle: Manifest
    torch: str
    date: str
    runs: dict[str, Ran]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _checksum(fields: dict[str, Any]) -> str:
    return digest(json.dumps({key: fields[key] for key in fields if key != "checksum"}, sort_keys=True).encode())


def sealed(record: BaseModel) -> str:
    """As JSON, with a checksum that shows damage and edits. It is no signature: anyone can work it out."""
    fields = json.loads(json.dumps(record.model_dump(mode="json")))
    return json.dumps(fields | {"checksum": _checksum(fields)}, indent=1) + "\n"


def is_intact(fields: Any) -> bool:
    return isinstance(fields, dict) and fields.get("checksum") == _checksum(fields)
