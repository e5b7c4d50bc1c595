"""Guesses what an operator takes from how its code unpacks, asserts and passes on its arguments."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilewright.contracts.dtypes import FORMATS, SPELLINGS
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

    @property
    def inputs(self) -> list[str]:
        """As `contracts new` takes them. None unless all are known."""
        declared = [
            f"{name}{f':{self.dtypes[name]}' if name in self.dtypes else ''}[{','.join(axes)}]"
            for name, axes in self.tensors.items()
            if axes
        ]
        return declared if len(declared) == len(self.tensors) else []


def signature_of(found: Found) -> Signature:
    function, own = found.function, found.kernels.get(found.function.name)
    if own:
        written = {name for name in tensor_annotations(own) if _is_written(own, name)}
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
    fixed = {name: dtype for name in names if name in passed and (dtype := _annotated_dtype(passed[name]))}
    first = (
        re.search(rf"\b{names[0]}\.dtype (?:==|!=|in|not in) (\(.*?\)|\[.*?\]|torch\.\w+)", asked) if names else None
    )
    allowed = [each for each in re.findall(r"torch\.(\w+)", first[1] if first else "") if each in FORMATS]
    return Signature(axes, fixed, {name.upper(): int(step) for name, step in multiples}, allowed)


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
