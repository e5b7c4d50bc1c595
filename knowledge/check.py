"""Cards are tests: a wrong example must fail in the way that its card says, and a right one must pass."""

import importlib
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import load_target
from tilewright.knowledge.card import Card
from tilewright.knowledge.collection import all_cards
from tilewright.knowledge.examples import Example
from tilewright.knowledge.matching import quotes
from tilewright.verifier import sandbox
from tilewright.verifier.findings import Finding
from tilewright.verifier.versions import tilelang_version

_PRACTICE = Path(__file__).parent / "practice"
_LOWERING_SECONDS = 120
_REASON_CHARACTERS = 600


class Problem(BaseModel, frozen=True):
    id: str
    reason: str


class CheckReport(BaseModel, frozen=True):
    """`executed` counts the cards whose examples all ran and did what they say.

    `outdated` names those written for other versions of TileLang than the installed one, and what each needs.
    """

    cards: int
    executed: int
    failed: int
    failures: list[Problem]
    skipped: list[Problem]
    outdated: list[Problem]
    tilelang: str


class _Broken(Exception):
    """An example did not do what its card says."""


class _CannotRun(Exception):
    """This machine lacks what an example needs."""


def check(cards: Sequence[Card] | None = None, progress: Callable[[str], None] | None = None) -> CheckReport:
    """Runs the examples of the given cards, or of all, against the installed TileLang."""
    cards, installed = all_cards() if cards is None else cards, tilelang_version()
    strangers = [problem for card in cards if (problem := _unknown_target(card))]
    runnable = [card for card in cards if card.examples and card.id not in {each.id for each in strangers}]
    failures, skipped = [], []
    pool = ThreadPoolExecutor(sandbox.workers())
    try:
        lowerings = {card: pool.submit(_check_by_lowering, card) for card in runnable if not card.contract}
        for number, card in enumerate(runnable, start=1):
            if progress:
                progress(f"{card.id} ({number} of {len(runnable)})")
            try:
                _check_by_verifying(card, _contract(card.contract)) if card.contract else lowerings[card].result()
            except (_Broken, UsageError) as reason:
                failures.append(Problem(id=card.id, reason=str(reason)[:_REASON_CHARACTERS]))
            except _CannotRun as reason:
                skipped.append(Problem(id=card.id, reason=str(reason)))
    finally:
        pool.shutdown(cancel_futures=True)
    advice = {card.id: "Its examples still hold: read it again, and widen the range." for card in runnable}
    advice |= {each.id: "Its examples no longer do what it says: rewrite it." for each in failures}
    advice |= {each.id: "Its examples could not be run here." for each in (*skipped, *strangers)}
    unchecked = "It has no example: check it against its sources."
    return CheckReport(
        cards=len(cards),
        executed=len(runnable) - len(failures) - len(skipped),
        failed=len(strangers) + len(failures),
        failures=[*strangers, *failures],
        skipped=skipped,
        outdated=[
            Problem(id=card.id, reason=f"It is for TileLang {card.tilelang}. {advice.get(card.id, unchecked)}")
            for card in cards
            if not card.holds_for(installed)
        ],
        tilelang=installed,
    )


def _unknown_target(card: Card) -> Problem | None:
    try:
        card.check_targets()
    except UsageError as reason:
        return Problem(id=card.id, reason=str(reason)[:_REASON_CHARACTERS])
    return None


def _contract(name: str) -> Contract:
    if name in {file.stem for file in _PRACTICE.glob("[!_]*.py")}:
        return importlib.import_module(f"tilewright.knowledge.practice.{name}").CONTRACT
    return load_contract(name)


def _check_by_lowering(card: Card) -> None:
    outcomes = [(example, *_lower(example)) for example in card.examples]
    fixed_code = "\n".join(code for example, code, _ in outcomes if not example.wrong)
    for example, code, error in outcomes:
        if example.error and not quotes(error, example.error, any_numbers=False):
            raise _broken(example, f"should raise {example.error!r}", f"raised {error}" if error else "passed")
        if error and not example.error:
            raise _broken(example, "should run and lower", f"raised {error}")
        if example.emits and example.emits not in code:
            raise _broken(example, f"should generate {example.emits!r}", "did not")
        if example.emits and example.emits in fixed_code:
            raise _broken(example, f"should be alone in generating {example.emits!r}", "its fix does too")


def _lower(example: Example) -> tuple[str, str]:
    """The generated code and the error's text, of which one is empty."""
    target = load_target(example.target)
    payload = {"source": example.source, "target": target.tilelang}
    job = sandbox.Job("tilewright.knowledge.lowering:run_example", payload, seconds=_LOWERING_SECONDS)
    result = sandbox.submit(job).result()
    if result.end != "returned" or not isinstance(result.value, dict):
        raise _broken(example, "should run to its end", f"its process stopped ({result.end}): {result.error}")
    return str(result.value.get("code", "")), str(result.value.get("error", ""))


def _check_by_verifying(card: Card, contract: Contract) -> None:
    from tilewright.verifier.pipeline import verify

    for example in card.examples:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "example.py")
            path.write_text(example.source, encoding="utf-8")
            verdict = verify(path, contract, example.target, device=False)
        found = "; ".join(f"{finding.code}: {finding.message}" for finding in verdict.findings)
        outcome = f"is {verdict.status}" + (f" with {found}" if found else "")
        if not example.wrong and verdict.status != "accepted":
            raise _broken(example, "should be accepted", outcome)
        if example.wrong and not any(_is_expected(finding, example) for finding in verdict.findings):
            if example.finding == "compile-error" and verdict.status == "accepted" and "compile" in verdict.skipped:
                raise _CannotRun(f"The example at line {example.line} needs a compiler: {verdict.skipped['compile']}")
            expected = " saying ".join(filter(None, (example.finding or "an error", example.error)))
            raise _broken(example, f"should give {expected}", outcome)


def _is_expected(finding: Finding, example: Example) -> bool:
    right_code = finding.code == example.finding if example.finding else finding.severity == "error"
    return right_code and (example.error is None or quotes(finding.message, example.error, any_numbers=False))


def _broken(example: Example, claim: str, outcome: str) -> _Broken:
    return _Broken(f"The example at line {example.line} {claim}, but {outcome}")
