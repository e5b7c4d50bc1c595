"""Shorthand for writing the table."""

from typing import Any

from tilewright.contracts.primitives import ANYWHERE, Effect, Primitive, TileOperand
from tilewright.contracts.targets import TARGETS


def _without(*archs: str) -> tuple[str, ...]:
    return tuple(name for name, target in TARGETS.items() if target.arch.startswith("sm_") and target.arch not in archs)


FROM_AMPERE = _without("sm_70", "sm_75")
FROM_HOPPER = _without("sm_70", "sm_75", "sm_80", "sm_86", "sm_89")
HOPPER = tuple(name for name, target in TARGETS.items() if target.arch == "sm_90a")
TENSOR_MEMORY = tuple(name for name, target in TARGETS.items() if target.arch == "sm_100a")
INSTINCT = tuple(name for name, target in TARGETS.items() if target.backend == "hip")


def entry(names: str, operations: str, summary: str, *operands: TileOperand, **rest: Any) -> Primitive:
    """`names` and `operations` are separated by spaces. The first name is the contract's own."""
    name, *aliases = names.split()
    return Primitive(
        name=name,
        aliases=tuple(aliases),
        operations=tuple(operations.split()),
        summary=summary,
        operands=operands,
        **rest,
    )


def operand(position: int, name: str, effect: Effect, scopes: str = "", layout: str = "", **rest: Any) -> TileOperand:
    return TileOperand(
        position=position, name=name, effect=effect, scopes=tuple(scopes.split()) or ANYWHERE, layout=layout, **rest
    )


def pointer(position: int, name: str, effect: Effect, scopes: str = "", layout: str = "") -> TileOperand:
    """An address, where the instruction decides how much is touched."""
    return operand(position, name, effect, scopes, layout, open_ended=True)
