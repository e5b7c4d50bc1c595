"""Runs in the sandbox: loads a kernel file and traces it. Only here and in `wrappers/` does its Python run."""

import importlib
import inspect
import io
import linecache
import sys
import traceback
import types
from collections.abc import Callable
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Any

from tilewright.verifier.postponed import resolve_postponed_annotations
from tilewright.verifier.spans import attribute_to_callers

_DECLARATIONS = ("SPACE", "DYNAMIC", "DOMAIN", "PASS_CONFIGS", "SCHEDULES")
_MODULE = "tilewright_candidate"


def warm_up() -> None:
    """Runs once in the fork server, so that no job pays for these imports."""
    for module in ("tilelang.language", "tilewright.verifier.backends.cuda_jobs"):
        importlib.import_module(module)
    attribute_to_callers()


def _reporting(job: Callable[[dict[str, Any]], dict[str, Any]]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Turns the candidate's exceptions into a reply that names its line."""

    @wraps(job)
    def run(payload: dict[str, Any]) -> dict[str, Any]:
        try:
            return job(payload)
        except MemoryError:
            raise
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == payload["path"]]
            if isinstance(error, SyntaxError) and error.filename == payload["path"]:
                lines.append(error.lineno)
            return {"error": f"{type(error).__name__}: {error}", "line": lines[-1] if lines else None}

    return run


def prepare_import(path: str, source: str) -> str:
    """Puts the file's folder and then its package's on the path, and gives the package's name."""
    # TileLang reads a kernel's source again, and must get the text that was hashed, whatever the file holds by now.
    linecache.cache[path] = (len(source), None, io.StringIO(source + "\n").readlines(), path)
    resolve_postponed_annotations()
    folder, package = Path(path).parent, list[str]()
    while (folder / "__init__.py").is_file():
        package.insert(0, folder.name)
        folder = folder.parent
    sys.path += [str(Path(path).parent), str(folder)]
    return ".".join(package)


def load_file(path: str, source: str) -> types.ModuleType:
    package = prepare_import(path, source)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__, module.__package__ = path, package
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module


def as_data(value: Any) -> Any:
    if isinstance(value, Enum):
        return as_data(value.value)
    if isinstance(value, dict):
        return {str(as_data(key)): as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | set):
        return [as_data(item) for item in value]
    return value if type(value) in (bool, int, float, type(None)) else str(value)


@_reporting
def declarations(payload: dict[str, Any]) -> dict[str, Any]:
    module = load_file(payload["path"], payload["source"])
    if not callable(build := getattr(module, "build", None)):
        return {"declared": None}
    parameters = inspect.signature(build).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    found = {name.lower(): as_data(getattr(module, name)) for name in _DECLARATIONS if hasattr(module, name)}
    defaults = {each.name: as_data(each.default) for each in named if each.default is not each.empty}
    return {"declared": found | {"parameters": [each.name for each in named], "defaults": defaults}}


@_reporting
def trace(payload: dict[str, Any]) -> dict[str, Any]:
    import tilelang.language as T
    from tilelang import tvm

    build = load_file(payload["path"], payload["source"]).build
    function = build(**payload["arguments"], **{name: T.dynamic(name) for name in payload["dynamic"]})
    if not isinstance(function, tvm.tirx.PrimFunc):
        return {"returned": type(function).__name__}
    return {"ir": tvm.ir.save_json(function)}
