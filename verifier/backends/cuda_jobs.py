"""Runs in the sandbox: compiles lowered code with nvcc."""

import os
import shutil
import subprocess
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.contrib import nvcc
from tilelang.cuda.backend import tilelang_callback_cuda_compile

from tilewright.verifier.backends import lowering

_EMPTY_KERNEL = '#include <tl_templates/cuda/common.h>\nextern "C" __global__ void empty() {}\n'


def build(payload: dict[str, Any]) -> lowering.Reply:
    return lowering.build(payload, _compile)


def has_toolchain(payload: dict[str, Any] | None = None) -> bool:
    try:
        return shutil.which(nvcc.get_nvcc_compiler()) is not None
    except RuntimeError:
        return False


def architectures(payload: dict[str, Any]) -> list[str]:
    listing = subprocess.run([nvcc.get_nvcc_compiler(), "--list-gpu-code"], capture_output=True, text=True, check=True)
    return listing.stdout.split()


def _compile(lowered: lowering.Lowered) -> lowering.Reply:
    if not has_toolchain():
        return {"no_toolchain": True}
    # This makes ptxas report registers and spills, to the log.
    os.environ["TILELANG_VERBOSE"] = "1"
    tilelang.disable_cache()
    try:
        return lowered.compile_with_tilelang()
    except MemoryError:
        raise
    except Exception:
        if (trouble := _trouble(tvm.target.Target.current())) is None:
            raise
        return {"broken_toolchain": trouble}


def trouble(payload: dict[str, Any]) -> str | None:
    return _trouble(tvm.target.Target(payload["target"])) if has_toolchain() else None


def _trouble(target: Any) -> str | None:
    """Why nvcc fails on an empty kernel, if it does. Then its errors say nothing about any other."""
    try:
        tilelang_callback_cuda_compile(_EMPTY_KERNEL, target)
    except Exception as error:
        return lowering.compiler_error(error)
    return None
