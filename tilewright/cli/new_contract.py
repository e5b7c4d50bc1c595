"""`contracts new`."""

import contextlib
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show, show_json
from tilewright.contracts.errors import UsageError


def _repeated(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help} Repeatable.", show_default=False)


def new(
    function: Annotated[str | None, typer.Argument(metavar="[FILE.py:FUNCTION]", help="A PyTorch function.")] = None,
    like: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FUNCTION",
            help="A trusted TileLang operator as the reference, in place of a PyTorch function.",
        ),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        _repeated(
            "--input", "TENSOR", "A tensor, as 'x[M,N]', 'scale:f32[M]' or 'pos:i32[T,K] in -1..R' (R is excluded)."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The contract file to write.")] = None,
    in_place: Annotated[
        list[str] | None, _repeated("--in-place", "INPUT", "An input that the function changes.")
    ] = None,
    attribute: Annotated[
        list[str] | None,
        _repeated("--attribute", "NAME=VALUES", "A parameter and the values to try, as eps=1e-5,1e-6."),
    ] = None,
    constraint: Annotated[list[str] | None, _repeated("--constraint", "FORMULA", "Such as 'N % 128 == 0'.")] = None,
    dtype: Annotated[list[str] | None, _repeated("--dtype", "DTYPE", "By default float16 and bfloat16.")] = None,
    shape: Annotated[
        list[str] | None,
        _repeated("--shape", "SHAPE", "A workload, as M=64,N=4096, in place of the built-in ones."),
    ] = None,
    output: Annotated[
        list[str] | None, _repeated("--output", "TENSOR", "An output, as 'y[M,N]'. By default they are inferred.")
    ] = None,
    backward: Annotated[
        bool, typer.Option("--backward", help="Make the contract of its gradients, through autograd.")
    ] = False,
    wrt: Annotated[
        list[str] | None,
        _repeated("--wrt", "INPUT", "With --backward, an input whose gradient is wanted. By default all."),
    ] = None,
    judge: Annotated[
        str | None, typer.Option(help="FILE.py:FUNCTION that decides, where several answers are right.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        _repeated("--allow", "tf32|eager", "`tf32` products, or every rounding that `eager` PyTorch makes."),
    ] = None,
    bind: Annotated[
        list[str] | None, _repeated("--bind", "BINDING", "With --like, what its parameters get, as for `verify`.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="With --like, the target that it is trusted on. cuda:sm_90a by default.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The contract's name. By default the function's.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that was edited.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Make a contract from a PyTorch function or a trusted kernel. Exits with 1 if its self-test fails."""
    from tilewright.contracts.derived.api import new_contract
    from tilewright.contracts.derived.declarations import attribute as read_attribute

    how: dict[str, Any] = {
        "force": force,
        "outputs": output or (),
        "in_place": _listed(in_place),
        "attributes": dict(map(read_attribute, attribute or ())),
        "constraints": constraint or (),
        "dtypes": _listed(dtype),
        "workloads": shape or (),
        "name": name,
    }
    if like:
        if function or backward or wrt or judge or allow:
            raise UsageError("--like takes the place of a PyTorch function, and of --backward, --judge and --allow.")
        from tilewright.evals.project.contracts import contract_like

        how |= {"bind": options.merged(bind, "--bind"), "target": target}
        with progress(f"deriving a contract from {like}") as say:
            made = contract_like(like, inputs or (), out, progress=say, **how)
    elif not (function and inputs and out) or bind or target:
        raise UsageError(
            "Give a PyTorch function with --input and --out, as in `contracts new ops.py:my_norm --input 'x[M,N]' "
            "--out norm.py`; or a kernel with --like, which --bind and --target are for."
        )
    else:
        how |= {"judge": judge, "backward": _listed(wrt) or backward, "allow": _listed(allow)}
        # The function may print.
        with progress(f"deriving a contract from {function}"), contextlib.redirect_stdout(sys.stderr):
            made = new_contract(function, inputs, out, **how)
    if as_json:
        show_json(made)
    else:
        failed = [f"FAILED {each.name}  {each.detail}" for each in made.checks if not each.passed]
        lines = [
            f"{made.name}: {made.signature}",
            f"values: {', '.join(made.values)}",
            f"workloads: {'; '.join(made.workloads.values())}",
            f"self-test: {len(made.checks) - len(failed)} of {len(made.checks)} checks passed",
            *failed,
            *(f"note: {note}" for note in made.notes),
            f"contract: {made.path}",
            f"\nA kernel for it starts:\n\n{made.outline}",
            f"Then: tilewright verify KERNEL.py --contract {shlex.quote(str(out or os.path.relpath(made.path)))}",
        ]
        show("\n".join(lines))
    raise typer.Exit(0 if made.passed else 1)


def _listed(given: list[str] | None) -> list[str]:
    return [part.strip() for each in given or () for part in each.split(",")]
