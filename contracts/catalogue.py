"""Finds contracts: the catalogue's by name, a user's by path."""

import importlib
import sys
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from tilewright.contracts.derived import sources
from tilewright.contracts.errors import UsageError, explained
from tilewright.contracts.imports import operator_sources, readable_sources
from tilewright.contracts.lookup import nearest_contracts
from tilewright.contracts.model import Contract

_OPERATORS = Path(__file__).parent / "operators"


def names() -> list[str]:
    return sorted(_files())


@cache
def _files() -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in sorted(_OPERATORS.glob("*/[!_]*.py")):
        if files.setdefault(file.stem, file) != file:
            raise UsageError(f"{files[file.stem]} and {file} would both be the operator {file.stem}. Rename one.")
    return files


def load_contract(name: str | Path | Contract) -> Contract:
    """A catalogue name, a Python file that defines `CONTRACT`, or a decorated function: itself, or as `FILE.py:NAME`.

    Such a file is trusted, and runs in this process.
    """
    if isinstance(name, Contract):
        return name if name.is_vouched_for else _of_object(name)
    if callable(name) or ".py:" in str(name):
        return _of_function(name if callable(name) else sources.load_function(*sources.split_address(str(name))))
    if str(name).endswith(".py"):
        return _from_file(Path(name).expanduser().resolve())
    if name not in _files():
        nearest = nearest_contracts(str(name), list(map(load_contract, names())))
        hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "`tilewright contracts list` has the catalogue."
        raise UsageError(f"There is no contract {str(name)!r}. {hint} `tilewright contracts new` makes your own.")
    return _from_catalogue(_files()[str(name)])


def _from_catalogue(file: Path) -> Contract:
    try:
        module = importlib.import_module(f"tilewright.contracts.operators.{file.parent.name}.{file.stem}")
    except Exception as error:
        raise UsageError(f"{file} fails to load{sources.failure_in([file], error)}") from error
    if not isinstance(contract := getattr(module, "CONTRACT", None), Contract):
        raise UsageError(f"{file} defines no `CONTRACT`. If it is a helper, start its name with _.")
    for field, wanted in {"name": file.stem, "family": file.parent.name, "origin": "catalogue"}.items():
        if getattr(contract, field) != wanted:
            raise UsageError(f'For its place in the catalogue, the contract in {file} needs {field}="{wanted}".')
    return contract.vouched_for()


def _of_object(contract: Contract) -> Contract:
    """One that a program made, imported or changed. A script's own `CONTRACT` may be another on each run."""
    for name, module in list(sys.modules.items()):
        scope = getattr(module, "__dict__", {})
        if scope.get("CONTRACT") is contract and scope.get("__file__") and name != "__main__":
            return _defined_in(Path(scope["__file__"]).resolve(), contract)
    return _as_edited(contract).in_memory()


def _of_function(function: object) -> Contract:
    if not isinstance(contract := getattr(function, "contract", None), Contract):
        raise UsageError(
            f"`{getattr(function, '__name__', function)}` has no contract. "
            "Decorate it with `@tilewright.contract(...)`, or write one with `tilewright contracts new`."
        )
    return contract


def _from_file(path: Path) -> Contract:
    if not path.is_file():
        raise UsageError(
            f"There is no contract file at {path}. Give a path, or a name from `tilewright contracts list`."
        )
    module = sources.load_module(path, "contract")
    contract = getattr(module, "CONTRACT", None)
    decorated = [each for each in vars(module).values() if callable(each) and hasattr(type(each), "contract")]
    if contract is None and len(decorated) == 1:
        return _of_function(decorated[0])
    if not isinstance(contract, Contract):
        raise UsageError(
            f"{path} defines no contract. It needs `CONTRACT = tilewright.Contract(...)`; "
            f"or name a function that has `@tilewright.contract`, as in {path.name}:my_norm."
        )
    return _defined_in(path, contract)


def _defined_in(path: Path, contract: Contract) -> Contract:
    if contract.origin == "catalogue" and contract.name in _files() and contract == load_contract(contract.name):
        return load_contract(contract.name)
    if contract.is_vouched_for and not contract.memory_token:
        return contract
    # Its hash covers the modules beside it, and its address is this file wherever the reference was written.
    borrowed = (
        operator_sources(contract.file) if contract.file.is_relative_to(_OPERATORS.resolve()) else (contract.file,)
    )
    files = tuple(dict.fromkeys([path, *borrowed, *contract.files, *sorted(readable_sources(path))]))
    place = {"files": files, "defined_as": "CONTRACT", "memory_token": ""}
    return _as_edited(contract).model_copy(update=place).vouched_for()


def _as_edited(contract: Contract) -> Contract:
    """Nobody can pass their own edits off as the catalogue's, or as derived. `model_copy` has checked none of them."""
    try:
        return type(contract)(**dict(contract) | {"origin": "edited"})
    except ValidationError as error:
        raise UsageError(f"The contract {contract.name} is not valid: {explained(error)}.") from error
