"""Makes every tensor on the target's device a fake one, which still says that it is on the device."""

import sys
from functools import partial
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tilewright.verifier.host.queries import NPU
from tilewright.verifier.wrappers.tracing.operations import FAKE, Operations, is_fake

_READS = ("numpy", "tolist", "item", "__array__", "__dlpack__", "__cuda_array_interface__")
# Far enough apart for any tensor, and aligned as an allocator's are.
_ADDRESS_STEP = 1 << 40


class Placement(TorchFunctionMode):
    def __init__(self, operations: Operations, kind: str) -> None:
        """`kind` is PyTorch's name for the device."""
        super().__init__()
        self.operations, self.kind = operations, kind
        self.device = NPU if kind == "npu" else torch.device(kind if kind == "cpu" else f"{kind}:0")
        self._answers = {f"is_{each}": each == kind for each in ("cuda", "cpu", "mps", "meta")}
        self._answers |= {"device": self.device, "get_device": 0}  # type: ignore[dict-item]

    def _placed(self, device: Any) -> Any:
        there = type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith(self.kind))
        return FAKE if there else device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        name = func.__self__.__name__ if name == "__get__" else name
        self.operations.called = name
        if func is torch.device:
            return self.device if (args and type(args[0]) is int) or "npu" in str(args) else func(*args, **kwargs)
        if args and is_fake(args[0]):
            if name in self._answers and not _asked_by_torch():
                return self._answers[name]
            if name in _READS:
                self.operations.refuse_read()
            if name == "data_ptr":
                start = (self.operations.recording.memory(args[0]).number + 1) * _ADDRESS_STEP
                return start + args[0].storage_offset() * args[0].itemsize
        if name in ("pin_memory", "record_stream"):
            return args[0]
        if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket) and (own := self._own_code(func)):
            with self:
                return own(*args, **kwargs)
        if name == self.kind and func is getattr(torch.Tensor, name, None):
            func, name, args, kwargs = torch.Tensor.to, "to", (args[0], FAKE), {}
        if name == "to" and len(args) > 1:
            args = (args[0], self._placed(args[1]), *args[2:])
        if kwargs.get("device") is None and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE or "cpu"
        if "device" in kwargs:
            kwargs["device"] = self._placed(kwargs["device"])
        if name in ("tensor", "as_tensor", "asarray") and kwargs.get("device") == FAKE and not is_fake(args[0]):
            return func(*args, **kwargs | {"device": "cpu"}).to(FAKE)
        return func(*args, **kwargs)

    def _own_code(self, operator: Any) -> Any:
        """What a package registered with `torch.library`. PyTorch would call its stand-in for fake tensors."""
        operator = getattr(operator, "default", operator)
        if getattr(operator, "namespace", "aten") in ("aten", "prims", "profiler"):
            return None
        if defined := OPDEFS.get(operator.name()):
            return defined._init_fn
        return partial(operator.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA))


def _asked_by_torch() -> bool:
    """PyTorch's own Python must see the truth, or it would reach for a driver."""
    caller = sys._getframe(1)
    while caller.f_back and caller.f_code.co_name == "__torch_function__":
        caller = caller.f_back
    return str(caller.f_globals.get("__name__")).startswith("torch.")
