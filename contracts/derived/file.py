"""The contract file: a recipe written out as Python, with a seal that shows whether it was edited."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tilewright.contracts import fingerprint
from tilewright.contracts.derived import sources
from tilewright.contracts.derived.assembly import Subject, assemble
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.errors import UsageError, check_format, explained
from tilewright.contracts.files import digest
from tilewright.contracts.imports import readable_sources
from tilewright.contracts.model import Contract

FORMAT = 1
_SEAL = re.compile(r"""\bseal=["'](\w*)-\w*["']""")
_WIDTH = 120
_HEAD = '''"""The contract of {name}. Its error bound is derived from the function on every use.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import derived_contract

CONTRACT = derived_contract(
    __file__,
'''
_COMMENTS = {
    "attributes": "The values to try, the default first.",
    "values": "The kinds of inputs on which the function stays finite and fits its dtypes.",
    "workloads": "What is timed. Sizes are tested up to the largest.",
    "windows": "Results along these do not depend on each other, so large shapes are checked this many at a time.",
    "counts": "Small dimensions, such as heads.",
}


def load_subject(function: str, judge: str | None, folder: Path, contract_file: Path) -> Subject:
    """The addresses are `FILE.py:NAME`, from `folder`."""
    addresses = [sources.split_address(each, folder) for each in (function, judge) if each]
    files = [contract_file, *(each for path, _ in addresses for each in sorted(readable_sources(path)))]
    found = [sources.load_function(*each) for each in addresses]
    return Subject(found[0], found[1] if judge else None, tuple(dict.fromkeys(files)))


def derived_contract(file: str, function: str, *, judge: str | None = None, seal: str = "", **fields: Any) -> Contract:
    path, recipe = Path(file).resolve(), read_recipe(fields)
    subject, untouched = load_subject(function, judge, path.parent, path), is_untouched(path)
    if not untouched or has_moved_on(subject, seal):
        from tilewright.contracts.derived.discovery import confirm

        confirm(subject, recipe)
    return assemble(subject, recipe, "derived" if untouched else "edited")


def read_recipe(fields: dict[str, Any]) -> Recipe:
    check_format("It", fields.get("format"), FORMAT)
    try:
        return Recipe(**{name: value for name, value in fields.items() if name != "format"})
    except ValidationError as error:
        raise UsageError(f"{explained(error)}.") from error


def has_moved_on(subject: Subject, seal: str) -> bool:
    """Whether the user's code has changed since the file was written."""
    return seal.partition("-")[2] != _digest_of(subject)


def check_place(out: Path, relied_on: Iterable[Path], force: bool) -> None:
    """Unless `force` is set, no file is replaced but an unedited contract."""
    if out.suffix != ".py" or out.is_dir():
        raise UsageError(f"Cannot write a contract to {out}. Name a Python file, such as my_contract.py.")
    if any(out in readable_sources(each) for each in relied_on):
        raise UsageError(f"{out} holds the function or something that it imports. Write the contract to another file.")
    if out.exists() and out.stat().st_size and not force and not is_untouched(out):
        raise UsageError(f"{out} exists, and is not an unedited contract. Choose another file, or give --force.")


def is_untouched(path: Path) -> bool:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return (found := _SEAL.search(text)) is not None and found[1] == _own_digest(text)


def render(subject: Subject, recipe: Recipe, function: str, judge: str | None) -> str:
    folder = subject.files[0].parent
    found = {key: sources.split_address(each) for key, each in (("function", function), ("judge", judge)) if each}
    fields = {key: f"{seen_from(folder, path)}:{name}" for key, (path, name) in found.items()}
    return sealed_text(_HEAD.format(name=recipe.name), fields, subject, recipe)


def sealed_text(head: str, fields: dict[str, Any], subject: Subject, recipe: Recipe) -> str:
    """`head` opens a call, to which `fields` and then the recipe are the arguments."""
    shown = recipe.model_dump(mode="json", exclude_defaults=True).keys() | {"outputs", "constraints", "dtypes"}
    lines = []
    for name, value in ({"format": FORMAT} | fields | recipe.model_dump(mode="json", include=shown)).items():
        lines += [f"    # {_COMMENTS[name]}"] if name in _COMMENTS else []
        line = f"    {name}={_python(value)},"
        if len(line) > _WIDTH and isinstance(value, list | dict):
            items = [_python({key: value[key]})[1:-1] if isinstance(value, dict) else _python(key) for key in value]
            opening, closing = "{}" if isinstance(value, dict) else "[]"
            line = "\n".join([f"    {name}={opening}", *_wrapped(items), f"    {closing},"])
        lines.append(line)
    text = head + "\n".join(lines) + '\n    seal="-",\n)\n'
    return _SEAL.sub(f'seal="{_own_digest(text)}-{_digest_of(subject)}"', text)


def _wrapped(items: list[str]) -> list[str]:
    lines = [""]
    for item in items:
        lines += [""] * (len(lines[-1]) + len(item) > _WIDTH - 10)
        lines[-1] += f" {item},"
    return [f"       {line}" for line in lines if line]


def _python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_python(key)}: {_python(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_python, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def seen_from(folder: Path, path: Path) -> Path:
    """Relative where the two are near, so that they can move together."""
    relative = Path(os.path.relpath(path, folder))
    climbs = relative.parts.count("..")
    return relative if climbs <= min(2, len(folder.parts) - 2) or not climbs else path


def _own_digest(text: str) -> str:
    """A formatter is no edit. A comment is one, since writing the file again would lose it."""
    unsealed = _SEAL.sub("seal=0", text)
    return digest(fingerprint.of_source(unsealed.encode()) + "".join(filter(str.isalpha, unsealed)), 12)


def _digest_of(subject: Subject) -> str:
    return digest(fingerprint.of_files(subject.files[1:]), 12)
