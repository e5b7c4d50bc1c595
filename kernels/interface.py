"""What an exported file has to know about a contract and a target, as plain data and as a Python function."""

import ast
import math
from typing import Any

from tilewright.contracts import formula
from tilewright.contracts.backward import GRADIENT, Backward
from tilewright.contracts.domain import Domain
from tilewright.contracts.dtypes import FORMATS
from tilewright.contracts.model import Contract, Operand, Option
from tilewright.contracts.page import signature
from tilewright.contracts.spellings import DTYPES
from tilewright.contracts.targets import NAMES, Target
from tilewright.verifier.candidate import target_facts

_SCHEMA_TYPES: dict[frozenset[type], str] = {frozenset([kind]): kind.__name__ for kind in (bool, int, float, str)}


class _Infinities(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(math.inf) if node.id == "inf" else node


def literal(value: Any) -> str:
    """As `repr`, whose `inf` is a name that no file defines. That becomes 1e309, which overflows to it."""
    return ast.unparse(_Infinities().visit(ast.parse(repr(value), mode="eval")))


def target_data(target: Target) -> dict[str, Any]:
    return {
        "given": target_facts(target),
        "arch": target.arch,
        "spellings": {
            "target": {spelling: name for spelling, name in sorted(NAMES.items()) if name == target.name},
            "dtype": DTYPES,
        },
        "device": target.torch_device,
        "compile": {"target": target.tilelang, **target.compile_options},
    }


def contract_data(contract: Contract, target: Target) -> dict[str, Any]:
    example, keywords = contract.workloads[0], _keywords(contract)
    for text in (*contract.constraints, *(text for each in contract.operands for text in (*each.shape, _dtype(each)))):
        formula.evaluate(text, example.fields())  # Refuses all but plain arithmetic, which the launcher relies on.
    # PyTorch's schemas take only ASCII names.
    names = [each.name for each in contract.inputs] + list(keywords)
    spelt = {name: name if name.isascii() else f"argument{place}" for place, name in enumerate(names)}
    tensors = [f"Tensor{f'(a{n}!)' * each.in_place} {spelt[each.name]}" for n, each in enumerate(contract.inputs)]
    parameters = ", ".join([*tensors, *(f"{kind} {spelt[name]}" for name, kind in keywords.items())])
    returns = ", ".join(["Tensor"] * len(contract.outputs))
    return {
        "name": contract.name,
        "schema": f"({parameters}) -> {returns if len(contract.outputs) == 1 else f'({returns})'}",
        "inputs": [(each.name, each.shape, _dtype(each)) for each in contract.inputs],
        "outputs": [(each.name, each.shape, _dtype(each)) for each in contract.outputs],
        "in_place": [each.name for each in contract.inputs if each.in_place],
        "mutated": [spelt[each.name] for each in contract.inputs if each.in_place],
        "keywords": list(keywords),
        "tried": {each.name: each.tried for each in contract.attributes},
        "derived": contract.family == "derived",
        "dtype": _usual_dtype(contract, target),
        "read": _reading_order(contract),
        "ranges": {name: allowed.model_dump() for name, allowed in Domain(contract, target).ranges.items()},
        "constraints": list(contract.constraints),
    }


def wiring_data(contract: Contract, wiring: Backward) -> dict[str, Any]:
    return wiring.model_dump(exclude={"contract"}) | {"constant": constant_outputs(contract, wiring)}


def constant_outputs(contract: Contract, wiring: Backward) -> list[str]:
    """Those whose gradient the backward pass does not take."""
    taken = {*wiring.inputs, *(term for terms in wiring.gradients.values() for term in terms)}
    return [each.name for each in contract.outputs if GRADIENT + each.name not in taken]


def call_text(contract: Contract, target: Target) -> str:
    defaults = {each.name: each.tried[0] for each in contract.attributes} | {"dtype": _usual_dtype(contract, target)}
    keywords = [f"{name}={literal(defaults[name])}" if name in defaults else name for name in _keywords(contract)]
    inputs = [each.name for each in contract.inputs]
    return f"{contract.name}({', '.join([*inputs, '*', *keywords] if keywords else inputs)})"


def function_text(contract: Contract, target: Target) -> str:
    def passed(name: str, kind: str) -> str:
        return 'f"{dtype}".removeprefix("torch.")' if name == "dtype" else f'f"{{{name}}}"' if kind == "str" else name

    name, inputs = contract.name, ", ".join(f"{each.name!r}: {each.name}" for each in contract.inputs)
    keywords = ", ".join(passed(*each) for each in _keywords(contract).items())
    about = f"{contract.summary}\n\n        {signature(contract)}, on {target.name}.\n        "
    about = about.replace("\\", "\\\\").replace('"', '\\"')
    # A closure, since `torch.compile` cannot read the globals of a file that was loaded by its path.
    return f'''def _function(_operator):
    def {call_text(contract, target)}:
        """{about}"""
        return _operator({{{inputs}}}, [{keywords}])

    return {name}


{name} = _function(_operator)
{name}.__qualname__, {name}.operator = {name!r}, _operator.op
'''


def _keywords(contract: Contract) -> dict[str, str]:
    """What the inputs do not reveal, the caller has to say. Each comes with its type in a PyTorch schema."""
    read = {dim for dim, _, _ in _reading_order(contract)}
    keywords = {dim.name: "SymInt" for dim in contract.dims if dim.name not in read}
    if contract.has_dtype and all(each.dtype for each in contract.inputs):
        keywords["dtype"] = "str"
    return keywords | {each.name: _schema_type(each) for each in contract.attributes}


def _schema_type(option: Option) -> str:
    kinds = frozenset(map(type, (*option.tried, *(option.range.values or ()))))
    return _SCHEMA_TYPES.get(kinds, "str" if str in kinds else "float")


def _usual_dtype(contract: Contract, target: Target) -> str:
    dtypes = Domain(contract, target).dtypes
    return next(each for each in (contract.workloads[0].dtype, *dtypes) if each in dtypes)


def _dtype(operand: Operand) -> str:
    """As a formula."""
    return repr(operand.dtype) if operand.dtype in FORMATS else operand.dtype or "dtype"


def _reading_order(contract: Contract) -> list[tuple[str, int, int]]:
    """Which axis of which input gives each dimension, in an order that leaves one unknown at a time."""
    known, order = {option.name for option in contract.attributes}, []
    axes = [(size, place, axis) for place, each in enumerate(contract.inputs) for axis, size in enumerate(each.shape)]
    axes.sort(key=lambda entry: not entry[0].isidentifier())
    for _ in contract.dims:
        for size, place, axis in axes:
            unknown = [name for name in formula.names(size) if name not in known]
            if len(unknown) == 1 and _is_linear(size, unknown[0], contract.workloads[0].fields()):
                known.add(unknown[0])
                order.append((unknown[0], place, axis))
    return order


def _is_linear(size: str, dim: str, example: dict[str, Any]) -> bool:
    try:
        at = {value: formula.evaluate(size, example | {dim: value}) for value in (0, 1, 2, 3, 2**31 - 1)}
    except formula.NoValue:
        return False
    return at[1] != at[0] and all(found == at[0] + value * (at[1] - at[0]) for value, found in at.items())
