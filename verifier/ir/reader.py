"""Reads TileLang's serialised IR into ours, without importing TileLang.

The text is a flat table of nodes, children first, in which most integer fields are indices. It is internal to TileLang
and comes from an untrusted process, so anything unexpected is refused and nothing is guessed.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir import nodes as ir
from tilewright.verifier.ir.walk import find, is_const

_ZERO = ir.Const(0, "int32")
_BINARY = "Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE And Or"
_OPERANDS = dict.fromkeys(_BINARY.split(), ("a", "b")) | {
    "Not": ("a",),
    "Cast": ("value",),
    "Select": ("condition", "true_value", "false_value"),
    "Ramp": ("base", "stride", "lanes"),
    "Broadcast": ("value", "lanes"),
    "Shuffle": ("vectors", "indices"),
    "Let": ("var", "value", "body"),
}
_DRAWS = ("tl.rng_rand", "tl.rng_rand_float")
_PARALLEL, _THREAD_BINDING = 1, 4
_DEFAULT_THREADS = (128, 1, 1)
_MOST_NODES, _MOST_STATEMENTS = 500_000, 50_000


def read(text: str, kernels: Mapping[str, str] | None = None) -> ir.Function:
    """A traced function; or, given the device functions that it calls by name, a compiled one."""
    try:
        return _Reader(text, kernels).function()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}"[:200]
        raise Fault("unsupported", f"The IR is not in the form that TileLang 0.1.16 writes ({cause}).") from error


class _Reader:
    def __init__(self, text: str, kernels: Mapping[str, str] | None) -> None:
        document = json.loads(text)
        self.table, self.root, self.kernels = document["nodes"], document["root_index"], kernels
        if len(self.table) > _MOST_NODES:
            raise ValueError(f"it has {len(self.table)} nodes, and the limit is {_MOST_NODES}")
        self.values: dict[int, Any] = {}
        self.statements = 0
        self.owners: dict[ir.Var, ir.Buffer] = {}
        self.hints: list[ir.Hint] = []
        self.place: ir.Place | None = None
        # How the innermost `reduce_scope` combines two values.
        self.combiner = ""
        self._open_launch()

    def _open_launch(self) -> None:
        self.axes: dict[str, ir.Axis] = {}
        self.buffers: list[ir.Buffer] = []
        self.options: dict[str, Any] = {}
        # The threads of the Ascend section that is being read.
        self.section_threads: list[ir.Axis] | None = None

    def _node(self, index: int) -> tuple[str, Any]:
        if index < 0:
            raise IndexError(index)
        node = self.table[index]
        return node["type"].rpartition(".")[2], node.get("data")

    def function(self) -> ir.Function:
        _, data = self._node(self.root)
        place = self._move_to(data)
        attributes = self._hint(self.value(data["attrs"]))
        buffers = self.value(data["buffer_map"])
        params = tuple(buffers.get(param, param) for param in self.value(data["params"]))
        body = self.statement(data["body"])
        name = attributes.get("global_symbol", "main")
        return ir.Function(name, params, tuple(self.buffers), body, tuple(self.hints), place, self.kernels is not None)

    def value(self, index: int) -> Any:
        if index not in self.values:
            self.values[index] = self._value(*self._node(index))
        return self.values[index]

    def _value(self, kind: str, data: Any) -> Any:
        value = self.value
        match kind:
            case "None" | "String" | "int" | "float" | "bool" | "Op" | "SourceName" | "DataType":
                return data
            case "Array":
                return tuple(map(value, data))
            case "Map":
                return {value(key): value(item) for key, item in zip(data[::2], data[1::2], strict=True)}
            case "DictAttrs":
                return value(data["__dict__"])
            case "Span":
                return ir.Place(value(data["source_name"]), int(data["line"]))
            case "IntImm":
                return ir.Const((bool if data["dtype"] == "bool" else int)(data["value"]), data["dtype"])
            case "FloatImm":
                return ir.Const(float(data["value"]), data["dtype"])
            case "StringImm":
                return ir.Const(value(data["value"]), "text")
            case "Var" | "SizeVar":
                return ir.Var(value(data["name"]), data["dtype"])
            case "GlobalVar":
                return value(data["name_hint"])
            case "Buffer":
                pointer = self._node(self._node(data["data"])[1]["type_annotation"])[1]
                layout = tuple(value(data["shape"])), tuple(value(data["strides"])), value(data["elem_offset"])
                space = value(pointer["storage_scope"]) if "storage_scope" in pointer else ""
                buffer = ir.Buffer(
                    value(data["name"]), value(data["data"]), data["dtype"], *layout, space, value(data["span"])
                )
                if self.kernels is None:
                    self.owners.setdefault(buffer.data, buffer)
                return buffer
            case "BufferLoad":
                self._refuse(data, "predicate")
                return ir.Load(*self._element(data), data["dtype"])
            case "Call":
                return self._call(value(data["op"]), tuple(value(data["args"])), data)
            case "Broadcast" if data["dtype"].endswith("32x4") and getattr(value(data["value"]), "op", "") in _DRAWS:
                # The code generator makes four draws of it, not four copies of one.
                return ir.Call(value(data["value"]).op, value(data["value"]).args, data["dtype"])
            case _ if kind in _OPERANDS:
                options = self._hint(value(data["annotations"])) if "annotations" in data else {}
                return ir.Call(kind, tuple(value(data[name]) for name in _OPERANDS[kind]), data["dtype"], options)
            case "Layout" | "Fragment" | "AscendFractalLayout":
                # The compiler pastes a layout's formula into its addresses, so the checks must see it too.
                parts = tuple(value(data[name]) for name in ("forward_index", "forward_thread") if name in data)
                return ir.Call("layout", parts, "handle")
        return ir.Call(kind, (), "handle")

    def _element(self, data: Any) -> tuple[ir.Buffer, tuple[ir.Expr, ...]]:
        buffer = self.value(data["buffer"])
        # The code generator makes one scalar of a variable, even where pipelining gave it a version for each stage.
        is_scalar = self.kernels is not None and buffer.space == "local.var"
        return buffer, (_ZERO,) if is_scalar else tuple(self.value(data["indices"]))

    def _call(self, op: str, args: tuple[Any, ...], data: Any) -> ir.Expr:
        if op == "tl.region":
            starts = tuple(at.args[0] if isinstance(at, ir.Call) and at.op == "Ramp" else at for at in args[0].indices)
            return ir.Region(args[0].buffer, starts, args[2:], args[0].buffer.dtype)
        options = dict(self._hint(self.value(data["annotations"])))
        options |= {"combiner": self.combiner} if op == "tirx.tvm_thread_allreduce" else {}
        # Given a buffer's bare address, an operation may reach all of it.
        for buffer in (self.owners[arg] for arg in args if isinstance(arg, ir.Var) and arg in self.owners):
            options[f"memory of {buffer.name}"] = ir.Region(
                buffer, (_ZERO,) * len(buffer.shape), buffer.shape, buffer.dtype
            )
        return ir.Call(op, args, data["dtype"], options)

    def _hint(self, annotations: Mapping[str, Any] | None) -> Mapping[str, Any]:
        self.hints += [ir.Hint(key, value, self.place) for key, value in (annotations or {}).items()]
        return annotations or {}

    def _refuse(self, data: Any, *fields: str) -> None:
        for name in fields:
            if self.value(data[name]):
                raise Fault("unsupported", f"An IR node with `{name}` is not modelled.", self.place)

    def _move_to(self, data: Any) -> ir.Place | None:
        """A statement from TileLang's own macros, or with no span, counts as part of the user's last one."""
        place = self.value(data["span"])
        if isinstance(place, ir.Place) and (self.place is None or not _in_tilelang(place, self.place)):
            self.place = place
        return self.place

    def statement(self, index: int) -> ir.Body:
        kind, data = self._node(index)
        if kind == "None":
            return ()
        # Statements may be shared, so a small table can stand for an endless program.
        self.statements += 1
        if self.statements > max(_MOST_STATEMENTS, len(self.table)):
            raise ValueError(f"it has more than {self.statements - 1} statements")
        read: Callable[[Any, ir.Place | None], ir.Body] | None = getattr(self, f"_read_{kind}", None)
        if read is None:
            raise Fault("unsupported", f"The statement `{kind}` is not modelled.", self.place)
        return read(data, self._move_to(data))

    def _read_SeqStmt(self, data: Any, place: ir.Place | None) -> ir.Body:
        return _sink_early_binds([each for index in self._node(data["seq"])[1] for each in self.statement(index)])

    def _read_BufferStore(self, data: Any, place: ir.Place | None) -> ir.Body:
        self._refuse(data, "predicate")
        return (ir.Store(place, *self._element(data), self.value(data["value"])),)

    def _read_Bind(self, data: Any, place: ir.Place | None) -> ir.Body:
        var, value = self.value(data["var"]), self.value(data["value"])
        if isinstance(value, ir.Call) and value.op == "tl.launch_thread_idx":
            self.axes[f"threadIdx.{'xyz'[value.args[0].value]}"] = ir.Axis(var, _ZERO, _ZERO)
            return ()
        return (ir.Bind(place, var, value),)

    def _read_Evaluate(self, data: Any, place: ir.Place | None) -> ir.Body:
        value = self.value(data["value"])
        if self.kernels and isinstance(value, ir.Call) and value.op in self.kernels:
            callee = _Reader(self.kernels[value.op], {})
            kernel = callee.function()
            arguments = (ir.Bind(place, *pair) for pair in zip(kernel.params, value.args, strict=True))  # type: ignore[arg-type]
            attributes = {hint.key: hint.value for hint in kernel.hints}
            return (*arguments, callee._close_launch(kernel.body, kernel.place or place, attributes))
        return () if isinstance(value, ir.Const) else (ir.Evaluate(place, value),)

    def _read_IfThenElse(self, data: Any, place: ir.Place | None) -> ir.Body:
        condition = self.value(data["condition"])
        return (ir.If(place, condition, self.statement(data["then_case"]), self.statement(data["else_case"])),)

    def _read_While(self, data: Any, place: ir.Place | None) -> ir.Body:
        return (ir.While(place, self.value(data["condition"]), self.statement(data["body"])),)

    def _read_AssertStmt(self, data: Any, place: ir.Place | None) -> ir.Body:
        texts = self.value(data["error_kind"]), *self.value(data["message_parts"])
        return (ir.Evaluate(place, ir.Call("assert", (self.value(data["condition"]), *texts), "void")),)

    def _read_DeclBuffer(self, data: Any, place: ir.Place | None) -> ir.Body:
        return ()

    def _read_AllocBuffer(self, data: Any, place: ir.Place | None) -> ir.Body:
        buffer = self.value(data["buffer"])
        self.buffers.append(buffer)
        start = self._hint(self.value(data["annotations"])).get("tl.local_var_init", _ZERO)
        return (ir.Store(place, buffer, (_ZERO,), start),) if buffer.space == "local.var" else ()

    def _read_AttrStmt(self, data: Any, place: ir.Place | None) -> ir.Body:
        key, value = self.value(data["attr_key"]), self.value(data["value"])
        if key == "thread_extent" and self.kernels is not None:
            bound = self._node(data["node"])[1]
            self.axes[self.value(bound["thread_tag"])] = ir.Axis(self.value(bound["var"]), _ZERO, value)
        elif key == "thread_extent" and self.section_threads is not None:
            self.section_threads.append(ir.Axis(self.value(self._node(data["node"])[1]["var"]), _ZERO, value))
        elif key == "reduce_scope":
            reducer = self._node(data["node"])[1]
            (result,), sides = self.value(reducer["result"]), {*self.value(reducer["lhs"]), *self.value(reducer["rhs"])}
            self.combiner = result.op if set(result.args) == sides else "another function"
        elif key == "tl.assume" and self.kernels is None:
            assumption = ir.Call("tirx.assume", (self.value(data["node"]), value), "void")
            return (ir.Evaluate(place, assumption), *self.statement(data["body"]))
        else:
            self.hints.append(hint := ir.Hint(key, value, self.place))
            hint.body = self.statement(data["body"])
            return hint.body
        return self.statement(data["body"])

    def _read_SBlockRealize(self, data: Any, place: ir.Place | None) -> ir.Body:
        block = self._node(data["block"])[1]
        self._refuse(block, "iter_vars", "match_buffers")
        if self._node(block["init"])[0] != "None" or not is_const(self.value(data["predicate"]), True):
            raise Fault("unsupported", "A block with a predicate or an `init` is not modelled.", place)
        options, buffers = self._hint(self.value(block["annotations"])), self.value(block["alloc_buffers"])
        self.options |= options
        self.buffers += buffers
        return (*_starts(buffers, options, place), *self.statement(block["body"]))

    def _read_SBlock(self, data: Any, place: ir.Place | None) -> ir.Body:
        self._refuse(data, "iter_vars", "match_buffers")
        self._hint(self.value(data["annotations"]))
        buffers, threads = self.value(data["alloc_buffers"]), list[ir.Axis]()
        outer, self.section_threads = self.section_threads, threads
        body = (*_starts(buffers, self.options, place), *self.statement(data["body"]))
        self.section_threads = outer
        return (ir.Section(place, self.value(data["name_hint"]), tuple(threads), buffers, body),)

    def _read_For(self, data: Any, place: ir.Place | None) -> ir.Body:
        axis = ir.Axis(self.value(data["loop_var"]), self.value(data["min"]), self.value(data["extent"]))
        options = self._hint(self.value(data["annotations"]))
        if (step := self.value(data["step"])) is not None and not is_const(step, 1):
            raise Fault("unsupported", "A loop node with its own step is not modelled.", place)
        if data["kind"] == _THREAD_BINDING:
            return self._read_launch(axis, data, place)
        body = self.statement(data["body"])
        # The code generator prints any parallel loop that is left as a plain one.
        if data["kind"] != _PARALLEL or self.kernels is not None:
            manual = options.get("tl_pipeline_stage", ())
            stages = _number(options.get("num_stages", 0)) or max(map(_number, manual), default=-1) + 1
            return (ir.Loop(place, axis, body, stages, bool(_number(options.get("pragma_unroll_explicit", 0)))),)
        if len(body) == 1 and isinstance(body[0], ir.Parallel):
            return (ir.Parallel(place, (axis, *body[0].axes), body[0].body),)
        return (ir.Parallel(place, (axis,), body),)

    def _read_launch(self, axis: ir.Axis, data: Any, place: ir.Place | None) -> ir.Body:
        tag = self.value(self._node(data["thread_binding"])[1]["thread_tag"])
        if tag == "cthread":  # The index of an Ascend block's Vector core.
            self.options[tag] = axis
            return self.statement(data["body"])
        if tag.startswith("threadIdx") and tag in self.axes:
            launched = self.options.get("tl.launch_threads", _DEFAULT_THREADS)["xyz".index(tag[-1])]
            if not (is_const(axis.start, 0) and is_const(axis.extent, _number(launched))):
                raise Fault("unsupported", f"A loop over only part of {tag} is not modelled.", place)
            return (ir.Bind(place, axis.var, self.axes[tag].var), *self.statement(data["body"]))
        if tag not in ("blockIdx.x", "blockIdx.y", "blockIdx.z") or tag in self.axes:
            raise Fault("unsupported", f"A loop bound to {tag!r} is not modelled; use T.Kernel.", place)
        outermost, outer_buffers = not self.axes, self.buffers
        if outermost:
            self._open_launch()
        self.axes[tag] = axis
        body = self.statement(data["body"])
        if not outermost:
            return body
        for name, extent in zip("xyz", self.options.get("tl.launch_threads", _DEFAULT_THREADS), strict=False):
            bound = self.axes.setdefault(f"threadIdx.{name}", ir.Axis(ir.Var(f"t{name}", "int32"), _ZERO, _ZERO))
            bound.extent = ir.Const(_number(extent), "int32")
        launch = self._close_launch(body, place, self.options)
        own_globals = [buffer for buffer in self.buffers if buffer.scope == "global"]
        self._open_launch()
        self.buffers = outer_buffers + own_globals
        return (launch,)

    def _close_launch(self, body: ir.Body, place: ir.Place | None, options: Mapping[str, Any]) -> ir.Launch:
        grid, threads = (
            tuple(axis for tag, axis in sorted(self.axes.items()) if tag.startswith(prefix))
            for prefix in ("blockIdx", "threadIdx")
        )
        buffers = tuple(buffer for buffer in self.buffers if buffer.scope != "global")
        return ir.Launch(place, grid, threads, buffers, options, body)


def _starts(buffers: Sequence[ir.Buffer], options: Mapping[str, Any], place: ir.Place | None) -> ir.Body:
    """Gives variables their first values."""
    given, variables = options.get("tl.local_var_init", {}), (each for each in buffers if each.space == "local.var")
    return tuple(ir.Store(place, each, (_ZERO,), given.get(each.data, _ZERO)) for each in variables)


def _number(value: Any) -> int:
    return int(value.value if isinstance(value, ir.Const) else value)


def _in_tilelang(place: ir.Place, last: ir.Place) -> bool:
    return place.file != last.file and any(f"/tilelang/{part}/" in place.file for part in _TILELANG_FOLDERS)


_TILELANG_FOLDERS = ("language", "cuda", "rocm", "tileop", "intrinsics", "3rdparty", "layout", "ascend")


def _sink_early_binds(body: Sequence[ir.Statement]) -> ir.Body:
    """`T.Persistent` names its coordinates before the loop whose variable they use."""
    kept: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, ir.Loop):
            while kept and isinstance(kept[-1], ir.Bind) and _needs(kept, statement.axis.var):
                statement.body = (kept.pop(), *statement.body)
        kept.append(statement)
    return tuple(kept)


def _needs(body: Sequence[ir.Statement], var: ir.Var) -> bool:
    """Whether any of the binds that end `body` uses `var`."""
    for statement in reversed(body):
        if not isinstance(statement, ir.Bind):
            break
        if var in find(statement.value, ir.Var):
            return True
    return False
