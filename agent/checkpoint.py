"""What it takes to go on with a run, beside its record: its options, a lock, and the runs of a command that died."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from tilewright.agent.keys import keys_in, without_keys
from tilewright.agent.options import LIMITS, Options
from tilewright.agent.record import Run, load_run, runs_folder
from tilewright.contracts.documents import read_json
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import digest, write_atomically


class Setup(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """It is kept apart from the record, since it holds paths of this machine."""

    format: Literal[1] = 1
    contract: str
    options: Options
    # The base URL held a key, and so was left out.
    needs_base_url: bool = False


def save_setup(run: Run, contract: str, options: Options) -> None:
    url = options.base_url or ""
    secret = bool(keys_in(url)) or without_keys(url) != url
    kept = options.model_copy(update={"base_url": None}) if secret else options
    setup = Setup(contract=contract, options=kept, needs_base_url=secret)
    write_atomically(run.folder / "setup.json", setup.model_dump_json(indent=1))


def load_setup(run: Run) -> Setup:
    advice = f"Run {run.id} cannot be resumed. To use its replies again, forge with --model replay:{run.path}."
    return read_json(Setup, run.folder / "setup.json", "file of options", advice)


@contextmanager
def working_on(run: Run) -> Iterator[None]:
    run.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise UsageError(f"Run {run.id} is still at work in another process. Wait for it, or end it.") from None
    with lock:
        yield


def is_at_work(run: Run) -> bool:
    try:
        with working_on(run):
            return False
    except UsageError:
        return True


class _Begun(BaseModel):
    format: Literal[1] = 1
    ids: list[str] = []


class Command:
    """The runs that one command has begun. They are forgotten when it ends, so any that are found were cut short."""

    def __init__(self, file: Path | None, fresh: bool) -> None:
        self._file = file
        self.runs: dict[str, Run] = {}
        with suppress(OSError, ValidationError, UsageError):
            ids = _Begun.model_validate_json(file.read_bytes()).ids if file and not fresh else []
            self.runs = {run.target: run for run in (load_run(runs_folder() / id / "run.json") for id in ids)}

    def begin(self, run: Run) -> None:
        self.runs[run.target] = run
        if self._file:
            write_atomically(self._file, _Begun(ids=[each.id for each in self.runs.values()]).model_dump_json())


@contextmanager
def command(options: Options, facts: list[str], fresh: bool) -> Iterator[Command]:
    """Two commands are the same if only their limits differ. `facts` are what the options do not hold."""
    same = options.model_dump(mode="json", exclude=LIMITS | {"base_url"})
    name = digest(json.dumps([same, facts], sort_keys=True), 24)
    file = runs_folder() / ".begun" / f"{name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(file.with_suffix(".lock"), blocking=False).acquire()
    except Timeout:
        # The same command is at work beside this one.
        yield Command(None, fresh)
        return
    with lock:
        yield Command(file, fresh)
        file.unlink(missing_ok=True)
