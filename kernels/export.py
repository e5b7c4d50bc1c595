"""Writes a kernel as one file that runs with only TileLang and PyTorch, and that is still a kernel file."""

import ast
import keyword
import math
import re
import tokenize
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilewright.contracts import formula
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target, load_target
from tilewright.kernels.renaming import bound_names, free_name, used_names
from tilewright.verifier.candidate import target_facts

# One row of `SCHEDULES`: the shapes that it serves, and build's arguments for them.
Row = tuple[Mapping[str, Any], Mapping[str, Any]]

_BEGIN = "# ---- Written by `tilewright kernels export` (format 1), which rewrites all down to the closing line ----\n"
_END = "# ---- End of the exported part ----\n"
_PART = re.compile(
    r"^# ---- Written by `tilewright kernels export`.*?^" + re.escape(_END[:-1]) + r"\n?", re.DOTALL | re.MULTILINE
)
_RESERVED = {"build", "SPACE", "DYNAMIC", "DOMAIN", "PASS_CONFIGS", "SCHEDULES"}


def export(
    path: Path | str, contract: Contract | str, target: Target | str, out: Path, schedules: Sequence[Row] = ()
) -> Path:
    """`schedules` go ahead of the file's own rows. The kernel is read as text: it is neither run nor verified here."""
    contract, target = load_contract(contract), load_target(target)
    path, out = Path(path).expanduser().resolve(), Path(out).expanduser().absolute()
    if not contract.name.isidentifier() or keyword.iskeyword(contract.name) or contract.name in _RESERVED:
        raise UsageError(f"A kernel file cannot have a function called {contract.name!r}. Rename the contract.")
    if out.suffix != ".py" or out.is_dir():
        raise UsageError(f"Cannot export to {out}. Name a Python file, such as {contract.name}.py.")
    source = read_kernel(path)
    _check_standalone(source, path)

    earlier = _PART.search(source)
    head, tail = (source[: earlier.start()], source[earlier.end() :]) if earlier else (source, "")
    rows = [(dict(when), dict(schedule)) for when, schedule in (*schedules, *_tuned_rows(earlier))]
    reachable = [row for place, row in enumerate(rows) if all(row[0] != when for when, _ in rows[:place])]
    launcher = (Path(__file__).parent / "launcher.py").read_text(encoding="utf-8").split('"""\n\n', 1)[1]
    support = schedule_table(reachable) + launcher + "\n\n" + _instance(contract, target)
    head = head.rstrip() + "\n"
    for name in [contract.name, *sorted((bound_names(head) & used_names(support)) - _RESERVED)]:
        head = free_name(head, name)
    try:
        write_atomically(
            out,
            f"{head}\n\n{_BEGIN}{free_name(support, contract.name)}\n\n{_function(contract, target)}\n\n{_END}{tail}",
        )
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another place.") from error
    return out


def is_exported(path: Path) -> bool:
    return path.is_file() and _BEGIN.partition(" (format")[0].encode() in path.read_bytes()


def read_kernel(path: Path) -> str:
    try:
        with tokenize.open(path) as stream:
            return stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"Cannot read the kernel {path}: {error}. Give the path of a Python file.") from error


class _Infinities(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(math.inf) if node.id == "inf" else node


def _literal(value: Any) -> str:
    """As `repr`, whose `inf` is a name that no file defines. That becomes 1e309, which overflows to it."""
    return ast.unparse(_Infinities().visit(ast.parse(repr(value), mode="eval")))


def schedule_table(rows: Sequence[Row]) -> str:
    """Source that, placed after a kernel's own, puts these rows first."""
    if not rows:
        return ""
    table = "".join(f"    {_literal((dict(when), dict(schedule)))},\n" for when, schedule in rows)
    return f'_TUNED = [\n{table}]\nSCHEDULES = [*_TUNED, *globals().get("SCHEDULES", ())]\n\n'


def _tuned_rows(part: re.Match[str] | None) -> list[Row]:
    table = re.search(r"^_TUNED = (\[.*?^\])", part[0], re.DOTALL | re.MULTILINE) if part else None
    try:
        return [(dict(when), dict(schedule)) for when, schedule in ast.literal_eval(table[1])] if table else []
    except (ValueError, TypeError, SyntaxError) as error:
        raise UsageError("The file's _TUNED table is not plain (when, schedule) rows. Mend or remove it.") from error


def _check_standalone(source: str, path: Path) -> None:
    try:
        compile(source, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}. Verify it before you export it.") from error
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        modules = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
        beside = [path.parent / module.partition(".")[0] for module in modules]
        if getattr(node, "level", 0) or any(
            place.name == "tilewright" or Path(f"{place}.py").is_file() or (place / "__init__.py").is_file()
            for place in beside
        ):
            raise UsageError(
                f"Line {node.lineno} of {path} (`{ast.unparse(node)}`) imports code that would not travel with one "
                "exported file. Copy what it needs into the kernel file."
            )


def _reading_order(contract: Contract) -> list[tuple[str, str, int]]:
    """Which axis of which input gives each dimension, in an order that leaves one unknown at a time."""
    known, order = {option.name for option in contract.attributes}, []
    axes = [(size, each.name, axis) for each in contract.inputs for axis, size in enumerate(each.shape)]
    axes.sort(key=lambda entry: not entry[0].isidentifier())
    for _ in contract.dims:
        for size, operand, axis in axes:
            unknown = [name for name in re.findall(r"[^\W\d]\w*", size) if name not in known]
            if len(unknown) == 1 and not re.search(r"[/%]", size):
                known.add(unknown[0])
                order.append((unknown[0], operand, axis))
    return order


def _instance(contract: Contract, target: Target) -> str:
    example = contract.workloads[0].fields()
    for text in (*contract.constraints, *(size for each in contract.inputs for size in each.shape)):
        formula.evaluate(text, example)  # Refuses all but integer arithmetic, which the launcher relies on.
    facts = {
        "name": contract.name,
        "target": target_facts(target),
        "arch": target.arch,
        "capability": divmod(int(re.sub(r"\D", "", target.arch)), 10),
        "inputs": [(each.name, each.shape, each.dtype) for each in contract.inputs],
        "outputs": [each.name for each in contract.outputs],
        "read": _reading_order(contract),
        "ranges": {name: allowed.model_dump() for name, allowed in Domain(contract, target).ranges.items()},
        "constraints": list(contract.constraints),
    }
    lines = "".join(f"        {name!r}: {_literal(value)},\n" for name, value in facts.items())
    return f"_launcher = _Launcher(\n    {{\n{lines}    }},\n    globals(),\n)\n"


def _function(contract: Contract, target: Target) -> str:
    inputs = ", ".join(each.name for each in contract.inputs)
    # What the inputs do not reveal, the caller has to say.
    read = {dim for dim, _, _ in _reading_order(contract)}
    required = [dim.name for dim in contract.dims if dim.name not in read]
    required += ["dtype"] if all(each.dtype for each in contract.inputs) else []
    keywords = {name: name for name in required}
    keywords |= {each.name: f"{each.name}={_literal(each.tried[0])}" for each in contract.attributes}
    parameters = ", ".join([inputs, "*", *keywords.values()] if keywords else [inputs])
    passed = ", ".join(f"{name!r}: {name}" for name in keywords)
    signature = f"{', '.join(map(str, contract.inputs))} -> {', '.join(map(str, contract.outputs))}"
    about = f"{contract.summary}\n\n    {signature}, on {target.name}.\n    ".replace("\\", "\\\\").replace('"', '\\"')
    return f'def {contract.name}({parameters}):\n    """{about}"""\n    return _launcher(({inputs},), {{{passed}}})\n'
