"""The replies of a recorded run, given again. Only the replies are taken from it: every kernel is verified afresh."""

from pathlib import Path

from tilewright.agent.authors.author import AuthorStopped, Request
from tilewright.agent.record import load_run
from tilewright.agent.reply import Reply
from tilewright.contracts.errors import UsageError

_LABEL = "replay of a recorded run, first answered by "


class Replay:
    def __init__(self, path: Path, contract: str) -> None:
        run = load_run(path)
        if run.contract.name != contract:
            raise UsageError(f"{path} records a run for {run.contract.name}, not {contract}. Forge that contract.")
        self._attempts = [attempt.replies for attempt in run.attempts if attempt.reply]
        if not self._attempts:
            raise UsageError(f"{path} holds no reply to give again. Replay a run that a model or a relay answered.")
        self.label = _LABEL + run.author.removeprefix(_LABEL)

    def answer(self, request: Request) -> Reply:
        if request.attempt > len(self._attempts):
            raise AuthorStopped(f"The recording ends after reply {len(self._attempts)}.")
        replies = self._attempts[request.attempt - 1]
        return replies[min(len(request.turns), len(replies) - 1) if request.tools else -1]
