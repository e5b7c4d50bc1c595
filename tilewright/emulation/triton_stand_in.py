"""Lets references that are written in Triton run on Triton's own interpreter, where it is installed."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch

from tilewright.emulation.session import Session
from tilewright.verifier.host.queries import Patch, always, properties


def triton_patches(session: Session, do_bench: Callable[..., Any]) -> list[Patch]:
    if not find_spec("triton"):
        return []
    triton, card = import_module("triton"), properties(session.gpu)
    target = import_module("triton.backends.compiler").GPUTarget("cuda", 10 * card.major + card.minor, card.warp_size)
    limits = {"max_shared_mem": card.shared_memory_per_block_optin, "multiprocessor_count": card.multi_processor_count}
    driver = SimpleNamespace(
        get_current_target=always(target),
        get_current_device=always(0),
        get_current_stream=always(0),
        get_active_torch_device=always(torch.device("cuda", 0)),
        get_benchmarker=always(do_bench),
        utils=SimpleNamespace(get_device_properties=always(limits)),
    )
    autotuner = triton.runtime.Autotuner
    real_run = autotuner.run

    def run_first(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.configs = self.configs[:1]
        return real_run(self, *args, **kwargs)

    return [
        (type(triton.runtime.driver), "active", driver),
        (autotuner, "run", run_first),
        *((import_module("triton.testing"), name, do_bench) for name in ("do_bench", "do_bench_cudagraph")),
    ]
