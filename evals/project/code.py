"""Finds a repository's operators by reading its Python. Nothing is run, so it is a guess for a person to check."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tilewright.contracts.imports import parsed

Definition = ast.FunctionDef | ast.ClassDef
_NOT_SOURCE = re.compile(r"[._].*|tests?|testing|benchmarks?|build|dist|docs?|node_modules|site-packages|3rdparty")
_NOT_OPERATORS = re.compile(r"_.*|main|(test|bench|benchmark|run|check|ref)(_.*)?|.*_(test|main)")
_FOREIGN = {"torch", "tilelang", "triton", "numpy", "math"}
_MAKING_INPUTS = {"randn", "rand", "randint"}


@dataclass(frozen=True)
class Found:
    file: Path
    function: ast.FunctionDef
    # The functions with `T.Tensor` parameters that it reaches, by the name that it calls them by.
    kernels: dict[str, ast.FunctionDef] = field(default_factory=dict)


class Code:
    def __init__(self, files: Iterable[Path]) -> None:
        self._modules: dict[Path, dict[str, Definition]] = {}
        # For each file: the names that it imports, each with the words of its dotted path.
        self._imports: dict[Path, dict[str, list[str]]] = {}
        self._homes: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            tree = parsed(file)
            self._modules[file] = {each.name: each for each in tree.body if isinstance(each, Definition)}
            self._imports[file] = {
                name.asname or name.name.partition(".")[0]: f"{getattr(each, 'module', None) or ''}.{name.name}".split(
                    "."
                )
                for each in ast.walk(tree)
                if isinstance(each, ast.Import | ast.ImportFrom)
                for name in each.names
            }
            for name in self._modules[file]:
                self._homes[name].append(file)

    def _named(self, file: Path, node: Definition) -> Iterator[tuple[str, Path, Definition]]:
        """The definitions that it names: the file's own, or those whose path is most like the import's."""
        used = (ast.unparse(each).split(".") for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
        for first, *rest in dict.fromkeys(map(tuple, used)):
            if not rest and self._modules[file].get(first, node) is not node:
                yield first, file, self._modules[file][first]
            elif first in self._imports[file]:
                *path, name = *self._imports[file][first], *rest
                homes = [each for each in self._homes.get(name, ()) if next(filter(None, path), "") not in _FOREIGN]
                if home := max(homes, key=partial(_likeness, file, path), default=None):
                    yield rest[-1] if rest else first, home, self._modules[home][name]

    def _kernels_under(self, file: Path, node: Definition, seen: set[Definition]) -> list[tuple[Definition, Path]]:
        seen.add(node)
        if _is_kernel(node):
            return [(node, file)]
        others = [(home, each) for _, home, each in self._named(file, node) if each not in seen]
        return [kernel for home, each in others for kernel in self._kernels_under(home, each, seen)]

    def found(self, file: Path, name: str) -> Found | None:
        if not isinstance(node := self._modules.get(file, {}).get(name), ast.FunctionDef):
            return None
        called = {name: each for name, _, each in self._named(file, node) if _is_kernel(each)}
        called |= {name: node} if _is_kernel(node) else {}
        return Found(file, node, {name: inner for name, each in called.items() if (inner := _with_tensors(each))})

    def operators(self) -> list[Found]:
        """Public functions that launch a kernel on what they are given, and then the kernels that none of them uses."""
        wrappers, kernels, used = list[tuple[Path, str]](), dict[Definition, Path](), set[Definition]()
        for file, definitions in self._modules.items():
            for name, node in definitions.items():
                if not isinstance(node, ast.FunctionDef) or _NOT_OPERATORS.fullmatch(name):
                    continue
                if _is_kernel(node):
                    kernels[node] = file
                elif _takes_inputs(node) and (reached := self._kernels_under(file, node, set())):
                    wrappers.append((file, name))
                    used |= {kernel for kernel, _ in reached}
        bare = [(file, node.name) for node, file in kernels.items() if node not in used]
        return [found for each in (*wrappers, *bare) if (found := self.found(*each))]


def _likeness(importer: Path, path: list[str], home: Path) -> tuple[int, int]:
    return len({*path} & {*home.with_suffix("").parts}), len(os.path.commonpath([importer, home]))


def sources_under(folder: Path) -> Iterator[Path]:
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
