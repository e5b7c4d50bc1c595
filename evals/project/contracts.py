"""`contracts new --like`, with whatever its flags leave out taken from the project file, or else from the code."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilewright.contracts.derived.api import NewContract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import DEFAULT_TARGET
from tilewright.evals.project.code import Code
from tilewright.evals.project.file import nearest_project
from tilewright.evals.project.signatures import settings_of, signature_of
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.entry import parse_binding
from tilewright.verifier.like.discovery import new_like


def contract_like(
    kernel: str, inputs: Sequence[str], out: Path | None, *, bind: Any, target: str | None, **how: Any
) -> NewContract:
    """`how` is as for `new_like`."""
    if blank := re.search(r"<[A-Z]+>", str([inputs, how.get("outputs"), how.get("attributes")])):
        raise UsageError(f"The command still has {blank[0]}, which the code does not show. Put yours in its place.")
    project = nearest_project()
    if project and (name := project.named(kernel)):
        listed = project.operators[name]
        kernel, inputs, bind = project.address(listed.entry), inputs or listed.inputs, bind or listed.bind
        out = out or (Path(project.address(listed.contract)) if listed.contract.endswith(".py") else None)
        how["name"] = how.get("name") or re.sub(r"\W", "_", name)
        how["workloads"] = how.get("workloads") or listed.shapes
    file = KernelFile(kernel, bind)
    function = file.entry.function if file.entry else "build"
    if found := Code(file.sources).found(file.path, function):
        signature = signature_of(found)
        inputs = inputs or signature.inputs
        if list(inputs) == signature.inputs and not how.get("in_place"):
            how["outputs"] = how.get("outputs") or signature.outputs
        bound = parse_binding(bind)
        named = {node.id for each in bound.values() for node in ast.walk(ast.parse(each)) if isinstance(node, ast.Name)}
        settings = {
            name: each for name, each in settings_of(found.function).items() if name not in bound.keys() - named
        }
        how["attributes"] = (settings if file.entry else {}) | how.get("attributes", {})
    if not inputs:
        raise UsageError(f"The code of {kernel} does not show its inputs' sizes. Declare each, as in --input 'x[M,N]'.")
    out = out or Path(
        "contracts", f"{how.get('name') or (function.partition('.')[0] if file.entry else file.path.stem)}.py"
    )
    return new_like(kernel, inputs, out, bind=bind, target=target or DEFAULT_TARGET, **how)
