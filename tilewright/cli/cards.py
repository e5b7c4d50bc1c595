"""`ask` and `knowledge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilewright.cli import options
from tilewright.cli.output import complain, progress, show, show_json, show_rows, show_table

if TYPE_CHECKING:
    from tilewright.knowledge.card import Card

knowledge = typer.Typer(help="List, show, add and test the knowledge base's cards.", no_args_is_help=True)
CardId = Annotated[str, typer.Argument(metavar="ID", help="A card's id, as a verdict or `ask` gives it.")]


def ask(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A question, an API name, or a pasted error.")],
    limit: Annotated[int, typer.Option(help="How many cards to give.")] = 3,
    backend: Annotated[str | None, typer.Option(help="Only cards that hold for this backend, such as cuda.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only cards of this kind, such as pitfall or error.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Search the knowledge base on TileLang."""
    from tilewright.knowledge.collection import find_card
    from tilewright.knowledge.search import ask

    with progress("searching"):
        answer = ask(text, limit=limit, backend=backend, kind=kind)
    for note in answer.notes:
        complain(note)
    if as_json:
        show_json(answer.cards)
    else:
        show("\n\n\n".join(_readable(find_card(hit.id)) for hit in answer.cards))


def _readable(card: "Card") -> str:
    heading = f"{card.title} [{card.id}]"
    sources = ["", "Sources:", *(f"  {each.url}" for each in card.sources)] if card.sources else []
    return "\n".join([heading, "=" * min(len(heading), 80), card.body, *sources])


@knowledge.command("list")
def list_cards(as_json: options.AsJson = False) -> None:
    """List the cards, your team's last."""
    from tilewright.cli.printed import ListedCard
    from tilewright.knowledge.collection import all_cards
    from tilewright.knowledge.team import team_cards

    for problem in team_cards()[1]:
        complain(problem)
    show_rows([ListedCard.model_validate(card) for card in all_cards()], as_json)


@knowledge.command("show")
def show_card(card: CardId) -> None:
    """Print one card."""
    from tilewright.knowledge.collection import find_card, outdated

    if note := outdated(found := find_card(card)):
        complain(note)
    show(found.text)


@knowledge.command()
def add(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Cards, Markdown notes, or folders of them.")],
    as_json: options.AsJson = False,
) -> None:
    """Add your team's own cards or notes. Adding a file again updates it."""
    from tilewright.knowledge import team

    added = team.add(paths)
    if as_json:
        show_json(added)
    else:
        rows = [(each.id, each.change, each.cards, each.origin) for each in added]
        show_table(["id", "change", "cards", "from"], rows)


@knowledge.command()
def remove(card: CardId) -> None:
    """Take one of your team's files out of the search."""
    from tilewright.knowledge import team

    show(f"Removed. Its text is kept in {team.remove(card)}")


@knowledge.command()
def check(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="By default every card, which takes minutes.")
    ] = None,
    team: Annotated[bool, typer.Option("--team", help="Only your team's cards, and any that are named.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Run the cards' examples on the installed TileLang. Exits with 1 if any card is wrong."""
    from tilewright.knowledge.check import check
    from tilewright.knowledge.collection import find_card
    from tilewright.knowledge.team import team_cards

    own, unreadable = team_cards()
    for problem in unreadable:
        complain(problem)
    chosen = list(dict.fromkeys([*map(find_card, ids or ()), *own * team]))
    with progress("checking") as say:
        report = check(chosen if ids or team else None, say)
    if as_json:
        show_json(report)
    else:
        problems = {"failed": report.failures, "skipped": report.skipped, "outdated": report.outdated}
        lines = [f"{kind} {each.id}: {each.reason}" for kind, found in problems.items() for each in found]
        show("\n".join([*lines, f"{report.cards} cards, {report.executed} executed, {report.failed} failed"]))
    raise typer.Exit(1 if report.failed or unreadable else 0)
