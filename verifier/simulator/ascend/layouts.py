"""UB tiles that `T.annotate_layout` puts in fractal order. `T.simd` sees that order, so the simulator keeps to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Buffer, Call, Const, Evaluate, Expr, Launch, Load, Region, Store, Var
from tilewright.verifier.ir.rewrite import substituted
from tilewright.verifier.ir.walk import find, is_const
from tilewright.verifier.simulator.ascend.names import COPY, memory_of, path_of
from tilewright.verifier.simulator.intervals import interval

_ZERO = Const(0, "int32")


class _Layout:
    def __init__(self, buffer: Buffer, layout: Call) -> None:
        # TileLang calls the indices of every layout _i, _j and so on.
        formulas, sizes = layout.args[0], buffer.static_shape or ()
        self._axes = {var: ord(var.name[1]) - ord("i") for var in find(formulas, Var)}
        known = {var: (np.float64(0), np.float64(sizes[axis] - 1)) for var, axis in self._axes.items()}
        self._place: Expr = _ZERO
        size = 1
        for formula in formulas:
            extent = int(interval(formula, known)[1]) + 1
            self._place = Call("Add", (Call("Mul", (self._place, Const(extent, "int32")), "int32"), formula), "int32")
            size *= extent
        self.flat = replace(buffer, shape=(Const(size, "int32"),), strides=())

    def place(self, indices: tuple[Expr, ...]) -> Expr:
        return substituted(self._place, lambda node: indices[self._axes[node]] if _is_key(node, self._axes) else node)


def _is_key(node: Any, table: dict[Any, Any]) -> bool:
    return isinstance(node, Var | Buffer) and node in table


def in_memory_order(launch: Launch) -> Launch:
    """An element is named by its place. A copy gets, for each side that has one, the formula of that place."""
    annotated = launch.options.get("layout_map", {}).items()
    layouts = {
        key.data: _Layout(key, each) for key, each in annotated if isinstance(key, Buffer) and memory_of(key) == "UB"
    }
    shapes = {key.data: key.static_shape for key, _ in annotated if isinstance(key, Buffer)}
    if not layouts:
        return launch

    def layout_of(node: Any) -> _Layout | None:
        if not isinstance(node, Load | Store | Region) or node.buffer.data not in layouts:
            return None
        if node.buffer.static_shape != shapes[node.buffer.data]:
            raise Fault(
                "unsupported", f"A view of `{node.buffer.name}`, which has a layout, is not modelled.", launch.place
            )
        return layouts[node.buffer.data]

    def change(node: Any) -> Any:
        if isinstance(node, Load | Store) and (layout := layout_of(node)):
            return replace(node, buffer=layout.flat, indices=(layout.place(node.indices),))
        if not (isinstance(node, Evaluate) and isinstance(call := node.value, Call) and any(map(layout_of, call.args))):
            return node
        if call.op == "tl.tileop.fill" and _is_whole(call.args[0]):
            flat = layouts[call.args[0].buffer.data].flat
            return replace(
                node, value=replace(call, args=(Region(flat, (_ZERO,), flat.shape, flat.dtype), call.args[1]))
            )
        if call.op not in (COPY, "tl.tileop.copy") or not set(path_of(call)) <= {"UB", "L1", "L0C"}:
            raise Fault("unsupported", "This operation is not modelled on a UB tile that has a layout.", node.place)
        options = dict(call.options)
        for side, region in enumerate(call.args[:2]):
            if layout := layout_of(region):
                names = tuple(Var(f"index {axis}", "int32") for axis in range(len(region.starts)))
                options[f"place {side}"] = Call("layout", (names, layout.place(names)), "handle")
        return replace(node, value=replace(call, op=COPY, options=options))

    buffers = tuple(layouts[each.data].flat if each.data in layouts else each for each in launch.buffers)
    return replace(launch, body=substituted(launch.body, change), buffers=buffers)


def _is_whole(region: Region) -> bool:
    return all(map(is_const, region.extents, region.buffer.static_shape or ()))
