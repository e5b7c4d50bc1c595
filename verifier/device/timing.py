"""Times calls on the device, side by side and with a cold cache."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

from tilewright.verifier.device import hardware, turns
from tilewright.verifier.device.messages import Ceilings
from tilewright.verifier.verdict import Timing

Key = TypeVar("Key")
_WARM_UP_ROUNDS = 2
_ROUNDS = (9, 40)
_MICROSECONDS_EACH = 30_000
# The device idles before each call, so that the host has queued all of the call before the clock starts. Where the
# host was late, as it is for a peer of many small launches, the sample is taken again after a longer wait.
_HEAD_START_CYCLES = (600_000, 2_400_000, 9_600_000)


def race(
    device: str, calls: Mapping[Key, Callable[[], object]], prepare: Callable[[Key, int], None] | None = None
) -> dict[Key, Timing]:
    """Each round calls every entrant once, starting with a different one, so that drift and heat fall on all alike."""
    # Read, not written: dirty lines would be written back while the next call is on the clock.
    ballast = torch.ones(hardware.cache_bytes(device) // (4 if device == "cpu" else 1), device=device)
    clock = _by_host if device == "cpu" else _by_events
    samples: dict[Key, list[tuple[float, bool]]] = {key: [] for key in calls}
    waits = {key: list(_HEAD_START_CYCLES) for key in calls}
    keys, rounds, number = list(calls), _ROUNDS[0], 0
    hardware.module(device).synchronize()
    with turns.alone():
        while number < _WARM_UP_ROUNDS + rounds:
            for key in keys[number % len(keys) :] + keys[: number % len(keys)]:
                while True:
                    if prepare:
                        prepare(key, number)
                    ballast.sum()
                    microseconds, late = clock(device, calls[key], waits[key][0])
                    if not (late and number and waits[key][1:]):
                        break
                    del waits[key][0]
                samples[key].append((microseconds, late))
            number += 1
            if number == _WARM_UP_ROUNDS:
                slowest = max(each[-1][0] for each in samples.values())
                rounds = min(max(int(_MICROSECONDS_EACH / slowest), _ROUNDS[0]), _ROUNDS[1])
    return {key: _summary(each[_WARM_UP_ROUNDS:]) for key, each in samples.items()}


def _by_events(device: str, call: Callable[[], object], head_start: int) -> tuple[float, bool]:
    """Microseconds, and whether the clock had started before the host was done."""
    late: list[bool] = []
    start, end = (hardware.module(device).Event(enable_timing=True) for _ in range(2))
    if device == "cuda":
        torch.cuda._sleep(head_start)

    def queue() -> None:
        start.record()
        call()
        end.record()
        late.append(device == "cuda" and start.query())

    hardware.finish(device, queue)
    return start.elapsed_time(end) * 1000, late[0]


def _by_host(device: str, call: Callable[[], object], head_start: int) -> tuple[float, bool]:
    start = time.perf_counter()
    hardware.finish(device, call)
    return (time.perf_counter() - start) * 1e6, False


def _summary(samples: list[tuple[float, bool]]) -> Timing:
    low, median, high = statistics.quantiles([microseconds for microseconds, _ in samples], n=4)
    mostly_late = 2 * sum(late for _, late in samples) > len(samples)
    return Timing(microseconds=round(median, 2), spread=round((high - low) / median, 4), waits_for_host=mostly_late)


def ceilings(device: str) -> Ceilings:
    """A copy that no cache holds, counting bytes read and written, and a large product of random matrices."""
    elements, side, dtype = (1 << 24, 768, torch.float32) if device == "cpu" else (1 << 28, 8192, torch.bfloat16)
    if device == "cuda" and torch.cuda.get_device_capability()[0] < 8:
        dtype = torch.float16
    source = torch.rand(elements, device=device)
    target = torch.empty_like(source)
    a, b = (torch.randn(side, side, device=device, dtype=dtype) for _ in range(2))
    calls: dict[str, Callable[[], object]] = {"copy": lambda: target.copy_(source), "product": lambda: a @ b.T}
    for call in calls.values():
        call()  # Loads the libraries while others may still use the device.
    times = race(device, calls)
    return Ceilings(
        gigabytes_per_second=round(2 * source.nbytes / times["copy"].microseconds / 1e3, 1),
        tflops=round(2 * side**3 / times["product"].microseconds / 1e6, 3),
        cache_bytes=hardware.cache_bytes(device),
    )
