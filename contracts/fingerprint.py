"""Names Python source by its code, so that a comment, a docstring or a formatter changes nothing.

Users' stored results are keyed by these digests, so they must not vary with the version of Python, as `ast.dump` does.
"""

import ast
import hashlib
import warnings
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from tilewright.contracts.imports import MAX_PARSED_BYTES


def of_files(files: Iterable[Path]) -> str:
    return " ".join(of_source(file.read_bytes()) for file in files if file.is_file())


@lru_cache(maxsize=128)
def of_source(source: bytes) -> str:
    """What is too long to parse, or does not parse, counts byte by byte."""
    try:
        with warnings.catch_warnings(action="ignore"):
            plain = _spelt(ast.parse(source)).encode() if len(source) <= MAX_PARSED_BYTES else source
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        plain = source
    return hashlib.sha256(plain).hexdigest()


def _spelt(node: Any) -> str:
    match node:
        case ast.Constant(value=value):
            return ascii(value)
        case ast.JoinedStr(values=parts):
            # Some versions of Python leave empty strings among the parts.
            return f"f{_spelt([each for each in parts if getattr(each, 'value', None) != ''])}"
        case ast.AST():
            # A field that a later version adds is empty in code that an earlier one runs.
            fields = (f"{name}={_spelt(each)}" for name, each in ast.iter_fields(node) if each not in (None, []))
            return f"{type(node).__name__}({' '.join(fields)})"
        case list():
            return f"[{' '.join(_spelt(each) for each in node if not _is_docstring(each))}]"
    return ascii(node)


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
