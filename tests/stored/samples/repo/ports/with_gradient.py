# ==== Exported by Tilewright (header format 1) ====
#
# Operator    square on cpu. What the PyTorch function `square` computes.
# Call        square(x), with contiguous tensors on one cpu device.
#             It needs only TileLang and PyTorch.
# Compiling   The first call compiles, and so does the first with each new N or dtype. A new M compiles nothing.
# Contract    x[M, N] -> out[M, N]
#             The results are what `square` returns or changes in place, in exact arithmetic.
#             Hash 064fef3d804c5258, origin derived.
# Values      Finite, within float16's range, and such that the outputs fit their dtype.
#             The call checks sizes and dtypes, and not values.
# Accuracy    Derived from the function, for each element: float32 arithmetic, sums in any order, fast exp, log and
#             division, then one rounding of each result. A value may also be rounded to 16 bits where the function
#             casts it, returns it or feeds it to a matrix product, but nowhere else, so no partial sum or statistic may
#             be. Where the function is NaN, or float32 cannot decide it, any value passes.
# Domain      M 1 to 8; N 32; dtype float32
#             Not tested, though the call may take them: larger M. Refused by the call: any other N or dtype.
# Evidence    accepted, evidence timed, with TileLang 0.1.16. Run on AMD EPYC, one core.
#             passed: trace, static, lower, compile, simulate, run, profile
#             325 cases; shapes: 6 simulated whole, 6 lowered, 6 compiled, 6 run
#             narrowed-domain: The verdict holds only within DOMAIN = {'N': [32]}.
#             This is about the text below this header, whose kernel hash is 8f91da62e2c2271b. Any edit voids it.
# Gradients   Of x, by square_backward (contract hash 59640e96c83c5a1d).
#   compiling The first call compiles, and so does the first with each new N or dtype. A new M compiles nothing.
#   domain    M 1 to 8; N 32; dtype float32
#             Not tested, though the call may take them: larger M. Refused by the call: any other N or dtype.
#   evidence  accepted, evidence timed, with TileLang 0.1.16. Run on AMD EPYC, one core.
#             passed: trace, static, lower, compile, simulate, run, profile
#             325 cases; shapes: 6 simulated whole, 6 lowered, 6 compiled, 6 run
#             narrowed-domain: The verdict holds only within DOMAIN = {'N': [32]}.
#             This is about the text of _BACKWARD_FILE, whose kernel hash is 4163e15713d893dd. Any edit voids it.
#
# ==== End of the header ====
import tilelang.cpu.language as T

DYNAMIC = ["M"]
DOMAIN = {"N": [32]}
SPACE = {"width": [8, 32]}


def build(M, N, dtype, width=8):
    @T.prim_func
    def square(x: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            for piece, at in T.grid(N // width, width):
                j = piece * width + at
                y[row, j] = x[row, j] * x[row, j]

    return square


# ---- Written by `tilewright kernels export` (format 2), which rewrites all down to the closing line ----
from typing import Any as _Any


class _Signature:
    """Reads the dimensions of a call from its tensors, and holds them to the contract and the kernel's `DOMAIN`."""

    def __init__(self, contract: dict[str, _Any], narrowing: dict[str, _Any]) -> None:
        self.contract, self.name, self.domains = contract, contract["name"], (contract["ranges"], narrowing)

    def read(self, inputs: _Any, keywords: dict[str, _Any]) -> dict[str, _Any]:
        """The dimensions, attributes and dtype. Sizes may be `torch.compile`'s symbols, so none is compared here."""
        fields = {"dtype": self.contract["dtype"]}
        for name, value in keywords.items():
            # The dispatcher may have changed its type, and `build` is to get the very value that was verified.
            tried = self.contract["tried"].get(name, ())
            fields[name] = next((each for each in tried if value in (each, str(each))), value)
        operands = list(zip(self.contract["inputs"], inputs, strict=True))
        for tensor in [tensor for (_, _, dtype), tensor in operands if dtype == "dtype"][:1]:
            fields["dtype"] = str(tensor.dtype).removeprefix("torch.")
        for (name, shape, dtype), tensor in operands:
            wanted, given = self.evaluate(dtype, fields), str(tensor.dtype).removeprefix("torch.")
            if given != wanted:
                raise TypeError(f"{self.name}: {name} must be {wanted}, not {given}.")
            if tensor.dim() != len(shape):
                raise ValueError(f"{self.name}: {name} must be [{', '.join(shape)}], not {list(tensor.shape)}.")
        self.check_ranges({name: fields[name] for name in ("dtype", *self.contract["tried"])})
        for dim, place, axis in self.contract["read"]:
            fields[dim] = self.solve(self.contract["inputs"][place][1][axis], dim, inputs[place].shape[axis], fields)
        return fields

    def checked(self, inputs: _Any, keywords: dict[str, _Any]) -> dict[str, _Any]:
        self.check_ranges(fields := self.read(inputs, keywords))
        for (name, shape, _), tensor in zip(self.contract["inputs"], inputs, strict=True):
            if list(tensor.shape) != (wanted := [self.evaluate(size, fields) for size in shape]):
                raise ValueError(
                    f"{self.name}: {name} must be [{', '.join(shape)}], here {wanted}, not {list(tensor.shape)}."
                )
        for rule in self.contract["constraints"]:
            if not self.evaluate(rule, fields):
                raise ValueError(f"{self.name} needs {rule}, and got {fields}.")
        return fields

    def check_ranges(self, fields: dict[str, _Any]) -> None:
        for ranges in self.domains:
            for name, allowed in ranges.items():
                if name in fields and not self.within(fields[name], allowed):
                    refusal = f"{self.name}: {name} is {fields[name]!r}, and this kernel takes {allowed}."
                    raise ValueError(refusal + self.remedy(ranges, name, fields[name]))

    def remedy(self, ranges: dict[str, _Any], name: str, value: _Any) -> str:
        if ranges is not self.contract["ranges"]:
            return " To take more, widen the kernel's DOMAIN and export it again."
        if not (self.contract["derived"] and name in self.contract["tried"]):
            return ""
        values = ",".join(f"{each}" for each in (*self.contract["tried"][name], value))
        return f" To add it, run `tilewright contracts new` with --attribute {name}={values}, and export it again."

    def outputs(self, fields: dict[str, _Any]) -> list[tuple[list[_Any], _Any]]:
        import torch

        return [
            ([self.evaluate(size, fields) for size in shape], getattr(torch, self.evaluate(dtype, fields)))
            for _, shape, dtype in self.contract["outputs"]
        ]

    @staticmethod
    def within(value: _Any, allowed: _Any) -> bool:
        import numbers

        if not isinstance(allowed, dict):
            return value in allowed if isinstance(allowed, list | tuple | set | range) else value == allowed
        low, high, step = allowed.get("min"), allowed.get("max"), allowed.get("multiple_of", 1)
        return value in (allowed.get("values") or [value]) and (
            not isinstance(value, numbers.Real)
            or ((low is None or value >= low) and (high is None or value <= high) and (step == 1 or value % step == 0))
        )

    @staticmethod
    def evaluate(formula: str, fields: dict[str, _Any]) -> _Any:
        import torch

        functions = {"ceildiv": lambda a, b: (a + b - 1) // b, "min": torch.sym_min, "max": torch.sym_max}
        return eval(formula, {"__builtins__": functions}, fields)  # The contract's own arithmetic, such as `2*N`.

    def solve(self, formula: str, dim: str, size: _Any, fields: dict[str, _Any]) -> _Any:
        """The value of `dim` at which a formula that is linear in it reaches `size`."""
        at_0, at_1 = (self.evaluate(formula, fields | {dim: value}) for value in (0, 1))
        return (size - at_0) // (at_1 - at_0) if at_1 != at_0 else 0


class _Launcher:
    """Runs a kernel file. The first call at a static shape compiles all that any dynamic size can need."""

    REMEMBERED_CALLS = 4096
    ALIGNMENT = 16

    def __init__(self, contract: dict[str, _Any], target: dict[str, _Any], file: dict[str, _Any]) -> None:
        self.contract, self.target, self.file, self.name = contract, target, file, contract["name"]
        self.kernels: dict[_Any, _Any] = {}
        self.calls: dict[_Any, _Any] = {}

    @property
    def signature(self) -> _Signature:
        return _Signature(self.contract, self.plainly(self.file.get("DOMAIN", {})))

    def plainly(self, conditions: dict[str, _Any]) -> dict[str, _Any]:
        """With `bf16` or `H100` read as the verifier reads them."""
        plain = dict(conditions)
        for name, table in self.target["spellings"].items():
            values = given.get("values") if isinstance(given := conditions.get(name), dict) else given
            if values is not None:
                values = values if isinstance(values, list | tuple | set) else [values]
                keys = ("".join(filter(str.isalnum, str(each).lower())).removeprefix("torch") for each in values)
                plain[name] = [table.get(key, each) for key, each in zip(keys, values, strict=True)]
        return plain

    @staticmethod
    def load(name: str, source: str) -> dict[str, _Any]:
        """The globals of a kernel file that travels as text. TileLang reads a kernel's source back from linecache."""
        import linecache

        path, names = f"<{name} {hash(source):x}>", {"__name__": __name__}
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        exec(compile(source, path, "exec", dont_inherit=True), names)
        return names

    def __call__(self, inputs: _Any, keywords: dict[str, _Any]) -> list[_Any]:
        import torch

        inputs = [self.laid_out(name, each) for (name, _, _), each in zip(self.contract["inputs"], inputs, strict=True)]
        call = (*((tensor.shape, tensor.dtype, tensor.device) for tensor in inputs), *keywords.values())
        if (prepared := self.calls.get(call)) is None:
            if len(self.calls) >= self.REMEMBERED_CALLS:
                self.calls.clear()
            prepared = self.calls[call] = self.prepare(inputs, keywords)
        if self.contract["in_place"]:
            self.check_overlap(inputs)
        kernel, buffers = prepared
        written = [torch.empty(sizes, dtype=dtype, device=inputs[0].device) for sizes, dtype in buffers]
        kernel(*inputs, *written)
        return written[: len(self.contract["outputs"])]

    def laid_out(self, name: str, tensor: _Any) -> _Any:
        if not tensor.is_contiguous():
            raise ValueError(f"{self.name}: {name} must be contiguous. Pass {name}.contiguous().")
        tensor = tensor.detach() if tensor.requires_grad else tensor
        if tensor.data_ptr() % self.ALIGNMENT == 0:
            return tensor
        if name in self.contract["in_place"]:
            raise ValueError(f"{self.name}: {name} must start on a multiple of {self.ALIGNMENT} bytes.")
        # The caller cannot always mend this, since `torch.compile` may drop a clone.
        return tensor.clone()

    def check_overlap(self, inputs: list[_Any]) -> None:
        spans = {
            name: (tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)
            for (name, _, _), tensor in zip(self.contract["inputs"], inputs, strict=True)
        }
        for changed in self.contract["in_place"]:
            for name, (start, end) in spans.items():
                if name != changed and start < spans[changed][1] and spans[changed][0] < end:
                    raise ValueError(f"{self.name}: {changed} is changed in place, so it may not overlap {name}.")

    def prepare(self, inputs: list[_Any], keywords: dict[str, _Any]) -> tuple[_Any, _Any]:
        import concurrent.futures
        import contextlib
        import os

        fields = self.signature.checked(inputs, keywords)
        self.check_device(inputs)
        static = repr({name: value for name, value in fields.items() if name not in self.file.get("DYNAMIC", ())})
        kernels, needed = self.kernels.get(static, {}), repr(schedule := self.schedule(fields))
        if needed not in kernels:
            programs = {needed: self.trace(fields, schedule)}
            # The contract's constraints may rule another schedule out, so only a call that needs it gets its error.
            for other in () if kernels else self.reachable_schedules(fields):
                with contextlib.suppress(Exception):
                    programs[repr(other)] = programs.get(repr(other)) or self.trace(fields, other)
            with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
                builds = {key: pool.submit(self.compile, program) for key, program in programs.items()}
            self.kernels[static] = kernels = kernels | {
                key: (programs[key], build.result())
                for key, build in builds.items()
                if key == needed or not build.exception()
            }
        program, kernel = kernels[needed]
        return kernel, self.buffers(program, fields)

    def check_device(self, inputs: list[_Any]) -> None:
        import torch

        name, kind, arch = self.target["given"]["target"], self.target["device"], self.target["arch"]
        if kind is None:
            raise RuntimeError(f"{self.name} is for {name}, where PyTorch has no tensors. Lower `build` with TileLang.")
        devices = {tensor.device for tensor in inputs}
        if len(devices) > 1 or inputs[0].device.type != kind:
            raise ValueError(f"{self.name}: the inputs must be on one {kind} device, not {sorted(map(str, devices))}.")
        if kind == "cuda":
            card = torch.cuda.get_device_properties(inputs[0].device)
            found = card.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{card.major}{card.minor}"
            if found != arch.removesuffix("a") and found != arch:
                raise ValueError(f"{self.name} is for {name}, and this device is {found}. Export it for that.")

    def schedule(self, fields: dict[str, _Any]) -> dict[str, _Any]:
        fields = fields | self.target["given"]
        for when, schedule in self.file.get("SCHEDULES", ()):
            conditions = self.plainly(when).items()
            if all(name in fields and _Signature.within(fields[name], allowed) for name, allowed in conditions):
                return dict(sorted(schedule.items()))
        return {}

    def reachable_schedules(self, fields: dict[str, _Any]) -> list[dict[str, _Any]]:
        """Those that other values of the dynamic dimensions select, found by trying each side of every condition."""
        import itertools

        dynamic, domains = list(self.file.get("DYNAMIC", ())), self.signature.domains
        conditions = [*domains, *(when for when, _ in self.file.get("SCHEDULES", ()))]
        choices = []
        for name in dynamic:
            marks, steps = {1}, {1}
            for allowed in (when[name] for when in conditions if name in when):
                if isinstance(allowed, dict):
                    marks |= {allowed.get("min") or 1, allowed.get("max") or 1, *(allowed.get("values") or ())}
                    steps.add(allowed.get("multiple_of", 1))
                else:
                    marks |= set(allowed) if isinstance(allowed, list | tuple | set | range) else {allowed}
            sizes = {(mark // step + side) * step for mark in marks for step in steps for side in (-1, 0, 1)}
            valid = [size for size in sizes if all(_Signature.within(size, each.get(name, {})) for each in domains)]
            choices.append(sorted(valid))
        points = itertools.islice(itertools.product(*choices), self.REMEMBERED_CALLS)
        found = [self.schedule(fields | dict(zip(dynamic, point, strict=True))) for point in points]
        return list({repr(each): each for each in found}.values())

    def trace(self, fields: dict[str, _Any], schedule: dict[str, _Any]) -> _Any:
        import inspect

        import tilelang.language

        symbols = {name: tilelang.language.dynamic(name) for name in self.file.get("DYNAMIC", ())}
        offered = fields | symbols | self.target["given"]
        named = inspect.signature(self.file["build"]).parameters
        program = self.file["build"](**{name: offered[name] for name in named if name in offered} | schedule)
        return program.without_attr("tilelang_out_idx") if "tilelang_out_idx" in program.attrs else program

    def compile(self, program: _Any) -> _Any:
        import tilelang

        options = dict(self.target["compile"])
        options["pass_configs"] = options.get("pass_configs", {}) | dict(self.file.get("PASS_CONFIGS", {}))
        kernel = tilelang.compile(program, **options)
        # TileLang leaves the host's half until the first launch.
        if link := getattr(kernel.adapter, "get_exportable_executable", None):
            getattr(link(), "jit", lambda: None)()
        return kernel

    def buffers(self, program: _Any, fields: dict[str, _Any]) -> list[tuple[list[int], _Any]]:
        """The sizes and dtype of each output, then of each scratch tensor."""
        from tilelang import tvm

        def size(extent: _Any) -> int:
            symbols = tvm.tirx.analysis.undefined_vars(extent)
            known = {symbol: tvm.tirx.const(fields[symbol.name], symbol.dtype) for symbol in symbols}
            return tvm.arith.Analyzer().simplify(tvm.tirx.stmt_functor.substitute(extent, known)).value

        operands = len(self.contract["inputs"]) + len(self.contract["outputs"])
        scratch = [program.buffer_map[parameter] for parameter in list(program.params)[operands:]]
        return self.signature.outputs(fields) + [
            ([size(extent) for extent in each.shape], each.dtype.as_torch()) for each in scratch
        ]


class _Operator:
    """Registers a launcher with `torch.library`, so that autograd and `torch.compile` see one opaque operator."""

    NAMESPACE = "tilewright"

    def __init__(self, launcher: _Launcher, name: str, backward: _Any = None, wiring: _Any = None) -> None:
        import torch

        contract = self.contract = launcher.contract
        self.launcher, self.backward, self.wiring, self.name = launcher, backward, wiring, contract["name"]
        self.inputs = [name for name, _, _ in contract["inputs"]]
        self.outputs = [name for name, _, _ in contract["outputs"]]
        # The same file may be imported twice, or beside an edited copy.
        while hasattr(getattr(torch.ops, self.NAMESPACE), name):
            name += "_"
        made = torch.library.custom_op(
            f"{self.NAMESPACE}::{name}", self.run, mutates_args=contract["mutated"], schema=contract["schema"]
        )
        made.register_fake(self.fake)
        self.op = getattr(getattr(torch.ops, self.NAMESPACE), name).default
        if not contract["in_place"]:
            made.register_autograd(self.gradients, setup_context=self.save)
            # Refusing is an operator too, or `torch.compile` would fail where no gradient is ever asked for.
            self.refusal = torch.library.custom_op(
                f"{self.NAMESPACE}::{name}_no_gradient",
                self.refuse,
                mutates_args=(),
                schema="(Tensor[] upstream, SymInt[] size, ScalarType dtype, str name) -> Tensor",
            )
            self.refusal.register_fake(lambda upstream, size, dtype, name: upstream[0].new_empty(size, dtype=dtype))

    def __call__(self, inputs: dict[str, _Any], keywords: list[_Any]) -> _Any:
        """`torch.compile` traces this. It reads no global, for that fails in a file that was loaded by its path."""
        import torch

        for name, tensor in inputs.items():
            if not torch.is_tensor(tensor):
                raise TypeError(f"{self.name}: {name} must be a torch.Tensor, not {type(tensor).__name__}.")
        return self.op(*inputs.values(), *keywords)

    def split(self, arguments: _Any) -> tuple[_Any, dict[str, _Any]]:
        count = len(self.inputs)
        return arguments[:count], dict(zip(self.contract["keywords"], arguments[count:], strict=True))

    @staticmethod
    def returned(outputs: list[_Any]) -> _Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def run(self, *arguments: _Any) -> _Any:
        return self.returned(self.launcher(*self.split(arguments)))

    def fake(self, *arguments: _Any) -> _Any:
        signature = self.launcher.signature
        outputs = signature.outputs(signature.read(*self.split(arguments)))
        return self.returned([arguments[0].new_empty(sizes, dtype=dtype) for sizes, dtype in outputs])

    def save(self, ctx: _Any, inputs: _Any, output: _Any) -> None:
        tensors, ctx.keywords = self.split(inputs)
        ctx.forms = [(list(tensor.shape), tensor.dtype) for tensor in tensors]
        if self.backward is None:
            return
        outputs = output if isinstance(output, tuple) else (output,)
        operands = dict(zip(self.inputs + self.outputs, (*tensors, *outputs), strict=True))
        ctx.names = [name for name in self.wiring["inputs"] if name in operands]
        ctx.save_for_backward(*(operands[name] for name in ctx.names))
        ctx.mark_non_differentiable(*(operands[name] for name in self.wiring["constant"]))

    def gradients(self, ctx: _Any, *upstream: _Any) -> tuple[_Any, ...]:
        terms: dict[str, _Any] = {}
        if self.backward is not None:
            known = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
            known |= {f"grad_{name}": each for name, each in zip(self.outputs, upstream, strict=True)}
            results = self.backward(
                {name: known[name].contiguous() for name in self.wiring["inputs"]},
                [ctx.keywords[name] for name in self.backward.contract["keywords"]],
            )
            known |= zip(self.backward.outputs, results if isinstance(results, tuple) else (results,), strict=True)
            terms = {name: [known[each] for each in parts] for name, parts in self.wiring["gradients"].items()}
        found: list[_Any] = [None] * len(ctx.needs_input_grad)
        for place, (name, (size, dtype)) in enumerate(zip(self.inputs, ctx.forms, strict=True)):
            if ctx.needs_input_grad[place] and name in terms:
                found[place] = sum(terms[name][1:], terms[name][0]).to(dtype)
            elif ctx.needs_input_grad[place]:
                found[place] = self.refusal([each for each in upstream if each is not None], size, dtype, name)
        return tuple(found)

    def refuse(self, upstream: _Any, size: _Any, dtype: _Any, name: str) -> _Any:
        raise NotImplementedError(
            f"{self.name} was exported with no backward kernel that gives the gradient of {name}. "
            f"Detach {name}, or export it again with --backward."
        )


_TARGET = {
    'given': {'target': 'cpu', 'target_shared_bytes': 4194304, 'target_warp': 1},
    'arch': 'native',
    'spellings': {'target': {'cpu': 'cpu', 'cpunative': 'cpu', 'native': 'cpu'}, 'dtype': {'float16': 'float16', 'bfloat16': 'bfloat16', 'float32': 'float32', 'float8e4m3fn': 'float8_e4m3fn', 'float8e5m2': 'float8_e5m2', 'bool': 'bool', 'uint8': 'uint8', 'int8': 'int8', 'int16': 'int16', 'int32': 'int32', 'int64': 'int64', 'fp16': 'float16', 'f16': 'float16', 'half': 'float16', 'bf16': 'bfloat16', 'fp32': 'float32', 'f32': 'float32', 'float': 'float32', 'e4m3': 'float8_e4m3fn', 'e4m3fn': 'float8_e4m3fn', 'fp8': 'float8_e4m3fn', 'fp8e4m3': 'float8_e4m3fn', 'float8e4m3': 'float8_e4m3fn', 'e5m2': 'float8_e5m2', 'fp8e5m2': 'float8_e5m2', 'u8': 'uint8', 'i8': 'int8', 'i16': 'int16', 'i32': 'int32', 'int': 'int32', 'i64': 'int64', 'long': 'int64'}},
    'device': 'cpu',
    'compile': {'target': 'c', 'execution_backend': 'cython', 'compile_flags': ['-O3', '-march=native', '-fno-math-errno', '-fno-trapping-math', '-D__FAST_MATH__'], 'pass_configs': {'tirx.disable_vectorize': True}},
}
_CONTRACT = {
    'name': 'square',
    'schema': '(Tensor x) -> Tensor',
    'inputs': [('x', ('M', 'N'), 'dtype')],
    'outputs': [('out', ('M', 'N'), 'dtype')],
    'in_place': [],
    'mutated': [],
    'keywords': [],
    'tried': {},
    'derived': True,
    'dtype': 'float32',
    'read': [('M', 0, 0), ('N', 0, 1)],
    'ranges': {'M': {'min': 1}, 'N': {'min': 1}, 'dtype': ['float32']},
    'constraints': [],
}
_BACKWARD_CONTRACT = {
    'name': 'square_backward',
    'schema': '(Tensor x, Tensor grad_out) -> Tensor',
    'inputs': [('x', ('M', 'N'), 'dtype'), ('grad_out', ('M', 'N'), 'dtype')],
    'outputs': [('grad_x', ('M', 'N'), 'dtype')],
    'in_place': [],
    'mutated': [],
    'keywords': [],
    'tried': {},
    'derived': True,
    'dtype': 'float32',
    'read': [('M', 0, 0), ('N', 0, 1)],
    'ranges': {'M': {'min': 1}, 'N': {'min': 1}, 'dtype': ['float32']},
    'constraints': [],
}
_WIRING = {
    'inputs': ('x', 'grad_out'),
    'gradients': {'x': ('grad_x',)},
    'constant': [],
}
# The backward kernel is a kernel file of its own.
_BACKWARD_FILE = r'''import tilelang.cpu.language as T

DYNAMIC = ["M"]
DOMAIN = {"N": [32]}
SPACE = {"width": [8, 32]}


def build(M, N, dtype, width=8):
    @T.prim_func
    def gradient(x: T.Tensor((M, N), dtype), g: T.Tensor((M, N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            for piece, at in T.grid(N // width, width):
                j = piece * width + at
                y[row, j] = 2 * x[row, j] * g[row, j]

    return gradient
'''
_backward = _Operator(
    _Launcher(_BACKWARD_CONTRACT, _TARGET, _Launcher.load('square_backward', _BACKWARD_FILE)),
    'square_3da2855d_backward',
)
_launcher = _Launcher(_CONTRACT, _TARGET, globals())
_operator = _Operator(_launcher, 'square_3da2855d', _backward, _WIRING)


def _function(_operator):
    def square(x):
        """What the PyTorch function `square` computes.

        x[M, N] -> out[M, N], on cpu.
        """
        return _operator({'x': x}, [])

    return square


square = _function(_operator)
square.__qualname__, square.operator = 'square', _operator.op


# ---- End of the exported part ----
