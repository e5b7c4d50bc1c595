"""Stands in for `torch_npu`, so that a script written for an Ascend NPU runs. Its tensors are the stand-in GPU's."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import torch

from tilewright.verifier.host.queries import Finished, always

# Stand-ins: TileLang's own examples launch as many blocks.
_CUBE_CORES = 32
_DO_NOTHING = "init synchronize set_device set_op_timeout_ms empty_cache manual_seed manual_seed_all"


@contextmanager
def npu_present() -> Iterator[None]:
    name = "Ascend950 (simulated)"
    card = SimpleNamespace(name=name, cube_core_num=_CUBE_CORES, vector_core_num=2 * _CUBE_CORES)
    answers = dict.fromkeys(_DO_NOTHING.split()) | {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": name,
        "get_device_properties": card,
        "current_stream": Finished(),
        "stream": nullcontext(),
    }
    npu = SimpleNamespace(Stream=Finished, device=Finished, **{key: always(value) for key, value in answers.items()})
    package = ModuleType("torch_npu")
    vars(package).update(npu=npu, __version__=torch.__version__)
    absent = "torch_npu" not in sys.modules
    sys.modules.setdefault("torch_npu", package)
    try:
        with (
            patch.object(torch, "npu", npu, create=True),
            patch.object(torch.Tensor, "npu", lambda tensor, *args, **kwargs: tensor.cuda(), create=True),
        ):
            yield
    finally:
        if absent:
            del sys.modules["torch_npu"]
