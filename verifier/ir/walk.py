"""Ways to look through the IR."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from tilewright.verifier.ir.nodes import (
    Axis,
    Bind,
    Call,
    Const,
    Evaluate,
    Function,
    If,
    Launch,
    Load,
    Loop,
    Parallel,
    Region,
    Section,
    Statement,
    Store,
    Var,
    While,
)

Node = TypeVar("Node")

# In the order in which they are evaluated.
_CHILDREN = {
    Load: lambda node: node.indices,
    Region: lambda node: (*node.starts, *node.extents),
    Call: lambda node: (*node.args, *node.options.values()),
    Axis: lambda node: (node.start, node.extent),
    Store: lambda node: (node.value, *node.indices),
    Bind: lambda node: (node.value,),
    Evaluate: lambda node: (node.value,),
    If: lambda node: (node.condition, *node.then, *node.otherwise),
    Loop: lambda node: (node.axis, *node.body),
    Parallel: lambda node: (*node.axes, *node.body),
    While: lambda node: (node.condition, *node.body),
    Launch: lambda node: (*node.grid, *node.threads, *node.body),
    Section: lambda node: (*node.threads, *node.body),
    tuple: lambda node: node,
}


def children(node: Any) -> Iterable[Any]:
    if type(node) in _CHILDREN:
        return _CHILDREN[type(node)](node)
    # A wrapper's program is a subclass.
    return node.body if isinstance(node, Function) else ()


def walk(root: Any) -> Iterator[Any]:
    """Every node under `root`, each before its children and each once."""
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            stack.extend(reversed(tuple(children(node))))


def find(root: Any, kind: type[Node]) -> list[Node]:
    nodes = _all_nodes(root) if isinstance(root, Function | Launch) else walk(root)
    return [node for node in nodes if isinstance(node, kind)]


@lru_cache(maxsize=16)
def _all_nodes(root: Function | Launch) -> tuple[Any, ...]:
    return tuple(walk(root))


def own_nodes(statement: Statement) -> Iterator[Any]:
    """A statement and its expressions, without the statements nested in it."""
    yield statement
    yield from walk(tuple(child for child in children(statement) if not isinstance(child, Statement)))


def calls(root: Any) -> Iterator[tuple[Statement, Call]]:
    """Every call, with the statement that holds it."""
    for statement in find(root, Statement):
        yield from ((statement, node) for node in own_nodes(statement) if isinstance(node, Call))


def definitions(root: Any) -> dict[Var, Any]:
    return {bind.var: bind.value for bind in find(root, Bind)}


def expanded(expression: Any, defined: Mapping[Var, Any]) -> Iterator[Any]:
    """The nodes of an expression, and of the definitions of the names in it."""
    pending, seen = [expression], set()
    while pending:
        for node in walk(pending.pop()):
            if not (isinstance(node, Var) and node in defined):
                yield node
            elif node not in seen:
                seen.add(node)
                pending.append(defined[node])


def is_const(expression: Any, value: int) -> bool:
    return isinstance(expression, Const) and expression.value == value
