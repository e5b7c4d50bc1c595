"""Loads a user's function from its file, and finds the source text that it relies on."""

import inspect
import sys
import textwrap
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tilewright.contracts.errors import UsageError, explained, unknown
from tilewright.contracts.imports import MAX_PARSED_BYTES, readable_sources

# Modules that a user's file brought in. They are imported afresh for the next, which may have others of those names.
_borrowed: set[str] = set()


def load_module(path: Path, role: str = "user") -> types.ModuleType:
    """Runs a trusted file, which may import what lies beside it or in its package."""
    if not path.is_file():
        raise UsageError(f"There is no file at {path}. Give a Python file and a function in it, as in ops.py:my_norm.")
    if not 0 < (size := path.stat().st_size) <= MAX_PARSED_BYTES:
        problem = f"is larger than {MAX_PARSED_BYTES >> 20} MiB. Move its data out" if size else "is empty. Save it"
        raise UsageError(f"{path} {problem}, or give another file.")
    root, package = path.parent, list[str]()
    while (root / "__init__.py").is_file():
        package.insert(0, root.name)
        root = root.parent
    while _borrowed:
        sys.modules.pop(_borrowed.pop(), None)
    folders, before, files = [str(path.parent), str(root)], set(sys.modules), set(map(str, readable_sources(path)))
    name = f"tilewright_{role}_{path.stem}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, module.__package__ = str(path), ".".join(package)
    sys.path[:0], writes, sys.dont_write_bytecode = folders, sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} fails to load{failure_in([path], error)}") from error
    finally:
        sys.dont_write_bytecode = writes
        # They stay at the end, for imports inside functions.
        sys.path[:] = [entry for place, entry in enumerate(sys.path) if place > 1 or entry not in folders]
        sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
        own = (name for name in set(sys.modules) - before if name.partition(".")[0] != "tilewright")
        _borrowed.update(name for name in own if vars(sys.modules[name]).get("__file__") in files)
    return module


def failure_in(files: Sequence[Path], error: BaseException) -> str:
    """The end of a sentence: the last line of these files on the way to the error, and the error."""
    own = {file.resolve() for file in files}
    frames = [each for each in traceback.extract_tb(error.__traceback__) if Path(each.filename).resolve() in own]
    where = f" at line {frames[-1].lineno}" + f" of {Path(frames[-1].filename).name}" * (len(own) > 1) if frames else ""
    what = explained(error) if isinstance(error, UsageError | ValidationError) else f"{type(error).__name__}: {error}"
    return f"{where}: {what}"


def split_address(address: str, folder: Path = Path()) -> tuple[Path, str]:
    """Reads `FILE.py:NAME`."""
    file, _, name = address.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"{address!r} names no function. Write FILE.py:FUNCTION, as in ops.py:my_norm.")
    return (folder / Path(file).expanduser()).resolve(), name


def load_function(path: Path, name: str) -> Callable[..., Any]:
    found = {key: each for key, each in vars(load_module(path)).items() if callable(each)}
    if name not in found:
        raise unknown(f"function in {path.name} called", name, (key for key in found if not key.startswith("_")))
    return found[name]


def source_of(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError):
        return ""


def support(function: Callable[..., Any], files: tuple[Path, ...], with_code: bool = True) -> dict[str, str]:
    """The text of each constant and function of the user's that it names, directly or not."""
    found: dict[str, str] = {}
    pending = [inspect.unwrap(function)]
    while pending:
        for name, value in _named_by(pending.pop(), files):
            if name not in found and isinstance(value, bool | int | float | str | tuple):
                found[name] = f"{name} = {value!r}\n"
            elif name not in found and inspect.isfunction(value) and Path(value.__code__.co_filename) in files:
                found[name] = source_of(value) if with_code else ""
                pending.append(value)
            elif name not in found and hasattr(value, "named_modules"):
                found[name] = _module_text(name, value, files if with_code else ())
    return found


def _module_text(name: str, module: Any, files: tuple[Path, ...]) -> str:
    """Its layers and settings as PyTorch prints them, and each `forward` that is the user's own."""
    plain = {key: each for key, each in vars(module).items() if isinstance(each, int | float | str | tuple)}
    text = textwrap.indent(f"{name} = {module!r}\nwith {plain}\n", "# ")
    for kind in dict.fromkeys(map(type, module.modules())):
        if inspect.isfunction(forward := vars(kind).get("forward")) and Path(forward.__code__.co_filename) in files:
            text += f"class {kind.__name__}:\n{textwrap.indent(source_of(forward), '    ')}"
    return text


def _named_by(function: Any, files: tuple[Path, ...]) -> Iterator[tuple[str, Any]]:
    codes, scope = [function.__code__] if inspect.isfunction(function) else [], getattr(function, "__globals__", {})
    while codes:
        code = codes.pop()
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        for name in (name for name in code.co_names if name in scope):
            yield name, (value := scope[name])
            if inspect.ismodule(value) and Path(vars(value).get("__file__") or "") in files:
                yield from ((inner, vars(value)[inner]) for inner in code.co_names if inner in vars(value))
