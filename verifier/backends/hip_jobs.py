"""Runs in the sandbox: compiles lowered code with hipcc."""

import re
from typing import Any

from tilelang.contrib import hip_resource_info, rocm

from tilewright.verifier.backends import lowering


def build(payload: dict[str, Any]) -> lowering.Reply:
    return lowering.build(payload, _compile)


def has_toolchain(payload: dict[str, Any] | None = None) -> bool:
    try:
        return bool(rocm.find_hipcc())
    except RuntimeError:
        return False


def _compile(lowered: lowering.Lowered) -> lowering.Reply:
    if not has_toolchain():
        return {"no_toolchain": True}
    hip_resource_info.reset_recorder()
    try:
        reply = lowered.compile_with_tilelang()
    except RuntimeError as error:
        # The source and the remarks on each kernel come before it.
        raise RuntimeError("\n".join(re.findall(r"^.*\berror: .*", str(error), re.M)) or str(error)) from None
    usage = hip_resource_info.pop_recorded()
    for kernel in lowered.kernels:
        kernel["remarks"] = usage[kernel["name"]].extra if kernel["name"] in usage else {}
    return reply
