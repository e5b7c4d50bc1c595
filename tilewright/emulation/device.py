"""Answers questions about the GPU from a target's description. Times are NaN, since nothing was timed."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.autograd.profiler_util import EventList

from tilewright.contracts.targets import Target
from tilewright.emulation.session import Session
from tilewright.emulation.tensors import Redirect, is_cuda, on_host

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
}
# Stand-ins, the same for every target.
_MEMORY_BYTES, _L2_BYTES = 80 << 30, 40 << 20
_DO_NOTHING = """
init _lazy_init synchronize set_device set_stream empty_cache ipc_collect manual_seed manual_seed_all seed seed_all
reset_peak_memory_stats reset_max_memory_allocated set_rng_state set_rng_state_all _sleep
"""
_NO_MEMORY = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
NOT_TIMED = (
    "Nothing was timed: benchmarks run their function once and give NaN. A clock in the script times the simulator."
)


def properties(target: Target) -> SimpleNamespace:
    major, minor = divmod(int(target.arch.removeprefix("sm_").rstrip("a")), 10)
    return SimpleNamespace(
        name=f"NVIDIA {target.cards[0]} (simulated)",
        major=major,
        minor=minor,
        multi_processor_count=_CORES[target.arch],
        warp_size=target.warp,
        max_threads_per_block=target.threads_per_block,
        max_threads_per_multi_processor=target.threads_per_core,
        regs_per_multiprocessor=target.registers_per_core,
        shared_memory_per_block=48 << 10,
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

    def __enter__(self) -> "Finished":
        return self

    def record_event(self, event: Any = None) -> Any:
        return event or torch.cuda.Event()


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch._C.Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if is_cuda(device) else device)


def torch_patches(session: Session, mode: Redirect) -> list[Patch]:
    card, run_backward, from_numpy = properties(session.gpu), torch.autograd._engine_run_backward, torch.from_numpy

    class Event(Finished):
        def elapsed_time(self, end: Any) -> float:
            session.note(NOT_TIMED)
            return math.nan

    class Profile(Finished):
        """Records nothing."""

        start = stop = step = export_chrome_trace = always(None)

        def events(self, *args: Any, **kwargs: Any) -> EventList:
            session.note(NOT_TIMED)
            return EventList()

        key_averages = events

    def backward(*args: Any, **kwargs: Any) -> Any:
        # PyTorch leaves the mode on its way here, and a custom backward makes tensors too.
        with mode:
            return run_backward(*args, **kwargs)

    answers = dict.fromkeys(_DO_NOTHING.split()) | dict.fromkeys(_NO_MEMORY.split(), 0)
    answers |= {
        "is_available": not session.on_npu,
        "is_bf16_supported": "bfloat16" in session.target.dtypes,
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
        (torch.cuda, "Event", Event),
        (torch.profiler, "profile", Profile),
        (torch, "Generator", _AnyGenerator("Generator", (torch._C.Generator,), {})),
        (torch, "from_numpy", lambda array: on_host(from_numpy(array))),
        (torch, "compile", lambda model=None, **options: (lambda model: model) if model is None else model),
        (torch.autograd, "_engine_run_backward", backward),
    ]
