"""The contract whose reference is a kernel, and the file that holds one."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from torch import Tensor

from tilewright.contracts.derived import file as files
from tilewright.contracts.derived.assembly import Subject, assemble, taking
from tilewright.contracts.derived.recipe import Recipe
from tilewright.contracts.dtypes import FORMATS, Format
from tilewright.contracts.encodings import rounded
from tilewright.contracts.judging import Miss, as_tuple, between, within
from tilewright.contracts.model import Contract, Mistake
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.like.reference import Reference

_HEAD = '''"""The contract of {name}. Its reference and its bound come from running a trusted kernel on the simulator.

After an edit, run `tilewright contracts check` on this file. Verdicts then give its origin as `edited`.
"""

from tilewright.authoring import like_contract

CONTRACT = like_contract(
    __file__,
'''
_ACCURACY = (
    "Derived from the reference kernel, for each element: float32 arithmetic with fast exp, log and division, sums in "
    "any order, then one rounding of each result. A value may also be rounded to 16 bits where that kernel rounds it, "
    "but nowhere else."
)
# One judgement is a run in float64 and six with noise.
_JUDGING_COST = 12.0
_MOST_SHOWN = 24_000


class LikeContract(Contract):
    kernel: Any = Field(exclude=True)
    """Its `Reference`."""


def reference_of(contract: Contract) -> Reference | None:
    return contract.kernel if isinstance(contract, LikeContract) else None


def the_trusted_kernel(*inputs: Tensor) -> None:
    """The source above, with every float computed in float64, on the simulator."""


def subject_of(kernel: KernelFile, contract_file: Path) -> Subject:
    return Subject(the_trusted_kernel, None, (contract_file, *sorted(kernel.sources)))


def like(reference: Reference, subject: Subject, recipe: Recipe, origin: Literal["derived", "edited"]) -> LikeContract:
    """All but the reference and the bound is as for a PyTorch function."""
    base = assemble(subject, recipe, origin)

    def exact(*inputs: Tensor, **fields: Any) -> Any:
        results = reference.exact(inputs, fields)
        return tuple(results) if len(results) > 1 else results[0]

    def judge(got: Any, *inputs: Tensor, **fields: Any) -> Iterator[Miss | None]:
        sides = base.results, as_tuple(got), reference.exact(inputs, fields), reference.errors(inputs, fields)
        for operand, result, want, error in zip(*sides, strict=True):
            yield _miss(operand.name, result.double(), want.double(), error, FORMATS[operand.dtype or fields["dtype"]])

    def too_large(*inputs: Tensor, **fields: Any) -> Any:
        # FP8 takes a whole step to show.
        factors = (1.15 if "float8" in str(each.dtype) else 1.03 for each in base.results)
        pairs = zip(as_tuple(exact(*inputs, **fields)), factors, strict=True)
        return [each * factor if each.is_floating_point() else each + 1 for each, factor in pairs]

    for each in (exact, judge, too_large):
        each.__signature__ = taking([*base.workloads[0].shape.fields()])  # type: ignore[union-attr]
    # A contract's page shows the source of its reference.
    exact.__wrapped__ = the_trusted_kernel  # type: ignore[attr-defined]
    reference.contract = LikeContract(
        **dict(base)
        | {
            "summary": f"What the trusted kernel `{reference.title}` computes on {reference.target.name}.",
            "maths": _maths(reference.file),
            "accuracy": _ACCURACY,
            "reference": exact,
            "judge": judge,
            "peers": (),
            "mistakes": (Mistake(what="Results that are 3% too large, or a step in FP8.", call=too_large),),
            "judging_cost": _JUDGING_COST,
            "kernel": reference,
        }
    ).vouched_for()
    return reference.contract


def _miss(name: str, got: Tensor, want: Tensor, error: Tensor, form: Format) -> Miss | None:
    if form.is_float and form.bytes == 1:
        return between(name, got, rounded(want - error, form), rounded(want + error, form), "rounded to nearest")
    return within(name, got, want, error, form)


def _maths(kernel: KernelFile) -> str:
    others = [each for each in sorted(kernel.sources) if each != kernel.path and each.name != "__init__.py"]
    text, shown = f"The results are what `{Path(kernel.address).name}` gives, in exact arithmetic.", 0
    text += f" Its parameters get {kernel.entry.bind}." if kernel.entry and kernel.entry.bind else ""
    for path in (kernel.path, *others):
        source = path.read_text(encoding="utf-8-sig", errors="replace")
        if path == kernel.path or (shown := shown + len(source)) < _MOST_SHOWN:
            text += f"\n\n`{path.name}`:\n\n````python\n{source.rstrip()}\n````"
    return text


def like_contract(
    file: str,
    kernel: str,
    *,
    target: str = DEFAULT_TARGET,
    bind: Mapping[str, str] | None = None,
    seal: str = "",
    **fields: Any,
) -> Contract:
    """It traces nothing until a result is wanted, and none of the kernel's Python runs in this process."""
    path, recipe = Path(file).resolve(), files.read_recipe(fields)
    reference, untouched = (
        Reference(KernelFile(path.parent / kernel, bind), load_target(target)),
        files.is_untouched(path),
    )
    subject = subject_of(reference.file, path)
    contract = like(reference, subject, recipe, "derived" if untouched else "edited")
    if not untouched or files.has_moved_on(subject, seal):

        def confirm() -> None:
            from tilewright.verifier.like.discovery import confirm_windows

            confirm_windows(contract)

        reference.confirm = confirm
    return contract


def render(reference: Reference, subject: Subject, recipe: Recipe) -> str:
    kernel = reference.file
    address = str(files.seen_from(subject.files[0].parent, kernel.path)) + (
        f":{kernel.entry.function}" if kernel.entry else ""
    )
    fields: dict[str, Any] = {"kernel": address, "target": reference.target.name}
    fields |= {"bind": kernel.entry.bind} if kernel.entry and kernel.entry.bind else {}
    return files.sealed_text(_HEAD.format(name=recipe.name), fields, subject, recipe)
