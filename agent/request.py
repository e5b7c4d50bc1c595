"""Writes what an author is asked. Each request holds all that is needed to answer it."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tilewright.agent.guide import guide_for
from tilewright.agent.job import Candidate, Job
from tilewright.agent.record import without_folders
from tilewright.contracts.page import page
from tilewright.kernels.library import nearest
from tilewright.knowledge.card import Card
from tilewright.knowledge.collection import cards_for, find_card
from tilewright.knowledge.search import ask
from tilewright.verifier.findings import CODES, Finding

_OPENING_CARDS = 4
_REPAIR_CARDS = 4
_FINDINGS = 5
_MESSAGE_CHARACTERS = 3000

_ABOUT_CARDS = "A `diff` in a card shows a mistake (-) and its fix (+), applied to the example above it."
_HOW_TO_REPLY = (
    "# Your reply\n\nThink as much as you need, then end with the whole kernel file in one fenced `python` block. "
    "The last such block is what is verified. Being right everywhere comes first, and speed on the workloads second."
)


class Requests:
    def __init__(self, job: Job, attempts: int) -> None:
        self._job, self._attempts = job, attempts
        self._withheld = job.contract.name if job.withhold else None
        self._cards = self._opening_cards()
        # It comes first and never changes, so that a provider can cache it.
        self._briefing = [
            f"Write a TileLang kernel for the operator `{job.contract.name}` on `{job.target.name}`. "
            "A verifier will judge it against this contract, and you will see what it finds.",
            page(job.contract),
            self._scope(),
            guide_for(job.target),
            _card_section("Cards from the knowledge base", self._cards),
            self._library_kernels(),
        ]

    def after(self, history: Sequence[Candidate]) -> str:
        """The request that follows these failed attempts."""
        sections = [*self._briefing, *self._repair(history), _HOW_TO_REPLY]
        sections.append(f"This is attempt {len(history) + 1} of {self._attempts}.")
        return "\n\n".join(section.strip() for section in sections if section) + "\n"

    def _opening_cards(self) -> list[Card]:
        contract = self._job.contract
        mistakes = (mistake.what for mistake in contract.mistakes)
        question = " ".join((contract.summary, contract.maths, contract.accuracy, *mistakes))
        answer = ask(question, _OPENING_CARDS, self._job.target.backend, withhold=self._withheld)
        return [find_card(hit.id) for hit in answer.hits]

    def _scope(self) -> str:
        target, needed = self._job.target, self._job.needed
        narrowing = (
            f"The kernel's `DOMAIN` may be as narrow as `{json.dumps(needed.narrowed)}`, and no narrower."
            if needed.narrowed
            else "The kernel must cover the contract's whole domain, so it declares no `DOMAIN`."
        )
        lines = [
            f"`{target.name}`: {', '.join(target.cards)}",
            f"Per block: at most {target.threads_per_block} threads, in warps of {target.warp}, "
            f"and {target.shared_bytes_per_block} bytes of shared memory",
            f"Per multiprocessor: {target.threads_per_core} threads, {target.registers_per_core} registers "
            f"and {target.shared_bytes_per_core} bytes of shared memory",
            f"The largest grid is {target.grid}",
            f"`dtype` is {' or '.join(needed.dtypes)}",
            narrowing,
            *(f"A workload that replaces the contract's: {workload}" for workload in self._job.workloads or ()),
        ]
        return "# The target\n\n" + "\n".join(f"- {line}" for line in lines)

    def _library_kernels(self) -> str:
        shown = [
            f"## The library's `{entry.contract}`\n\n{_fenced(entry.path.read_text(encoding='utf-8'), 'python')}"
            for entry in nearest(self._job.contract, self._job.target, self._job.withhold)
        ]
        return "\n\n".join(["# The nearest kernels in the library", *shown]) if shown else ""

    def _repair(self, history: Sequence[Candidate]) -> list[str]:
        if not history:
            return []
        outcomes = [
            f"- Attempt {number}: {without_folders(candidate.summary())}" for number, candidate in enumerate(history, 1)
        ]
        sections = ["# Earlier attempts\n\n" + "\n".join(outcomes)]
        # A reply with no code leaves the kernel before it still to be repaired.
        written = [(number, each, each.source) for number, each in enumerate(history, 1) if each.source]
        if not written:
            return sections
        number, candidate, source = written[-1]
        findings = candidate.findings[:_FINDINGS]
        verified = Path(candidate.verdict.kernel) if candidate.verdict else source
        lines = verified.read_text(encoding="utf-8").split("\n")
        return [
            *sections,
            f"# The kernel of attempt {number}\n\n{_fenced(source.read_text(encoding='utf-8'), 'python')}",
            f"# Why it is {candidate.status}",
            candidate.objection or "",
            *(_explained(finding, lines) for finding in findings),
            "Mend the cause, not just the case that shows it. The verifier may have stopped at the first fault."
            if candidate.status == "rejected"
            else "It may be right, but that could not be shown. Write it with other constructs, or with less work.",
            _card_section("Cards for these findings", self._cards_for(findings), above=self._cards),
        ]

    def _cards_for(self, findings: Iterable[Finding]) -> list[Card]:
        cards = {
            card.id: card
            for finding in findings
            if finding.severity != "warning"
            for card in cards_for(finding.code, finding.message, withhold=self._withheld)
            if self._job.target.backend in card.backends
        }
        return list(cards.values())[:_REPAIR_CARDS]


def _explained(finding: Finding, lines: Sequence[str]) -> str:
    parts = [
        f"## {finding.code} ({finding.severity})",
        CODES[finding.code][1],
        _fenced(without_folders(finding.message)[:_MESSAGE_CHARACTERS], "text"),
    ]
    if finding.line and finding.line <= len(lines):
        parts += [f"At line {finding.line}:", _fenced(lines[finding.line - 1].strip(), "text")]
    if example := finding.counterexample:
        element = example.model_dump(include={"tensor", "index", "got", "want", "bound"}, exclude_none=True)
        details = ", ".join(f"{name} {value}" for name, value in element.items())
        parts.append(f"Counterexample: `{example}`" + (f"; {details}." if details else "."))
    return "\n\n".join(parts)


def _card_section(title: str, cards: Sequence[Card], above: Sequence[Card] = ()) -> str:
    shown = [f"## {card.title}\n\n{'See this card above.' if card in above else card.body.strip()}" for card in cards]
    return "\n\n".join([f"# {title}", _ABOUT_CARDS, *shown]) if shown else ""


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
