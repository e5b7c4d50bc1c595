"""Makes a verdict speak of the same kernel where it stands in another file."""

import re
import shlex
from collections.abc import Callable
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.verdict import Verdict

_CITED = re.compile(r"(?<=\bline )\d+")


def renumbered(part: Any, moved: Callable[[int], int]) -> Any:
    """Moves every source line that a verdict names."""
    if isinstance(part, list):
        return [renumbered(each, moved) for each in part]
    if not isinstance(part, BaseModel):
        return part
    fields = {name: renumbered(value, moved) for name, value in part}
    if fields.get("line"):
        fields["line"] = moved(fields["line"])
    if "message" in fields:
        fields["message"] = _CITED.sub(lambda cited: str(moved(int(cited[0]))), fields["message"])
    return part.model_copy(update=fields)


def in_the_original(refusal: Verdict, path: Path) -> Verdict:
    """For the refusal of a draft that was made from `path`. One that points at what the export added stays as it is."""
    draft, own = KernelFile(refusal.kernel), KernelFile(path)
    lines = _same_lines(draft.source, own.source)
    if any(each.line and each.line not in lines for each in refusal.findings):
        return refusal
    findings = []
    for each in renumbered(refusal.findings, lambda line: lines.get(line, line)):
        if (example := each.counterexample) and example.replay:
            replay = example.replay.replace(shlex.quote(draft.address), shlex.quote(own.address), 1)
            example = example.model_copy(update={"replay": replay})
        message = each.message.replace(draft.address, own.address)
        findings.append(each.model_copy(update={"message": message, "counterexample": example}))
    return refusal.model_copy(update={"kernel": own.address, "kernel_hash": own.hash, "findings": findings})


def _same_lines(draft: str, original: str) -> dict[int, int]:
    """A line counts as the same if the export only renamed something in it."""
    changes = SequenceMatcher(None, draft.split("\n"), original.split("\n"), autojunk=False).get_opcodes()
    return {
        first + step + 1: theirs + step + 1
        for _, first, end, theirs, their_end in changes
        for step in range(min(end - first, their_end - theirs))
    }
