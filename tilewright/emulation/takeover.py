"""Puts the simulator behind TileLang's and PyTorch's own entry points, for the length of a `with` block."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import tilelang
import torch
from tilelang import tvm
from tilelang.autotuner import tuner
from tilelang.carver.arch.driver import cuda_driver
from tilelang.jit.kernel import JITKernel

from tilewright.emulation.device import NOT_TIMED, Patch, always, properties, torch_patches
from tilewright.emulation.kernel import Kernel
from tilewright.emulation.npu import npu_present
from tilewright.emulation.session import Session
from tilewright.emulation.tensors import Redirect
from tilewright.emulation.triton_stand_in import triton_patches
from tilewright.verifier.findings import Fault
from tilewright.verifier.spans import attribute_to_callers

_MOST_TRIES = 16

# On import, since a PrimFunc may be traced before it is handed to `simulate`.
attribute_to_callers()


@contextmanager
def simulating(session: Session) -> Iterator[None]:
    mode = Redirect(session)
    with ExitStack() as stack:
        # References written in Triton have an interpreter of their own.
        stack.enter_context(patch.dict(os.environ, TRITON_INTERPRET=os.environ.get("TRITON_INTERPRET", "1")))
        patches = [*_compiler(session), *_queries(session), *_timers(session), *torch_patches(session, mode)]
        for owner, name, value in patches:
            stack.enter_context(patch.object(owner, name, value, create=True))
        if session.on_npu:
            stack.enter_context(npu_present())
        stack.enter_context(mode)
        yield


def _compiler(session: Session) -> list[Patch]:
    jit = sys.modules["tilelang.jit"]
    real_cached, real_adapter = jit.cached, JITKernel._compile_and_create_adapter
    simulated = "ascend" if session.on_npu else "cuda"

    def cached(func: Any, out_idx: Any, *, target: Any, execution_backend: Any, **options: Any) -> Any:
        """Passes TileLang's disk cache by, in both directions. Kernels for other targets are left to TileLang."""
        target = target or tilelang.env.get_default_target()
        target = session.tilelang_target if session.on_npu and target == "auto" else target
        target = tilelang.backend.target.determine_target(target, True)
        if target.kind.name != simulated:
            session.note(f"A kernel for the target `{target.kind.name}` was left to TileLang, and not simulated.")
            return real_cached(func, out_idx, target=target, execution_backend=execution_backend, **options)
        return JITKernel(func, out_idx, target=target, **options)

    def adapter(self: Any, func: Any, out_idx: Any) -> Any:
        if self.target.kind.name != simulated:
            return real_adapter(self, func, out_idx)
        return Kernel(session, func, out_idx, self.target, dict(self.pass_configs or {}))

    def tune(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _first_configuration(session, self)

    return [
        (jit, "cached", cached),
        (JITKernel, "_compile_and_create_adapter", adapter),
        (tuner.AutoTuner, "run", tune),
    ]


class _Untimed(tuner.AutotuneResult):
    """Lowers for `libcode` only if that is read."""

    libcode = property(lambda self: self.kernel.get_kernel_source(), lambda self, value: None)


def _first_configuration(session: Session, autotuner: Any) -> Any:
    """Takes the first configuration that traces, and puts it to the tuner's own check."""
    args, kwargs = autotuner._kernel_parameters or ((), ())
    configs = list(autotuner.configs(*args, **dict(kwargs)) if callable(autotuner.configs) else autotuner.configs)
    if not configs:
        raise ValueError("No configurations to tune, please check your `@autotune` decorator")
    build, _ = autotuner._ensure_jit_functions()
    given = {*list(autotuner._function_parameters or ())[: len(args)], *dict(kwargs)}
    if given & set(configs[0]):
        # The caller chose the tunable arguments, so TileLang would not tune either.
        kernel = build()
        return _Untimed(func=kernel.prim_func, kernel=kernel)
    tried = configs[:_MOST_TRIES]
    for config in tried:
        settings = {key: value for key, value in config.items() if key != "pass_configs"}
        try:
            kernel = build(**settings, **{tuner._PASS_CONFIGS_KEY: config.get("pass_configs")})
            break
        except Exception:
            if config is tried[-1]:
                raise
    session.note(f"The autotuner took one of {len(configs)} configurations, untimed: {config}")
    if autotuner.profile_args.ref_prog and not autotuner.profile_args.skip_check:
        autotuner._benchmark_target(kernel, 0, 0, 1.0, tuner._BenchmarkWorkerState())
    kernel.update_tuner_result(math.nan, dict(config), math.nan)
    return _Untimed(latency=math.nan, config=dict(config), ref_latency=math.nan, func=kernel.prim_func, kernel=kernel)


def _queries(session: Session) -> list[Patch]:
    card, names, device = properties(session.gpu), cuda_driver.cudaDeviceAttrNames, type(tvm.cuda(0))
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
        (sys.modules["tilelang.cuda.target"], "check_cuda_availability", always(not session.on_npu)),
        (sys.modules["tilelang.utils.device"], "IS_CUDA", True),
        (cuda_driver, "get_device_attribute", lambda attr, device_id=0: attributes.get(attr)),
        *((device, name, answer(name)) for name in answers),
    ]


def _timers(session: Session) -> list[Patch]:
    def do_bench(fn: Callable[[], Any], *args: Any, quantiles: Any = None, **options: Any) -> Any:
        session.note(NOT_TIMED)
        fn()
        return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan

    real = tilelang.profiler.do_bench
    owners = [each for each in list(sys.modules.values()) if getattr(each, "__dict__", {}).get("do_bench") is real]
    patches: list[Patch] = [(each, "do_bench", do_bench) for each in owners]
    return [*patches, *triton_patches(session, do_bench), (torch.cuda, "CUDAGraph", _no_graphs(session))]


def _no_graphs(session: Session) -> type:
    class CUDAGraph:
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            raise session.stop(Fault("unsupported", "CUDA graphs are not modelled."))

    return CUDAGraph
