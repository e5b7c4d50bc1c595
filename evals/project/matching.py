"""Holds what an operator's code shows against a contract: which one it may be, and what its parameters then get."""

import re
from typing import Any

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.model import Contract
from tilewright.evals.project.signatures import Signature


def named_alike(name: str, signature: Signature) -> Contract | None:
    """The catalogue's contract of that name, if its tensors fit as far as they are known."""
    return next(iter(_fitting({re.sub(r"kernel$", "", _plain(name))}, signature)), None)


def named_within(name: str, signature: Signature) -> Contract | None:
    """The one whose name is the longest run of words in this one. Its axes and outputs have to agree too."""
    words = [each for each in re.split(r"[\W_]|(?<=[a-z])(?=[A-Z])", name) if each]
    runs = {_plain("".join(words[first:end])) for end in range(len(words) + 1) for first in range(end)}
    agreeing = [
        each
        for each in _fitting(runs, signature)
        if len(_axis_pairs(each, signature)) == len(dict(_axis_pairs(each, signature)))
        and len(signature.written) in (0, len(each.outputs))
    ]
    return max(agreeing, key=lambda each: len(each.name), default=None)


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _fitting(spellings: set[str], signature: Signature) -> list[Contract]:
    return [
        contract
        for contract in map(load_contract, names())
        if spellings & {*map(_plain, (contract.name, *contract.aliases))}
        and len(signature.tensors) == len(contract.inputs)
        and all(
            axes is None or len(axes) == len(operand.shape)
            for axes, operand in zip(signature.tensors.values(), contract.inputs, strict=True)
        )
    ]


def _axis_pairs(contract: Contract, signature: Signature) -> list[tuple[str, str]]:
    """Each axis as the code spells it, with the contract's size for it."""
    tensors = zip(signature.tensors.values(), contract.inputs, strict=True)
    return list(dict.fromkeys(pair for axes, each in tensors for pair in zip(axes or (), each.shape, strict=False)))


def domain_of(contract: Contract, signature: Signature) -> dict[str, Any]:
    theirs, dims = dict(_axis_pairs(contract, signature)), {dim.name for dim in contract.dims}
    domain: dict[str, Any] = {
        theirs[name]: {"multiple_of": step} for name, step in signature.multiples.items() if theirs.get(name) in dims
    }
    only = signature.allowed_dtypes or [each for name, each in signature.dtypes.items() if name in signature.tensors]
    kept = [dtype for dtype in contract.dtypes if dtype in only]
    return domain | ({"dtype": kept} if 0 < len(kept) < len(contract.dtypes) else {})


def binding_of(contract: Contract | None, signature: Signature) -> dict[str, Any]:
    """For each parameter that needs a value and gets none by its name. None where the code does not show one.

    With no contract, it is for one that is made from the signature's own inputs.
    """
    sizes = {name: name for name in signature.dimensions}
    given = {*sizes, "dtype"}
    if contract:
        sizes = dict(_axis_pairs(contract, signature))
        given = {*(each.name for each in contract.dims), *(each.name for each in contract.attributes), "dtype"}
    # A size is never fixed at what one call happens to pass.
    seen = signature.parameters if signature.inputs else dict.fromkeys(signature.parameters)
    seen = {name: None if name.upper() in signature.dimensions else each for name, each in seen.items()}
    bound = {name: sizes.get(name) or sizes.get(name.upper(), each) for name, each in seen.items()}
    return {name: value for name, value in bound.items() if name not in given or sizes.get(name, name) != name}
