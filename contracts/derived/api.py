"""The two ways to a derived contract: `new_contract` writes a file, and `contract` decorates a function."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tilewright.contracts.case import Attribute
from tilewright.contracts.derived import declarations, file, sources
from tilewright.contracts.derived.assembly import Subject, assemble
from tilewright.contracts.derived.discovery import Discovered, discover
from tilewright.contracts.derived.outline import kernel_outline
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.dtypes import FORMATS, dtype_name
from tilewright.contracts.errors import UsageError, explained, unknown
from tilewright.contracts.files import write_atomically
from tilewright.contracts.imports import readable_sources
from tilewright.contracts.model import Contract, Option
from tilewright.contracts.page import signature
from tilewright.contracts.selftest import Check, self_test


class NewContract(BaseModel, frozen=True):
    path: Path
    name: str
    hash: str
    signature: str
    # The start of a kernel file for it.
    outline: str
    values: list[str]
    workloads: dict[str, str]
    notes: list[str]
    checks: list[Check]
    # Whether it passed its self-test. The file is written either way, so that it can be edited.
    passed: bool


def new_contract(
    function: str,
    inputs: Sequence[str],
    out: str | Path,
    *,
    judge: str | None = None,
    force: bool = False,
    **options: Any,
) -> NewContract:
    """Writes the contract of `FILE.py:NAME` to `out`. `judge` is such an address too, and `options` are `derive`'s.

    Unless `force` is set, it replaces no file but an unedited one of its own.
    """
    out = Path(out).expanduser().resolve()
    file.check_place(out, [sources.split_address(each)[0] for each in (function, judge) if each], force)
    subject = file.load_subject(function, judge, Path(), out)
    named = sources.split_address(function)[1] + "_backward" * bool(options.get("backward"))
    options["name"] = options.get("name") or named
    found = derive(subject, inputs, **options)
    made = assemble(subject, found.recipe)
    checks = self_test(made)
    write_atomically(out, file.render(subject, found.recipe, function, judge))
    return described(out, made, found, checks)


def described(out: Path, made: Contract, found: Discovered, checks: list[Check]) -> NewContract:
    return NewContract(
        path=out,
        name=made.name,
        hash=made.hash,
        signature=signature(made),
        outline=kernel_outline(made),
        values=list(found.recipe.values),
        workloads=found.recipe.workloads,
        notes=[*found.notes, *(_on_its_one_value(each) for each in made.attributes if len(each.tried) == 1)],
        checks=checks,
        passed=all(each.passed for each in checks),
    )


def _on_its_one_value(option: Option) -> str:
    name, value = option.name, option.tried[0]
    return (
        f"`{name}` is only ever {value}, so an exported kernel refuses any other value. "
        f"To add values, give --attribute {name}={value},OTHER."
    )


def derive(
    subject: Subject,
    inputs: Sequence[str],
    *,
    outputs: Sequence[str] = (),
    in_place: Sequence[str] = (),
    attributes: Mapping[str, Attribute | Sequence[Attribute]] | None = None,
    constraints: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    workloads: Sequence[str] = (),
    backward: bool | Sequence[str] = False,
    allow: Sequence[str] = (),
    name: str | None = None,
) -> Discovered:
    """`backward` may name the inputs whose gradients are wanted. `workloads` are shapes, as in `M=64,N=4096`."""
    declared = {"outputs": outputs, "constraints": constraints, "allow": allow}
    declared["gradients_of"] = () if isinstance(backward, bool) else backward
    return discover(
        subject, as_recipe(inputs, in_place, attributes, dtypes, workloads, name, **declared), bool(backward)
    )


def as_recipe(
    inputs: Sequence[str],
    in_place: Sequence[str],
    attributes: Mapping[str, Attribute | Sequence[Attribute]] | None,
    dtypes: Sequence[str],
    workloads: Sequence[str],
    name: str | None,
    **fields: Sequence[str],
) -> Recipe:
    """What a user has declared. `fields` are those of a recipe that need no reading."""
    declared = [declarations.operand(text) for text in inputs]
    if stranger := next((each for each in in_place if each not in (one.name for one in declared)), None):
        raise unknown("input", stranger, (each.name for each in declared))
    if name is not None and not name.isidentifier():
        raise UsageError(f"A contract cannot be called {name!r}. Use letters, digits and underscores.")
    floats = [dtype_name(each) for each in dtypes] or ["float16", "bfloat16"]
    if odd := next((each for each in floats if not FORMATS[each].is_float or FORMATS[each].bytes < 2), None):
        raise UsageError(
            f"A contract's dtype is float16, bfloat16 or float32. Give {odd} to an operand: 'x:{odd}[M,N]'."
        )
    try:
        return Recipe.model_validate(
            {
                "name": name or "",
                "inputs": [str(replace(each, in_place=each.in_place or each.name in in_place)) for each in declared],
                "attributes": {key: _tried(each) for key, each in (attributes or {}).items()},
                "dtypes": tuple(dict.fromkeys(floats)),
                "workloads": {text: text for text in workloads},
                **fields,
            }
        )
    except ValidationError as error:
        raise UsageError(f"{explained(error, 1)}.") from error


def _tried(given: Any) -> tuple[Any, ...]:
    """One float makes them all floats, so that each reads back from a shape's text as it was."""
    tried = tuple(given) if isinstance(given, list | tuple) else (given,)
    mixed = any(type(each) is float for each in tried)
    return tuple(float(each) if mixed and type(each) is int else each for each in tried)


class Contracted:
    """A function that still calls as before, and goes wherever a contract does."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[str],
        judge: Callable[..., Any] | None,
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function)
        self._function, self._inputs, self._judge, self._options = function, inputs, judge, options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @functools.cached_property
    def contract(self) -> Contract:
        """Derived on first use."""
        codes = [getattr(inspect.unwrap(each), "__code__", None) for each in (self._function, self._judge) if each]
        homes = [Path(each.co_filename).resolve() for each in codes if each and Path(each.co_filename).is_file()]
        files = tuple(dict.fromkeys([*homes, *(each for home in homes for each in sorted(readable_sources(home)))]))
        subject = Subject(self._function, self._judge, files, getattr(self._function, "__name__", "CONTRACT"))
        made = assemble(subject, derive(subject, self._inputs, **self._options).recipe)
        # A lambda, a closure or a notebook's function may be another one under the same name and in the same file.
        at_home = files and getattr(sys.modules.get(self.__module__), subject.defined_as, None) is self
        return made if at_home else made.in_memory()


def contract(
    *inputs: str,
    outputs: Sequence[str] = (),
    in_place: Sequence[str] = (),
    attributes: Mapping[str, Attribute | Sequence[Attribute]] | None = None,
    constraints: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    shapes: Sequence[str] = (),
    backward: bool | Sequence[str] = False,
    judge: Callable[..., Any] | None = None,
    allow: Sequence[str] = (),
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Contracted]:
    """Gives a PyTorch function a contract, as in `@tilewright.contract("x[M,N]", "bias[N]")`.

    The options are those of `tilewright contracts new`.
    """
    if not inputs or not all(isinstance(each, str) for each in inputs):
        raise UsageError('Declare the inputs, as in `@tilewright.contract("x[M,N]", "bias[N]")`.')
    lists = {
        "outputs": outputs,
        "in_place": in_place,
        "constraints": constraints,
        "dtypes": dtypes,
        "workloads": shapes,
        "backward": backward,
        "allow": allow,
    }
    # One text alone is a list of one, and not of its letters.
    options: dict[str, Any] = {key: [each] if isinstance(each, str) else each for key, each in lists.items()}
    options |= {"attributes": attributes, "name": name}
    return lambda function: Contracted(function, inputs, judge, options)
