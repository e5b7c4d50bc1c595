"""Answers PyTorch's and TileLang's questions about the GPU from a target's description."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from tilelang import tvm
from tilelang.carver.arch.driver import cuda_driver

if TYPE_CHECKING:
    from tilewright.contracts.targets import Target

Patch = tuple[Any, str, Any]
# Multiprocessors of the first card that each target names, in its SXM form where it has several.
_CORES = {
    "sm_70": 80,
    "sm_75": 40,
    "sm_80": 108,
    "sm_86": 72,
    "sm_89": 58,
    "sm_90a": 132,
    "sm_100a": 148,
    "sm_120a": 170,
    "gfx90a": 110,
    "gfx942": 304,
    "gfx950": 256,
}
# Stand-ins, the same for every target.
_MEMORY_BYTES, _L2_BYTES = 80 << 30, 40 << 20
_DO_NOTHING = """
init _lazy_init synchronize set_device set_stream empty_cache ipc_collect manual_seed manual_seed_all seed seed_all
reset_peak_memory_stats reset_max_memory_allocated set_rng_state set_rng_state_all _sleep
"""
_NO_MEMORY = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"


class _Npu(str):
    """Stands for `torch.device("npu:0")`, which PyTorch cannot make without its plug-in."""

    type, index = "npu", 0  # type: ignore[assignment]


NPU = _Npu("npu:0")


def is_cuda(device: Any) -> bool:
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith(("cuda", "npu")))


def properties(target: Target) -> SimpleNamespace:
    amd = target.arch.startswith("gfx")
    # The last digit of an AMD architecture is its stepping.
    major, minor = divmod(int(target.arch[3:-1] if amd else target.arch.removeprefix("sm_").rstrip("a")), 10)
    return SimpleNamespace(
        name=f"{'AMD Instinct' if amd else 'NVIDIA'} {target.cards[0]} (simulated)",
        gcnArchName=target.arch if amd else target.cards[0],
        major=major,
        minor=minor,
        multi_processor_count=_CORES.get(target.arch, 128),
        warp_size=target.warp,
        max_threads_per_block=target.threads_per_block,
        max_threads_per_multi_processor=target.threads_per_core,
        regs_per_multiprocessor=target.registers_per_core,
        shared_memory_per_block=target.shared_bytes_per_block if amd else 48 << 10,
        shared_memory_per_block_optin=target.shared_bytes_per_block,
        shared_memory_per_multiprocessor=target.shared_bytes_per_core,
        total_memory=_MEMORY_BYTES,
        L2_cache_size=_L2_BYTES,
    )


def always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class Finished:
    """A stream or an event. Every launch is over when its call returns, so there is never anything to wait for."""

    cuda_stream = 0
    device = torch.device("cuda", 0)
    __init__ = record = wait = synchronize = wait_event = wait_stream = __exit__ = always(None)
    query = always(True)

    def __enter__(self) -> Finished:
        return self

    def record_event(self, event: Any = None) -> Any:
        return event or torch.cuda.Event()


def torch_answers(target: Target, gpu: Target) -> list[Patch]:
    """`gpu` is the target itself, or the one that a chip of another kind passes for."""
    card = properties(gpu)
    answers = dict.fromkeys(_DO_NOTHING.split()) | dict.fromkeys(_NO_MEMORY.split(), 0)
    answers |= {
        "is_available": target.torch_device == "cuda",
        "is_bf16_supported": "bfloat16" in target.dtypes,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": card.name,
        "get_device_capability": (card.major, card.minor),
        "get_device_properties": card,
        "get_rng_state": torch.empty(0, dtype=torch.uint8),
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        "current_stream": Finished(),
        "default_stream": Finished(),
        "stream": nullcontext(),
    }
    marks = "range_push", "range_pop", "range_start", "range_end", "mark"
    return [
        *((torch.cuda, name, always(value)) for name, value in answers.items()),
        *((torch.cuda.nvtx, name, always(0)) for name in marks),
        *((torch.cuda.profiler, name, always(None)) for name in ("start", "stop")),
        *((torch.cuda, name, Finished) for name in ("Stream", "device", "device_of")),
        (torch, "compile", lambda model=None, **options: (lambda model: model) if model is None else model),
    ]


def tilelang_answers(target: Target, gpu: Target) -> list[Patch]:
    card, names, device = properties(gpu), cuda_driver.cudaDeviceAttrNames, type(tvm.cuda(0))
    attributes = {
        names.cudaDevAttrMaxThreadsPerBlock: card.max_threads_per_block,
        names.cudaDevAttrMaxRegistersPerBlock: card.regs_per_multiprocessor,
        names.cudaDevAttrMaxSharedMemoryPerMultiprocessor: card.shared_memory_per_multiprocessor,
        names.cudaDevAttrMaxPersistingL2CacheSize: card.L2_cache_size,
    }
    answers = {
        "exist": True,
        "compute_version": f"{card.major}.{card.minor}",
        "device_name": card.name,
        "max_shared_memory_per_block": card.shared_memory_per_block,
    } | {name: getattr(card, name) for name in ("multi_processor_count", "warp_size", "max_threads_per_block")}

    def answer(name: str) -> property:
        real = getattr(device, name)
        return property(lambda self: answers[name] if self.type == "cuda" else real.__get__(self))

    return [
        (sys.modules["tilelang.cuda.target"], "check_cuda_availability", always(target.torch_device == "cuda")),
        (sys.modules["tilelang.utils.device"], "IS_CUDA", True),
        (cuda_driver, "get_device_attribute", lambda attr, device_id=0: attributes.get(attr)),
        *((device, name, answer(name)) for name in answers),
    ]
