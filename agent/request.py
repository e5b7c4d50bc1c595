"""Writes what an author is asked. Each request holds all that is needed to answer it."""

import re
from dataclasses import dataclass
from pathlib import Path

from tilewright.agent.explaining import card_section, finding_section, target_section
from tilewright.agent.guide import guide_for
from tilewright.agent.history import History
from tilewright.agent.material import Material
from tilewright.agent.record import Attempt, without_folders
from tilewright.agent.reply import fenced
from tilewright.contracts.page import page, summary_section
from tilewright.verifier.report import profile_text


@dataclass(frozen=True)
class Length:
    """How many of each a request holds."""

    cards: int
    porting_cards: int
    repair_cards: int
    kernels: int
    findings: int
    outcomes: int
    finding_characters: int = 3000
    look_ups: bool = True
    whole_pages: bool = True


# A request that is too long for the model, or for the budget, is written again by the next row.
LENGTHS = (
    Length(cards=4, porting_cards=8, repair_cards=4, kernels=2, findings=5, outcomes=20),
    Length(cards=1, porting_cards=3, repair_cards=2, kernels=1, findings=3, outcomes=8),
    Length(0, 1, 1, kernels=0, findings=2, outcomes=4, finding_characters=1000, look_ups=False),
    Length(0, 0, 0, kernels=0, findings=1, outcomes=1, finding_characters=500, look_ups=False, whole_pages=False),
)

_HOW_TO_REPLY = (
    "# Your reply\n\nThink as much as you need, then end with the whole kernel file in one fenced `python` block. "
    "The last such block is what is verified. Being right everywhere comes first, and speed on the workloads second."
)
_BY_THE_CLOCK = "A new kernel is tuned, and replaces it if the geometric mean of its times is lower beyond their noise."
_BY_THE_MODEL = "Nothing can be timed here. A new kernel replaces it if its modelled time is lower."
_BY_COUNTS = (
    "Nothing can be timed here. A new kernel replaces it if it moves fewer bytes of global memory, does fewer matrix "
    "FLOPs or spills less on some workload, and is worse in none of these."
)
# So that candidates that are tried side by side differ, even from a model that always answers alike.
_ANGLES = (
    "Take the approach that you think best.",
    "Take the simplest approach that can be right.",
    "Divide the work among blocks in another way than the obvious one.",
    "Put the fewest trips to global memory first.",
)


class Requests:
    def __init__(self, history: History, material: Material) -> None:
        self._history, self._job, self._material = history, history.job, material
        self._job.progress("Gathering cards and kernels for the author")
        start = self._job.start
        self._porting = material.on_porting(start.written_for) if start and self._job.ports else []
        self._opening = [card for card in material.on_the_contract(LENGTHS[0].cards) if card not in self._porting]
        self._lengths = iter(LENGTHS)
        self.shorten()

    def shorten(self) -> bool:
        """Makes all further requests shorter, if they can be."""
        if (length := next(self._lengths, None)) is None:
            return False
        self.length = length
        porting, opening = self._porting[: length.porting_cards], self._opening[: length.cards]
        self._shown = [*porting, *opening]
        contract, guide = self._job.contract, guide_for(self._job.target)
        # It comes first and does not change, so that a provider can cache it.
        self.briefing = _joined(
            f"Write a TileLang kernel for the operator `{contract.name}` on `{self._job.target.name}`. "
            "A verifier will judge it against this contract, and you will see what it finds.",
            page(contract) if length.whole_pages else summary_section(contract),
            target_section(self._job),
            guide if length.whole_pages else _up_to_its_example(guide),
            card_section("How the two backends differ", porting),
            card_section("Cards from the knowledge base", opening),
            self._library_kernels(),
            self._kernel_to_port(),
        )
        return True

    def text(self, number: int) -> str:
        attempt, options = self._history.run.attempt(number), self._job.options
        angle = f" Others are being written beside it. {_ANGLES[attempt.lane % len(_ANGLES)]}"
        return _joined(
            self.briefing,
            self._earlier_attempts(),
            *self._faster(attempt),
            *self._repair(attempt),
            _HOW_TO_REPLY,
            f"This is attempt {number} of {options.attempts}." + angle * (options.candidates > 1),
        )

    def _library_kernels(self) -> str:
        shown = [
            f"## The library's `{entry.contract}`\n\n{fenced(entry.path.read_text(encoding='utf-8'), 'python')}"
            for entry in self._material.kernels[: self.length.kernels]
        ]
        return "\n\n".join(["# The nearest kernels in the library", *shown]) if shown else ""

    def _kernel_to_port(self) -> str:
        if not (start := self._job.start) or not self._job.ports:
            return ""
        return _joined(
            "# The kernel to port",
            f"It was written for `{start.written_for.backend}`. Port it to `{self._job.target.name}`: keep its "
            "algorithm where that suits the target, and change what does not. The contract is the judge.",
            self._users_file(),
        )

    def _users_file(self) -> str:
        start = self._job.start
        assert start is not None
        named = f"The kernel in it is `{start.function}`. Give it the form of a kernel file." if start.function else ""
        # A kernel file's own verdict has its profile. Existing code gets none here, as it is not one yet.
        imported = self._job.imported if start.function else []
        return _joined(fenced(start.own_text, "python"), named, *(each.timings() for each in imported))

    def _kernel(self, number: int) -> str:
        source = self._history.judged[number].source
        return fenced(source.read_text(encoding="utf-8"), "python") if number and source else self._users_file()

    def _earlier_attempts(self) -> str:
        judged = sorted(self._history.judged.items())
        lines = [f"- Attempt {number}: {without_folders(each.summary())}" for number, each in judged if number]
        return "# Earlier attempts\n\n" + "\n".join(lines[-self.length.outcomes :]) if lines else ""

    def _faster(self, attempt: Attempt) -> list[str]:
        if attempt.purpose != "optimise" or (number := self._history.best) is None:
            return []
        best = self._history.judged[number]
        profile = profile_text(best.verdict.profile) if best.verdict and best.verdict.profile else ""
        chosen = [f"- {each.workload}: `{each.schedule}`" for each in best.schedules if each.result and each.schedule]
        cards = self._material.named(advice.card for each in best.workloads.values() for advice in each.advice)
        rule = _BY_THE_CLOCK if best.times else _BY_THE_MODEL if best.modelled else _BY_COUNTS
        return [
            "# Make it faster",
            f"The best kernel so far is {f'that of attempt {number}' if number else 'the one that the user gave'}. "
            f"It is accepted, and is kept unless yours is better. {rule} Change what the "
            "profile shows to be the limit, and put what a tuner should try in `SPACE`. If you see nothing to gain, "
            "say so with no code, and the run ends.",
            self._kernel(number),
            "## Its profile\n\n" + fenced(profile, "text"),
            "## The schedules that tuning chose\n\n" + "\n".join(chosen) if chosen else "",
            card_section("Cards for this profile", cards[: self.length.repair_cards], self._shown),
        ]

    def _repair(self, attempt: Attempt) -> list[str]:
        number, start = attempt.follows, self._job.start
        if number is None or (failed := self._history.judged.get(number)) is None or failed.status == "accepted":
            return []
        if number == 0 and start and self._job.ports:
            if start.written_for.dialect != self._job.target.dialect:
                return []
            opening = [f"# As it stands, the kernel to port is {failed.status} on this target"]
        else:
            title = f"The kernel of attempt {number}" if number else "The user's kernel, to be repaired"
            keep = "" if number else "Keep its design and its names, and change no more than you must."
            opening = [f"# {title}", keep, self._kernel(number), f"# Why it is {failed.status}"]
        findings = failed.findings[: self.length.findings]
        verified = Path(failed.verdict.kernel if failed.verdict else "")
        cards = self._material.on_findings(findings, verified)[: self.length.repair_cards]
        return [
            *opening,
            failed.objection or "",
            *(finding_section(finding, verified, self.length.finding_characters) for finding in findings),
            "Mend the cause, not just the case that shows it. The verifier may have stopped at the first fault."
            if failed.status == "rejected"
            else "It may be right, but that could not be shown. Write it with other constructs, or with less work.",
            card_section("Cards for these findings", cards, self._shown),
        ]


def _up_to_its_example(guide: str) -> str:
    example = re.search(r"^```python\n.*?^```$", guide, re.DOTALL | re.MULTILINE)
    return guide[: example.end()] if example else guide


def _joined(*sections: str) -> str:
    return "\n\n".join(section.strip() for section in sections if section) + "\n"
