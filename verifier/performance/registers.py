"""How much of its own arrays a thread needs at once, for where the compiler has not reported on registers."""

import itertools
import math
from collections.abc import Iterator

from tilewright.verifier.ir.nodes import Body, Buffer, If, Launch, Loop, Var, While, split_dtype
from tilewright.verifier.ir.walk import own_nodes
from tilewright.verifier.simulator.numbers import bits


def array_bytes(buffer: Buffer) -> int:
    dtype, lanes = split_dtype(buffer.dtype)
    return math.prod(buffer.static_shape or ()) * lanes * bits(dtype) // 8


def live_bytes(launch: Launch) -> int:
    """An array lives from its first use to its last, and to the end of any loop that it was live before."""
    sizes = {each.data: array_bytes(each) for each in launch.buffers if each.space in ("local", "local.var")}
    spans: dict[Var, list[int]] = {}
    clock: Iterator[int] = itertools.count()

    def visit(body: Body) -> None:
        for statement in body:
            now = next(clock)
            for node in own_nodes(statement):
                if (data := node.buffer.data if hasattr(node, "buffer") else node) in sizes:
                    spans.setdefault(data, [now, now])[1] = now
            if isinstance(statement, If):
                visit(statement.then + statement.otherwise)
            elif isinstance(statement, Loop | While):
                visit(statement.body)
                end = next(clock)
                for span in spans.values():
                    span[1] = end if span[0] < now < span[1] else span[1]

    visit(launch.body)
    starts = {first for first, _ in spans.values()}
    return max((sum(sizes[data] for data, (a, b) in spans.items() if a <= at <= b) for at in starts), default=0)
