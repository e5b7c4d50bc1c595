"""Runs in the sandbox: lowers serialised IR for any target. No Python of the candidate's runs here."""

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilelang import tvm
from tilelang.backend.module import create_backend_context
from tilelang.backend.target import determine_target
from tilelang.engine.lower import device_codegen, host_codegen, lower_with_context

Reply = dict[str, Any]


@tvm.instrument.pass_instrument
class KeepHost:
    """The last point at which the host function still has its tensors and plain calls to its kernels."""

    def __init__(self, kept: list[Any]) -> None:
        self.kept = kept

    def run_before_pass(self, module: Any, info: Any) -> None:
        if info.name.endswith("MakePackedAPI"):
            self.kept += [each for each in module.functions.values() if each.attrs.get("tirx.is_entry_func")]


@dataclass
class Lowered:
    """What a backend's compile step starts from. It runs inside the pass context and the target of the lowering."""

    payload: dict[str, Any]
    function: Any
    # TileLang's own: `kernel_source`, `host_mod`, `device_mod` and `params`.
    artifact: Any
    context: Any
    # As `describe` gives them. The compile step may add what its compiler reports.
    kernels: list[dict[str, Any]]

    def with_code(self, code: bytes) -> Reply:
        """The reply for device code that a loader of the backend's own will call."""
        return {"compiled": True} | ({"code": base64.b64encode(code).decode()} if self.payload["link"] else {})

    def compile_with_tilelang(self) -> Reply:
        """What `tilelang.compile` does after lowering. The host's half is built only if a library is wanted."""
        device = device_codegen(self.artifact.device_mod, self.context)
        if not self.payload["link"]:
            return {"compiled": True}
        host = host_codegen(self.artifact.host_mod, self.context)
        host.import_module(device)
        host.export_library("kernel.so")
        return {"compiled": True, "library": base64.b64encode(Path("kernel.so").read_bytes()).decode()}


def build(payload: dict[str, Any], compile: Callable[[Lowered], Reply] | None = None) -> Reply:
    """`compile` gives `compiled` and perhaps `library`, `no_toolchain` or `broken_toolchain`; or it raises."""
    try:
        target = determine_target(payload["target"], return_object=True)
        context = create_backend_context(target, None, "auto")
    except Exception as error:
        return {"unknown_target": f"{type(error).__name__}: {error}"}
    hosts, reply = list[Any](), None
    try:
        function = tvm.ir.load_json(payload["ir"])
        options = payload["options"] | _compile_flags(function)
        with tvm.transform.PassContext(opt_level=3, config=options, instruments=[KeepHost(hosts)]), target:
            artifact = lower_with_context(function, context)
            kernels = [describe(name.name_hint, each) for name, each in artifact.device_mod.functions.items()]
            lowered = Lowered(payload, function, artifact, context, kernels)
            reply = {
                "source": artifact.kernel_source,
                "host": tvm.ir.save_json(hosts[0]) if hosts else None,
                # Launches after the first are numbered.
                "kernels": sorted(kernels, key=lambda kernel: (len(kernel["name"]), kernel["name"])),
            }
            if not payload["compile"]:
                return reply
            return reply | (compile(lowered) if compile else {"no_toolchain": True})
    except MemoryError:
        raise
    except Exception as error:
        if reply is None:
            return {"lowering_error": f"{type(error).__name__}: {error}"}
        return reply | {"compile_error": compiler_error(error)}


def compiler_error(error: Exception) -> str:
    """Without the source and the command that TileLang puts around it."""
    return str(error).rpartition("Compilation error:")[2].partition("\nCommand:")[0] or type(error).__name__


def _compile_flags(function: Any) -> dict[str, list[str]]:
    flags = function.attrs.get("tilelang_compile_flags")
    return {"tl.device_compile_flags": list(map(str, flags))} if flags else {}


def knows(payload: dict[str, Any]) -> bool:
    return bool(create_backend_context(determine_target(payload["target"], return_object=True), None, "auto"))


def has_toolchain(payload: dict[str, Any]) -> bool:
    return False


def describe(name: str, kernel: Any) -> dict[str, Any]:
    allocated: dict[str, int] = {}

    def note(node: Any) -> None:
        if isinstance(node, tvm.tirx.AllocBuffer) and all(isinstance(n, tvm.tirx.IntImm) for n in node.buffer.shape):
            dtype, scope = tvm.DataType(node.buffer.dtype), node.buffer.scope()
            size = math.prod(map(int, node.buffer.shape)) * dtype.bits * dtype.lanes // 8
            allocated[scope] = allocated.get(scope, 0) + size

    tvm.tirx.stmt_functor.post_order_visit(kernel.body, note)
    extents = kernel.attrs.get("thread_extent") or {}
    return {
        "name": name,
        "ir": tvm.ir.save_json(kernel),
        "parameters": [each.name for each in kernel.params],
        "threads": math.prod(int(extent) for tag, extent in extents.items() if tag.startswith("threadIdx")),
        "dynamic_shared": int(kernel.attrs.get("dyn_shared_memory_buf", 0)),
        "static_shared": allocated.get("shared", 0),
        "bytes_by_scope": allocated,
    }
