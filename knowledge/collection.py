"""All the cards that this installation has, and the look-ups in them that need no index."""

import re
from collections.abc import Iterable
from functools import cache

from tilewright.contracts.documents import parse_yaml
from tilewright.contracts.errors import UsageError, unknown
from tilewright.knowledge.card import CARDS, Card, load_cards
from tilewright.knowledge.team import team_cards
from tilewright.verifier.findings import Finding
from tilewright.verifier.versions import tilelang_version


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


def cards_for(code: str, message: str = "", limit: int = 2) -> list[Card]:
    """The cards for a finding, best first."""

    def rank(card: Card) -> tuple[int, int, bool, int]:
        is_main = card.findings[:1] == (code,)
        return card.quoted_in(message), card.named_in(message), is_main, len(words & _words(card.title))

    words = _words(f"{code} {message}")
    cards = [card for card in all_cards() if code in card.findings or card.quoted_in(message)]
    return sorted(cards, key=rank, reverse=True)[: max(limit, 0)]


def cards_on(findings: Iterable[Finding]) -> list[Card]:
    """The cards for what kept a kernel from being accepted."""
    faults = (finding for finding in findings if finding.severity != "warning")
    return list({card.id: card for each in faults for card in cards_for(each.code, each.message)}.values())


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w{4,}", text.lower())}
