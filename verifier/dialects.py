"""Code for a fork of TileLang that the simulator does not know is neither right nor wrong, and is not traced."""

import ast
import warnings
from pathlib import Path

from tilewright.contracts.targets import Target
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Place

# A keyword of `T.Kernel` that only one fork has, and that all its kernels use.
_FORKS = {"is_npu": "the Ascend A2/A3 forks (tilelang-ascend and tilelang-mlir-ascend)"}


def check_dialect(path: Path, source: str, target: Target) -> None:
    for keyword in _launch_keywords(source):
        if keyword.arg in _FORKS:
            message = f"`T.Kernel({keyword.arg}=...)` is the dialect of {_FORKS[keyword.arg]}, which is not simulated."
            raise Fault("unsupported", message, Place(str(path), keyword.lineno))
    if not target.simulated:
        raise Fault("unsupported", f"The dialect of {target.name}, {target.dialect}, is not simulated.")


def _launch_keywords(source: str) -> list[ast.keyword]:
    """A file that does not parse has none; tracing reports why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [keyword for call in calls if getattr(call.func, "attr", None) == "Kernel" for keyword in call.keywords]
