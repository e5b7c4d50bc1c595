"""Takes the place of TileLang's compiler: a kernel keeps its IR, and a call of it is recorded."""

import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tilelang import tvm
from tilelang.autotuner import tuner
from tilelang.backend.target import determine_target
from tilelang.engine.param import KernelParam
from tilelang.jit.kernel import JITKernel
from tilelang.language.eager import JITFunc, prim_func
from tilelang.transform.pass_config import normalize_pass_configs

from tilewright.verifier.host.autotuning import first_configuration
from tilewright.verifier.host.queries import Patch, always
from tilewright.verifier.jobs import as_data
from tilewright.verifier.wrappers.tracing.operations import Operations, is_fake

_SOURCE_HOOKS = [f"tilelang_callback_{kind}_postproc" for kind in ("cuda", "hip", "c", "metal", "ascend")]


def compiler_patches(operations: Operations, target: Any, schedule: Mapping[str, Any]) -> list[Patch]:
    """`target` is as TileLang takes it, and `schedule` picks among an autotuner's configurations."""
    recording, own = operations.recording, determine_target(target, True)

    def create(
        self: Any,
        func: Any = None,
        out_idx: Any = None,
        execution_backend: Any = None,
        target: Any = None,
        *,
        pass_configs: Any = None,
        compile_flags: Any = None,
        **unused: Any,
    ) -> None:
        asked = determine_target(target or "auto", True)
        if asked.kind.name != own.kind.name or _chip(asked) not in ("", _chip(own)):
            named = f"{asked.kind.name} {_chip(asked)}".strip()
            recording.stop(f"The kernel is compiled for {named}. Verify it with such a --target.")
        if hook := next((name for name in _SOURCE_HOOKS if tvm.get_global_func(name, allow_missing=True)), None):
            recording.stop(f"`{hook}` rewrites the generated source, which is not modelled.")
        self.prim_func, self.target, self.execution_backend = func, own, "tvm_ffi"
        self.pass_configs, self.compile_flags = normalize_pass_configs(pass_configs), compile_flags
        if compile_flags:
            flags = [compile_flags] if isinstance(compile_flags, str) else list(compile_flags)
            func = func.with_attr("tilelang_compile_flags", flags)
        self.adapter = self.torch_function = Recorded(operations, func, out_idx, self.pass_configs)

    def chosen(config: Any, count: int, kernel: Any) -> None:
        recording.tuned |= set(config)
        if count > 1:
            note = f"The autotuner has {count} configurations, and only {config} was verified. "
            recording.notes[note + "--schedule picks another."] = None

    return [
        (JITKernel, "__init__", create),
        (sys.modules["tilelang.jit"], "prim_func", _Deferred),
        (sys.modules["tilelang.jit"], "cached", JITKernel),
        (sys.modules["tilelang.backend.target"], "auto_detect_target", always(own)),
        (tuner.AutoTuner, "run", lambda self, *args, **kwargs: first_configuration(self, schedule, chosen)),
    ]


def _chip(target: Any) -> str:
    return str(target.attrs.get({"cuda": "arch", "hip": "mcpu"}.get(target.kind.name, ""), "")).rstrip("a")


class _Deferred(JITFunc):
    """A jit function that is rewritten when it is first used. Doing that for all is most of a package's import."""

    def __init__(self, function: Any, eager_jit: bool) -> None:
        self.orig_func = function

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "ir_gen" in vars(self):
            return super().__getattr__(name)
        self.__dict__.update(
            {key: each for key, each in vars(prim_func(self.orig_func, eager_jit=True)).items() if key != "mode"}
        )
        return getattr(self, name)


class Recorded:
    """In the place of one of TileLang's adapters. It checks little, since the verifier checks each call itself."""

    get_kernel_source = get_host_source = always("")

    def __init__(self, operations: Operations, function: Any, out_idx: Any, options: Mapping[str, Any]) -> None:
        self._operations, self._function, self._options = operations, function, options
        self._buffers = [function.buffer_map.get(each) for each in function.params]
        self.params = [
            KernelParam.from_var(var) if buffer is None else KernelParam.from_buffer(buffer)
            for var, buffer in zip(function.params, self._buffers, strict=True)
        ]
        wanted, count = [] if out_idx is None else np.ravel(out_idx).tolist(), len(self.params)
        if any(not -count <= int(at) < count for at in wanted):
            raise ValueError(f"result_idx should be an integer between {-count} and {count - 1}")
        self.result_idx = [int(at) % count for at in wanted]
        self.func = self.__call__
        self._described: dict[str, Any] | None = None

    def parameters(self) -> dict[str, bool]:
        """What a call takes, and whether each is a tensor."""
        pairs = enumerate(zip(self._function.params, self._buffers, strict=True))
        return {
            (var if buffer is None else buffer).name: var.dtype == "handle"
            for at, (var, buffer) in pairs
            if at not in self.result_idx
        }

    def __call__(self, *inputs: Any) -> Any:
        recording, expected = self._operations.recording, len(self.params) - len(self.result_idx)
        if len(inputs) != expected:
            raise ValueError(f"Kernel expected {expected} inputs, but {len(inputs)} are provided.")
        given = iter(inputs)
        values = [None if at in self.result_idx else next(given) for at in range(len(self.params))]
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            known = self._sizes(values)
            for at in self.result_idx:
                values[at] = self._output(at, known)
            arguments = list(map(self._argument, values))
        self._described = self._described or {"ir": tvm.ir.save_json(self._function), "options": as_data(self._options)}
        if self._described not in recording.kernels:
            recording.kernels.append(self._described)
        recording.add("call", kernel=recording.kernels.index(self._described), arguments=arguments)
        results = [values[at] for at in self.result_idx]
        return results[0] if len(results) == 1 else results

    def _argument(self, value: Any) -> Any:
        if is_fake(value):
            return self._operations.recording.view(value)
        if isinstance(value, torch.Tensor):
            raise RuntimeError("The kernel is given a tensor that is not on the device.")
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, numbers.Real):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        raise TypeError(f"A kernel takes tensors and numbers, and is given a {type(value).__name__}.")

    def _sizes(self, values: Sequence[Any]) -> dict[Any, int]:
        """The run-time sizes that the arguments give. One such as `n + 1` is solved for its one unknown."""
        claims = []
        for var, buffer, value in zip(self._function.params, self._buffers, values, strict=True):
            if buffer is not None and is_fake(value):
                claims += [
                    *zip(buffer.shape, value.shape, strict=False),
                    *zip(buffer.strides, value.stride(), strict=False),
                ]
            elif isinstance(value, numbers.Integral):
                claims.append((var, int(value)))
        known: dict[Any, int] = {}
        for size, actual in sorted(claims, key=lambda claim: not isinstance(claim[0], tvm.tirx.Var)):
            if len(unknown := [var for var in tvm.tirx.analysis.undefined_vars(size) if var not in known]) == 1:
                start, after = (_number(size, known | {unknown[0]: trial}) for trial in (0, 1))
                known[unknown[0]] = (actual - start) // (after - start or 1)
        return known

    def _output(self, at: int, known: dict[Any, int]) -> torch.Tensor:
        buffer, dtype = self._buffers[at], self.params[at].torch_dtype()
        if buffer is None or any(var not in known for n in buffer.shape for var in tvm.tirx.analysis.undefined_vars(n)):
            raise ValueError(f"The shape of the kernel's output {at} does not follow from its inputs.")
        shape, element = [_number(size, known) for size in buffer.shape], tvm.DataType(buffer.dtype)
        if shape and element.bits < 8 and dtype != torch.bool:
            shape[-1] = -(-shape[-1] * element.bits * element.lanes // (8 * dtype.itemsize))
        return self._operations.new(shape, dtype=dtype)


def _number(size: Any, known: Mapping[Any, int]) -> int:
    values = {var: tvm.tirx.IntImm(var.dtype, value) for var, value in known.items()}
    return int(tvm.arith.Analyzer().simplify(tvm.tirx.stmt_functor.substitute(size, values)))
