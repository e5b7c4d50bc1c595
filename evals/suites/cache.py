"""Finished work, stored by everything that it depends on. It is also how an evaluation that was killed goes on."""

import json
import os
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from tilewright.agent.keys import PROVIDERS
from tilewright.agent.record import load_run
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.targets import Target, plug_ins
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


def plug_in(target: Target) -> str | None:
    """A hash of the package that brought the target. Its adapter may be edited in place, without a new version."""
    if target.plug_in is None:
        return None
    specs = [util.find_spec(each.value) for each in metadata.entry_points(group=plug_ins.GROUP, name=target.plug_in)]
    return own_code(*(folder for spec in specs if spec for folder in spec.submodule_search_locations or ()))


def author(options: dict[str, Any]) -> list[Any]:
    """The options, and what stands behind the model's name: a recording, or the server that the environment names."""
    kind, _, name = options["model"].partition(":")
    if kind == "replay":
        return [options, load_run(Path(name).expanduser()).model_dump_json()]
    return [options, *map(os.environ.get, PROVIDERS[kind].addresses if kind in PROVIDERS else ())]


def prompts() -> str:
    """A hash of whatever an author can be shown."""
    from tilewright.knowledge.team import team_cards

    texts = [own_code("agent", "knowledge", "kernels"), *(card.text for card in team_cards()[0])]
    return digest("\0".join(texts), 12)
