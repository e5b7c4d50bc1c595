"""Writes a kernel as one file that runs with only TileLang and PyTorch, and that is still a kernel file."""

import ast
import keyword
import re
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.contracts.backward import declared_backward, link
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError, check_format
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels import library
from tilewright.kernels.interface import contract_data, function_text, literal, target_data, wiring_data
from tilewright.kernels.needs import check_standalone
from tilewright.kernels.renaming import bound_names, free_name, used_names
from tilewright.verifier.entry import require_build
from tilewright.verifier.postponed import without_postponing
from tilewright.verifier.source import check_header, without_header

# One row of `SCHEDULES`: the shapes that it serves, and build's arguments for them.
Row = tuple[Mapping[str, Any], Mapping[str, Any]]

FORMAT = 2
_OPENING = "# ---- Written by `tilewright kernels export`"
_BEGIN = f"{_OPENING} (format {FORMAT}), which rewrites all down to the closing line ----\n"
_FORMAT = re.compile(rf"^{_OPENING} \(format (\d{{1,9}})\)", re.MULTILINE)
_END = "# ---- End of the exported part ----\n"
_PART = re.compile(rf"^{_OPENING}.*?^{re.escape(_END[:-1])}\n?", re.DOTALL | re.MULTILINE)
_CODING = re.compile(r"\A((?:.*\n)?[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")
_RESERVED = {"build", "SPACE", "DYNAMIC", "DOMAIN", "PASS_CONFIGS", "SCHEDULES"}


@dataclass(frozen=True)
class BackwardKernel:
    contract: Contract
    path: Path
    schedules: Sequence[Row] = ()


def library_backward(contract: Contract, target: Target) -> BackwardKernel | None:
    if (declared := declared_backward(contract)) is None or target.torch_device is None:
        return None
    try:
        return BackwardKernel(load_contract(declared.contract), library.find(declared.contract, target))
    except UsageError:
        return None


def chosen_backward(
    forward: Contract, target: Target, contract: str | None, path: Path | None
) -> BackwardKernel | None:
    """What a user named, with the rest from the catalogue and the library. None if they named nothing."""
    if contract is None and path is None:
        return None
    declared = declared_backward(forward)
    if (name := contract or (declared.contract if declared else None)) is None:
        raise UsageError(
            f"{forward.name} has no backward contract. Make one with `contracts new --backward`, and name it."
        )
    backward = load_contract(name)
    link(forward, backward)
    return BackwardKernel(backward, path or library.find(backward, target, "--backward-kernel"))


def export(
    path: Path | str,
    contract: Contract | str,
    target: Target | str,
    out: Path,
    schedules: Sequence[Row] = (),
    gradients: bool = True,
) -> Path:
    """A draft, with the library's backward kernel for `gradients`. It claims nothing: `shipping` adds the evidence."""
    contract, target = load_contract(contract), load_target(target)
    check_place(out := Path(out).expanduser().absolute(), contract)
    text = exported_text(
        Path(path), contract, target, schedules, library_backward(contract, target) if gradients else None
    )
    try:
        write_atomically(out, text)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another place.") from error
    return out


def check_place(out: Path, contract: Contract) -> None:
    if out.suffix != ".py" or out.is_dir():
        raise UsageError(f"Cannot export to {out}. Name a Python file, such as {contract.name}.py.")


def exported_text(
    path: Path, contract: Contract, target: Target, schedules: Sequence[Row], backward: BackwardKernel | None
) -> str:
    """`schedules` go ahead of the file's own rows. The kernel is read as text, and keeps its line numbers."""
    if not contract.name.isidentifier() or keyword.iskeyword(contract.name) or contract.name in _RESERVED:
        raise UsageError(f"A kernel file cannot have a function called {contract.name!r}. Rename the contract.")
    head, table, tail = _parts(path, schedules)
    launcher = (Path(__file__).parent / "launcher.py").read_text(encoding="utf-8").split('"""\n\n', 1)[1]
    support = f"{table}{launcher}\n\n{_instances(contract, target, backward, head + table)}"
    for name in [contract.name, *sorted((bound_names(head) & {"_function", *used_names(support)}) - _RESERVED)]:
        head = free_name(head, name)
    return f"{head}\n\n{_BEGIN}{free_name(support, contract.name)}\n\n{function_text(contract, target)}\n\n{_END}{tail}"


def own_part(source: str) -> str:
    """A kernel's source without whatever an export added to it."""
    return _PART.sub("", without_header(source))


def backward_source(exported: str) -> str | None:
    """The backward kernel file that an exported one carries."""
    return _assigned(_PART.search(exported), "_BACKWARD_FILE")


def is_exported(path: Path) -> bool:
    return path.is_file() and _OPENING.encode() in path.read_bytes()


def read_kernel(path: Path) -> str:
    require_build(path)
    try:
        with tokenize.open(path) as stream:
            return stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"Cannot read the kernel {path}: {error}. Give the path of a Python file.") from error


def schedule_table(rows: Sequence[Row]) -> str:
    """Source that, placed after a kernel's own, puts these rows first."""
    if not rows:
        return ""
    table = "".join(f"    {literal((dict(when), dict(schedule)))},\n" for when, schedule in rows)
    return f'_TUNED = [\n{table}]\nSCHEDULES = [*_TUNED, *globals().get("SCHEDULES", ())]\n\n'


def _parts(path: Path, schedules: Sequence[Row]) -> tuple[str, str, str]:
    """The kernel's own source, its tuned rows, and what a user added below an earlier export."""
    path = path.expanduser().resolve()
    check_header(path, source := read_kernel(path))
    source = _CODING.sub(r"\1utf-8", without_header(source))
    for written in _FORMAT.findall(source):
        check_format(path, int(written), FORMAT)
    check_standalone(source, path)
    source = without_postponing(source)
    earlier = _PART.search(source)
    head, tail = (source[: earlier.start()], source[earlier.end() :]) if earlier else (source, "")
    try:
        rows = [(dict(when), dict(schedule)) for when, schedule in (*schedules, *_assigned(earlier, "_TUNED", ()))]
    except (ValueError, TypeError, SyntaxError) as error:
        raise UsageError("The file's _TUNED table is not plain (when, schedule) rows. Mend or remove it.") from error
    reachable = [row for place, row in enumerate(rows) if all(row[0] != when for when, _ in rows[:place])]
    return head.rstrip() + "\n", schedule_table(reachable), tail


def _assigned(part: re.Match[str] | None, name: str, default: Any = None) -> Any:
    for statement in ast.parse(part[0]).body if part else ():
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name:
            return ast.literal_eval(statement.value)
    return default


def _instances(contract: Contract, target: Target, backward: BackwardKernel | None, kernel: str) -> str:
    ours = contract_data(contract, target)
    text, wired = _table("_TARGET", target_data(target)) + _table("_CONTRACT", ours), ""
    if backward:
        wiring, theirs = link(contract, backward.contract), contract_data(backward.contract, target)
        if missing := [name for name in theirs["keywords"] if name not in ours["keywords"]]:
            raise UsageError(f"{backward.contract.name} needs {missing[0]}, which none of its inputs shows. Add one.")
        head, table, _ = _parts(backward.path, backward.schedules)
        text += _table("_BACKWARD_CONTRACT", theirs) + _table("_WIRING", wiring_data(contract, wiring))
        text += f"# The backward kernel is a kernel file of its own.\n_BACKWARD_FILE = {_quoted(head + table)}\n"
    # Two files in one process must not share an operator, and PyTorch's caches know one only by its name.
    stem = contract.name if contract.name.isascii() else "kernel"
    name = f"{stem}_{digest(kernel + text, 8)}"
    if backward:
        launcher = f"_Launcher(_BACKWARD_CONTRACT, _TARGET, _Launcher.load({backward.contract.name!r}, _BACKWARD_FILE))"
        text += f"_backward = _Operator(\n    {launcher},\n    '{name}_backward',\n)\n"
        wired = ", _backward, _WIRING"
    text += "_launcher = _Launcher(_CONTRACT, _TARGET, globals())\n"
    return f"{text}_operator = _Operator(_launcher, {name!r}{wired})\n"


def _table(name: str, entries: dict[str, Any]) -> str:
    return f"{name} = {{\n" + "".join(f"    {key!r}: {literal(value)},\n" for key, value in entries.items()) + "}\n"


def _quoted(source: str) -> str:
    if "'''" not in source:
        return f"r'''{source}'''"
    return "(\n" + "".join(f"    {line!r}\n" for line in source.splitlines(keepends=True)) + ")"
