"""The user's own kernel, given with `--from`: what it says, and what it was written for."""

import re
from dataclasses import dataclass
from pathlib import Path

from tilewright.agent.keys import without_keys
from tilewright.contracts.errors import UsageError
from tilewright.contracts.imports import readable_sources
from tilewright.contracts.targets import TARGETS, Target, load_target
from tilewright.kernels.export import own_part, read_kernel

MOST_BYTES = 200_000
_DEFINED = re.compile(r"^(?:def|class) (\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Start:
    text: str
    # Set if the file was given as FILE.py:function.
    function: str | None
    written_for: Target

    @property
    def own_text(self) -> str:
        return own_part(self.text).rstrip() + "\n"

    def is_foreign_to(self, target: Target) -> bool:
        return self.written_for.backend != target.backend


def read_start(file: Path, function: str | None, written_for: str | None) -> Start:
    if not file.is_file() or not 0 < file.stat().st_size <= MOST_BYTES:
        raise UsageError(f"Cannot start from {file}. Give a Python file of 1 to {MOST_BYTES:,} bytes.")
    text = without_keys(_with_its_modules(file) if function else read_kernel(file))
    return Start(text, function, load_target(written_for) if written_for else _by_dialect(text))


def _with_its_modules(file: Path) -> str:
    """A wrapper's kernels are often in other modules. Those follow that define a name which is used, while they fit."""
    text = read_kernel(file)
    rest = {path: read_kernel(path) for path in sorted(readable_sources(file)) if path.resolve() != file.resolve()}
    while True:
        used = set(re.findall(r"\w+", text))
        wanted = (path for path, source in rest.items() if used & set(_DEFINED.findall(source)))
        if (path := next((each for each in wanted if len(text) + len(rest[each]) < MOST_BYTES - 200), None)) is None:
            return text
        text += f"\n\n# ---- {path.parent.name}/{path.name}, which it imports ----\n{rest.pop(path)}"


def _by_dialect(text: str) -> Target:
    """The first target whose dialect the file imports. CUDA's is also TileLang's default."""
    imported = set(re.findall(r"^\s*(?:import|from)\s+([\w.]+)", text, re.MULTILINE))
    imported |= set(map(".".join, re.findall(r"^\s*from\s+([\w.]+)\s+import\s+(\w+)", text, re.MULTILINE)))
    cuda = load_target("cuda:sm_90a")
    others = (each for each in TARGETS.values() if each.dialect != cuda.dialect and each.dialect in imported)
    return next(others, cuda)
