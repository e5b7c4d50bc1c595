"""How to write a kernel for a target: `guides/common.md`, then `guides/<backend>.md` or the adapter's own file."""

import re
from pathlib import Path

from tilewright.contracts.targets import Target
from tilewright.verifier.backends import backend_for

GUIDES = Path(__file__).parent / "guides"
_EXTENDS = re.compile(r"\A<!-- extends: (\w+) -->\n")


def guide_for(target: Target) -> str:
    own = getattr(backend_for(target), "guide", None) or GUIDES / f"{target.backend}.md"
    return "\n\n".join([*_parts(GUIDES / "common.md"), *_parts(own)]) + "\n"


def _parts(path: Path) -> list[str]:
    """A file that starts with `<!-- extends: NAME -->` follows that backend's."""
    if not path.is_file():
        return []
    text = path.read_text(encoding="utf-8")
    if base := _EXTENDS.match(text):
        return [*_parts(GUIDES / f"{base[1]}.md"), text[base.end() :].strip()]
    return [text.strip()]
