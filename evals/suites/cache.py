"""Finished work, stored by everything that it depends on. It is also how an evaluation that was killed goes on."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.contracts.files import digest, write_atomically
from tilewright.evals.suites.report import Judged
from tilewright.verifier import store, workers
from tilewright.verifier.installation import own_code


class _Entry(BaseModel):
    format: Literal[1] = 1
    judged: Judged


def key_of(*parts: Any) -> str:
    rests_on = workers.installations(), own_code("evals/suites")
    return digest(json.dumps([rests_on, *parts], sort_keys=True, default=str), 32)


def fetch(key: str) -> Judged | None:
    with suppress(OSError, ValidationError):
        return _Entry.model_validate_json(_file(key).read_bytes()).judged
    return None


def keep(key: str, judged: Judged) -> None:
    """A store that is full or read-only costs the next evaluation time, and this one nothing."""
    with suppress(OSError):
        write_atomically(_file(key), _Entry(judged=judged).model_dump_json())


def folder() -> Path:
    return store.home() / "cache" / "evals"


def _file(key: str) -> Path:
    return folder() / f"{key}.json"


def prompts() -> str:
    """A hash of whatever an author can be shown."""
    from tilewright.knowledge.team import team_cards

    texts = [own_code("agent", "knowledge", "kernels"), *(card.text for card in team_cards()[0])]
    return digest("\0".join(texts), 12)
