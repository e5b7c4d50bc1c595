"""What differs between PyTorch's devices. AMD's GPUs are `cuda` too, Apple's `mps`, and Ascend's `npu`."""

import importlib
import platform
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

CALL_SECONDS = 30
# Where PyTorch does not tell the size of the last cache, this much is cleared out of it.
_ASSUMED_CACHE_BYTES = 64 << 20
_MUCH_BYTES = 1 << 30
_PACKAGES = {"npu": "torch_npu"}


def module(device: str) -> Any:
    return torch.get_device_module(device)


def unavailable(device: str) -> str | None:
    try:
        importlib.import_module(_PACKAGES.get(device, "torch"))
    except ImportError:
        return f"PyTorch reaches this device through {_PACKAGES[device]}; install it"
    return None if module(device).is_available() else f"PyTorch sees no {device} device; install its build for one"


def name(device: str) -> str:
    if hasattr(module(device), "get_device_name"):
        return module(device).get_device_name()
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        if model := next((line for line in lines if line.startswith("model name")), None):
            return f"{model.partition(':')[2].strip()}, one core"
    return f"{platform.machine()} {device}"


def cache_bytes(device: str) -> int:
    if not hasattr(module(device), "get_device_properties"):
        return _ASSUMED_CACHE_BYTES
    properties = module(device).get_device_properties(module(device).current_device())
    return getattr(properties, "L2_cache_size", 0) or _ASSUMED_CACHE_BYTES


def finish(device: str, call: Callable[[], object]) -> None:
    """Calls and waits. Nothing can interrupt a kernel that never ends, so the alarm ends this process."""
    signal.alarm(CALL_SECONDS)
    try:
        call()
        module(device).synchronize()
    finally:
        signal.alarm(0)


def return_memory(device: str) -> None:
    """Gives back what PyTorch keeps for reuse, once that is enough for other processes to miss."""
    if hasattr(module(device), "memory_reserved") and module(device).memory_reserved() > _MUCH_BYTES:
        module(device).empty_cache()


def is_crowded(device: str) -> bool:
    """Whether other processes hold much of the device's memory."""
    if not hasattr(module(device), "mem_get_info"):
        return False
    free, total = module(device).mem_get_info()
    return total - free - module(device).memory_reserved() > total // 4


def memory_taken(device: str, call: Callable[[], object]) -> int | None:
    """Calls, and gives the most bytes that it held at once, where the device counts them."""
    counter = module(device)
    if not hasattr(counter, "reset_peak_memory_stats"):
        call()
        return None
    counter.reset_peak_memory_stats()
    before = counter.memory_allocated()
    call()
    return counter.max_memory_allocated() - before
