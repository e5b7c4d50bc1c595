"""Runs in the sandbox: has wgpu validate and compile lowered WGSL."""

from typing import Any

from tilewright.verifier.backends import lowering, webgpu_runtime


def build(payload: dict[str, Any]) -> lowering.Reply:
    return lowering.build(payload | {"options": payload["pass_configs"] | payload["options"]}, _compile)


def has_toolchain(payload: dict[str, Any] | None = None) -> bool:
    try:
        webgpu_runtime.device()
    except Exception:
        return False
    return True


def _compile(lowered: lowering.Lowered) -> lowering.Reply:
    if not has_toolchain():
        return {"no_toolchain": True}
    webgpu_runtime.pipelines(source := lowered.artifact.kernel_source)
    return lowered.with_code(source.encode())
