"""What a kernel's source needs of the place where it runs: other modules, and new compilations. Nothing is run."""

import ast
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from tilewright.contracts.errors import UsageError
from tilewright.contracts.imports import imports_in

# TVM comes inside TileLang.
_ALWAYS_THERE = {*sys.stdlib_module_names, "torch", "tilelang", "tvm", "tvm_ffi"}


def check_standalone(source: str, path: Path) -> None:
    try:
        compile(source, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}. Verify it before you export it.") from error
    for node, level, module in imports_in(ast.parse(source)):
        if level or module.partition(".")[0] in ("", "tilewright") or _is_the_users(module.split("."), path):
            raise UsageError(
                f"Line {node.lineno} of {path} (`{ast.unparse(node)}`) imports code that would not travel with one "
                "exported file. Copy what it needs into the kernel file."
            )


def other_packages(source: str) -> set[str]:
    """What it imports, besides Python's own modules, TileLang and PyTorch."""
    return {module.partition(".")[0] for _, _, module in imports_in(ast.parse(source))} - _ALWAYS_THERE


def dynamic_dimensions(source: str) -> list[str] | None:
    """None if only running the file would tell."""
    tree = ast.parse(source)
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "DYNAMIC"]
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[name], value=value) | ast.AnnAssign(target=name, value=ast.expr() as value):
                if uses == [name]:
                    with suppress(ValueError, TypeError):
                        return list(ast.literal_eval(value))
    return None if uses else []


def _is_the_users(parts: list[str], kernel: Path) -> bool:
    """Whether it lies beside the kernel or its package, or in a folder that holds the kernel."""
    roots = [kernel.parent]
    if parts[0] not in _ALWAYS_THERE:
        packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), kernel.parents))
        # Beside an installed package lie everyone else's.
        roots += [each.parent for each in packages[-1:] if each.parent.name not in ("site-packages", "dist-packages")]
        roots += [folder.parent for folder in kernel.parents if folder.name == parts[0]]
    places = (root.joinpath(*parts[: depth + 1]) for root in roots for depth in range(len(parts)))
    return any(Path(f"{place}.py").is_file() or (place / "__init__.py").is_file() for place in places)
