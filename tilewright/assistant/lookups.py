"""The quick answers. Those on a contract file run in a worker, since the file is the project's own code."""

from typing import TYPE_CHECKING

from tilewright.assistant import replies
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.page import page, primitive_page
from tilewright.contracts.primitives import is_primitive_name, load_primitive
from tilewright.kernels.library import nearest

if TYPE_CHECKING:
    from tilewright.knowledge.card import Card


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


def search(text: str, limit: int, backend: str | None, kind: str | None) -> replies.Cards:
    from tilewright.knowledge.collection import all_cards
    from tilewright.knowledge.search import ask

    answer, cards = ask(text, limit=limit, backend=backend, kind=kind), {each.id: each for each in all_cards()}
    return replies.Cards(cards=[card_text(cards[hit.id]) for hit in answer.cards], notes=answer.notes)


def card(id: str) -> replies.CardText:
    from tilewright.knowledge.collection import find_card

    return card_text(find_card(id))


def card_text(card: "Card", whole: bool = True) -> replies.CardText:
    from tilewright.knowledge.collection import outdated

    text, sources = (card.text, card.sources) if whole else (None, None)
    return replies.CardText(id=card.id, title=card.title, text=text, sources=sources, outdated=outdated(card))


def guide(target: str = "cuda:sm_90a") -> str:
    from tilewright.agent.guide import guide_for
    from tilewright.contracts.targets import load_target

    return guide_for(load_target(target))
