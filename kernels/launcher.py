"""What an exported file runs. `export` copies this module's code into it, so it may use only TileLang and PyTorch.

The code shares a namespace with someone else's kernel: its global names start with an underscore, and it imports
inside methods, which also keeps the file quick to trace. It never calls `int`, `float`, `min` or `max`, which
`from tilelang.language import *` replaces.
"""

from typing import Any as _Any


class _Launcher:
    """Checks a call against the contract, then compiles the kernel at most once for each static shape and runs it."""

    REMEMBERED_CALLS = 4096

    def __init__(self, contract: dict[str, _Any], file: dict[str, _Any]) -> None:
        self.contract, self.file, self.name = contract, file, contract["name"]
        self.kernels: dict[_Any, _Any] = {}
        self.calls: dict[_Any, _Any] = {}

    def __call__(self, inputs: tuple[_Any, ...], keywords: dict[str, _Any]) -> _Any:
        import torch

        for (name, _, _), tensor in zip(self.contract["inputs"], inputs, strict=True):
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"{self.name}: {name} must be a torch.Tensor, not {type(tensor).__name__}.")
            if not tensor.is_contiguous() or tensor.data_ptr() % 16:
                raise ValueError(
                    f"{self.name}: {name} must be contiguous and start on a multiple of 16 bytes. "
                    f"Pass {name}.clone(memory_format=torch.contiguous_format)."
                )
        call = (*((tensor.shape, tensor.dtype, tensor.device) for tensor in inputs), *keywords.values())
        if call not in self.calls:
            if len(self.calls) >= self.REMEMBERED_CALLS:
                self.calls.clear()
            self.calls[call] = self.prepare(inputs, keywords)
        kernel, buffers = self.calls[call]
        device = inputs[0].device
        written = [torch.empty(sizes, dtype=dtype, device=device) for sizes, dtype in buffers]
        with torch.cuda.device(device):
            kernel(*(tensor.detach() if tensor.requires_grad else tensor for tensor in inputs), *written)
        outputs = written[: len(self.contract["outputs"])]
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def prepare(self, inputs: tuple[_Any, ...], keywords: dict[str, _Any]) -> tuple[_Any, _Any]:
        fields = self.fields(inputs, keywords)
        self.check_device(inputs)
        dynamic = self.file.get("DYNAMIC", ())
        static = {name: value for name, value in fields.items() if name not in dynamic}
        key = repr((static, self.schedule(fields), inputs[0].device))
        if key not in self.kernels:
            program = self.trace(fields)
            self.kernels[key] = program, self.compile(program)
        program, kernel = self.kernels[key]
        return kernel, self.buffers(program, fields)

    def fields(self, inputs: tuple[_Any, ...], keywords: dict[str, _Any]) -> dict[str, _Any]:
        """The dimensions, attributes and dtype of a call, once they are known to be in the domain."""
        operands = {
            name: (shape, dtype, tensor)
            for (name, shape, dtype), tensor in zip(self.contract["inputs"], inputs, strict=True)
        }
        dtypes = {name: str(tensor.dtype).removeprefix("torch.") for name, (_, _, tensor) in operands.items()}
        free = [dtypes[name] for name, (_, dtype, _) in operands.items() if dtype is None]
        fields = {"dtype": free[0] if free else None, **keywords}
        for name, (shape, dtype, tensor) in operands.items():
            if dtypes[name] != (dtype or fields["dtype"]):
                raise TypeError(f"{self.name}: {name} must be {dtype or fields['dtype']}, not {dtypes[name]}.")
            if tensor.dim() != len(shape):
                raise ValueError(f"{self.name}: {name} must be [{', '.join(shape)}], not {list(tensor.shape)}.")
        for dim, name, axis in self.contract["read"]:
            shape, _, tensor = operands[name]
            fields[dim] = self.solve(shape[axis], dim, tensor.shape[axis], fields)
        for ranges in (self.contract["ranges"], self.file.get("DOMAIN", {})):
            for name, allowed in ranges.items():
                if not self.within(fields[name], allowed):
                    raise ValueError(f"{self.name}: {name} is {fields[name]!r}, and this kernel takes {allowed}.")
        for name, (shape, _, tensor) in operands.items():
            if list(tensor.shape) != (wanted := [self.evaluate(size, fields) for size in shape]):
                raise ValueError(
                    f"{self.name}: {name} must be [{', '.join(shape)}], here {wanted}, not {list(tensor.shape)}."
                )
        for rule in self.contract["constraints"]:
            if not self.evaluate(rule, fields):
                raise ValueError(f"{self.name} needs {rule}, and got {fields}.")
        return fields

    def check_device(self, inputs: tuple[_Any, ...]) -> None:
        import torch

        devices, arch = {tensor.device for tensor in inputs}, self.contract["arch"]
        if len(devices) > 1 or not inputs[0].is_cuda:
            raise ValueError(f"{self.name}: the inputs must be on one CUDA device, not on {sorted(map(str, devices))}.")
        major, minor = torch.cuda.get_device_capability(inputs[0].device)
        built_major, built_minor = self.contract["capability"]
        if major != built_major or minor < built_minor:
            raise ValueError(f"{self.name} is for {arch}, and this device is sm_{major}{minor}. Export it for that.")

    def schedule(self, fields: dict[str, _Any]) -> dict[str, _Any]:
        fields = fields | self.contract["target"]
        for when, schedule in self.file.get("SCHEDULES", ()):
            if all(name in fields and self.within(fields[name], allowed) for name, allowed in when.items()):
                return dict(schedule)
        return {}

    def trace(self, fields: dict[str, _Any]) -> _Any:
        import inspect

        import tilelang.language

        symbols = {name: tilelang.language.dynamic(name) for name in self.file.get("DYNAMIC", ())}
        offered = fields | symbols | self.contract["target"]
        named = inspect.signature(self.file["build"]).parameters
        return self.file["build"](**{name: offered[name] for name in named if name in offered} | self.schedule(fields))

    def compile(self, program: _Any) -> _Any:
        import tilelang

        target = {"kind": "cuda", "arch": self.contract["arch"]}
        return tilelang.compile(program, target=target, pass_configs=dict(self.file.get("PASS_CONFIGS", {})))

    def buffers(self, program: _Any, fields: dict[str, _Any]) -> list[tuple[list[int], _Any]]:
        """The sizes and dtype of each output, then of each scratch tensor."""
        import torch
        from tilelang import tvm

        def size(extent: _Any) -> int:
            symbols = tvm.tirx.analysis.undefined_vars(extent)
            known = {symbol: tvm.tirx.const(fields[symbol.name], symbol.dtype) for symbol in symbols}
            return tvm.arith.Analyzer().simplify(tvm.tirx.stmt_functor.substitute(extent, known)).value

        written = [program.buffer_map[parameter] for parameter in list(program.params)[len(self.contract["inputs"]) :]]
        return [([size(extent) for extent in each.shape], getattr(torch, str(each.dtype))) for each in written]

    @staticmethod
    def within(value: _Any, allowed: _Any) -> bool:
        import numbers

        if not isinstance(allowed, dict):
            return value in allowed if isinstance(allowed, list | tuple | set | range) else value == allowed
        low, high, step = allowed.get("min"), allowed.get("max"), allowed.get("multiple_of", 1)
        return (
            isinstance(value, numbers.Real)
            and value in (allowed.get("values") or [value])
            and (low is None or value >= low)
            and (high is None or value <= high)
            and (step == 1 or value % step == 0)
        )

    @staticmethod
    def evaluate(formula: str, fields: dict[str, _Any]) -> int:
        import builtins

        functions = {"ceildiv": lambda a, b: -(-a // b), "min": builtins.min, "max": builtins.max}
        return eval(formula, {"__builtins__": functions}, fields)  # The contract's own arithmetic, such as `2*N`.

    def solve(self, formula: str, dim: str, size: int, fields: dict[str, _Any]) -> int:
        """The value of `dim` at which a formula that is linear in it reaches `size`."""
        at_0, at_1 = (self.evaluate(formula, fields | {dim: value}) for value in (0, 1))
        return (size - at_0) // (at_1 - at_0) if at_1 != at_0 else 0
