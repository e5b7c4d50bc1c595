"""Targets from other packages: an entry point names a package, and the `targets.toml` in it describes them."""

import tomllib
from importlib import metadata, util
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from tilewright.contracts.errors import check_format, explained
from tilewright.contracts.targets.model import Target

GROUP, FILE = "tilewright.targets", "targets.toml"
# Fields of `Target` that only Tilewright sets. A verdict repeats `simulator_checked_on` as something that was shown.
RESERVED = ("simulator_checked_on", "plug_in", "workload_elements")


class _File(BaseModel, extra="forbid"):
    format: Literal[1]
    target: list[Target]

    @model_validator(mode="after")
    def _sets_nothing_reserved(self) -> Self:
        if given := [name for name in RESERVED if any(name in each.model_fields_set for each in self.target)]:
            raise ValueError(f"only Tilewright sets `{given[0]}`, so leave it out")
        return self


def add_to(targets: dict[str, Target]) -> dict[str, str]:
    """A plug-in that cannot be read adds nothing and stops nothing. What is wrong with each is returned."""
    problems = {}
    for point in sorted(metadata.entry_points(group=GROUP), key=lambda point: point.name):
        try:
            added = _read(point)
            if taken := [name for name in added if name in targets]:
                raise ValueError(f"there already is a target {taken[0]}")
            targets |= added
        except (ImportError, OSError, ValueError) as error:
            problems[point.name] = str(error).rstrip(".")
    return problems


def _read(point: metadata.EntryPoint) -> dict[str, Target]:
    spec = util.find_spec(point.value)
    if spec is None or not spec.submodule_search_locations:
        raise ValueError(f"its entry point names {point.value}, which is not an installed package")
    folder = Path(spec.submodule_search_locations[0]).resolve()
    fields = tomllib.loads((folder / FILE).read_text(encoding="utf-8-sig"))
    check_format(FILE, fields.get("format"))
    try:
        described = _File.model_validate(fields)
    except ValidationError as error:
        raise ValueError(f"{FILE}, at {explained(error, 1)}") from None
    return {each.name: _placed(each, folder, point.name) for each in described.target}


def _placed(target: Target, folder: Path, plug_in: str) -> Target:
    """A kernel folder that starts with `./` is the plug-in's own."""
    folders = tuple(str(folder / each) if each.startswith("./") else each for each in target.kernel_folders)
    return target.model_copy(update={"kernel_folders": folders, "plug_in": plug_in})
