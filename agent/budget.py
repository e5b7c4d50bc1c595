"""The limits of time and tokens."""

import math
import time

# Fewer than any tokenizer that we measured needs for a request, so that a budget is not overrun.
_CHARACTERS_PER_TOKEN = 2.5


class OutOfTime(Exception):
    """Unwinds whatever is at work when the budget of time ends."""


class Clock:
    """Counts the time that a run is at work, over all its sittings."""

    def __init__(self, budget: float | None) -> None:
        self._budget, self._zero = budget or math.inf, time.monotonic()

    def start(self, spent: float) -> None:
        self._zero = time.monotonic() - spent

    @property
    def spent(self) -> float:
        return time.monotonic() - self._zero

    @property
    def left(self) -> float:
        return self._budget - self.spent

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime(f"The budget of time ({self._budget:g} s) is spent.")


def estimated_tokens(text: str) -> int:
    return math.ceil(len(text) / _CHARACTERS_PER_TOKEN)
