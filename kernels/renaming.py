"""Frees a global name in someone else's source, and leaves the rest of the text as it was."""

import ast
import re
import symtable
from collections.abc import Iterator

# A line number, a byte offset in that line, and the text to insert there.
Insertion = tuple[int, int, str]


def free_name(source: str, name: str) -> str:
    """Source that does the same, and that still does when `name` is later bound to something else."""
    without_aliases = re.sub(rf"^{name}_+ = {name}$", "", source, flags=re.MULTILINE)
    if name not in bound_names(source) and name not in used_names(without_aliases):
        return source
    suffix = "_"
    while re.search(rf"\b{name}{suffix}\b", source):
        suffix += "_"
    tree, lines = ast.parse(source), source.encode().splitlines(keepends=True)
    insertions = list(_renames(tree, name, suffix, lines))
    if name not in bound_names(source):
        # It is a builtin, or came with `import *`.
        insertions.append((_line_after_imports(tree), 0, f"{name}{suffix} = {name}\n"))
    for line, offset, text in sorted(insertions, reverse=True):
        lines[line - 1] = lines[line - 1][:offset] + text.encode() + lines[line - 1][offset:]
    return b"".join(lines).decode()


def bound_names(source: str) -> set[str]:
    """What the module itself defines or imports by name."""
    symbols = symtable.symtable(source, "kernel", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def used_names(source: str) -> set[str]:
    """The globals and builtins that the module reads or binds."""
    return set(_globals(symtable.symtable(source, "kernel", "exec")))


def _globals(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
    for child in scope.get_children():
        yield from _globals(child)


def _renames(node: ast.AST, name: str, suffix: str, lines: list[bytes]) -> Iterator[Insertion]:
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Name(id=found) if found == name:
            yield node.lineno, node.col_offset + len(name.encode()), suffix
        case ast.alias(name=imported, asname=alias) if (alias or imported) == name:
            yield node.end_lineno or 0, node.end_col_offset or 0, suffix if alias else f" as {name}{suffix}"
        case ast.FunctionDef(name=found) | ast.ClassDef(name=found) if found == name:
            yield _after_word(node, name, suffix, lines)
        case ast.Global(names) | ast.Nonlocal(names) if name in names:
            yield _after_word(node, name, suffix, lines)
    # A parameter keeps its name, since callers may pass it by keyword.
    if isinstance(node, ast.FunctionDef | ast.Lambda) and any(
        isinstance(each, ast.arg) and each.arg == name for each in ast.iter_child_nodes(node.args)
    ):
        children = [node.args, *getattr(node, "decorator_list", [])]
    for child in children:
        yield from _renames(child, name, suffix, lines)


def _after_word(node: ast.stmt, name: str, suffix: str, lines: list[bytes]) -> Insertion:
    word = re.compile(rb"\b" + name.encode() + rb"\b")
    matches = ((number, word.search(lines[number - 1])) for number in range(node.lineno, len(lines) + 1))
    return next((number, found.end(), suffix) for number, found in matches if found)


def _line_after_imports(tree: ast.Module) -> int:
    """After the docstring, `__future__` imports and every `import *`."""
    leading = [
        node
        for node in tree.body
        if isinstance(node, ast.ImportFrom) and (node.module == "__future__" or node.names[0].name == "*")
    ]
    earlier = leading or tree.body[: ast.get_docstring(tree) is not None]
    return (earlier[-1].end_lineno or 0) + 1 if earlier else 1
