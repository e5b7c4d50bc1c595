"""Finds the Python files that a kernel or a user's function needs in order to be imported."""

import ast
import codecs
import hashlib
import os
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

MAX_FILES = 500
MAX_PARSED_BYTES = 1 << 20


def readable_sources(kernel_file: Path) -> tuple[Path, ...]:
    """The kernel file, and the modules beside it or in its package that its import statements lead to."""
    kernel = Path(os.path.normpath(kernel_file.absolute()))
    found: dict[Path, None] = {}
    for spelling in dict.fromkeys([kernel, kernel.resolve()]):
        packages = list(takewhile(_is_package, spelling.parents))
        roots = [spelling.parent, *(package.parent for package in packages[-1:])]
        pending = [*(package / "__init__.py" for package in packages), spelling]
        while pending and len(found) < MAX_FILES:
            file = pending.pop()
            if file not in found and _is_source(file):
                found[file] = None
                pending.extend(_imported_by(file, roots))
    # The file that the user named needs no suffix, but a link may not smuggle in another kind of file.
    if kernel.is_file() and not kernel.is_symlink():
        found[kernel] = None
    return tuple(found)


@cache
def operator_sources(file: Path) -> tuple[Path, ...]:
    """A catalogue operator's file, and those of the catalogue that its imports lead to."""
    found = [file]
    for each in found:
        named = (name.partition("tilewright.contracts.operators.")[2] for _, name in _imports(each))
        modules = {path for name in named for path in _modules_along(file.parents[1], name) if path.stem != "__init__"}
        found += sorted(path for path in modules if path.is_file() and path not in found)
    return tuple(found)


def source_hash(file: Path, source: str) -> str:
    """Of a file's text, and of the modules beside it that it imports."""
    helpers = (path.read_bytes() for path in sorted(readable_sources(file)) if path != file and path.is_file())
    plain = (data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n") for data in helpers)
    return hashlib.sha256(b"\0".join([source.encode(), *plain])).hexdigest()[:16]


def _is_package(folder: Path) -> bool:
    """Tilewright itself does not count, so that a library kernel has one hash, installed or in a checkout."""
    return folder.name != "tilewright" and _is_source(folder / "__init__.py")


def _is_source(file: Path) -> bool:
    try:
        return file.is_file() and file.resolve().suffix == ".py"
    except OSError:
        return False


def _imported_by(file: Path, roots: list[Path]) -> Iterator[Path]:
    for level, name in _imports(file):
        if not level and name.partition(".")[0] == "tilewright":
            continue  # A library like any other, even for a file that lies inside it.
        bases = file.parents[level - 1 : level] if level else roots
        for base in bases:
            if any(base.is_relative_to(root) for root in roots):
                yield from [base / "__init__.py"] * bool(level)
                yield from _modules_along(base, name)


def _modules_along(folder: Path, dotted_name: str) -> Iterator[Path]:
    for part in filter(str.isidentifier, dotted_name.split(".")[:32]):
        yield folder / f"{part}.py"
        folder /= part
        yield folder / "__init__.py"


def parsed(file: Path) -> ast.Module:
    """A file that does not parse counts as empty. Whatever runs it reports why."""
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            return ast.parse(stream.read(MAX_PARSED_BYTES))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse("")


def imports_in(tree: ast.AST) -> Iterator[tuple[ast.stmt | ast.expr, int, str]]:
    """Each import as (node, leading dots, dotted name)."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((node, 0, alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield from ((node, level, f"{module or ''}.{alias.name}") for alias in names)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield node, len(name) - len(name.lstrip(".")), name


def _imports(file: Path) -> set[tuple[int, str]]:
    return {(level, name) for _, level, name in imports_in(parsed(file))}
