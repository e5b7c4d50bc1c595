"""All the cards that this installation has, and the look-ups in them that need no index."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilewright.contracts.documents import parse_yaml
from tilewright.contracts.errors import UsageError, unknown
from tilewright.knowledge.card import CARDS, Card, load_cards
from tilewright.knowledge.matching import mentions
from tilewright.knowledge.team import team_cards
from tilewright.verifier.findings import Counterexample, Finding
from tilewright.verifier.versions import tilelang_version

# Findings with many unrelated causes, and the card that holds for any kernel. Any other has to fit the case.
_GENERAL_CARDS = {"wrong-value": "float32-arithmetic", "wrong-signature": "kernel-file"}
# A value that is off by more than so many bounds, and by this share of itself, is not a matter of rounding.
_GROSS_BOUNDS, _GROSS_SHARE, _GROSS_CARD = 16, 0.02, "value-far-off"


@cache
def built_in_cards() -> tuple[Card, ...]:
    """Their `asked` is kept in a file apart, so that it takes no room in a reader's context."""
    asked = parse_yaml((CARDS / "asked.yaml").read_text("utf-8"))
    return tuple(card.model_copy(update={"asked": (*card.asked, *asked.get(card.id, ()))}) for card in load_cards())


def all_cards() -> list[Card]:
    return [*built_in_cards(), *team_cards()[0]]


def find_card(id: str) -> Card:
    cards = {card.id: card for card in all_cards()}
    if id not in cards:
        raise UsageError(" ".join([str(unknown("card", id, cards))[:300], *team_cards()[1]]))
    return cards[id]


def outdated(card: Card) -> str | None:
    holds = card.holds_for(_installed())
    return None if holds else f"{card.id} holds for TileLang {card.tilelang}, and {_installed()} is installed."


@cache
def _installed() -> str:
    return tilelang_version()


def cards_for(code: str, message: str = "", limit: int = 2, source: str = "", gross: bool = False) -> list[Card]:
    """The cards for a finding, best first. `source` is the kernel's text, and `gross` says that a value is far off."""

    def rank(card: Card) -> tuple[int, int, bool, int]:
        is_main = card.findings[:1] == (code,)
        return card.quoted_in(message), card.named_in(message), is_main, len(words & _words(card.title))

    words = _words(f"{code} {message}")
    cards = [card for card in all_cards() if code in card.findings or card.quoted_in(message)]
    if general := _GENERAL_CARDS.get(code):
        general, unfit = (_GROSS_CARD, general) if gross else (general, _GROSS_CARD)
        cards = [card for card in cards if card.quoted_in(message) or card.named_in(message)] or [
            card for card in cards if card.id == general or (card.id != unfit and _may_be_about(card, source))
        ]
    return sorted(cards, key=rank, reverse=True)[: max(limit, 0)]


def _may_be_about(card: Card, source: str) -> bool:
    """One shared name says little, unless it is the card's subject. A card that lists none cannot be ruled out."""
    used = [name for name in card.apis if mentions(source, name)]
    return not card.apis or len(used) > 1 or any(name in card.title for name in used)


def cards_on(findings: Iterable[Finding], kernel: str | Path) -> list[Card]:
    """The cards for what kept the kernel in that file from being accepted."""
    found: dict[str, Card] = {}
    for each in (finding for finding in findings if finding.severity != "warning"):
        found |= {card.id: card for card in cards_on_finding(each, kernel)}
    return list(found.values())


def cards_on_finding(finding: Finding, kernel: str | Path, limit: int = 2) -> list[Card]:
    return cards_for(finding.code, finding.message, limit, _blamed_source(finding, kernel), _is_gross(finding))


def _is_gross(finding: Finding) -> bool:
    match finding.counterexample:
        case Counterexample(got=float(got), want=float(want), bound=float(bound)):
            return abs(got - want) > max(_GROSS_BOUNDS * bound, _GROSS_SHARE * abs(want))
    return False


def _blamed_source(finding: Finding, kernel: str | Path) -> str:
    with suppress(OSError):
        return Path(finding.file or kernel).read_text("utf-8", "replace")
    return ""


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w{4,}", text.lower())}
