"""Reads the text, JSON and YAML files that people edit, commit and pass around, however they were saved."""

import codecs
import re
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from tilewright.contracts.errors import UsageError, check_stored_format, explained

MIB = 1 << 20
Model = TypeVar("Model", bound=BaseModel)

_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
_MERGE = "tag:yaml.org,2002:merge"
# libyaml is ten times as fast, but nests on the C stack.
_MOST_OPENINGS = 5000


class _Strict(yaml.constructor.SafeConstructor):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would silently keep only the last of two equal keys."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise ValueError(f"`{key.value}` is given a second time at line {key.start_mark.line + 1}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Loader(_Strict, yaml.SafeLoader): ...


class _FastLoader(_Strict, getattr(yaml, "CSafeLoader", yaml.SafeLoader)): ...  # type: ignore[misc]


def parse_yaml(text: str) -> Any:
    """Raises ValueError, with one line that says why."""
    try:
        return yaml.load(text, _FastLoader if sum(map(text.count, "[{-?:")) <= _MOST_OPENINGS else _Loader)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        # The last four come from values that look like a date or carry a tag such as !!int.
        tabs = ". YAML is indented with spaces, never tabs" * bool(re.search(r"^ *\t", text, re.MULTILINE))
        raise ValueError(" ".join(str(error).replace('in "<unicode string>",', "at").split()) + tabs) from None


def read_text(path: Path, kind: str, advice: str, most_bytes: int) -> str:
    """UTF-8, or the UTF-16 that Windows' tools write. `kind` names the file in an error, and `advice` ends it."""
    try:
        with path.open("rb") as stream:
            content = stream.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {kind} {path}: {error.strerror}. {advice}") from None
    if len(content) > most_bytes:
        raise UsageError(f"{path} is larger than the {most_bytes // MIB} MiB that a {kind} may be. Split it.")
    try:
        text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def read_json(model: type[Model], path: Path, kind: str, advice: str, most_bytes: int = 256 * MIB) -> Model:
    try:
        return model.model_validate_json(_settled_text(path, kind, advice, most_bytes))
    except ValidationError as error:
        raise _misfit(error, path, kind, advice) from None


def read_yaml(model: type[Model], path: Path, kind: str, advice: str, most_bytes: int = MIB) -> Model:
    text = _settled_text(path, kind, advice, most_bytes)
    try:
        return model.model_validate({} if (fields := parse_yaml(text)) is None else fields)
    except ValidationError as error:
        raise _misfit(error, path, kind, advice) from None
    except ValueError as error:
        raise UsageError(f"{path} is not YAML: {error}. {advice}") from None


def _settled_text(path: Path, kind: str, advice: str, most_bytes: int) -> str:
    text = read_text(path, kind, advice, most_bytes)
    if not text.strip():
        raise UsageError(f"The {kind} {path} is empty. {advice}")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise UsageError(f"The {kind} {path} has a merge conflict at line {line}. Resolve it.")
    return text


def _misfit(error: ValidationError, path: Path, kind: str, advice: str) -> UsageError:
    check_stored_format(path, error)
    return UsageError(f"{path} is not a {kind} ({explained(error, 1)}). {advice}")
