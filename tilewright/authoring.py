"""What a contract file imports. `examples/own_contract.py` is one that is written by hand."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilewright.contracts.bounds import FEW_OPERATIONS, exponential, summation
from tilewright.contracts.dtypes import FLOAT32
from tilewright.contracts.judging import Miss, between, equal, holds, within
from tilewright.contracts.model import Contract, Dim, Mistake, Operand, Option, Peer, Values, Workload
from tilewright.contracts.patterns import (
    LARGE,
    TINY,
    codes,
    constant,
    integers,
    mixed_rows,
    normal,
    outlier,
    ramp,
    with_zeros,
)
from tilewright.contracts.ranges import Range

if TYPE_CHECKING:
    from tilewright.contracts.derived.file import derived_contract
    from tilewright.verifier.like.contract import like_contract

__all__ = [  # noqa: RUF022
    # The contract and its parts.
    "Contract",
    "Dim",
    "Option",
    "Range",
    "Operand",
    "Values",
    "Workload",
    "Peer",
    "Mistake",
    # Patterns of values.
    "LARGE",
    "TINY",
    "normal",
    "integers",
    "codes",
    "constant",
    "outlier",
    "ramp",
    "mixed_rows",
    "with_zeros",
    # Pieces of an error bound.
    "FLOAT32",
    "FEW_OPERATIONS",
    "summation",
    "exponential",
    # The rules of a judge.
    "Miss",
    "holds",
    "equal",
    "between",
    "within",
    # What the files of `contracts new` call.
    "derived_contract",
    "like_contract",
]

# These bring PyTorch, and the second the verifier too.
_LAZY = {"derived_contract": "tilewright.contracts.derived.file", "like_contract": "tilewright.verifier.like.contract"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
