"""How often search finds a card that answers: `python -m tilewright.evals.retrieval`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:
    from tilewright.knowledge.card import Card

QUESTIONS = Path(__file__).parent / "questions.json"
FIRST = 3


class Question(BaseModel, frozen=True):
    """A model's rewording of a thread in TileLang's tracker, with the cards that a model judged to answer it."""

    text: str
    thread: int
    answers: tuple[str, ...]


class Score(BaseModel, frozen=True):
    questions: int
    answerable: int
    # By method, the questions with an answering card among the first three.
    found: dict[str, int]
    # How often hybrid search said that no card is a good match.
    doubted_answerable: int
    doubted_unanswerable: int
    missed: list[int]


def load_questions(path: Path = QUESTIONS) -> list[Question]:
    return [Question.model_validate(each) for each in json.loads(path.read_text("utf-8"))["questions"]]


def score(questions: Sequence[Question], cards: Sequence["Card"]) -> Score:
    from tilewright.knowledge.index import similarities
    from tilewright.knowledge.lexical import scores
    from tilewright.knowledge.search import NO_GOOD_MATCH, ask

    found, doubted, missed = dict.fromkeys(("hybrid", "dense", "lexical"), 0), {True: 0, False: 0}, []
    for each in questions:
        answer = ask(each.text, FIRST, cards=cards)
        alone = {"dense": similarities(cards, each.text, cards), "lexical": scores(cards, each.text)}
        firsts = {method: sorted(by_id, key=by_id.__getitem__, reverse=True)[:FIRST] for method, by_id in alone.items()}
        firsts["hybrid"] = [hit.id for hit in answer.cards]
        for method, ids in firsts.items():
            found[method] += bool({*ids} & {*each.answers})
        missed += [] if {*firsts["hybrid"]} & {*each.answers} else [each.thread]
        doubted[bool(each.answers)] += any(note.startswith(NO_GOOD_MATCH) for note in answer.notes)
    return Score(
        questions=len(questions),
        answerable=sum(bool(each.answers) for each in questions),
        found=found,
        doubted_answerable=doubted[True],
        doubted_unanswerable=doubted[False],
        missed=missed,
    )


if __name__ == "__main__":
    from tilewright.knowledge.collection import built_in_cards

    print(score(load_questions(), built_in_cards()).model_dump_json(indent=2))
