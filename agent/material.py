"""The cards and library kernels that an author may see. Requests and tools get them here alone, so none leaks."""

import ast
import inspect
import keyword
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tilewright.agent.guide import extended
from tilewright.agent.job import Job
from tilewright.contracts.catalogue import names
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target
from tilewright.kernels import library
from tilewright.knowledge.card import Card
from tilewright.knowledge.collection import all_cards, built_in_cards, cards_on_finding
from tilewright.knowledge.search import MAX_QUESTION, ask
from tilewright.verifier.findings import Finding

# A kernel file needs none of these, and with them it could read the library while it is traced.
_REACHING_MODULES = {"tilewright", "importlib", "pkgutil", "runpy", "inspect", "linecache", "builtins", "sys", "os"}
_REACHING_MODULES |= {"io", "pathlib", "glob", "shutil", "codecs", "tokenize", "fileinput", "subprocess", "ctypes"}
_REACHING_NAMES = {"open", "exec", "eval", "__import__", "__builtins__"}
_CARDS_FOR_A_FINDING = 2
_SAY_NOTHING = {*map(str.lower, keyword.kwlist), "torch", "functional", "tilewright", "contract"}


class Material:
    def __init__(self, job: Job) -> None:
        self._job, options = job, job.options
        self.withheld = ({job.contract.name} if options.withhold else set()) | set(() if options.library else names())
        self._backend = _card_backend(job.target)
        cards = all_cards() if options.cards else []
        self.cards = {card.id: card for card in cards if card.contract not in self.withheld}
        self.kernels = library.nearest(job.contract, job.target, self.withheld, limit=len(names()))

    def search(self, question: str, limit: int) -> list[Card]:
        if not self.cards:
            return []
        hits = ask(question, len(all_cards()), self._backend).cards
        return [self.cards[hit.id] for hit in hits if hit.id in self.cards][:limit]

    def on_the_contract(self, limit: int) -> list[Card]:
        """A card on an error waits for the finding that it explains."""
        found = self.search(_subject_of(self._job.contract)[:MAX_QUESTION], len(self.cards))
        return [card for card in found if card.kind != "error"][:limit]

    def on_findings(self, findings: Iterable[Finding], kernel: Path) -> list[Card]:
        found: dict[str, Card] = {}
        for finding in (each for each in findings if self.cards and each.severity != "warning"):
            cards = filter(self._serves, cards_on_finding(finding, kernel, len(all_cards())))
            found |= {card.id: card for card in list(cards)[:_CARDS_FOR_A_FINDING]}
        return list(found.values())

    def on_porting(self, origin: Target) -> list[Card]:
        """Each says how its backends differ from CUDA. The destination's come first, the most specific ahead."""
        sides = [side for side in (self._backend, _card_backend(origin)) if side != "cuda"]
        cards = sorted((card for card in self.cards.values() if card.porting), key=lambda card: len(card.backends))
        return list({card.id: card for side in sides for card in cards if side in card.backends}.values())

    def named(self, ids: Iterable[str]) -> list[Card]:
        return [self.cards[id] for id in dict.fromkeys(ids) if id in self.cards]

    def objection_to(self, code: str) -> str | None:
        """Stops the plain ways to a withheld kernel. It is a guard against a shortcut, and not a sandbox."""
        try:
            nodes = list(ast.walk(ast.parse(code))) if self.withheld else []
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        used = {module.partition(".")[0] for module in modules} & _REACHING_MODULES
        used |= {node.id for node in nodes if isinstance(node, ast.Name)} & _REACHING_NAMES
        return f"A kernel file must not reach for other files. Do without {', '.join(sorted(used))}." if used else None

    def _serves(self, card: Card) -> bool:
        return card.id in self.cards and self._backend in (None, *card.backends)


def _subject_of(contract: Contract) -> str:
    """Derived contracts all have the same prose, so the kind of work and the user's names have to tell them apart."""
    if contract.family != "derived":
        return " ".join(
            (contract.summary, contract.maths, contract.accuracy, *(each.what for each in contract.mistakes))
        )
    code = re.findall(r"```python\n(.*?)```", contract.maths, re.DOTALL)
    with suppress(OSError, TypeError):
        code.insert(0, inspect.getsource(contract.reference))
    names = dict.fromkeys(re.findall(r"[a-z]{3,}", " ".join([contract.name, *code]).lower()))
    work = "elementwise, with coalesced loads" if all(dim.window for dim in contract.dims) else "a reduction over a row"
    work = "a matrix product with T.gemm" if contract.matrix_units else work
    return " ".join([f"{work}, in float32:", *(each for each in names if each not in _SAY_NOTHING)])


def _card_backend(target: Target) -> str | None:
    """A backend that has no cards of its own yet, such as a plug-in's, gets those of the one that it builds on."""
    related = (target.backend, extended(target), *target.kernel_folders)
    known = {backend for card in built_in_cards() for backend in card.backends}
    return next((name for name in related if name in known), None)
