"""Keeps the environment's keys out of whatever is shown, stored or sent on."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# A shorter value, such as a placeholder key, could be a word of a kernel.
_SHORTEST_IN_CODE = 16
_SHORTEST_IN_ERRORS = 4


class Variables(NamedTuple):
    """What a provider's client reads from the environment."""

    keys: tuple[str, ...]
    addresses: tuple[str, ...]


PROVIDERS = {
    "openai": Variables(("OPENAI_API_KEY",), ("OPENAI_API_BASE", "OPENAI_BASE_URL")),
    "anthropic": Variables(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), ("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL")),
}


def has_key(provider: str) -> bool:
    return any(map(os.environ.get, PROVIDERS[provider].keys))


def without_keys(text: str, also: Iterable[str] = (), *, error: bool = False) -> str:
    """An `error` is only read by people, so even short keys can go."""
    keys = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)} | set(also)
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= (_SHORTEST_IN_ERRORS if error else _SHORTEST_IN_CODE):
            text = text.replace(key, "[hidden]")
    return text


def keys_in(url: str) -> set[str]:
    """What an address holds in its user part and its query."""
    address = urlsplit(url)
    found = {address.username, address.password, *(value for _, value in parse_qsl(address.query))}
    return {form for each in found if each for form in (each, unquote(each))}
