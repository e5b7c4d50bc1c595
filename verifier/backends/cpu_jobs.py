"""Runs in the sandbox: builds a kernel for this very processor."""

import subprocess
from pathlib import Path
from typing import Any

from tilelang import tvm
from tilelang.contrib.cc import get_cplus_compiler
from tilelang.cpu.toolchain import get_compile_flags
from tilelang.env import TILELANG_TEMPLATE_PATH

from tilewright.verifier.backends import lowering

# The header for float16 takes most of the compiler's time, so a kernel that has none skips it.
_WITHOUT_HALVES = "#define HALF_HALF_HPP\nnamespace half_float { class half; }\n"


def build(payload: dict[str, Any]) -> lowering.Reply:
    if not tvm.runtime.enabled("llvm"):
        return lowering.build(payload | {"options": payload["pass_configs"] | payload["options"]}, _compile)
    native = {"kind": "llvm", "mcpu": str(tvm.target.codegen.llvm_get_system_cpu())}
    return lowering.build(payload | {"target": native}, lowering.Lowered.compile_with_tilelang)


def has_toolchain(payload: dict[str, Any] | None = None) -> bool:
    """LLVM's objects need it too, as their linker."""
    return get_cplus_compiler() is not None


def _compile(lowered: lowering.Lowered) -> lowering.Reply:
    if not has_toolchain():
        return {"no_toolchain": True}
    source = lowered.artifact.kernel_source
    Path("kernel.cpp").write_text(source if "half" in source else _WITHOUT_HALVES + source)
    openmp = get_compile_flags(lowered.context.target, lowered.payload["options"], execution_backend="cython")
    command = [get_cplus_compiler(), "-std=c++17", "-fPIC", "-shared", "-w", f"-I{TILELANG_TEMPLATE_PATH}", *openmp]
    done = subprocess.run(
        [*command, *lowered.payload["compile_flags"], "kernel.cpp", "-o", "kernel.so"], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return lowered.with_code(Path("kernel.so").read_bytes())
