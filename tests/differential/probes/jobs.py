"""Runs in a child process: everything that needs TileLang."""

import linecache
import logging
import re
import zlib
from dataclasses import replace
from functools import reduce
from importlib import import_module

import numpy as np
import tilelang
import torch
from tilelang import tvm
from tilelang.backend.target import determine_target

from tilewright.verifier.backends import cuda_jobs

# A failed trace would log the whole rewritten source.
logging.getLogger("tilelang.language.eager.builder").disabled = True


def _traced(probe):
    path, names = f"/probe_{zlib.crc32(probe.source.encode())}.py", {}
    linecache.cache[path] = (len(probe.source), None, probe.source.splitlines(keepends=True), path)
    exec(compile(probe.source, path, "exec", dont_inherit=True), names)
    return names["probe"]


def _called(kernel, probe, device):
    tensors = [
        torch.from_numpy(array.view(np.uint8).copy()).to(device).view(getattr(torch, array.dtype.name))
        for array in probe.tensors.values()
    ]
    kernel(*tensors)
    return {
        name: tensor.view(torch.uint8).cpu().numpy().view(array.dtype)
        for (name, array), tensor in zip(probe.tensors.items(), tensors, strict=True)
    }


def trace(probe):
    return {"traced": tvm.ir.save_json(_traced(probe))}


def lower(probe, arch):
    reply = trace(probe)
    built = cuda_jobs.build(
        {"ir": reply["traced"], "target": {"kind": "cuda", "arch": arch}, "options": {}, "compile": False}
    )
    if "lowering_error" in built:
        return reply | {"error": built["lowering_error"]}
    return reply | {"host": built["host"], "kernels": {each["name"]: each["ir"] for each in built["kernels"]}}


def build(probe, arch, with_nvcc):
    """Why TileLang refuses a kernel, if it does."""
    target = determine_target({"kind": "cuda", "arch": arch}, return_object=True)
    try:
        function = _traced(probe)
        with tvm.transform.PassContext(opt_level=3), target:
            tilelang.lower(function, target=target, enable_device_compile=with_nvcc)
    except Exception as error:
        lines = [line for line in str(error).splitlines() if "error" in line] or [str(error)]
        return {"refusal": "\n".join(lines)[:1000] or type(error).__name__}
    return {"refusal": None}


def run_on_cpu(probe):
    """There a block is one thread, so its tiles become that thread's arrays. The simulator gets them as written."""
    body = re.sub(r"alloc_(shared|fragment)", "alloc_local", probe.body)
    local = replace(probe, body=re.sub(r"T\.Parallel(?=\(\w+,)", "T.grid", body))
    # Vectorised casts of 16-bit floats do not compile for this target.
    kernel = tilelang.compile(_traced(local), target="c", pass_configs={"tirx.disable_vectorize": True})
    return trace(probe) | {"tensors": _called(kernel, probe, "cpu")}


def run_on_gpu(probe, arch):
    reply = lower(probe, arch)
    kernel = tilelang.compile(_traced(probe), target={"kind": "cuda", "arch": arch})
    try:
        return reply | {"tensors": _called(kernel, probe, "cuda")}
    except Exception as error:
        # After a fault on the device, this process can launch nothing more.
        return {"fatal": f"{type(error).__name__}: {error}"}


def missing_names(names):
    def has(dialect, name):
        return reduce(lambda found, part: getattr(found, part, None), name.split(".")[1:], import_module(dialect))

    return {"missing": [name for dialect, name in names if not has(dialect, name)]}


def has_toolchain():
    return {"found": cuda_jobs.has_toolchain()}
