"""The error for a mistake in how Tilewright was called."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """Bad input from the user. The message names the cause and the next step; the command exits with 2."""


def extra(name: str) -> str:
    """How to get an extra. With Tilewright installed, pip adds just that, wherever Tilewright came from."""
    return f"Tilewright's `{name}` extra brings it: python -m pip install 'tilewright[{name}]'"


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not in a table, with the nearest ones that are."""
    names = list(known)
    nearest = get_close_matches(name, names, n=3)
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose one of: {', '.join(names) or '(none)'}."
    return UsageError(f"There is no {kind} {name!r}. {hint}")
