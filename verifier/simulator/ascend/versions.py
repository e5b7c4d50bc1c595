"""Multi-buffering. A pipelined loop that writes a tile before it reads it may give each iteration another copy.

The compiler does not ask whether the write covers what is read, and the scheduler picks the number of copies. So what
an earlier iteration wrote counts as lost. A `T.fill` outside the loop reaches every copy, and stays.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import (
    Body,
    Buffer,
    Call,
    Const,
    Evaluate,
    Hint,
    If,
    Launch,
    Loop,
    Section,
    Statement,
    Var,
)
from tilewright.verifier.ir.rewrite import bodies_of, with_bodies
from tilewright.verifier.ir.walk import find, is_const
from tilewright.verifier.simulator.ascend.names import (
    COPY,
    CUBE_MEMORIES,
    GEMM,
    NEXT_VERSION,
    SCALED_GEMM,
    memory_of,
    path_of,
    setting,
)
from tilewright.verifier.simulator.frame import Frame
from tilewright.verifier.simulator.memory import UNWRITTEN, WRITTEN
from tilewright.verifier.simulator.table import operation


def with_versions(launch: Launch, hints: Sequence[Hint]) -> Launch:
    counts, modes = (launch.options.get(name, {}) for name in ("tl.buffer_versions_map", "tl.buffer_version_mode"))
    owned: dict[Statement, list[Statement]] = defaultdict(list)
    for buffer in (each for each in launch.buffers if memory_of(each) in ("UB", *CUBE_MEMORIES)):
        count, mode = (getattr(each.get(buffer.data), "value", each.get(buffer.data)) for each in (counts, modes))
        claimed = _claimed(launch, hints, buffer.data)
        for loop in claimed or _owners(launch.body, buffer.data) or ():
            if (count or loop.stages) > 1 and mode != "write_counter" and not _replaced_whole(loop, buffer):
                first = Call("EQ", (loop.axis.var, loop.axis.start), "bool")
                call = Call(NEXT_VERSION, (buffer.data, first, Const(bool(claimed), "bool")), "void")
                owned[loop].append(Evaluate(loop.place, call))

    def marked(statement: Statement) -> Statement:
        changed = with_bodies(statement, lambda body: tuple(map(marked, body)))
        # Without stages, the checks that know CUDA's pipelines pass it by.
        return (
            replace(changed, body=(*owned[statement], *changed.body), stages=0)
            if isinstance(changed, Loop)
            else changed
        )

    return replace(launch, body=tuple(map(marked, launch.body)))


def _claimed(launch: Launch, hints: Sequence[Hint], data: Var) -> list[Loop]:
    """The loops that the kernel itself names as a tile's owners."""
    claims = (hint for hint in hints if hint.key == "multi_buffer_eligible")
    places = {hint.place for hint in claims if data in (getattr(each, "data", each) for each in hint.value)}
    return [loop for loop in find(launch, Loop) if loop.place in places and _uses(loop, data)]


def _uses(root: Any, data: Var) -> list[Touch]:
    return [touch for touch in touches(root) if touch.buffer.data is data]


def _owners(body: Body, data: Var) -> list[Loop] | None:
    """The deepest loops that hold every use between them, apart from fills; None if there are none."""
    found: list[Loop] = []
    for statement in body:
        used = _uses(statement, data)
        if not used or (not isinstance(statement, Loop) and all(map(_is_fill, used))):
            continue
        inner = (
            None if isinstance(statement, Section) or not bodies_of(statement) else _owners(bodies_of(statement), data)
        )
        if not inner and isinstance(statement, Loop) and _writes_first(statement.body, data) is not False:
            inner = [statement]
        if not inner:
            return None
        found += inner
    return found


def _is_fill(touch: Touch) -> bool:
    return getattr(touch.call, "op", "") == "tl.tileop.fill"


def _writes_first(body: Body, data: Var) -> bool | None:
    """True if a write surely comes first, False if a read may, and None if neither is settled."""
    for statement in body:
        if isinstance(statement, If):
            ways = [_writes_first(way, data) for way in (statement.then, statement.otherwise)]
            settled = False if False in ways or _uses(Evaluate(None, statement.condition), data) else all(ways) or None
        elif bodies_of(statement):
            settled = _writes_first(bodies_of(statement), data)
            # The compiler takes it that a loop's conditional write happens in some iteration.
            settled = (
                True if settled is None and _uses(statement, data) and not isinstance(statement, Section) else settled
            )
        else:
            used = _uses(statement, data)
            settled = not any(map(_needs_contents, used)) if used else None
        if settled is not None:
            return settled
    return None


def _needs_contents(touch: Touch) -> bool:
    clears = getattr(touch.call, "op", "") in (GEMM, SCALED_GEMM) and touch.effect == "update"
    reduces = getattr(touch.call, "op", "") == "tl.tileop.reduce" and touch.effect == "update"
    if touch.call and (clears or reduces):
        return not is_const(touch.call.args[9 if clears else 4], 1)
    return touch.reads


def _replaced_whole(loop: Loop, buffer: Buffer) -> bool:
    """Spares the usual tile of the Cube core a pass over it: one that is loaded whole, and padded at the edges."""
    first = _uses(loop, buffer.data)[0]
    whole = all(
        isinstance(n, Const) and is_const(extent, n.value)
        for extent, n in zip(first.extents, buffer.shape, strict=False)
    )
    if not (whole and first.call and first.statement in loop.body and memory_of(buffer) != "UB"):
        return False
    return first.call.op != COPY or (path_of(first.call) != ("UB", "L1") and not setting(first.call, "scales"))


@operation(NEXT_VERSION)
def _next_version(frame: Frame, call: Call) -> None:
    storage, kept = frame.evaluate(call.args[0]).storage, frame.batch.sync
    state = np.full(storage.entries, WRITTEN, np.uint8) if storage.state is None else storage.state
    if np.any(frame.evaluate(call.args[1])) or (call, "filled") not in kept:
        filled = state == WRITTEN
        kept[call, "filled"] = (filled, storage.data.copy()) if filled.any() else None
        return
    what = (
        f"`{storage.name}` holds what an earlier iteration left, but this loop gives each iteration a copy of its own "
        "(T.annotate_buffer_versions can keep it to 1)"
    )
    lost: Any = state != UNWRITTEN
    if kept[call, "filled"]:
        filled, before = kept[call, "filled"]
        filled &= _same_elements(storage.data, before, storage.granule) & (state == WRITTEN)
        lost &= ~filled
    if frame.mask is not True:
        running = np.broadcast_to(frame.mask.ravel(), frame.batch.size)
        lost[: storage.rows * storage.row_bits // storage.granule].reshape(storage.rows, -1)[~running] = False
    # A kernel that names the owners may count on which copy comes round again, and that is not followed.
    code = "unsupported" if call.args[2].value else "stale-tail"
    np.copyto(state, frame.run.mark(code, what, frame.place), where=lost)
    storage.state = state


def _same_elements(data: np.ndarray, before: np.ndarray, granule: int) -> np.ndarray:
    if granule < 8:
        return (data == before).repeat(8 // granule)
    return data.view(f"uint{granule}") == before.view(f"uint{granule}")
