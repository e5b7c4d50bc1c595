"""A repair that worked, as the draft of a card with its wrong and its fixed example."""

import difflib
import re
from collections.abc import Iterator

import yaml

from tilewright.agent.record import Run
from tilewright.agent.reply import fenced
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target
from tilewright.knowledge.card import FORMAT, MAX_CHARACTERS, parse_card
from tilewright.verifier.findings import CODES
from tilewright.verifier.versions import tilelang_release

_MESSAGE_CHARACTERS = 400
_NOTE_CHARACTERS = 500


def repairs(run: Run) -> list[int]:
    """The accepted attempts that started from a kernel which the verifier rejected."""
    return [
        number
        for number, attempt in enumerate(run.attempts, 1)
        if attempt.status == "accepted" and attempt.purpose != "port" and attempt.follows is not None
        if any(finding.severity == "error" for finding in run.attempt(attempt.follows).findings)
    ]


def draft_card(run: Run, number: int | None = None) -> str:
    """Its examples can be run by `knowledge check` if both fit a card and the contract is the catalogue's."""
    if not (found := repairs(run)) or number not in (None, *found):
        others = f"Those that do: {', '.join(map(str, found))}." if found else "A card needs both kernels."
        subject = f"Attempt {number} of run {run.id} is no" if number else f"Run {run.id} holds no"
        raise UsageError(f"{subject} repair of a rejected kernel that was accepted. {others}")
    attempt = run.attempt(number := number or found[0])
    assert attempt.follows is not None and attempt.reply is not None
    finding = run.attempt(attempt.follows).findings[0]
    try:
        wrong, fixed = (run.source(each).read_text(encoding="utf-8") for each in (attempt.follows, number))
    except OSError as error:
        raise UsageError(f"The kernel {error.filename} is gone from the store, so no card can be drafted.") from None

    def card(examples: list[str], runs: bool) -> str:
        front = {
            "format": FORMAT,
            "title": f"{finding.code} in {run.contract.name}: {CODES[finding.code][1].rstrip('.')}",
            "kind": "note",
            "backends": [load_target(run.target).backend],
            "tilelang": f"=={tilelang_release()}",
            "confidence": "executed" if runs else "inferred",
            "findings": [finding.code],
            "contract": run.contract.name,
        }
        header = yaml.safe_dump(front, sort_keys=False, default_flow_style=None, allow_unicode=True, width=1000)
        return "\n\n".join([f"---\n{header}---\n{story}", *examples]) + "\n"

    case = f" at `{finding.counterexample}`" if finding.counterexample else ""
    story = (
        f"A draft, from a model-written repair. The verifier said{case}: {_line(finding.message, _MESSAGE_CHARACTERS)}"
    )
    if note := _line(re.split(r"```|~~~", attempt.reply.text)[0], _NOTE_CHARACTERS):
        story += f"\n\nThe author's account, which nobody has checked: {note}"

    right = fenced(fixed, f"python target={run.target}")
    fails = f"target={run.target} finding={finding.code}"
    forms = [*(fenced(diff, f"diff {fails}") for diff in _diffs(wrong, fixed)), fenced(wrong, f"python {fails}")]
    for text in (card([right, form], runs=True) for form in forms if run.contract.origin == "catalogue"):
        if _shows(text, wrong):
            return text
    change, room = next(_diffs(wrong, fixed), ""), MAX_CHARACTERS - len(card([], runs=False)) - 200
    about = "The change, from wrong (-) to fixed (+). It is not run: cut it down to a small example of your own."
    return card([about, fenced(change if len(change) < room else change[:room] + "\n...", "text")], runs=False)


def _line(text: str, characters: int) -> str:
    return " ".join(text.split())[:characters]


def _diffs(wrong: str, fixed: str) -> Iterator[str]:
    """With more and more context, since a card's diff must fit its example in one place only."""
    for context in (1, 2, 4):
        lines = list(difflib.unified_diff(wrong.splitlines(), fixed.splitlines(), lineterm="", n=context))[3:]
        yield "\n".join("@@" if line.startswith("@@") else line for line in lines)


def _shows(text: str, wrong: str) -> bool:
    try:
        return parse_card("draft", text).examples[-1].source.rstrip() == wrong.rstrip()
    except UsageError:
        return False
