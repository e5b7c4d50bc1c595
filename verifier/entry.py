"""`FILE.py:function`: which function of existing code is verified, and how the contract's operands reach it."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.model import Contract
from tilewright.contracts.ranges import Range

_ADDRESS = re.compile(r"(.+\.py):([^/\\]*)")
_TRUTHS = {"true": "True", "false": "False"}
_EXAMPLE = "hidden=x,block=N,eps=1e-6"


def split_address(address: str | Path) -> tuple[Path, str | None]:
    """The file, and the function if one is named."""
    parts = _ADDRESS.fullmatch(str(address))
    if parts is None:
        return Path(address), None
    if not all(each.isidentifier() for each in parts[2].split(".")):
        raise UsageError(f"{parts[2]!r} is not the name of a function. Write the entry point as FILE.py:function.")
    return Path(parts[1]), parts[2]


def require_build(address: str | Path) -> None:
    """For what tunes a kernel file or writes one out."""
    if split_address(address)[1]:
        raise UsageError(
            f"This needs a kernel file that defines `build`, and {address} is existing code. `verify` judges and "
            "times it, and `forge --from` rewrites it as such a file."
        )


class Entry(BaseModel, frozen=True):
    function: str
    # A Python expression over the contract's names, for each parameter or output that is not bound as usual.
    bind: dict[str, str] = {}
    # What the user allows beyond the contract's own `views` and `empty`.
    views: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()

    def widened(self, contract: Contract) -> Contract:
        for what, names, parts in (("input", self.views, contract.inputs), ("dimension", self.empty, contract.dims)):
            if stranger := next((name for name in names if name not in [each.name for each in parts]), None):
                raise unknown(f"{what} of {contract.name} called", stranger, [each.name for each in parts])
        allowed = {"views": contract.views + self.views, "empty": contract.empty + self.empty}
        return contract.model_copy(update={name: tuple(dict.fromkeys(each)) for name, each in allowed.items()})

    def fixed_attributes(self, contract: Contract) -> dict[str, Range]:
        """An attribute that is bound to a constant is verified at that value alone, even if no parameter takes it."""
        fixed = {}
        for name in (each.name for each in contract.attributes if each.name in self.bind):
            with suppress(ValueError):
                fixed[name] = Range(values=(ast.literal_eval(_TRUTHS.get(self.bind[name], self.bind[name])),))
        return fixed

    def flags(self) -> list[str]:
        pairs = [f"{name}={value}" for name, value in self.bind.items()]
        given = {"--bind": pairs, "--views": self.views, "--empty": self.empty}
        return [word for flag, items in given.items() if items for word in (flag, ",".join(items))]


def read_entry(
    function: str | None, bind: str | Mapping[str, Any] | None, views: Sequence[str], empty: Sequence[str]
) -> Entry | None:
    if function is None:
        if bind or views or empty:
            raise UsageError("--bind, --views and --empty are for existing code. Name it as FILE.py:function.")
        return None
    return Entry(function=function, bind=parse_binding(bind), views=_names(views), empty=_names(empty))


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(",".join([given] if isinstance(given, str) else given).replace(",", " ").split())


def parse_binding(written: str | Mapping[str, Any] | None) -> dict[str, str]:
    text = written if isinstance(written, str) else ",".join(f"{k}={v}" for k, v in (written or {}).items())
    try:
        call = ast.parse(f"f({text})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not isinstance(call, ast.Call) or call.args or not all(each.arg for each in call.keywords):
        hint = " What the function returns is `result`." * ("return" in text)
        raise UsageError(f"Cannot read the binding {text!r}. Write PARAMETER=VALUE pairs, as in {_EXAMPLE}.{hint}")
    names = [each.arg for each in call.keywords]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"The binding {text!r} names `{twice}` twice. Keep one.")
    return {str(each.arg): ast.unparse(each.value) for each in call.keywords}
