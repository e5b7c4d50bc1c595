"""Writes an accepted kernel as the `ModelNew` file that KernelBench judges.

Its static checker refuses `try`, threads and the word "pass", so the launcher of an ordinary export cannot be used.
"""

import ast
import copy
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain
from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import write_atomically
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.targets import Target, load_target
from tilewright.evals.formats.imported import origin_of
from tilewright.evals.formats.kernelbench import KIND
from tilewright.kernels.export import check_place, own_part, read_kernel
from tilewright.kernels.interface import target_data
from tilewright.kernels.needs import check_standalone
from tilewright.kernels.renaming import bound_names, free_name, used_names
from tilewright.verifier.candidate import KernelFile, target_facts
from tilewright.verifier.pipeline import verify
from tilewright.verifier.report import coverage_lines
from tilewright.verifier.survey import declarations
from tilewright.verifier.verdict import Verdict

# What its checker looks for outside comments, and what must be there.
_REFUSED = re.compile(r"\btry\s*:|\bexcept\b|\bpass\b|\bthreading\b|\bmultiprocessing\b|concurrent\.futures")
_REQUIRED = "@T.prim_func"
_LAUNCHER = """
@functools.cache
def _compiled(dtype, **fields):
    symbols = {{name: tilelang.language.dynamic(name) for name in {dynamic!r}}}
    offered = fields | symbols | {{"dtype": dtype}} | {facts!r}
    program = build(**{{name: offered[name] for name in {named!r}}}, **{schedule!r})
    known = {{symbol: tilelang.tvm.tirx.const(fields[name], symbol.dtype) for name, symbol in symbols.items()}}

    def size(extent):
        return tilelang.tvm.arith.Analyzer().simplify(tilelang.tvm.tirx.stmt_functor.substitute(extent, known)).value

    buffers = [program.buffer_map[parameter] for parameter in program.params]
    tensors = [([size(extent) for extent in each.shape], getattr(torch, str(each.dtype))) for each in buffers]
    return tilelang.compile(program, **{options!r}), tensors


def _launch(given, **scalars):
    dtype = next(str(each.dtype).removeprefix("torch.") for each in given if each.is_floating_point())
    if dtype not in {dtypes!r}:
        raise TypeError(f"This kernel was verified in {{{dtypes!r}}}, and not in {{dtype}}.")
    sizes = {{name: given[place].shape[axis] for name, (place, axis) in {axes!r}.items()}}
    kernel, tensors = _compiled(dtype, **sizes, **scalars)
    inputs = [each.detach().to(kind).reshape(shape).contiguous() for each, (shape, kind) in zip(given, tensors)]
    written = [torch.empty(shape, dtype=kind, device=given[0].device) for shape, kind in tensors[len(given) :]]
    kernel(*inputs, *written)
    results = [each.view(()) if scalar else each for each, scalar in zip(written, {scalar_results!r})]
    return results[0] if len(results) == 1 else tuple(results)
"""


class Exported(BaseModel, frozen=True):
    # None unless the kernel was accepted.
    file: Path | None
    verdict: Verdict


def export_model(
    kernel: Path | str,
    contract: Contract | str | Path,
    target: Target | str,
    out: Path | str,
    *,
    full_size: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Exported:
    """With `full_size` the kernel is also verified at the problem's own size, at which KernelBench will call it."""
    contract, target, out = load_contract(contract), load_target(target), Path(out).expanduser().resolve()
    check_place(out, contract)
    origin, problem = origin_of(contract, KIND)
    file, usual = KernelFile(kernel), contract.workloads[0]
    check_standalone(source := _without_docstrings(own_part(read_kernel(file.path))), file.path)
    code = re.sub(r"#.*", "", source)
    if (found := _REFUSED.search(code)) or _REQUIRED not in code:
        trouble = f"refuses `{found[0]}`" if found else f"needs `{_REQUIRED}`, spelt so"
        raise UsageError(f"KernelBench's checker {trouble}. Edit {file.path}.")
    own = Workload(name="full-size", dims=origin["sizes"], attributes=usual.attributes, dtype="float16")
    allowed = Domain(contract, target, declarations(file.path).domain)
    if own not in allowed:
        raise UsageError(f"KernelBench calls it at {own.shape}, which lies outside its DOMAIN, {allowed.narrowed}.")
    verdict = verify(file.path, contract, target, workloads=[usual, own] if full_size else None, progress=progress)
    if verdict.status != "accepted":
        return Exported(file=None, verdict=verdict)
    if verdict.kernel_hash != file.hash:
        raise UsageError(f"{file.path} changed while it was verified. Export it again.")
    checked = own if full_size else usual
    added = f"{_launcher(file, contract, target, origin, own)}\n\n{_model(problem, origin)}\n"
    for name in sorted(bound_names(source) & bound_names(added)):
        source = free_name(source, name)
    lines = [
        f"KernelBench's {origin['problem']}: {verdict.status} for {target.name}, evidence {verdict.evidence}.",
        *coverage_lines(verdict),
        *[f"The problem's own size, {own.shape}, was not tested."] * (checked.dims != own.dims),
    ]
    head = "".join(f"# {' '.join(line.split())}\n" for line in ["Written by Tilewright.", "", *lines])
    write_atomically(out, f"{head}\n{source.rstrip()}\n\n\n{added}")
    return Exported(file=out, verdict=verdict)


def _launcher(file: KernelFile, contract: Contract, target: Target, origin: dict[str, Any], shape: Workload) -> str:
    declared, facts = file.declarations, target_facts(target)
    options = target_data(target)["compile"]
    axes = {size: (place, axis) for place, each in enumerate(contract.inputs) for axis, size in enumerate(each.shape)}
    return "import functools\n\nimport tilelang\nimport torch\n\n" + _LAUNCHER.format(
        dynamic=[name for name in declared.dynamic if name in declared.parameters],
        facts=facts,
        named=[name for name in declared.parameters if name in (*shape.fields(), *facts)],
        schedule=declared.schedule_at(shape, target),
        options=options | {"pass_configs": options.get("pass_configs", {}) | declared.pass_configs},
        dtypes=[each for each in contract.dtypes if each in declared.domain.get("dtype", contract.dtypes)],
        axes={dim.name: axes[dim.name] for dim in contract.dims},
        scalar_results=origin["scalar_results"],
    )


def _model(problem: str, origin: dict[str, Any]) -> str:
    """The problem's own constructor, so that the same seed gives the same weights, with a new `forward`."""
    body = ast.parse(_without_docstrings(problem)).body
    model = copy.deepcopy([each for each in body if isinstance(each, ast.ClassDef) and each.name == "Model"][-1])
    model.name = "ModelNew"
    for node in ast.walk(model):
        if isinstance(node, ast.Name) and node.id == "Model":
            node.id = model.name
    tensors = [name for name in origin["arguments"] if name not in origin["scalars"]]
    tensors += [f"state[{key!r}]" for key in origin["state"]]
    lines = ["state = self.state_dict()"] * bool(origin["state"])
    lines += [f"return _launch([{', '.join(tensors)}]{''.join(f', {name}={name}' for name in origin['scalars'])})"]
    for method in model.body:
        if isinstance(method, ast.FunctionDef) and method.name == "forward":
            method.body = ast.parse("\n".join(lines)).body
    kept, wanted = [ast.unparse(model)], used_names(ast.unparse(model))
    for text in map(ast.unparse, reversed(body)):
        if bound_names(text) & wanted:
            kept.insert(0, text)
            wanted |= used_names(text)
    return "\n\n".join(kept)


def _without_docstrings(source: str) -> str:
    """The checker reads them as code. Each that has lines of its own and is not a whole body is blanked."""
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            first, *rest = node.body
            if rest and getattr(node, "lineno", 0) < first.lineno <= (first.end_lineno or 0) < rest[0].lineno:
                lines[first.lineno - 1 : first.end_lineno] = [""] * ((first.end_lineno or 0) - first.lineno + 1)
    return "".join(lines).lstrip("\n")
