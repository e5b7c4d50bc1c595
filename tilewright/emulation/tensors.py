"""Makes PyTorch put "cuda" tensors in host memory, while they still say where the script thinks they are."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from tilewright.emulation import garbage
from tilewright.emulation.budget import over_budget
from tilewright.emulation.session import Session
from tilewright.verifier.findings import Fault
from tilewright.verifier.host.queries import NPU, is_cuda
from tilewright.verifier.simulator.state import Work

_CPU, _CUDA = torch.device("cpu"), torch.device("cuda", 0)
_HALVES = (torch.float16, torch.bfloat16)
_QUERIES: dict[str, Callable[[bool], Any]] = {
    "is_cuda": lambda on_device: on_device,
    "is_cpu": lambda on_device: not on_device,
    "device": lambda on_device: _CUDA if on_device else _CPU,
    "get_device": lambda on_device: 0 if on_device else -1,
}
_EMPTY = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})
_MATMULS = frozenset({"matmul", "__matmul__", "mm", "bmm"})
# A GPU adds these up in float32, and most CPUs take a hundred times longer over them in half precision.
_PRODUCTS = _MATMULS | {"__rmatmul__", "addmm", "baddbmm", "mv", "einsum", "tensordot", "linear"}
_PRODUCTS |= {"conv1d", "conv2d", "conv3d", "scaled_dot_product_attention"}
_DIVISIONS = frozenset({"div", "__truediv__", "true_divide"})
_NORMS = frozenset({"norm", "linalg_norm", "linalg_vector_norm"})
# Where a script draws a conclusion from values.
_VERDICTS = frozenset({"allclose", "isclose", "equal", "item", "__float__", "lt", "le", "__lt__", "__le__"})


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            yield value
        elif isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
            yield from _tensors(value)


def _records(tensor: torch.Tensor) -> dict[str, Any]:
    try:
        return vars(tensor.untyped_storage())
    except (RuntimeError, NotImplementedError):  # The wrappers of torch.func have no storage.
        return {}


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """The host's tensors are the marked ones, since gradients and kernels' outputs are made out of our sight."""
    _records(tensor)["on_host"] = True
    return tensor


def _on_device(tensor: torch.Tensor) -> bool:
    return "on_host" not in _records(tensor)


def _asked_by_torch() -> bool:
    caller = sys._getframe(1)
    while caller.f_back and caller.f_code.co_name == "__torch_function__":
        caller = caller.f_back
    return str(caller.f_globals.get("__name__")).startswith("torch.")


def _widened(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widened, value))
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _HALVES else value


def _by_reciprocal(dividend: Any, divisor: Any) -> bool:
    """On CUDA, PyTorch divides by a number as a product with its reciprocal. Exact checks of quantisers show that."""
    return getattr(dividend, "dtype", None) == torch.float32 and type(divisor) in (int, float)


def _is_long_sum(name: str, inputs: list[torch.Tensor]) -> bool:
    """A GPU adds these in a tree. The CPU's running float32 total loses digits that a script's own check may need."""
    dot = name in ("dot", "matmul", "__matmul__") and all(each.ndim == 1 for each in inputs)
    return (dot or name in _NORMS) and all(each.dtype == torch.float32 for each in inputs)


def _custom_operator(func: Any) -> Any:
    """The `torch.library` operator that is being called, if one is."""
    if isinstance(func, torch._ops.OpOverloadPacket) and func.overloads() == ["default"]:
        func = func.default
    return func if isinstance(func, torch._ops.OpOverload) and func.namespace not in ("aten", "prim", "prims") else None


class Redirect(TorchFunctionMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in ("__get__", "get_device"):
            query = _QUERIES.get(func.__self__.__name__ if name == "__get__" else name)
            # PyTorch's own Python must see the truth, or it would reach for a driver.
            if query and args[0].is_cpu and not _asked_by_torch():
                answer = query(_on_device(args[0]))
                return NPU if answer is _CUDA and self.session.on_npu else answer
            return func(*args, **kwargs)
        if name in ("pin_memory", "record_stream"):
            return args[0]
        if name == "data_ptr":
            storage = args[0].untyped_storage()
            self.session.addresses[storage.data_ptr()] = storage
        if func is torch.device and args and (type(args[0]) is int or str(args[0]).startswith("npu")):
            return NPU if self.session.on_npu else _CUDA
        if name in ("_parse_to", "device"):
            return func(*args, **kwargs)
        inputs = list(_tensors((*args, *kwargs.values())))
        if (operator := _custom_operator(func)) and any(map(_on_device, inputs)):
            # Its body is the script's own code, and PyTorch has left the mode on its way here.
            with self:
                return torch._C._dispatch_call_boxed(operator._handle, *args, **kwargs)
        gaps = [(each, gap) for each in inputs if (gap := _records(each).get("gap"))]
        for tensor, gap in gaps if name in _VERDICTS else ():
            if not kwargs.get("equal_nan") and garbage.shows_pattern(tensor):
                raise self.session.stop(gap)
        if name in ("to", "cuda", "cpu") and inputs:
            result, to_device = _moved(name, *args, **kwargs)
        else:
            to_device = _placed(func, kwargs, inputs)
            if name in _DIVISIONS and to_device and len(args) == 2 and not kwargs and _by_reciprocal(*args):
                func, args = torch.mul, (args[0], torch.tensor(args[1], dtype=torch.float32).reciprocal().item())
            if _is_long_sum(name, inputs) and not kwargs.get("dtype") and kwargs.get("out") is None:
                result = func(*(each.double() if isinstance(each, torch.Tensor) else each for each in args), **kwargs)
                result = result.float()
            else:
                result = self._product(func, args, kwargs, inputs) if name in _PRODUCTS else func(*args, **kwargs)
        known = [_records(each) for each in inputs]
        for tensor in _tensors((result,)):
            if any(_records(tensor) is each for each in known) or not tensor.is_cpu:
                continue
            if not to_device:
                on_host(tensor)
            if name in _EMPTY and "out" not in kwargs:
                garbage.blanked(tensor)
            elif gaps:
                _records(tensor)["gap"] = gaps[0][1]
        return result

    def _product(self, func: Any, args: Any, kwargs: dict[str, Any], inputs: list[torch.Tensor]) -> Any:
        if func.__name__ in _MATMULS and len(inputs) == 2 and min(each.ndim for each in inputs) > 1:
            left, right = inputs
            batches = max(math.prod(each.shape[:-2]) for each in inputs)
            cost = Work(matrix_flops=2 * batches * math.prod(left.shape[-2:]) * right.shape[-1]).cost
            if cost > self.session.budget:
                what = f"PyTorch's product of {list(left.shape)} and {list(right.shape)}"
                raise self.session.stop(Fault("timeout", over_budget(what, cost, self.session.budget)))
        dtypes = {each.dtype for each in inputs if each.is_floating_point()}
        if len(dtypes) != 1 or (dtype := dtypes.pop()) not in _HALVES or "out" in kwargs:
            return func(*args, **kwargs)
        dtype = kwargs.pop("out_dtype", dtype)
        return func(*_widened(args), **{key: _widened(value) for key, value in kwargs.items()}).to(dtype)


def _placed(func: Any, kwargs: dict[str, Any], inputs: list[torch.Tensor]) -> bool:
    """Points a call's `device` at the CPU, and says whether its result belongs on the device."""
    kwargs.pop("pin_memory", None)
    device = kwargs.get("device")
    if device is None and func in _device._device_constructors():
        device = _device.CURRENT_DEVICE
    if is_cuda(device):
        kwargs["device"] = _CPU
    return any(map(_on_device, inputs)) if device is None else is_cuda(device)


def _moved(name: str, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, bool]:
    """A move between host and device copies, as it does with a real one."""
    was = _on_device(tensor)
    if name != "to":
        return tensor.to(_CPU, copy=was != (name == "cuda")), name == "cuda"
    place = kwargs.get("device", args[0] if args and not isinstance(args[0], torch.dtype) else None)
    will = was if place is None else _on_device(place) if isinstance(place, torch.Tensor) else is_cuda(place)
    if is_cuda(place):
        args, kwargs = (args, kwargs | {"device": _CPU}) if "device" in kwargs else ((_CPU, *args[1:]), kwargs)
    result = tensor.to(*args, **kwargs)
    return result.clone() if result is tensor and was != will else result, will
