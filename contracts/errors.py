"""The error for a mistake in how Tilewright was called, and the wordings that many such mistakes share."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError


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


def keys_of(model: type[BaseModel]) -> str:
    """As a file spells them."""
    return ", ".join(field.alias or name for name, field in model.model_fields.items())


def check_format(what: object, found: object, known: int = 1) -> None:
    """Refuses what a later release wrote. It comes before any other check, since it explains every other complaint."""
    if type(found) is int and found > known:
        raise UsageError(f"{what} has format {found}, which needs a newer Tilewright. This one reads format {known}.")


def explained(error: Exception, most: int = 3) -> str:
    """On one line. Of a model's problems it gives the first few, each after its field."""
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split())
    problems = ((".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")) for each in error.errors())
    return "; ".join([f"{field}: {problem}" if field else problem for field, problem in problems][:most]).rstrip(".")


def check_stored_format(what: object, error: ValidationError) -> None:
    """`check_format`, for a model whose `format` is a `Literal`."""
    for problem in error.errors():
        if problem["loc"] == ("format",) and problem["type"] == "literal_error":
            check_format(what, problem["input"], int(problem["ctx"]["expected"].split()[-1]))
