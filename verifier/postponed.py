"""Kernels under `from __future__ import annotations`.

TileLang evaluates such annotations late, when it has lost the sizes that the kernel's body does not mention.
"""

import ast
import builtins
import re
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from typing import Any

_READ_BY_TILELANG = re.compile(r"\b(prim_func|macro|jit)\b")
_IMPORT = "from __future__ import annotations"


@cache
def resolve_postponed_annotations() -> None:
    """Where TileLang would raise NameError, gives it the scope that defines the kernel, and warns."""
    from tilelang.language.eager import builder

    hints_of = builder.get_type_hints

    def get_type_hints(function: Any) -> Any:
        try:
            return hints_of(function)
        except NameError as error:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            if not (scope := next((each for each in frames if function.__code__ in each.f_code.co_consts), None)):
                raise
            for name, text in function.__annotations__.items():
                if isinstance(text, str) and name != "return":
                    function.__annotations__[name] = eval(text, function.__globals__, dict(scope.f_locals))
            builder.logger.warning(
                f"TileLang by itself fails on `{function.__name__}` ({error}), because of `{_IMPORT}`. It was judged "
                "as if that line were gone. Remove the line, or use an exported file, which leaves it out."
            )
            return hints_of(function)

    builder.get_type_hints = get_type_hints


def without_postponing(source: str) -> str:
    """The same module, line for line, without the import. Annotations that may have needed it are quoted."""
    tree = ast.parse(source)
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            edits.append((node, "()" if _shares_a_line(node, tree) else ""))
    if not any(alias.name == "annotations" for node, _ in edits for alias in getattr(node, "names", ())):
        return source
    edits += [(each, repr(ast.unparse(each))) for each in _other_annotations(tree) if not _only_builtins(each)]
    lines = source.encode().splitlines(keepends=True)
    for part, text in sorted(edits, key=lambda edit: (edit[0].lineno, edit[0].col_offset), reverse=True):
        first, last = part.lineno - 1, (part.end_lineno or 0) - 1
        breaks = "\n" * (last - first)
        text = f"({text}{breaks})" if text and breaks else text + breaks
        joined = lines[first][: part.col_offset] + text.encode() + lines[last][part.end_col_offset :]
        lines[first : last + 1] = joined.splitlines(keepends=True)
    return b"".join(lines).decode()


def _shares_a_line(statement: ast.stmt, tree: ast.Module) -> bool:
    return any(each is not statement and each.lineno == statement.end_lineno for each in tree.body)


def _other_annotations(node: ast.AST) -> Iterator[ast.expr]:
    """Those outside the functions that TileLang reads."""
    if any(_READ_BY_TILELANG.search(ast.unparse(each)) for each in getattr(node, "decorator_list", ())):
        return
    yield from filter(None, (getattr(node, "annotation", None), getattr(node, "returns", None)))
    for child in ast.iter_child_nodes(node):
        yield from _other_annotations(child)


def _only_builtins(annotation: ast.expr) -> bool:
    parts = list(ast.walk(annotation))
    quoted = any(isinstance(each, ast.Constant) and isinstance(each.value, str) for each in parts)
    return not quoted and all(hasattr(builtins, each.id) for each in parts if isinstance(each, ast.Name))
