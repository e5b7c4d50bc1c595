"""Ways to make a changed copy of the IR. What does not change is shared with the original."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from tilewright.verifier.ir.nodes import Axis, Body, Call, Launch, Load, Region, Statement

_BODIES = ("body", "then", "otherwise")


def substituted(root: Any, change: Callable[[Any], Any]) -> Any:
    """Gives every node to `change` once, after its children. Buffers, variables and constants have none."""
    done: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) not in done:
            done[id(node)] = change(_with_children(node, visit))
        return done[id(node)]

    return visit(root)


def _with_children(node: Any, visit: Callable[[Any], Any]) -> Any:
    if type(node) is tuple:
        items = tuple(map(visit, node))
        return node if all(new is old for new, old in zip(items, node, strict=True)) else items
    if type(node) is dict:
        return {key: visit(value) for key, value in node.items()} if node else node
    if not isinstance(node, Load | Region | Call | Axis | Statement):
        return node
    # A launch's options are keyed by its buffers, and are hints.
    names = (field.name for field in fields(node) if not (isinstance(node, Launch) and field.name == "options"))
    changed = {name: new for name in names if (new := visit(getattr(node, name))) is not getattr(node, name)}
    return replace(node, **changed) if changed else node


def with_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    """The statement, with each list of statements directly inside it changed."""
    bodies = {name: change(getattr(statement, name)) for name in _BODIES if hasattr(statement, name)}
    return replace(statement, **bodies) if bodies else statement  # type: ignore[arg-type]


def bodies_of(statement: Statement) -> Body:
    """The statements directly inside one."""
    return tuple(inner for name in _BODIES for inner in getattr(statement, name, ()))
