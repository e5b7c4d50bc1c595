"""Makes contracts of KernelBench's problems. A problem's file is trusted Python, as a contract's is."""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tilewright.contracts.derived.declarations import RESERVED
from tilewright.contracts.derived.sources import load_module
from tilewright.contracts.errors import UsageError
from tilewright.evals.formats.free_sizes import ChannelChecks, FreeSize, Sizes, free_sizes, resized
from tilewright.evals.formats.imported import Draft, Report, identifier, import_all
from tilewright.kernels.export import read_kernel

KIND = "kernelbench"
MOST_TENSORS = 16
# Of inputs and outputs together, in the workload; and at the very least, for a problem whose sizes are fixed.
WORKLOAD_ELEMENTS, MOST_ELEMENTS = 1 << 18, 1 << 21
# A filter's own axes are constants of the problem, and so are a bias's if it is as short.
_LONGEST_FILTER = 15
_LETTERS = "MNKLPQRS"
_TAKEN = {*RESERVED, "T", "torch"}
_FUNCTION = '''

with torch.device("meta"):
    _model = Model(*get_init_inputs())
# In training mode, in which KernelBench runs a model, running statistics do not reach the result.
torch.func.replace_all_batch_norm_modules_(_model)


def reference({parameters}):
    """{title}"""
    return torch.func.functional_call(_model, {{{state}}}, ({arguments},))
'''


def import_problems(
    folder: Path | str, out: Path | str, only: Sequence[str] = (), progress: Callable[[str], None] | None = None
) -> Report:
    """`folder` is one level's, or one problem's file. `only` holds patterns for numbers or names."""
    folder = Path(folder).expanduser().resolve()
    files = [folder] if folder.is_file() else folder.glob("*.py")
    numbered = sorted((int(found[0]), file) for file in files if (found := re.match(r"\d+", file.name)))
    chosen = [
        file
        for number, file in numbered
        if any(fnmatchcase(name, pattern) for name in (str(number), file.stem) for pattern in only or ["*"])
    ]
    if not chosen:
        raise UsageError(f"{folder} has no such problem. Give one level's folder, with files such as 19_ReLU.py.")
    drafts = (
        (file.stem, identifier(f"kb{file.stem}".lower())[:48].rstrip("_"), partial(_draft, file)) for file in chosen
    )
    # PyTorch warns of the wrong sizes that are tried.
    with warnings.catch_warnings(action="ignore"):
        return import_all(drafts, Path(out).expanduser().resolve(), progress)


class _Ranges(TorchFunctionMode):
    """Notes the range of each `randint`, which tensors without data cannot show."""

    def __init__(self) -> None:
        super().__init__()
        self.of: dict[torch.Tensor, tuple[int, int]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.randint:
            limits = [each for each in (*args, *map((kwargs or {}).get, ("low", "high"))) if type(each) is int]
            self.of[result] = (0, *limits)[-2:]  # type: ignore[assignment]
        return result


class _Problem:
    def __init__(self, file: Path) -> None:
        self.ranges = _Ranges()
        try:
            with torch.device("meta"):
                module = load_module(file)
                self.model = torch.func.replace_all_batch_norm_modules_(module.Model(*module.get_init_inputs()))
                with self.ranges:
                    given = module.get_inputs()
            self.arguments = inspect.signature(self.model.forward).bind(*given).arguments
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"Its model and inputs cannot be made without data: {error!r}.") from error
        used = [*module.get_inputs.__code__.co_names, *vars(module)]
        self.constants = {name: value for name in used if type(value := vars(module).get(name)) is int}
        self.state = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        self.given = {name: each for name, each in self.arguments.items() if isinstance(each, torch.Tensor)}
        self.scalars = {name: each for name, each in self.arguments.items() if name not in self.given}
        if odd := next((name for name, each in self.scalars.items() if not isinstance(each, int | float)), None):
            raise UsageError(f"Its input `{odd}` is neither a tensor nor a number.")
        self.tensors = [*self.given.values(), *self.state.values()]
        if len(self.tensors) > MOST_TENSORS:
            raise UsageError(f"It has {len(self.tensors)} inputs and weights, and one kernel may take {MOST_TENSORS}.")
        self.sizes = [list(each.shape) for each in self.tensors]

    def results(self, sizes: Sizes) -> list[torch.Tensor]:
        made = [
            torch.empty(size, dtype=each.dtype, device="meta") for size, each in zip(sizes, self.tensors, strict=True)
        ]
        arguments = self.arguments | dict(zip(self.given, made, strict=False))
        state = dict(zip(self.state, made[len(self.given) :], strict=True))
        returned = torch.func.functional_call(self.model, state, tuple(arguments.values()))
        return list(returned) if isinstance(returned, tuple | list) else [returned]

    def runs(self, sizes: Sizes) -> bool:
        try:
            with ChannelChecks():
                return all(each.numel() for each in self.results(sizes))
        except Exception:
            return False

    def named(self, found: list[FreeSize]) -> dict[str, FreeSize]:
        """After the file's own constants where one has that value, in the order in which it uses them."""
        dims: dict[str, FreeSize] = {}
        for each in found:
            own = [name for name, value in self.constants.items() if value == each.size and name.isascii()]
            spare = [letter for letter in _LETTERS if letter not in self.constants]
            taken = {*dims, *self.arguments, *_TAKEN}
            dims[next(name for name in (*own, *spare, f"size{len(dims)}") if name not in taken)] = each
        return dims

    def elements(self, sizes: Sizes) -> int:
        if not self.runs(sizes):
            raise UsageError("Its model does not run at smaller sizes, though each alone could be changed.")
        return sum(map(math.prod, sizes)) + sum(each.numel() for each in self.results(sizes))


def _draft(file: Path) -> Draft:
    problem = _Problem(file)
    try:
        scalar_results = [not each.dim() for each in problem.results(problem.sizes)]
    except Exception as error:
        raise UsageError(f"Its result's size cannot be found without data: {error!r}.") from error
    weights = list(enumerate(problem.sizes))[len(problem.given) :]
    fixed = {
        (place, axis) for place, sizes in weights for axis in range(2, len(sizes)) if sizes[axis] <= _LONGEST_FILTER
    }
    dims = problem.named(free_sizes(problem.sizes, fixed, problem.runs))
    if not dims:
        raise UsageError("None of its sizes can be changed, so it cannot be cut down for the simulator.")
    names = _names(problem, dims)
    state = zip(problem.state, names[len(problem.given) :], strict=True)
    renamed = dict(zip(problem.given, names, strict=False))
    function = _FUNCTION.format(
        parameters=", ".join([*names, *(f"{name}={value!r}" for name, value in problem.scalars.items())]),
        title=f"KernelBench's {' '.join(identifier(file.stem).removeprefix('n_').split('_'))}.",
        state=", ".join(f"{key!r}: {name}" for key, name in state),
        arguments=", ".join(renamed.get(name, name) for name in problem.arguments),
    )
    full, small = {name: each.size for name, each in dims.items()}, _cut_down(problem, dims)
    limits = [f"{name} >= {each.least}" for name, each in dims.items() if each.least > each.step]
    steps = [f"{name} % {each.step} == 0" for name, each in dims.items() if each.step > 1]
    origin = {"kind": KIND, "sizes": full, "arguments": list(problem.arguments), "scalars": list(problem.scalars)}
    return Draft(
        source=f"{read_kernel(file).rstrip()}\n\n\nimport torch{function}",
        function="reference",
        inputs=list(_declared(problem, names, dims)),
        options={"constraints": limits + steps, "workloads": [_shape(small)]},
        origin=origin | {"state": list(problem.state), "scalar_results": scalar_results},
        notes=[f"Its own size, {_shape(full)}, was cut down to {_shape(small)}."] * (small != full),
    )


def _names(problem: _Problem, dims: dict[str, FreeSize]) -> list[str]:
    last = [key.rpartition(".")[2] for key in problem.state]
    own = [name if last.count(name) == 1 else identifier(key) for key, name in zip(problem.state, last, strict=True)]
    taken, names = {*dims, *problem.scalars, *_TAKEN}, []
    for name in (*problem.given, *own):
        name = name.lower() if name in taken else name
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def _declared(problem: _Problem, names: list[str], dims: dict[str, FreeSize]) -> Iterator[str]:
    letter = {axis: name for name, each in dims.items() for axis in each.axes}
    for place, (name, tensor) in enumerate(zip(names, problem.tensors, strict=True)):
        shape = ",".join(letter.get((place, axis), str(size)) for axis, size in enumerate(tensor.shape))
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.is_floating_point() or dtype == "bool":
            yield f"{name}{':bool' * (dtype == 'bool')}[{shape}]"
        elif tensor in problem.ranges.of:
            low, high = problem.ranges.of[tensor]
            # A limit that equals a size, as a count of classes does, moves with it.
            sized = [other for other, each in dims.items() if each.size == high]
            yield f"{name}:{dtype}[{shape}] in {low}..{sized[-1] if sized else high}"
        else:
            raise UsageError(f"The range of its integer input `{name}` is not known, since `randint` did not make it.")


def _cut_down(problem: _Problem, dims: dict[str, FreeSize]) -> dict[str, int]:
    """Halves the largest size until the simulator can run it whole."""
    sizes = {name: each.size for name, each in dims.items()}

    def elements() -> int:
        return problem.elements(resized(problem.sizes, {each.axes: sizes[name] for name, each in dims.items()}))

    def halved(name: str) -> int:
        return max(-(-sizes[name] // (2 * dims[name].step)) * dims[name].step, 2 * dims[name].least)

    while elements() > WORKLOAD_ELEMENTS and (large := [name for name in sizes if halved(name) < sizes[name]]):
        name = max(large, key=sizes.__getitem__)
        sizes[name] = halved(name)
    if elements() > MOST_ELEMENTS:
        raise UsageError(
            f"Its fixed sizes take {elements():,} elements, and the limit for simulating is {MOST_ELEMENTS:,}."
        )
    return sizes


def _shape(sizes: dict[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in sizes.items())
