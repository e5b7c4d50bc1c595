"""Guesses what an operator takes from how its code unpacks, asserts and passes on its arguments."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tilewright.contracts.dtypes import FORMATS, SPELLINGS
from tilewright.contracts.imports import parsed
from tilewright.evals.project.code import Found, tensor_annotations

Axes = tuple[str, ...]
_OF_TENSORS = {"shape", "size", "dtype", "device", "stride", "contiguous", "is_contiguous", "numel", "dim", "is_cuda"}


@dataclass(frozen=True)
class Signature:
    # None where the code does not show a tensor's axes.
    tensors: dict[str, Axes | None]
    dtypes: dict[str, str]
    # What its assertions ask of a dimension, and of the first tensor's dtype.
    multiples: dict[str, int]
    allowed_dtypes: list[str]
    # The tensors that a bare kernel writes, and whether its caller has to bring them.
    written: dict[str, Axes | None]
    is_given_outputs: bool
    # Its other parameters that have no default, each with the constant that a call in its file passes, or None.
    parameters: dict[str, Any]

    @property
    def inputs(self) -> list[str]:
        """As `contracts new` takes them. None unless all are known."""
        return self.declared(self.tensors) if all(self.tensors.values()) else []

    @property
    def outputs(self) -> list[str]:
        """Likewise, where tracing cannot find them."""
        known = all(axes and _dimensions([axes]) <= self.dimensions for axes in self.written.values())
        return self.declared(self.written) if known and self.is_given_outputs else []

    @property
    def dimensions(self) -> set[str]:
        return _dimensions(self.tensors.values())

    def declared(self, tensors: dict[str, Axes | None]) -> list[str]:
        return [
            f"{name}{f':{self.dtypes[name]}' if name in self.dtypes else ''}[{','.join(axes or ['<SIZES>'])}]"
            for name, axes in tensors.items()
        ]


def _dimensions(shapes: Iterable[Axes | None]) -> set[str]:
    return {name for axes in shapes for size in axes or () for name in re.findall(r"\b[^\W\d]\w*\b(?!\()", size)}


def signature_of(found: Found) -> Signature:
    function, own = found.function, found.kernels.get(found.function.name)
    written = {name: each for name, each in tensor_annotations(own).items() if _is_written(own, name)} if own else {}
    if own:
        passed = {name: each for name, each in tensor_annotations(own).items() if name not in written}
        names = list(passed)
    else:
        passed = dict(_passed_on(found))
        needed = function.args.args[: len(function.args.args) - len(function.args.defaults)]
        names = [each.arg for each in needed if each.arg in passed or _is_tensor(function, each)]
    axes: dict[str, Axes | None] = dict.fromkeys(names) | _unpacked(function, names)
    spelt: dict[str, str] = {}
    for name in sorted(passed.keys() & axes.keys(), key=lambda name: (axes[name] is None, names.index(name))):
        theirs = _annotated_axes(passed[name])
        if (ours := axes[name]) is None:
            axes[name] = tuple(_renamed(each, spelt) for each in theirs) or None
        elif len(ours) == len(theirs):
            spelt = dict(zip(theirs, ours, strict=True)) | spelt
    asked = " ; ".join(_conditions(function))
    multiples = re.findall(r"\b(\w+) % (\d+) [=!]= 0", asked)
    annotated = {name: passed[name] for name in names if name in passed} | written
    fixed = {name: dtype for name, each in annotated.items() if (dtype := _annotated_dtype(each))}
    first = (
        re.search(rf"\b{names[0]}\.dtype (?:==|!=|in|not in) (\(.*?\)|\[.*?\]|torch\.\w+)", asked) if names else None
    )
    allowed = [each for each in re.findall(r"torch\.(\w+)", first[1] if first else "") if each in FORMATS]
    # `build` gets the dimensions by name, so they keep its spelling.
    is_file = function.name == "build"
    kept = {each.arg.upper(): each.arg for each in function.args.args} if is_file else {}

    def respelt(sizes: Axes | None) -> Axes | None:
        return tuple(_renamed(each, kept) for each in sizes or ()) or None

    return Signature(
        tensors={name: respelt(each) for name, each in axes.items()},
        dtypes=fixed,
        multiples={_renamed(name.upper(), kept): int(step) for name, step in multiples},
        allowed_dtypes=allowed,
        written={name: respelt(_annotated_axes(each)) for name, each in written.items()},
        is_given_outputs=is_file or (bool(written) and not _is_decorated(function, "out_idx")),
        parameters={name: each for name, each in _required(found).items() if name not in (*names, *written)},
    )


def _is_decorated(function: ast.FunctionDef, word: str) -> bool:
    return any(word in ast.unparse(each) for each in function.decorator_list)


def _required(found: Found) -> dict[str, Any]:
    arguments, constants = found.function.args, dict[str | None, Any]()
    names = [each.arg for each in arguments.args]
    for call in (each for each in ast.walk(parsed(found.file)) if isinstance(each, ast.Call)):
        if ast.unparse(call.func) == found.function.name:
            given = [*zip(names, call.args, strict=False), *((each.arg, each.value) for each in call.keywords)]
            numbers = {name: getattr(each, "value", None) for name, each in given}
            constants = {name: each for name, each in numbers.items() if isinstance(each, int | float)} | constants
    needed = names[: len(names) - len(arguments.defaults)]
    needed += [
        each.arg for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if not default
    ]
    if _is_decorated(found.function, "autotune"):
        # The tuner's configurations give the rest, and no call shows them.
        sizes = ast.unparse(
            ast.Tuple([each for own in found.kernels.values() for each in tensor_annotations(own).values()])
        )
        needed = [name for name in needed if name in constants or re.search(rf"\b{name}\b", sizes)]
    return {name: constants.get(name) for name in needed}


def _conditions(function: ast.FunctionDef) -> Iterator[str]:
    for each in ast.walk(function):
        if isinstance(each, ast.Assert) or (isinstance(each, ast.If) and isinstance(each.body[0], ast.Raise)):
            yield ast.unparse(each.test)


def _is_tensor(function: ast.FunctionDef, parameter: ast.arg) -> bool:
    uses = (each for each in ast.walk(function) if isinstance(each, ast.Attribute) and each.attr in _OF_TENSORS)
    annotated = parameter.annotation is not None and "Tensor" in ast.unparse(parameter.annotation)
    return annotated or any(ast.unparse(each.value) == parameter.arg for each in uses)


def _is_written(kernel: ast.FunctionDef, name: str) -> bool:
    for node in ast.walk(kernel):
        match node:
            case ast.Subscript(value=ast.Name(id=stored), ctx=ast.Store()) if stored == name:
                return True
            case ast.Call(func=ast.Attribute(attr=called), args=[first, second, *_]) if re.match("copy|atomic", called):
                if re.match(rf"{name}\b", ast.unparse(second if called == "copy" else first)):
                    return True
    return False


def _unpacked(function: ast.FunctionDef, names: list[str]) -> dict[str, Axes]:
    """From `m, n = x.shape`, `assert w.shape == (n,)` and `assert y.shape == x.shape`."""
    found: dict[str, Axes] = {}
    pairs = [(each.value, each.targets[0]) for each in ast.walk(function) if isinstance(each, ast.Assign)]
    compared = (each for each in ast.walk(function) if isinstance(each, ast.Compare))
    pairs += [
        pair for each in compared for pair in ((each.left, each.comparators[0]), (each.comparators[0], each.left))
    ]
    for shape, sizes in pairs:
        if (name := _shape_of(shape)) in names and name not in found:
            if isinstance(sizes, ast.Tuple | ast.List) and (axes := _axes(sizes, f"{name}_")):
                found[name] = axes
            elif (other := _shape_of(sizes)) in found:
                found[name] = found[other]
    return found


def _shape_of(node: ast.expr) -> str:
    found = re.fullmatch(r"(?:tuple\()?(\w+)\.(?:shape|size\(\))\)?", ast.unparse(node))
    return found[1] if found else ""


def _axes(sizes: ast.Tuple | ast.List, unnamed: str = "") -> Axes:
    texts = [re.sub(r"\w+\.ceildiv", "ceildiv", ast.unparse(each)).replace(" ", "") for each in sizes.elts]
    texts = [f"{unnamed}{axis}" if text == "_" else text.rstrip("_") for axis, text in enumerate(texts)]
    if not all(re.fullmatch(r"(?!\*)[\w*+/(),-]+", text) for text in texts):
        return ()
    return tuple(text.upper().replace("CEILDIV", "ceildiv") for text in texts)


def _renamed(size: str, spelt: dict[str, str]) -> str:
    return spelt.get(size) or re.sub(r"\w+", lambda word: spelt.get(word[0], word[0]), size)


def _parts(annotation: Any) -> list[ast.expr]:
    if isinstance(annotation, ast.Call):
        return [*annotation.args, *(each.value for each in annotation.keywords)]
    return list(getattr(annotation.slice, "elts", [annotation.slice]))


def _annotated_axes(annotation: ast.expr) -> Axes:
    sizes = next(iter(_parts(annotation)), None)
    return _axes(sizes) if isinstance(sizes, ast.Tuple | ast.List) else ()


def _annotated_dtype(annotation: ast.expr) -> str | None:
    last = _parts(annotation)[-1]
    name = str(getattr(last, "attr", None) or getattr(last, "value", ""))
    return name if (name := SPELLINGS.get(name, name)) in FORMATS else None


def _passed_on(found: Found) -> Iterator[tuple[str, ast.expr]]:
    """Each name that a kernel is launched on, with the annotation that it meets there."""
    nodes = list(ast.walk(found.function))
    kernels = dict(found.kernels)
    for each in (each for each in nodes if isinstance(each, ast.Assign) and isinstance(each.value, ast.Call)):
        if (factory := _last_name(each.value)) in found.kernels and found.kernels[factory].name != factory:
            kernels[ast.unparse(each.targets[0])] = found.kernels[factory]
    for call in (each for each in nodes if isinstance(each, ast.Call)):
        name = _last_name(call.func if isinstance(call.func, ast.Call) else call)
        makes = name in found.kernels and not isinstance(call.func, ast.Call) and found.kernels[name].name != name
        if name in kernels and not makes:
            annotations = tensor_annotations(kernels[name])
            for given, parameter in zip(call.args, kernels[name].args.args, strict=False):
                if parameter.arg in annotations:
                    yield ast.unparse(given).removesuffix(".contiguous()"), annotations[parameter.arg]


def _last_name(call: Any) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def settings_of(function: ast.FunctionDef) -> dict[str, tuple[float | bool, ...]]:
    """Its parameters with a float or a flag as their default. Whole numbers are usually tile sizes, and stay."""
    arguments = function.args
    defaults = [*zip(arguments.args[::-1], arguments.defaults[::-1], strict=False)][::-1]
    defaults += [(name, each) for name, each in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if each]
    values = {name.arg: getattr(each, "value", None) for name, each in defaults}
    return {name: (value,) for name, value in values.items() if isinstance(value, float | bool)}
