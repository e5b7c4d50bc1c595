"""Hybrid search: quoted error texts first, then meaning, BM25 and API names together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import get_args

from pydantic import BaseModel

from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.targets import load_target
from tilewright.knowledge.card import BACKENDS, Card, Kind, Source
from tilewright.knowledge.collection import built_in_cards, outdated
from tilewright.knowledge.team import team_cards

MAX_QUESTION = 100_000
NO_GOOD_MATCH = "No card is a good match."
_GOOD_SIMILARITY = 0.4
_GOOD_COVERAGE = 0.5
_NAME_WEIGHT = 0.25


class Hit(BaseModel, frozen=True):
    id: str
    title: str
    text: str
    sources: tuple[Source, ...]


class Answer(BaseModel, frozen=True):
    cards: list[Hit]
    notes: list[str]


def ask(
    text: str,
    limit: int = 3,
    backend: str | None = None,
    kind: str | None = None,
    *,
    cards: Sequence[Card] | None = None,
) -> Answer:
    """The best cards for a question, an API name or a pasted error. `cards` replaces all others."""
    from tilewright.knowledge import lexical
    from tilewright.knowledge.embedder import Unavailable
    from tilewright.knowledge.index import similarities

    text = _checked(text, limit)
    notes: list[str] = []
    if cards is None:
        own, notes = team_cards()
        cards = [*built_in_cards(), *own]
    among = _filtered(cards, backend, kind)
    if not among:
        return Answer(cards=[], notes=["No card is of that backend and kind."])
    try:
        meaning = similarities(cards, text, among)
    except Unavailable as reason:
        meaning = {}
        notes.append(f"Only lexical search was used, since {reason}.")

    quoted = {card.id: card.quoted_in(text) for card in among}
    named = {card.id: card.named_in(text) for card in among}
    fused = _fused((1.0, meaning), (1.0, lexical.scores(cards, text)), (_NAME_WEIGHT, named))
    found = [card for card in among if quoted[card.id] or fused.get(card.id) or card.id in meaning]
    best = sorted(found, key=lambda card: (quoted[card.id], fused.get(card.id, 0)), reverse=True)[:limit]

    def is_good(card: Card) -> bool:
        near = meaning.get(card.id, 0) >= _GOOD_SIMILARITY or lexical.coverage(card, text) > _GOOD_COVERAGE
        return bool(near or quoted[card.id] or named[card.id])

    if not any(map(is_good, best)):
        notes.append(NO_GOOD_MATCH + (" These are only the nearest." if best else ""))
    notes += filter(None, map(outdated, best))
    hits = [Hit(id=card.id, title=card.title, text=card.text, sources=card.sources) for card in best]
    return Answer(cards=hits, notes=notes)


def _checked(text: str, limit: int) -> str:
    if not text.strip():
        raise UsageError("The question is empty. Give some words, an API name or an error's text.")
    if len(text) > MAX_QUESTION:
        raise UsageError(f"The question has {len(text):,} characters, over the limit of {MAX_QUESTION:,}. Shorten it.")
    if limit < 1:
        raise UsageError(f"The limit must be at least 1, not {limit}.")
    # A pasted log may hold bytes that are not UTF-8, which the tokenizer refuses.
    return text.encode(errors="replace").decode()


def _filtered(cards: Sequence[Card], backend: str | None, kind: str | None) -> list[Card]:
    if backend is not None:
        backend = backend.lower().replace("rocm", "hip")
        with suppress(UsageError):
            backend = backend if backend in BACKENDS else load_target(backend).backend
    for what, value, choices in (("backend", backend, BACKENDS), ("kind of card", kind, get_args(Kind))):
        if value is not None and value not in choices:
            raise unknown(what, value, choices)
    return [card for card in cards if backend in (None, *card.backends) and kind in (None, card.kind)]


def _fused(*weighted: tuple[float, Mapping[str, float]]) -> dict[str, float]:
    """Sums the methods' scores, each as a share of that method's best."""
    total: dict[str, float] = defaultdict(float)
    for weight, scores in weighted:
        best = max(scores.values(), default=0)
        for id, score in scores.items():
            total[id] += weight * score / best if score > 0 else 0
    return total
