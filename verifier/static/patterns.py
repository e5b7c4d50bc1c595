"""Source patterns that TileLang 0.1.16 is known to compile to something else.

A pattern is only a suspicion, since each also has forms that compile correctly. The simulation of the compiled code
decides; the pattern then names the line and the fix. Where that simulation cannot run, nothing is accepted.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import Call, Const, If, Launch, Load, Loop, Parallel, Statement, Store, Var, While
from tilewright.verifier.ir.walk import expanded, find, is_const
from tilewright.verifier.simulator.facts import Facts
from tilewright.verifier.simulator.intervals import interval

Match = Iterator[Touch]
Rule = Callable[[Launch, Facts], Match]
RULES: list[tuple[Rule, str]] = []


def _rule(code: str) -> Callable[[Rule], Rule]:
    """A rule's docstring is its message, with `{0}` for the buffer."""

    def register(rule: Rule) -> Rule:
        RULES.append((rule, code))
        return rule

    return register


def suspicions(launch: Launch, facts: Facts) -> list[Fault]:
    """Most rules are about threads and pipelines, which a CPU's block does not have."""
    found = []
    for rule, code in RULES:
        applies = launch.threads or rule in (_reduced_slice, _reversed_index, _at_most_one_trip)
        if applies and (touch := next(rule(launch, facts), None)):
            message = " ".join((rule.__doc__ or "").split()).format(f"`{touch.buffer.name}`")
            found.append(Fault(code, message, touch.statement.place))
    return found


def _op(touch: Touch) -> str:
    return touch.call.op if touch.call else ""


def _loaded_from_global(touch: Touch) -> bool:
    if touch.buffer.scope != "shared" or not touch.writes:
        return False
    source = touch.call.args[0] if touch.call else getattr(touch.statement, "value", None)
    return getattr(getattr(source, "buffer", None), "scope", None) == "global"


def _pipelined(launch: Launch) -> Iterator[tuple[Loop, list[Touch]]]:
    for loop in find(launch, Loop):
        if loop.stages:
            yield loop, [touch for touch in touches(loop) if touch.buffer.scope == "shared"]


@_rule("pipeline-double-load")
def _double_load(launch: Launch, facts: Facts) -> Match:
    """A pipelined loop loads {0} a second time in one iteration, and TileLang moves both loads ahead of the first use.
    Give each load a tile of its own."""
    for _, used in _pipelined(launch):
        for place, touch in enumerate(used):
            before = [each for each in used[:place] if each.buffer.data is touch.buffer.data]
            if _loaded_from_global(touch) and any(map(_loaded_from_global, before)) and before[-1].reads:
                yield touch


@_rule("pipeline-read-before-load")
def _read_before_load(launch: Launch, facts: Facts) -> Match:
    """A pipelined loop reads {0} and loads it afterwards, and TileLang moves the load ahead of the read. Load first,
    or use T.serial."""
    for _, used in _pipelined(launch):
        for touch in filter(_loaded_from_global, used):
            if next(each for each in used if each.buffer.data is touch.buffer.data).reads:
                yield touch


@_rule("miscompiled")
def _read_after_pipeline(launch: Launch, facts: Facts) -> Match:
    """{0} is read after the pipelined loop that loads it, and TileLang reads the first stage's copy, not the last one
    loaded. Load it again after the loop."""
    for loop, used in _pipelined(launch):
        inside = {id(touch.statement) for touch in used}
        for loaded in filter(_loaded_from_global, used if loop.stages > 1 else ()):
            mine = [touch for touch in facts.touches if touch.buffer.data is loaded.buffer.data]
            last = max(place for place, touch in enumerate(mine) if id(touch.statement) in inside)
            yield from (touch for touch in mine[last + 1 : last + 2] if touch.reads)


@_rule("safe-value-lost")
def _safe_value(launch: Launch, facts: Facts) -> Match:
    """This copy of {0} becomes a TMA load, which pads with 0 and ignores T.annotate_safe_value. Mask by index, or pass
    disable_tma=True."""
    for loop, _ in _pipelined(launch):
        for touch in touches(loop):
            if touch.call and facts.safe_values.get(touch.buffer.data) and "disable_tma" not in touch.call.options:
                yield touch


def _is_whole(touch: Touch, axis: int) -> bool:
    size = touch.buffer.shape[axis]
    return not isinstance(size, Const) or is_const(touch.extents[axis], size.value)


@_rule("miscompiled")
def _padded_tile(launch: Launch, facts: Facts) -> Match:
    """A slice of the wider shared tile {0} is moved as one flat bulk copy, padding included. Pass disable_tma=True to
    this T.copy, or drop the padding."""
    for touch in facts.touches:
        if _op(touch) == "tl.tileop.copy" and touch.buffer.scope == "shared" and touch.call:
            long = [axis for axis, extent in enumerate(touch.extents) if not is_const(extent, 1)]
            gapped = long and not all(_is_whole(touch, axis) for axis in range(long[0] + 1, len(touch.extents)))
            to_global = any(side.buffer.scope == "global" for side in touch.call.args[:2])
            if gapped and to_global and "disable_tma" not in touch.call.options:
                yield touch


@_rule("miscompiled")
def _reduced_slice(launch: Launch, facts: Facts) -> Match:
    """TileLang ignores the slice of the fragment {0} and reduces the whole axis. Mask the rest, or copy the slice to a
    fragment of its own."""
    for touch in facts.touches:
        is_source = _op(touch) == "tl.tileop.reduce" and touch.effect == "read"
        if is_source and not all(_is_whole(touch, axis) for axis in range(len(touch.extents))):
            yield touch


def _outside_parallel(launch: Launch, facts: Facts) -> list[Touch]:
    inside = {id(statement) for loop in find(launch, Parallel) for statement in find(loop, Statement)}
    return [touch for touch in facts.touches if id(touch.statement) not in inside]


@_rule("fragment-partly-held")
def _partly_held(launch: Launch, facts: Facts) -> Match:
    """The fragment {0} is spread over the threads, and outside T.Parallel each one takes its own register for whichever
    element is named. Use T.Parallel or T.copy, or go through shared memory."""
    for touch in _outside_parallel(launch, facts):
        is_spread = touch.buffer.scope == "fragment" and not facts.each_thread_keeps(touch.buffer)
        if is_spread and touch.call is None and any(map(facts.varies, touch.starts)):
            yield touch


@_rule("replicated-update")
def _replicated_update(launch: Launch, facts: Facts) -> Match:
    """This loop also writes a fragment, so it runs on every thread that holds a copy of that, and {0} is updated once
    for each. Make the update in a loop of its own."""
    for loop in find(launch, Parallel):
        used = touches(loop)
        read = {touch.buffer.data for touch in used if touch.reads}
        if any(touch.writes and touch.buffer.scope == "fragment" for touch in used):
            yield from (
                t for t in used if t.writes and t.buffer.scope in ("global", "shared") and t.buffer.data in read
            )


@_rule("miscompiled")
def _short_loop(launch: Launch, facts: Facts) -> Match:
    """This T.Parallel covers only part of the fragment {0}, and TileLang then cuts every other loop over it to the same
    length. Loop over all of it, with an `if` inside."""
    for loop in find(launch, Parallel):
        extents = {axis.var: axis.extent for axis in loop.axes}
        for touch in (touch for touch in touches(loop) if touch.buffer.scope == "fragment"):
            for index, size in zip(touch.starts, touch.buffer.static_shape or (), strict=False):
                if isinstance(index, Var) and getattr(extents.get(index), "value", size) < size:
                    yield touch


@_rule("miscompiled")
def _reversed_index(launch: Launch, facts: Facts) -> Match:
    """An index into {0} divides a number that counts down, as in `(127 - i) // 16`, and TileLang simplifies that
    wrongly. Divide first (`7 - i // 16`), or shift."""
    for touch in facts.touches:
        divisions = (
            n for n in expanded(touch.starts, facts.defined) if getattr(n, "op", "") in ("FloorDiv", "FloorMod")
        )
        if any(_counts_down(division.args[0], facts) or _negative(division.args[1]) for division in divisions):
            yield touch


def _negative(expression: Any) -> bool:
    return isinstance(expression, Const) and expression.value < 0


def _counts_down(expression: Any, facts: Facts) -> bool:
    calls = (node for node in expanded(expression, facts.defined) if isinstance(node, Call))
    return any(
        (call.op == "Sub" and facts.varies(call.args[1])) or (call.op == "Mul" and any(map(_negative, call.args)))
        for call in calls
    )


@_rule("miscompiled")
def _at_most_one_trip(launch: Launch, facts: Facts) -> Match:
    """At this size the loop around this use of {0} runs once or not at all, and TileLang drops its test and always runs
    it once. Loop a fixed number of times, with an `if` inside."""
    for loop in find(launch, Loop):
        low, high = interval(loop.axis.extent, facts.ranges)
        if low <= 0 and high == 1:
            yield from (replace(touch, statement=loop) for touch in touches(loop))


def _exchanges(root: Statement) -> Iterator[Touch]:
    used = [touch for touch in touches(root) if touch.buffer.scope == "shared"]
    written = {touch.buffer.data for touch in used if touch.writes}
    return (touch for touch in used if touch.reads and touch.buffer.data in written)


@_rule("race")
def _while_loop(launch: Launch, facts: Facts) -> Match:
    """TileLang puts no barrier between the rounds of a `while` loop, so the next write to {0} can overtake this read.
    End the loop's body with T.sync_threads()."""
    for loop in find(launch, While):
        if not any(call.op == "tirx.tvm_storage_sync" for call in find(loop, Call)):
            yield from _exchanges(loop)


def _depends_on_thread(expression: Any, launch: Launch, facts: Facts) -> bool:
    indices = {axis.var for axis in launch.threads}
    nodes = expanded(expression, facts.defined)
    return any(node in indices or (isinstance(node, Load) and node.buffer.scope == "thread") for node in nodes)


@_rule("race")
def _exchange_in_branch(launch: Launch, facts: Facts) -> Match:
    """Threads exchange {0} in a loop inside a branch that only some take, so TileLang moves the barrier out of it.
    Write and read outside the branch."""
    for branch in find(launch, If):
        if _depends_on_thread(branch.condition, launch, facts) and not facts.barrier_control:
            for loop in find(branch, Loop):
                yield from (touch for touch in _exchanges(loop) if isinstance(touch.statement, Store))


@_rule("divergent-barrier")
def _divergent_loop(launch: Launch, facts: Facts) -> Match:
    """Threads exchange {0} in a loop whose length differs between them, and TileLang puts its barrier inside. Give
    every thread the same count, with an `if` inside."""
    for loop in find(launch, Loop):
        if _depends_on_thread(loop.axis.extent, launch, facts) and not facts.barrier_control:
            yield from _exchanges(loop)


def check_constant_offsets(facts: Facts) -> None:
    """Certain, and beyond the reach of a simulation at small sizes: TileLang folds constant indices in 32 bits."""
    for touch in (touch for touch in facts.touches if touch.buffer.scope == "global"):
        offset = 0.0
        for index, stride in zip(touch.starts, touch.buffer.strides, strict=False):
            if facts.varies(index) or not isinstance(stride, Const):
                break
            offset += float(interval(index, facts.ranges)[0]) * stride.value
        if offset >= 2**31:
            message = (
                f"The constant offset {int(offset)} into `{touch.buffer.name}` overflows 32 bits in the generated "
            )
            raise Fault("miscompiled", message + "code. Take the row from a block index.", touch.statement.place)
