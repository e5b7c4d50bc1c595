"""`init`: adds the operators that the code holds, and the project file does not list yet."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.evals.project.code import Code, Found, sources_under
from tilewright.evals.project.file import FILE, Operator, Project, read_document
from tilewright.evals.project.signatures import Signature, signature_of
from tilewright.kernels.export import is_exported
from tilewright.verifier.entry import split_address


class Drafted(BaseModel, frozen=True):
    path: Path
    added: dict[str, Operator]
    kept: list[str]
    # The commands that make the contracts that are still missing.
    next: list[str]


def init(folder: Path, targets: Sequence[str] = ()) -> Drafted:
    if not (folder := folder.expanduser().resolve()).is_dir():
        raise UsageError(f"There is no folder {folder}. Give the root of your repository.")
    path, chips = folder / FILE, [load_target(each).name for each in targets]
    document: Any = read_document(path) if path.exists() else tomlkit.document()
    listed = Project(path).operators if path.exists() else {}
    entries, added = {each.entry for each in listed.values()}, dict[str, Operator]()
    ports = {folder / split_address(port)[0] for each in listed.values() for port in each.ports.values()}
    for found in Code(
        each for each in sources_under(folder) if each not in ports and not is_exported(each)
    ).operators():
        file, name = found.file.relative_to(folder), found.function.name
        entry = file.as_posix() if name == "build" else f"{file.as_posix()}:{name}"
        if entry not in entries:
            stem = file.stem if name == "build" else name
            spellings = (stem, f"{file.stem}_{stem}", re.sub(r"\W", "_", f"{file.with_suffix('')}_{stem}"))
            name = next((each for each in spellings if each not in listed | added), spellings[-1])
            added[name] = _drafted(name, stem, entry, found)
    if not listed and not added:
        raise UsageError(f"No function under {folder} launches a TileLang kernel. Give the root of your repository.")
    _write_into(document, added, chips)
    write_atomically(path, tomlkit.dumps(document))
    project = Project(path)
    missing = [each for each in project.operators.values() if each.contract.endswith(".py")]
    commands = [
        f"tilewright contracts new --like {each.entry}" + " --input 'x[M,N]' ..." * (not each.inputs)
        for each in missing
        if not Path(project.address(each.contract)).exists()
    ]
    return Drafted(path=path, added=added, kept=list(listed), next=commands)


def _drafted(name: str, stem: str, entry: str, found: Found) -> Operator:
    signature = signature_of(found)
    if contract := _in_the_catalogue(stem, signature):
        return Operator(entry=entry, contract=contract.name, domain=_domain(contract, signature) or None)
    return Operator(entry=entry, contract=f"contracts/{name}.py", inputs=tuple(signature.inputs))


def _in_the_catalogue(name: str, signature: Signature) -> Contract | None:
    """By its name, if its tensors fit as far as they are known."""

    def plain(text: str) -> str:
        return re.sub(r"[\W_]|kernel$", "", text.lower())

    for contract in map(load_contract, names()):
        if plain(name) in map(plain, (contract.name, *contract.aliases)):
            pairs = zip(signature.tensors.values(), contract.inputs, strict=False)
            ranks = all(axes is None or len(axes) == len(operand.shape) for axes, operand in pairs)
            if ranks and len(signature.tensors) == len(contract.inputs):
                return contract
    return None


def _domain(contract: Contract, signature: Signature) -> dict[str, Any]:
    pairs = zip(signature.tensors.values(), contract.inputs, strict=True)
    theirs = {axis: size for axes, operand in pairs for axis, size in zip(axes or (), operand.shape, strict=False)}
    dims = {dim.name for dim in contract.dims}
    domain: dict[str, Any] = {
        theirs[name]: {"multiple_of": step} for name, step in signature.multiples.items() if theirs.get(name) in dims
    }
    only = signature.allowed_dtypes or list(signature.dtypes.values())
    kept = [dtype for dtype in contract.dtypes if dtype in only]
    return domain | ({"dtype": kept} if 0 < len(kept) < len(contract.dtypes) else {})


def _write_into(document: Any, added: dict[str, Operator], targets: list[str]) -> None:
    tool = document.setdefault("tool", tomlkit.table(is_super_table=True))
    if "tilewright" not in tool:
        tool["tilewright"] = {"format": 1, "targets": targets or [DEFAULT_TARGET]}
    table = tool["tilewright"]
    if new := [each for each in targets if each not in table.get("targets", [DEFAULT_TARGET])]:
        table.setdefault("targets", [DEFAULT_TARGET]).extend(new)
    for name, operator in added.items():
        written = tomlkit.table()
        for key, value in operator.model_dump(mode="json", exclude_defaults=True).items():
            written[key] = _inline(value)
        if not operator.contract.endswith(".py"):
            written["contract"].comment("The catalogue's, by its name alone. Check that it is what you compute.")
        table.setdefault("operators", tomlkit.table(is_super_table=True))[name] = written


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    (table := tomlkit.inline_table()).update({key: _inline(each) for key, each in value.items()})
    return table
