"""Calls the entry point with the contract's operands: as the binding says, and otherwise by name and by position."""

import ast
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import tilelang
import tilelang.language as T
import torch
from tilelang import tvm
from tilelang.autotuner.tuner import AutoTuneImpl
from tilelang.jit import JITImpl, JITKernel

_RESULT = "result"
# A factory may give a jit function, which gives a kernel, which takes the tensors.
_MOST_CALLS = 4
_PLAIN = ("int", "float", "bool", "str", "dtype")


class Unbound(Exception):
    """The binding does not fit the function, which is the user's to mend and no fault of the code."""


@dataclass
class Parameter:
    name: str
    required: bool
    # None where only its place can tell.
    is_tensor: bool | None
    by_keyword: bool = True
    # None where it does if the function also takes tensors.
    wants_torch_dtype: bool | None = False


def _names(expression: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}


def _parameters(function: Any) -> list[Parameter]:
    if isinstance(function, JITKernel):
        return [Parameter(name, True, tensor, False) for name, tensor in function.adapter.parameters().items()]
    if isinstance(function, AutoTuneImpl):
        configs = function.configs
        found = _parameters(function.jit_impl)
        for each in found:
            each.required &= (not callable(configs) and each.name not in configs[0]) or bool(each.is_tensor)
        return found
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        found = _parameters(owner.forward)[owner.setup_context is torch.autograd.Function.setup_context :]
        return [replace(each, by_keyword=False) for each in found]
    if isinstance(function, JITImpl):
        signature, tensors = function.signature, function.func.tensor_args
    else:
        inner = function.forward if isinstance(function, torch.nn.Module) else getattr(function, "_init_fn", function)
        signature, tensors = inspect.signature(inner), None
    found = []
    for each in signature.parameters.values():
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            continue
        annotation = each.annotation if isinstance(each.annotation, str) else getattr(each.annotation, "__name__", "")
        if tensors is not None:
            is_tensor = (
                each.name in tensors and getattr(tensors[each.name], "data", tensors[each.name]).dtype == "handle"
            )
        elif "Tensor" in str(each.annotation):
            is_tensor = True
        else:
            plain = annotation.rpartition(".")[2] in _PLAIN or not (each.default is each.empty or each.default is None)
            is_tensor = False if plain else None
        torch_dtype = isinstance(each.default, torch.dtype) or "torch.dtype" in str(each.annotation)
        unsaid = tensors is None and each.annotation is each.empty and not isinstance(each.default, str)
        found.append(
            Parameter(
                each.name,
                each.default is each.empty,
                is_tensor,
                each.kind != each.POSITIONAL_ONLY,
                None if unsaid and not torch_dtype else torch_dtype,
            )
        )
    return found


class Calling:
    def __init__(
        self,
        bind: Mapping[str, str],
        fixed: Collection[str],
        fields: Mapping[str, Any],
        inputs: Mapping[str, torch.Tensor],
        outputs: Mapping[str, Callable[[], torch.Tensor]],
    ) -> None:
        """`fields` are the dimensions, attributes and dtype, and `outputs` allocate those that go in as arguments.

        The `fixed` attributes are bound to constants, and need no parameter.
        """
        self._bind, self._fixed, self._inputs, self._outputs = dict(bind), fixed, inputs, outputs
        self._fields = {**fields, "dtype": T.dtype(fields["dtype"])}
        self._passed: dict[str, torch.Tensor] = {}
        self.mentioned: set[str] = set()
        # For messages: each function with its parameters, each call as it was made, and `Trace`'s last two fields.
        self._titles: list[str] = []
        self._offered: list[str] = []
        self.calls: list[str] = []
        self.given: dict[str, str] = {}
        self.spare: list[str] = []

    def results(self, function: Any) -> list[Any]:
        """What stands for each of the contract's outputs once the function has been called."""
        for _ in range(_MOST_CALLS):
            if isinstance(function, type) and issubclass(function, torch.autograd.Function):
                function = function.apply
            elif isinstance(function, tvm.tirx.PrimFunc):
                function = tilelang.compile(function)
            if not callable(function):
                break
            function = self._call(function)
        if strangers := self._strangers():
            raise Unbound(self._unknown(strangers[0]))
        if missing := self._waiting(self._inputs):
            raise Unbound(
                f"No parameter takes the input `{missing[0]}`. Name one, as in --bind 'PARAMETER={missing[0]}'."
            )
        given = [*self._inputs.values(), *self._passed.values()]
        returned = list(_tensors(function))
        fresh = iter([each for each in returned if all(each is not other for other in given)] or returned)
        results = [self._result(name, function, fresh) for name in self._outputs]
        self.spare = [
            f"{_RESULT}[{key!r}]"
            for key, each in _parts(function)
            if isinstance(each, torch.Tensor) and all(each is not other for other in (*results, *given))
        ]
        return results

    def _strangers(self) -> list[str]:
        """What the binding names, and nothing has taken so far."""
        return [name for name in self._bind if name not in self._outputs and name not in self._fixed]

    def _meant(self, name: str) -> str | None:
        known = {each.lower(): each for each in (*self._outputs, *self._offered)}
        return next((known[each] for each in get_close_matches(name.lower(), known, n=1)), None)

    def _unknown(self, name: str) -> str:
        message = (
            f"The binding names `{name}`, which is neither a parameter of {' or '.join(self._titles)} nor an output."
        )
        if meant := self._meant(name):
            message += f" Did you mean `{meant}`?"
        if name in self._fields:
            message += f" To verify one value of it, say --domain {name}=VALUE."
        return message

    def _result(self, name: str, returned: Any, fresh: Iterator[torch.Tensor]) -> Any:
        if (expression := self._bind.get(name)) is not None:
            return self._value(f"{_RESULT}[{expression}]" if expression.isdigit() else expression, result=returned)
        return self._passed[name] if name in self._passed else next(fresh, None)

    def _waiting(self, operands: Mapping[str, Any]) -> list[str]:
        """Those that have no parameter yet, and that the binding will not give one."""
        promised = {name for expression in self._bind.values() for name in _names(expression)}
        return [
            name for name in operands if name not in self.mentioned | promised | self._bind.keys() & {*self._outputs}
        ]

    def _value(self, expression: str, **more: Any) -> Any:
        self.mentioned |= (names := _names(expression))
        for name in names & self._outputs.keys() - self._passed.keys():
            self._passed[name] = self._outputs[name]()
        known = {**self._fields, **self._inputs, **self._passed, **more}
        libraries = {"torch": torch, "T": T, "true": True, "false": False}
        try:
            return eval(expression, libraries | known)
        except Exception as error:
            message = f"The binding `{expression}` cannot be worked out ({type(error).__name__}: {error}). "
            if isinstance(more.get(_RESULT), torch.Tensor):
                message += f"`{_RESULT}` is the one tensor that the function returns. "
            raise Unbound(f"{message}It may name {', '.join({**known, **self._outputs})} and torch.") from None

    def _call(self, function: Any) -> Any:
        parameters = _parameters(function)
        chosen = self._expressions(parameters)
        title = f"{_name_of(function)}({', '.join(each.name for each in parameters)})"
        self._titles.append(title)
        self._offered += [each.name for each in parameters]
        if missing := [each.name for each in parameters if each.required and each.name not in chosen]:
            if misspelt := [name for name in self._strangers() if self._meant(name) in missing]:
                raise Unbound(self._unknown(misspelt[0]))
            # One that gets a tensor may be meant for the kernel that this function returns.
            strangers = [name for name in self._strangers() if not _names(self._bind[name]) & self._inputs.keys()]
            message = "".join(f"{self._unknown(name)} " for name in strangers[:1])
            message += f"Nothing is bound to {', '.join(missing)} of {title}. "
            raise Unbound(f"{message}Give values, as in --bind '{','.join(f'{name}=...' for name in missing)}'.")
        self.calls.append(f"{_name_of(function)}({', '.join(f'{name}={value}' for name, value in chosen.items())})")
        self.given |= {name: value for name, value in chosen.items() if value in self._inputs}
        args, kwargs, in_a_row = [], {}, True
        takes_tensors = any(_names(each) & self._inputs.keys() for each in chosen.values())
        for each in parameters:
            if each.name not in chosen:
                in_a_row = False
                continue
            value = self._value(chosen[each.name])
            as_torch = takes_tensors if each.wants_torch_dtype is None else each.wants_torch_dtype
            value = value.as_torch() if as_torch and isinstance(value, T.dtype) else value
            if not each.by_keyword and not in_a_row:
                raise Unbound(f"{title} takes `{each.name}` by position. Bind the parameters before it too.")
            if each.by_keyword:
                kwargs[each.name] = value
            else:
                args.append(value)
        return function(*args, **kwargs)

    def _expressions(self, parameters: list[Parameter]) -> dict[str, str]:
        names, operands = [each.name for each in parameters], {**self._inputs, **self._outputs}
        known = {*operands, *self._fields}
        for name, value in list(self._bind.items()):
            # Written the other way round, as OPERAND=PARAMETER.
            if name in known and name not in names and value in names and value not in self._bind:
                self._bind[value] = name
                del self._bind[name]
        chosen = {name: self._bind[name] for name in names if _RESULT not in _names(self._bind.get(name, _RESULT))}
        for each in parameters:
            like_an_operand = each.is_tensor is None and each.name.lower() in map(str.lower, operands)
            if each.name in self._fields and not (each.is_tensor or like_an_operand):
                chosen.setdefault(each.name, each.name)
        inputs, outputs = self._waiting(self._inputs), self._waiting(self._outputs)
        free = [each for each in parameters if each.name not in chosen and each.is_tensor is not False]
        named = {each.name.lower(): each for each in free}
        if all(name.lower() in named for name in inputs):
            chosen |= {named[name.lower()].name: name for name in inputs}
        elif len(free) >= len(inputs):
            chosen |= {each.name: name for each, name in zip(free, inputs, strict=False)}
        else:
            outputs = []
        needed = {each.name.lower(): each.name for each in free if each.required and each.name not in chosen}
        if needed.keys() <= (lowered := {name.lower(): name for name in outputs}).keys():
            chosen |= {name: lowered[key] for key, name in needed.items()}
        else:
            chosen |= dict(zip(needed.values(), outputs, strict=False))
        self._bind = {name: value for name, value in self._bind.items() if chosen.get(name) is not value}
        return {name: chosen[name] for name in names if name in chosen}


def _name_of(function: Any) -> str:
    inner = getattr(getattr(function, "jit_impl", function), "func", function)
    return "kernel" if isinstance(function, JITKernel) else getattr(inner, "__name__", type(function).__name__)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    return list(
        value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list | tuple) else ())
    )


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    for _, each in _parts(value):
        yield from _tensors(each)
