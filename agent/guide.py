"""How to write a kernel for a target: `guides/common.md`, then `guides/<backend>.md` or the adapter's own file."""

import re
from pathlib import Path

from tilewright.contracts.targets import Target
from tilewright.verifier.backends import backend_for

GUIDES = Path(__file__).parent / "guides"
# As a guide's first line, this puts that backend's guide before it.
_EXTENDS = re.compile(r"\A<!-- extends: (\w+) -->\n")


def guide_for(target: Target) -> str:
    return "\n\n".join([*_parts(GUIDES / "common.md"), *_parts(_own(target))]) + "\n"


def extended(target: Target) -> str | None:
    """The backend whose guide the target's builds on."""
    base = _EXTENDS.match(_text(_own(target)))
    return base[1] if base else None


def _own(target: Target) -> Path:
    return backend_for(target).guide or GUIDES / f"{target.backend}.md"


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _parts(path: Path) -> list[str]:
    text = _text(path)
    if base := _EXTENDS.match(text):
        return [*_parts(GUIDES / f"{base[1]}.md"), text[base.end() :].strip()]
    return [text.strip()] if text else []
