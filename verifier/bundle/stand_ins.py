"""What a bundle's copy of the verifier imports in place of pydantic, Hypothesis and threadpoolctl.

Everything that it meets was validated on the machine that made the bundle, and is again when the results return.
So these models only take the right form; they check nothing.
"""

import copy
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, Self, Union, get_args, get_origin, get_type_hints

_CONTAINERS = (list, tuple, dict, frozenset)


class ValidationError(ValueError):
    pass


@dataclass(frozen=True)
class BeforeValidator:
    function: Callable[[Any], Any]


class AfterValidator(BeforeValidator):
    pass


class Field:
    def __init__(
        self, default: Any = ..., *, default_factory: Any = None, exclude: bool = False, **checks: Any
    ) -> None:
        self.default, self.exclude = default_factory() if default_factory else default, exclude


class SkipJsonSchema:
    def __class_getitem__(cls, kind: Any) -> Any:
        return kind


def PlainSerializer(*args: Any, **options: Any) -> None:
    """Python's own JSON carries infinities as they are."""


@dataclass
class _Hook:
    when: str
    function: Any


def model_validator(mode: str) -> Callable[[Any], _Hook]:
    return lambda function: _Hook(mode, function)


def model_serializer(function: Any) -> _Hook:
    return _Hook("dump", function)


@cache
def _hooks(model: type, when: str) -> list[Any]:
    found = (each for _, each in inspect.getmembers_static(model) if isinstance(each, _Hook))
    return [each.function for each in found if each.when == when]


@cache
def _fields(model: type) -> dict[str, tuple[Any, Field]]:
    found = {}
    for name, kind in get_type_hints(model, include_extras=True).items():
        if get_origin(kind) is not ClassVar:
            given = inspect.getattr_static(model, name, ...)
            field = given if isinstance(given, Field) else Field(given)
            hidden = any(isinstance(each, Field) and each.exclude for each in (field, *get_args(kind)))
            found[name] = kind, Field(field.default, exclude=hidden)
    return found


def _is_model(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _takes(kind: Any, value: Any) -> bool:
    """Which member of a union a value is. Models are told apart by their `kind`."""
    if _is_model(kind):
        return isinstance(value, dict) and value.get("kind") == getattr(kind, "kind", value.get("kind"))
    if get_origin(kind) is Annotated:
        return not isinstance(value, BaseModel)
    if get_origin(kind) is dict:
        return isinstance(value, dict)
    return isinstance(value, list | tuple) and (get_origin(kind) in _CONTAINERS or hasattr(kind, "_make"))


def _formed(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is Annotated:
        for each in parts[1:]:
            value = each.function(value) if type(each) is BeforeValidator else value
        value = _formed(parts[0], value)
        for each in parts[1:]:
            value = each.function(value) if type(each) is AfterValidator else value
        return value
    if origin in (Union, UnionType):
        return next((_formed(each, value) for each in parts if _takes(each, value)), value)
    if origin is dict:
        # JSON's keys are text.
        return {int(key) if parts[0] is int else key: _formed(parts[1], each) for key, each in value.items()}
    if origin is tuple and parts[-1] is not ...:
        return tuple(map(_formed, parts, value))
    if origin in _CONTAINERS:
        return origin(_formed(parts[0], each) for each in value)
    if hasattr(kind, "_make"):
        return kind._make(value)
    return kind.model_validate(value) if _is_model(kind) else value


def _dumped(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, dict):
        return {key: _dumped(each) for key, each in value.items()}
    return type(value)(map(_dumped, value)) if type(value) in (list, tuple) else value


class BaseModel:
    def __init_subclass__(cls, **settings: Any) -> None:
        pass

    def __init__(self, /, **given: Any) -> None:
        self._fill(given)

    @property
    def _model(self) -> type:
        return type(self)

    def _fill(self, given: Any) -> Self:
        for hook in _hooks(self._model, "before"):
            given = hook.__func__(type(self), given)
        for name, (kind, field) in _fields(self._model).items():
            if name not in given and field.default is ...:
                raise ValidationError(f"{type(self).__name__} needs {name}")
            vars(self)[name] = _formed(kind, given[name]) if name in given else copy.copy(field.default)
        for hook in _hooks(self._model, "after"):
            hook(self)
        return self

    @classmethod
    def model_validate(cls, given: Any) -> Self:
        return given if isinstance(given, cls) else cls.__new__(cls)._fill(given)

    def model_copy(self, update: Mapping[str, Any] | None = None) -> Self:
        vars(other := copy.copy(self)).update(update or {})
        return other

    def model_dump(self, mode: str = "python") -> Any:
        for hook in _hooks(self._model, "dump"):
            return hook(self)
        return {name: _dumped(value) for name, value in self if not _fields(self._model)[name][1].exclude}

    def model_dump_json(self, **filters: Any) -> str:
        """The filters serve only hashes, and none is compared here."""
        return json.dumps(self.model_dump())

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, vars(self)[name]) for name in _fields(self._model))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BaseModel) and type(other) is type(self) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self)})"


class strategies:
    """Enough for a module of strategies to be imported. A bundle's cases are already drawn."""

    DrawFn = SearchStrategy = list
    composite = staticmethod(lambda function: function)


threadpool_limits = nullcontext
