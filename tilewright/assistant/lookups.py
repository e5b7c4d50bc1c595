"""The quick answers. Those on a contract file run in a worker, since the file is the project's own code."""

from typing import TYPE_CHECKING

from tilewright.assistant import replies
from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.errors import unknown
from tilewright.contracts.page import page, primitive_page
from tilewright.contracts.primitives import is_primitive_name, load_primitive, primitives
from tilewright.kernels.library import nearest

if TYPE_CHECKING:
    from tilewright.knowledge.card import Card

PRIMITIVES = "primitive"


def catalogue(family: str | None) -> replies.Catalogue:
    if family == PRIMITIVES:
        rows = [(each.name, PRIMITIVES, each.summary) for each in primitives().values() if not each.compiled_only]
    else:
        rows = [(each.name, each.family, each.summary) for each in map(load_contract, names())]
    listed = [replies.Listed(name=n, family=f, summary=s) for n, f, s in rows if family in (None, f)]
    if not listed:
        raise unknown("family", str(family), dict.fromkeys([*(row[1] for row in rows), PRIMITIVES]))
    return replies.Catalogue(contracts=listed)


def contract_page(contract: str) -> replies.ContractPage:
    if is_primitive_name(contract):
        primitive = load_primitive(contract)
        return replies.ContractPage(name=primitive.name, page=primitive_page(primitive))
    operator = load_contract(contract)
    return replies.ContractPage(name=operator.name, page=page(operator))


def library_kernels(contract: str, target: str, limit: int) -> replies.LibraryKernels:
    return replies.LibraryKernels(
        kernels=[
            replies.LibraryKernel(contract=each.contract, path=str(each.path), source=each.path.read_text("utf-8"))
            for each in nearest(contract, target, limit=limit)
        ]
    )


def search(question: str, limit: int, backend: str | None, kind: str | None) -> replies.Cards:
    from tilewright.knowledge.collection import all_cards
    from tilewright.knowledge.search import ask

    answer, cards = ask(question, limit, backend, kind), {each.id: each for each in all_cards()}
    return replies.Cards(cards=[card_text(cards[hit.id]) for hit in answer.hits], notes=answer.notes)


def card(id: str) -> replies.CardText:
    from tilewright.knowledge.collection import find_card

    return card_text(find_card(id))


def card_text(card: "Card", whole: bool = True) -> replies.CardText:
    from tilewright.knowledge.collection import outdated

    return replies.CardText(id=card.id, title=card.title, text=card.text if whole else None, outdated=outdated(card))


def guide(target: str = "cuda:sm_90a") -> str:
    from tilewright.agent.guide import guide_for
    from tilewright.contracts.targets import load_target

    return guide_for(load_target(target))
