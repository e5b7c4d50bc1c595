"""Rewrites a traced function so that it says what TileLang's Ascend passes make of it."""

import itertools
from dataclasses import replace
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.effects import Touch, touches
from tilewright.verifier.ir.nodes import (
    Bind,
    Body,
    Buffer,
    Call,
    Const,
    Function,
    Launch,
    Load,
    Section,
    Statement,
    Store,
    Var,
)
from tilewright.verifier.ir.rewrite import bodies_of, substituted
from tilewright.verifier.ir.walk import find
from tilewright.verifier.simulator.ascend import cores, layouts, versions
from tilewright.verifier.simulator.ascend.names import (
    COPY,
    GEMM,
    SCALED_GEMM,
    SIMD,
    SIMT,
    memory_of,
    path_of,
    setting,
)
from tilewright.verifier.simulator.ascend.simd.registers import words_of
from tilewright.verifier.simulator.run import unknown_construct

# They steer the scheduler and the caches, or their effect is simulated.
_HINTS = frozenset(
    """
    tl.vf_source_index tl.vf_latency tl.simdvf_lanes tl.simtvf_scope tl.simdvf_scope tl.simd_pointer_dtypes precision
    vector_count dual_dst_ctl double transpose l0_pitch l2_cache_ctrl unit_flag_ctrl sub_blockid data_select
    tl.l0_sf_bindings tl.buffer_versions_map tl.buffer_version_mode multi_buffer_eligible enable_offset
    tl.ascend_task tl.ascend_stage tl.unlimit_memory_scopes
    """.split()  # noqa: SIM905
)
_PRODUCTS = {"tl.tileop.gemm": GEMM, "tl.tileop.gemm_blockscaled": SCALED_GEMM}
_PLAIN_COPY = "tl.tileop.copy"


def as_on_ascend(function: Function) -> Function:
    for section in find(function, Section):
        if section.kind not in (SIMT, SIMD):
            message = "T.Cube and T.Vector, with flags set by hand, are not modelled. Leave the cores to the scheduler."
            raise Fault("unsupported", message, section.place)
    if gap := unknown_construct(function):
        raise gap
    for task in (hint for hint in function.hints if hint.key == "tl.ascend_task"):
        _check_independent(task.body)
    body = substituted(function.body, lambda node: _launch(node, function) if isinstance(node, Launch) else node)
    hints = tuple(hint for hint in function.hints if hint.key not in _HINTS)
    return replace(function, body=body, hints=hints, analyses={})


def _check_independent(task: Body) -> None:
    """The compiler puts no barrier inside a `T.Task`. Only products that add into L0C keep their order unaided."""
    steps = [step for step in find(task, Statement) if isinstance(step, Section) or not bodies_of(step)]
    in_a_vf = {inner for step in steps for inner in find(bodies_of(step), Statement)}
    earlier: list[Touch] = []
    for step in (step for step in steps if step not in in_a_vf):
        used = [touch for touch in touches(step) if memory_of(touch.buffer) not in ("L0C", "registers")]
        for touch, other in itertools.product(used, earlier):
            if touch.buffer.data is other.buffer.data and (touch.writes or other.writes):
                message = f"Steps of one T.Task share `{touch.buffer.name}` with no barrier, which is not modelled."
                raise Fault("unsupported", message, touch.statement.place)
        earlier += used


def _launch(launch: Launch, function: Function) -> Launch:
    launch = substituted(replace(launch, threads=()), _named)
    launch = substituted(launch, _in_section)
    launch = _with_pointers_as_names(_with_scales_marked(launch))
    return cores.on_each_core(layouts.in_memory_order(versions.with_versions(launch, function.hints)))


def _named(node: Any) -> Any:
    """The memories decide what a copy is, whichever dialect spelt it."""
    if isinstance(node, Store) and isinstance(node.value, Call) and "MODE_MERGING" in words_of(node.value):
        options = {**node.value.options, "assigned_to": Load(node.buffer, node.indices, node.buffer.dtype)}
        return replace(node, value=replace(node.value, options=options))
    if not isinstance(node, Call):
        return node
    if node.op in (COPY, _PLAIN_COPY):
        by_engine = set(path_of(node)) == {"GM", "UB"} or not set(path_of(node)) <= {"GM", "UB", "registers"}
        return replace(node, op=COPY if by_engine else _PLAIN_COPY)
    return replace(node, op=_PRODUCTS[node.op]) if node.op in _PRODUCTS else node


def _in_section(node: Any) -> Any:
    """In a SimtVF threads move the elements, though the copy is still cut short at a tensor's edge."""
    if not (isinstance(node, Section) and node.kind == SIMT):
        return node
    return substituted(node, lambda each: _marked(each, by_threads=True) if _is_copy(each) else each)


def _is_copy(node: Any) -> bool:
    return isinstance(node, Call) and node.op == COPY


def _marked(call: Call, **marks: Any) -> Call:
    return replace(call, options={**call.options, **{name: Const(mark, "int32") for name, mark in marks.items()}})


def _with_scales_marked(launch: Launch) -> Launch:
    """A load into L1 pads differently if the tile holds scale factors, or the elements that they scale."""
    calls, scales, depth_axes = find(launch, Call), set[Var](), dict[Var, int]()
    for product in (call for call in calls if call.op == SCALED_GEMM):
        a, b, _, turn_a, turn_b = product.args[:5]
        scales |= {region.buffer.data for region in product.args[13:15]}
        depth_axes |= {a.buffer.data: 0 if turn_a.value else 1, b.buffer.data: 1 if turn_b.value else 0}
    for copy in (call for call in calls if call.op == COPY and memory_of(call.args[0].buffer) == "L1"):
        source, target = (side.buffer.data for side in copy.args[:2])
        scales |= {source} if target in scales else set()
        depth_axes |= {source: depth_axes[target] ^ setting(copy, "transpose")} if target in depth_axes else {}

    def mark(node: Any) -> Any:
        if not (_is_copy(node) and path_of(node) == ("GM", "L1")):
            return node
        data = node.args[1].buffer.data
        if data in scales:
            return _marked(node, scales=1)
        return _marked(node, depth_axis=depth_axes[data]) if data in depth_axes else node

    return substituted(launch, mark)


def _with_pointers_as_names(launch: Launch) -> Launch:
    """`T.simd.make_ubuf_ptr` keeps an address in a variable, and the simulator's memory holds only numbers."""

    def holds_address(buffer: Buffer) -> bool:
        return buffer.dtype == "handle" and buffer.space == "local.var"

    names: dict[Buffer, Var] = {}

    def change(node: Any) -> Any:
        if isinstance(node, Load | Store) and holds_address(node.buffer):
            name = names.setdefault(node.buffer, Var(node.buffer.name, "handle"))
            return name if isinstance(node, Load) else Bind(node.place, name, node.value)
        return node

    return substituted(launch, change)
