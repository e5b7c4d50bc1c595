"""Runs in the sandbox: compiles lowered code with CANN's bisheng, after ptoas for the target `pto`."""

import importlib.util
import shutil
from typing import Any

import tilelang
from tilelang.contrib import bisheng

from tilewright.verifier.backends import lowering


def build(payload: dict[str, Any]) -> lowering.Reply:
    return lowering.build(payload, _compile)


def has_toolchain(payload: dict[str, Any]) -> bool:
    try:
        bisheng.find_bisheng_path()
    except RuntimeError:
        return False
    return payload["target"] != "pto" or bool(shutil.which("ptoas") and importlib.util.find_spec("ptodsl"))


def _compile(lowered: lowering.Lowered) -> lowering.Reply:
    if not has_toolchain(lowered.payload):
        return {"no_toolchain": True}
    tilelang.disable_cache()
    try:
        return lowered.compile_with_tilelang()
    except RuntimeError as error:
        # TileLang puts the command before what the compiler said, and the whole source after it.
        raise RuntimeError(str(error).rpartition("Compiler output:\n")[2].partition("\nSource:")[0]) from error
