"""Runs in the sandbox: compiles and runs WGSL through wgpu, on Mesa's software Vulkan driver, lavapipe."""

import json
import os
import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from tilewright.verifier.backends.packages import KernelCall, Package

_MOST_GROUPS = 65535
_SCALARS = {"int32": "i", "int64": "i", "uint32": "I", "float32": "f"}
# Only this driver is loaded, so that a verdict does not depend on the machine's graphics card.
_DRIVER = {"file_format_version": "1.0.0", "ICD": {"library_path": "libvulkan_lvp.so", "api_version": "1.1.0"}}


@cache
def device() -> Any:
    """It fails if wgpu or Mesa is missing."""
    (manifest := Path("lavapipe.json").absolute()).write_text(json.dumps(_DRIVER))
    os.environ |= dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(manifest))
    os.environ |= {"XDG_RUNTIME_DIR": str(manifest.parent), "MESA_SHADER_CACHE_DISABLE": "true"}
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    set_instance_extras(backends=["Vulkan"])
    return wgpu.gpu.request_adapter_sync().request_device_sync(required_features=["shader-f16"])


def pipelines(source: str) -> dict[str, Any]:
    """TileLang prints one module for each launch, one after the other."""
    parts = re.split(r"^// Function: (\S+)\n(?=//-+\n// Function)", source, flags=re.MULTILINE)[1:]
    return {name: _pipeline(name, code) for name, code in zip(parts[::2], parts[1::2], strict=True)}


def _pipeline(name: str, code: str) -> Any:
    """The layout is given, since wgpu's own would leave out a tensor that the shader turns out not to use."""
    kinds = {"uniform": "uniform", "storage, read": "read-only-storage", "storage, read_write": "storage"}
    entries = [
        {"binding": int(binding), "visibility": "COMPUTE", "buffer": {"type": kinds[kind]}}
        for binding, kind in re.findall(r"@binding\((\d+)\) var<([^>]+)>", code)
    ]
    layout = device().create_pipeline_layout(bind_group_layouts=[device().create_bind_group_layout(entries=entries)])
    stage = {"module": device().create_shader_module(code=code), "entry_point": name}
    return device().create_compute_pipeline(layout=layout, compute=stage)


def load(path: str) -> Callable[..., Any]:
    package = Package(path)
    shaders = pipelines(package.code.decode())

    def call(*given: torch.Tensor) -> None:
        """Every tensor is read back, so that a changed input shows."""
        tensors, calls = package.calls(given)
        contents = list(map(_bytes_of, tensors))
        sent = [each.tobytes() for each in contents]
        buffers = [_buffer(each, "STORAGE|COPY_SRC") for each in sent]
        encoder = device().create_command_encoder()
        for each in calls:
            _dispatch(encoder, shaders[each.name], each, buffers)
        device().queue.submit([encoder.finish()])
        for content, before, buffer in zip(contents, sent, buffers, strict=True):
            # A view that was only read must not undo a write to another view of its memory.
            if (after := device().queue.read_buffer(buffer).cast("B")[: len(content)]) != before:
                content.data[:] = after

    return call


def _bytes_of(argument: Any) -> Any:
    """All that a view spans. A wrapper's kernels may take numbers too, which have none."""
    tensor = argument if isinstance(argument, torch.Tensor) else torch.empty(0)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided([last + 1 if tensor.numel() else 0], [1]).view(torch.uint8).numpy()


def _buffer(data: bytes, usage: str) -> Any:
    """Padded, since a shader may see it as an array of 16-byte vectors."""
    return device().create_buffer_with_data(data=data + bytes(-len(data) % 16 if data else 16), usage=usage)


def _dispatch(encoder: Any, shader: Any, call: KernelCall, buffers: list[Any]) -> None:
    across, down, _ = call.grid
    if across <= 0 or down <= 0:
        return
    scalars = (struct.pack(_SCALARS[dtype], value) for value, dtype in call.scalars)
    # A long first axis is folded into the third. The shader skips groups beyond the number that ends its arguments.
    uniform = _buffer(b"".join([*scalars, struct.pack("I", across - 1)]), "UNIFORM")
    bound = [*(buffers[place] for place in call.tensors), uniform]
    entries = [{"binding": place, "resource": {"buffer": buffer}} for place, buffer in enumerate(bound)]
    work = encoder.begin_compute_pass()
    work.set_pipeline(shader)
    work.set_bind_group(0, device().create_bind_group(layout=shader.get_bind_group_layout(0), entries=entries))
    work.dispatch_workgroups(min(across, _MOST_GROUPS), down, -(-across // _MOST_GROUPS))
    work.end()
