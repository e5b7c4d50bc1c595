"""Pieces of the static rules that several adapters share."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Function, Place, Statement
from tilewright.verifier.ir.walk import calls, find, own_nodes

Node = TypeVar("Node")


def placed(root: Any, kind: type[Node]) -> Iterator[tuple[Node, Place | None]]:
    """Each expression of a kind, with the line of its statement."""
    for statement in find(root, Statement):
        yield from ((node, statement.place) for node in own_nodes(statement) if isinstance(node, kind))


def refuse_operations(function: Function, missing: Mapping[str, str], code: str = "lowering-error") -> None:
    """`missing` gives, for the start of an operation's name, what to say about it."""
    for statement, call in calls(function):
        if message := next((text for start, text in missing.items() if call.op.startswith(start)), None):
            raise Fault(code, message, statement.place)
