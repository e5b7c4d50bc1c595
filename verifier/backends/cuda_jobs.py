"""Runs in the sandbox: compiles lowered code with nvcc."""

import os
import shutil
import subprocess
from typing import Any

import tilelang
from tilelang.contrib import nvcc

from tilewright.verifier.backends import lowering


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
    return lowered.compile_with_tilelang()
