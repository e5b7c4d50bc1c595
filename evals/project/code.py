"""Finds a repository's operators by reading its Python. Nothing is run, so it is a guess for a person to check."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tilewright.contracts.imports import MAX_PARSED_BYTES, readable_sources

Definition = ast.FunctionDef | ast.ClassDef
_NOT_SOURCE = re.compile(
    r"[._].*|tests?|testing|benchmarks?|build|dist|docs?|node_modules|site-packages|3rdparty|ports"
)
_NOT_OPERATORS = re.compile(r"_.*|main|(test|bench|benchmark|run|check|ref)(_.*)?|.*_(test|main)")
_MAKING_INPUTS = {"randn", "rand", "randint"}


@dataclass(frozen=True)
class Found:
    file: Path
    function: ast.FunctionDef
    # The functions with `T.Tensor` parameters that it reaches, by the name that it calls them by.
    kernels: dict[str, ast.FunctionDef] = field(default_factory=dict)


class Code:
    def __init__(self) -> None:
        self._modules: dict[Path, dict[str, Definition]] = {}
        self._aliases: dict[Path, dict[str, str]] = {}

    def definitions(self, file: Path) -> dict[str, Definition]:
        if file not in self._modules:
            try:
                with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(stream.read(MAX_PARSED_BYTES))
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
                tree = ast.parse("")
            self._modules[file] = {each.name: each for each in tree.body if isinstance(each, Definition)}
            imported = (name for each in ast.walk(tree) if isinstance(each, ast.ImportFrom) for name in each.names)
            self._aliases[file] = {each.asname: each.name for each in imported if each.asname}
        return self._modules[file]

    def _named(self, file: Path, node: Definition) -> Iterator[tuple[str, Path, Definition]]:
        """The definitions whose names it uses: the file's own, or else those of the files that it imports."""
        names = (getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node))
        files = [file, *readable_sources(file)]
        for name in dict.fromkeys(filter(None, names)):
            real = self._aliases[file].get(name, name)
            if home := next((each for each in files if self.definitions(each).get(real, node) is not node), None):
                yield name, home, self.definitions(home)[real]

    def _kernels_under(self, file: Path, node: Definition, seen: set[Definition]) -> list[tuple[Definition, Path]]:
        seen.add(node)
        if _is_kernel(node):
            return [(node, file)]
        others = [(home, each) for _, home, each in self._named(file, node) if each not in seen]
        return [kernel for home, each in others for kernel in self._kernels_under(home, each, seen)]

    def found(self, file: Path, name: str) -> Found | None:
        if not isinstance(node := self.definitions(file).get(name), ast.FunctionDef):
            return None
        called = {name: each for name, _, each in self._named(file, node) if _is_kernel(each)}
        called |= {name: node} if _is_kernel(node) else {}
        return Found(file, node, {name: inner for name, each in called.items() if (inner := _with_tensors(each))})

    def operators(self, folder: Path) -> list[Found]:
        """Public functions that launch a kernel on what they are given, and then the kernels that none of them uses."""
        wrappers, kernels, used = list[tuple[Path, str]](), dict[Definition, Path](), set[Definition]()
        for file in _sources(folder):
            for name, node in self.definitions(file).items():
                if not isinstance(node, ast.FunctionDef) or _NOT_OPERATORS.fullmatch(name):
                    continue
                if _is_kernel(node):
                    kernels[node] = file
                elif _takes_inputs(node) and (reached := self._kernels_under(file, node, set())):
                    wrappers.append((file, name))
                    used |= {kernel for kernel, _ in reached}
        bare = [(file, node.name) for node, file in kernels.items() if node not in used]
        return [found for each in (*wrappers, *bare) if (found := self.found(*each))]


def _sources(folder: Path) -> Iterator[Path]:
    for place, folders, names in os.walk(folder):
        kept = (each for each in folders if not Path(place, each, "pyvenv.cfg").exists())
        folders[:] = sorted(each for each in kept if not _NOT_SOURCE.fullmatch(each))
        files = (Path(place, name) for name in sorted(names) if re.fullmatch(r"(?!test_|conftest|setup\.).*\.py", name))
        yield from (each for each in files if each.is_file() and not each.is_symlink())


def _decorators(node: ast.AST) -> list[str]:
    return [ast.unparse(getattr(each, "func", each)) for each in getattr(node, "decorator_list", ())]


def _is_kernel(node: Definition) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    jit = any(re.fullmatch(r"((tilelang|tl)\.)?(jit|lazy_jit)", each) for each in _decorators(node))
    return jit or any(name.endswith("prim_func") for each in ast.walk(node) for name in _decorators(each))


def tensor_annotations(function: ast.FunctionDef) -> dict[str, ast.expr]:
    """By parameter, in their order. An eager kernel has them in its body."""
    written = {each.arg: each.annotation for each in function.args.args}
    written |= {
        each.target.id: each.annotation
        for each in function.body
        if isinstance(each, ast.AnnAssign) and isinstance(each.target, ast.Name) and each.target.id in written
    }
    return {
        name: each for name, each in written.items() if each and re.match(r"\w+\.\w*Tensor[(\[]", ast.unparse(each))
    }


def _with_tensors(kernel: Definition) -> ast.FunctionDef | None:
    inner = [each for each in ast.walk(kernel) if isinstance(each, ast.FunctionDef) and tensor_annotations(each)]
    return next((each for each in inner if "macro" not in "".join(_decorators(each))), None)


def _takes_inputs(function: ast.FunctionDef) -> bool:
    makes = any(getattr(each, "attr", None) in _MAKING_INPUTS for each in ast.walk(function))
    return len(function.args.args) > len(function.args.defaults) and not makes
