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
from tilelang.autotuner import tuner
from tilelang.jit.kernel import JITKernel

from tilewright.emulation.device import NOT_TIMED, torch_patches
from tilewright.emulation.kernel import Kernel
from tilewright.emulation.session import Session
from tilewright.emulation.tensors import Redirect
from tilewright.emulation.triton_stand_in import triton_patches
from tilewright.verifier.findings import Fault
from tilewright.verifier.host.autotuning import first_configuration
from tilewright.verifier.host.npu import npu_present
from tilewright.verifier.host.queries import Patch, tilelang_answers
from tilewright.verifier.spans import attribute_to_callers

# On import, since a PrimFunc may be traced before it is handed to `simulate`.
attribute_to_callers()


@contextmanager
def simulating(session: Session) -> Iterator[None]:
    mode = Redirect(session)
    with ExitStack() as stack:
        # References written in Triton have an interpreter of their own.
        stack.enter_context(patch.dict(os.environ, TRITON_INTERPRET=os.environ.get("TRITON_INTERPRET", "1")))
        patches = [*_compiler(session), *_timers(session), *torch_patches(session, mode)]
        patches += tilelang_answers(session.target, session.gpu)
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
        def check(config: Any, count: int, kernel: Any) -> None:
            session.note(f"The autotuner took one of {count} configurations, untimed: {config}")
            if self.profile_args.ref_prog and not self.profile_args.skip_check:
                self._benchmark_target(kernel, 0, 0, 1.0, tuner._BenchmarkWorkerState())

        return first_configuration(self, {}, check)

    return [
        (jit, "cached", cached),
        (JITKernel, "_compile_and_create_adapter", adapter),
        (tuner.AutoTuner, "run", tune),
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
