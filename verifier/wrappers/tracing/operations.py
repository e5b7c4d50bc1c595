"""PyTorch's operations on fake tensors. Allocations, fills, copies and views are recorded, and any other is named."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tilewright.verifier.wrappers.tracing.recording import Recording

# A fake tensor has sizes and strides, and no values.
FAKE = torch.device("meta")
# Whether each takes its fill as its last argument, or else what it is filled with.
_FILLS = {"empty": None, "zeros": 0, "ones": 1, "full": ...}
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ALSO_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
# These look like views, and change values or memory.
_NOT_VIEWS = ("_conj", "_neg_view", "resize_", "resize_as_", "set_")
_READS = ("_local_scalar_dense", "equal", "allclose", "is_nonzero", "_assert_async")


def is_fake(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta


class Operations(TorchDispatchMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording
        # The function that the wrapper called, which says more than the operations that it is made of.
        self.called = ""
        self._rules: dict[str, Callable[..., Any]] = {
            "fill_": self.fill,
            "zero_": lambda tensor: self.fill(tensor, 0),
            "copy_": lambda target, source, *_: self.copy(target, source),
            "_to_copy": self._converted,
            "clone": self._converted,
            "constant_pad_nd": self._padded,
            "cat": self._joined,
            "stack": lambda parts, axis=0: self._joined([each.unsqueeze(axis) for each in parts], axis),
            "scalar_tensor": lambda value, **how: self.fill(self.new((), dtype=how.get("dtype")), value),
            "empty_strided": lambda sizes, strides, **how: self.new(sizes, strides, how.get("dtype")),
            "new_empty_strided": lambda like, sizes, strides, **how: self.new(
                sizes, strides, how.get("dtype") or like.dtype
            ),
        }

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        with torch._C.DisableTorchFunction():
            if kwargs.get("device") != FAKE and not any(map(is_fake, tree_leaves((args, kwargs)))):
                return func(*args, **kwargs)
            if func.namespace == "aten" and "out" not in kwargs:
                if name in self._rules:
                    return self._rules[name](*args, **kwargs)
                if (kind := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
                    return self._allocated(name, _FILLS[kind], args, kwargs)
            if func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
                with self:
                    return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            if name not in _NOT_VIEWS and (func.is_view or name in _ALSO_VIEWS or torch.Tag.inplace_view in func.tags):
                return func(*args, **kwargs)
        if name in _READS:
            self.refuse_read()
        return self.recording.stop(
            f"`{self.called or name}` computes in PyTorch ({func.name()}), and only kernels are verified. "
            "A wrapper may allocate, fill, cast, copy and view."
        )

    def refuse_read(self) -> Any:
        self.recording.stop(
            f"`{self.called}` reads a tensor's values on the host, and a wrapper is traced without any. "
            "Pass what it needs as an argument, or read it in the kernel."
        )

    def new(self, sizes: Sequence[int], strides: Sequence[int] | None = None, dtype: Any = None) -> torch.Tensor:
        strides = _dense(sizes, range(len(sizes))) if strides is None else strides
        return self.recording.allocated(torch.empty_strided(sizes, strides, dtype=dtype, device=FAKE))

    def _like(self, like: torch.Tensor, dtype: Any = None, memory_format: Any = None, **how: Any) -> torch.Tensor:
        order = list(range(like.ndim))
        if memory_format in (torch.channels_last, torch.channels_last_3d):
            order = [0, *order[2:], 1]
        elif memory_format != torch.contiguous_format and not like.is_contiguous():
            # As PyTorch does: the axes keep their order in memory, and those that were broadcast keep their place.
            spread = [axis for axis in order if like.stride(axis)]
            for place, axis in zip(spread, sorted(spread, key=lambda axis: -like.stride()[axis]), strict=True):
                order[place] = axis
        return self.new(like.shape, _dense(like.shape, order), dtype or like.dtype)

    def _allocated(self, name: str, value: Any, args: Any, how: dict[str, Any]) -> torch.Tensor:
        value, dtype = args[-1] if value is ... else value, how.get("dtype")
        if how.get("device") not in (None, FAKE):
            with torch._C._DisableTorchDispatch():
                return getattr(torch.ops.aten, name)(torch.empty(args[0].shape, dtype=args[0].dtype), *args[1:], **how)
        if name.endswith("_like"):
            tensor = self._like(args[0], **how)
        elif name.startswith("new_"):
            tensor = self.new(args[1], dtype=dtype or args[0].dtype)
        else:
            tensor = self.new(args[0], dtype=dtype or (torch.tensor(value).dtype if name == "full" else None))
        return tensor if value is None else self.fill(tensor, value)

    def fill(self, target: torch.Tensor, value: Any) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return self.copy(target, value)
        word = torch.full((1,), value, dtype=target.dtype, device="cpu").view(_WORDS[target.itemsize])
        if target.numel():
            self.recording.add("fill", target=self.recording.view(target), word=word.item())
        return target

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        if not is_fake(target):
            self.refuse_read()
        source = source.expand(target.shape)
        if not target.numel():
            return target
        if is_fake(source):
            self.recording.add("copy", target=self.recording.view(target), source=self.recording.view(source))
            return target
        if not (source == (first := source[(0,) * source.ndim])).all():
            self.recording.stop(
                f"`{self.called}` moves data that the host worked out to the device, and only kernels are verified. "
                "A wrapper may fill a tensor with one number."
            )
        return self.fill(target, first.to(target.dtype).item())

    def _converted(self, source: torch.Tensor, **how: Any) -> torch.Tensor:
        if how.get("device") not in (None, FAKE):
            self.refuse_read()
        return self.copy(self._like(source, **how), source)

    def _padded(self, source: torch.Tensor, padding: Sequence[int], value: Any = 0) -> torch.Tensor:
        ends = list(zip(range(source.ndim - 1, -1, -1), padding[::2], padding[1::2], strict=False))
        sizes = list(source.shape)
        for axis, before, after in ends:
            sizes[axis] += before + after
        inner = padded = self.fill(self.new(sizes, dtype=source.dtype), value)
        for axis, before, after in ends:
            source = source.narrow(axis, max(-before, 0), source.shape[axis] + min(before, 0) + min(after, 0))
            inner = inner.narrow(axis, max(before, 0), source.shape[axis])
        self.copy(inner, source)
        return padded

    def _joined(self, parts: Sequence[torch.Tensor], axis: int = 0) -> torch.Tensor:
        sizes, lengths, dtype = list(parts[0].shape), [each.shape[axis] for each in parts], parts[0].dtype
        sizes[axis] = sum(lengths)
        for part in parts:
            dtype = torch.promote_types(dtype, part.dtype)
        joined = self.new(sizes, dtype=dtype)
        for target, part in zip(joined.split_with_sizes(lengths, axis), parts, strict=True):
            if target.shape != part.shape:
                raise RuntimeError(f"Sizes of tensors must match except in dimension {axis}.")
            self.copy(target, part)
        return joined


def _dense(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(sizes[axis], 1)
    return strides
