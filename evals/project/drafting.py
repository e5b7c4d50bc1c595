"""`init`: adds the operators that the code holds, and the project file does not list yet."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.evals.project.code import Code, sources_under
from tilewright.evals.project.file import FILE, Operator, Project, read_document
from tilewright.evals.project.matching import binding_of, domain_of, named_alike, named_within
from tilewright.evals.project.signatures import Signature, signature_of
from tilewright.kernels.export import is_exported
from tilewright.verifier.candidate import target_facts
from tilewright.verifier.entry import parse_binding, split_address

_ON_REFERENCES = (
    "--like takes the kernel's own formula on trust. Where you have a PyTorch version, make the contract from that: "
    "tilewright contracts new <FILE.py:FUNCTION> {flags}"
)


class Drafted(BaseModel, frozen=True):
    path: Path
    added: dict[str, Operator]
    kept: list[str]
    # The commands that make the contracts that are still missing. What the code does not show is left as <THIS>.
    next: list[str]
    # What to decide or add before those.
    notes: list[str] = []


def init(folder: Path, targets: Sequence[str] = ()) -> Drafted:
    if not (folder := folder.expanduser().resolve()).is_dir():
        raise UsageError(f"There is no folder {folder}. Give the root of your repository.")
    path, chips = folder / FILE, [load_target(each).name for each in targets]
    document: Any = read_document(path) if path.exists() else tomlkit.document()
    listed = Project(path).operators if path.exists() else {}
    entries, added = {each.entry for each in listed.values()}, dict[str, Operator]()
    ports = {folder / split_address(port)[0] for each in listed.values() for port in each.ports.values()}
    signatures = dict[str, Signature]()
    for found in Code(
        each for each in sources_under(folder) if each not in ports and not is_exported(each)
    ).operators():
        file, name = found.file.relative_to(folder), found.function.name
        entry = file.as_posix() if name == "build" else f"{file.as_posix()}:{name}"
        signatures[entry] = signature_of(found)
        if entry not in entries:
            stem = file.stem if name == "build" else name
            spellings = (stem, f"{file.stem}_{stem}", re.sub(r"\W", "_", f"{file.with_suffix('')}_{stem}"))
            name = next((each for each in spellings if each not in listed | added), spellings[-1])
            added[name] = _drafted(name, stem, entry, signatures[entry])
    if not listed and not added:
        raise UsageError(f"No function under {folder} launches a TileLang kernel. Give the root of your repository.")
    _write_into(document, added, chips)
    write_atomically(path, tomlkit.dumps(document))
    project = Project(path)
    missing = {
        name: each
        for name, each in project.operators.items()
        if each.contract.endswith(".py") and not Path(project.address(each.contract)).exists()
    }
    notes = [_suggestion(name, each, signatures.get(each.entry), project.targets[0]) for name, each in missing.items()]
    for each in list(missing.values())[:1]:
        flags = [word for tensor in each.inputs or ["<TENSOR>"] for word in ("--input", tensor)]
        notes.append(_ON_REFERENCES.format(flags=shlex.join([*flags, "--out", each.contract])))
    notes += [_unbound(name, each, signatures.get(each.entry)) for name, each in (added | missing).items()]
    commands = [_like_command(each, signatures.get(each.entry)) for each in missing.values()]
    return Drafted(path=path, added=added, kept=list(listed), next=commands, notes=list(filter(None, notes)))


def _drafted(name: str, stem: str, entry: str, signature: Signature) -> Operator:
    contract = named_alike(stem, signature)
    bind = {name: each for name, each in binding_of(contract, signature).items() if each is not None}
    about: dict[str, Any] = {"entry": entry, "bind": bind if bind and not _is_kernel_file(entry) else None}
    if contract:
        return Operator(**about, contract=contract.name, domain=domain_of(contract, signature) or None)
    return Operator(**about, contract=f"contracts/{name}.py", inputs=tuple(signature.inputs))


def _is_kernel_file(entry: str) -> bool:
    return split_address(entry)[1] is None


def _like_command(operator: Operator, signature: Signature | None) -> str:
    """With a flag for only what `contract_like` cannot find by itself."""
    flags = {"--input": [] if operator.inputs else ["<TENSOR>"]}
    if signature:
        flags["--input"] = [] if operator.inputs else signature.declared(signature.tensors) or ["<TENSOR>"]
        if signature.is_given_outputs and not (signature.outputs and list(operator.inputs) == signature.inputs):
            flags["--output"] = signature.declared(dict.fromkeys(signature.written)) or ["<TENSOR>"]
        if _is_kernel_file(operator.entry) and signature.inputs:
            flags["--attribute"] = [
                f"{name}={'<VALUES>' if value is None else value}"
                for name, value in binding_of(None, signature).items()
                if name not in target_facts(load_target(DEFAULT_TARGET))
            ]
    words = [word for flag, values in flags.items() for value in values for word in (flag, value)]
    return shlex.join(["tilewright", "contracts", "new", "--like", operator.entry, *words])


def _unbound(name: str, operator: Operator, signature: Signature | None) -> str | None:
    if signature is None or _is_kernel_file(operator.entry):
        return None
    needed = binding_of(None if operator.contract.endswith(".py") else load_contract(operator.contract), signature)
    if not (lacking := [each for each in needed if each not in parse_binding(operator.bind)]):
        return None
    pairs = ", ".join(f"{each} = <VALUE>" for each in lacking)
    return f"{name} needs values that the code does not show. In {FILE}, add to its `bind`: {{{pairs}}}"


def _suggestion(name: str, operator: Operator, signature: Signature | None, target: str) -> str | None:
    if signature is None or (contract := named_within(name, signature)) is None:
        return None
    bound = binding_of(contract, signature)
    if _is_kernel_file(operator.entry):
        # Nothing can be bound to `build`, so it fits as it is or not at all.
        if bound.keys() - target_facts(load_target(target)).keys():
            return None
        bound = {}
    settings = {"contract": contract.name}
    if bound:
        settings["bind"] = ",".join(f"{key}={'<VALUE>' if each is None else each}" for key, each in bound.items())
    flags = [word for key, value in settings.items() for word in (f"--{key}", value)]
    lines = " and ".join(f'{key} = "{value}"' for key, value in settings.items())
    return (
        f"{name} may be the catalogue's {contract.name}, which would check its formula too. If so, set {lines} for "
        f"it in {FILE}, and make no contract. To try it: "
        + shlex.join(["tilewright", "verify", operator.entry, *flags, "--target", target])
    )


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
