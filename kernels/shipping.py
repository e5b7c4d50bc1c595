"""Verifies an exported file and the backward kernel that it carries, and heads it with what was shown."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.contracts.errors import UsageError
from tilewright.contracts.files import digest, write_atomically
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.targets import Target
from tilewright.kernels.export import BackwardKernel, backward_source, exported_text, library_backward
from tilewright.kernels.header import header
from tilewright.kernels.tune import stored_rows
from tilewright.verifier import store
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.pipeline import verify
from tilewright.verifier.verdict import Verdict


class Shipped(BaseModel, frozen=True, use_attribute_docstrings=True):
    kernel: Path | None
    """The finished file, in the store. None if a kernel was not accepted."""
    verdict: Verdict | None = None
    backward_verdict: Verdict | None = None
    notes: list[str] = []

    def at(self, place: Path) -> "Shipped":
        """For a copy. It has the same bytes and imports nothing from beside it, so the verdict is its own."""
        verdict = self.verdict and self.verdict.model_copy(update={"kernel": str(place)})
        return self.model_copy(update={"kernel": place, "verdict": verdict})


def ship(
    path: Path,
    contract: Contract,
    target: Target,
    *,
    backward: BackwardKernel | None = None,
    gradients: bool = True,
    verified: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Shipped:
    """With the schedules that were tuned here. `backward` takes the place of the library's backward kernel."""
    if backward and not gradients:
        raise UsageError("A backward kernel is for gradients. Leave out either it or --no-gradients.")
    carried = (backward or library_backward(contract, target)) if gradients else None
    carried = carried and replace(carried, schedules=stored_rows(carried.path, carried.contract, target))
    text = exported_text(path, contract, target, stored_rows(path, contract, target), carried)
    if not verified:
        top = header(contract, target, None, (carried.contract, None) if carried else None)
        return Shipped(kernel=_stored(top + text, contract), notes=_notes(contract, target))
    verdict = verify(_stored(text, contract), contract, target, progress=progress)
    return seal(verdict, contract, target, backward=backward, progress=progress)


def seal(
    verdict: Verdict,
    contract: Contract,
    target: Target,
    *,
    backward: BackwardKernel | None = None,
    workloads: Sequence[Workload] | None = None,
    **how: Any,
) -> Shipped:
    """Finishes the draft that `verdict` is about. `how` goes to `verify`, for the backward kernel.

    The library's backward kernel is left out if it is not accepted. One that the caller gave has to be.
    """
    if verdict.status != "accepted":
        return Shipped(kernel=None, verdict=verdict)
    draft, notes = KernelFile(verdict.kernel), _notes(contract, target)
    judged = verdict.kernel_hash, verdict.contract.hash, verdict.target, verdict.schedule
    if judged != (draft.hash, contract.hash, target.name, {}):
        raise UsageError(f"The verdict is not about {draft.path} as it is now. Export it again.")
    source, carried, second = backward_source(draft.source), backward or library_backward(contract, target), None
    if source and carried:
        if say := how.get("progress"):
            say(f"Verifying the backward kernel, {carried.contract.name}")
        second = verify(_stored(source, carried.contract), carried.contract, target, **how)
        if second.status != "accepted":
            if backward:
                return Shipped(kernel=None, verdict=verdict, backward_verdict=second)
            alone = _stored(exported_text(draft.path, contract, target, (), None), contract)
            shipped = seal(verify(alone, contract, target, workloads=workloads, **how), contract, target)
            notes.append(f"It has no gradients, since the library's {carried.contract.name} was {second.status}.")
            return shipped.model_copy(update={"backward_verdict": second, "notes": notes})
    top = header(contract, target, verdict, (carried.contract, second) if carried and second else None)
    shipped = Shipped(kernel=None, verdict=_lower_by(verdict, top.count("\n")), backward_verdict=second, notes=notes)
    return shipped.at(_stored(top + draft.source, contract))


def _notes(contract: Contract, target: Target) -> list[str]:
    unlaunchable = f"PyTorch has no tensors on {target.name}, so the file's `{contract.name}` function only raises."
    return [] if target.torch_device else [unlaunchable]


def _stored(text: str, contract: Contract) -> Path:
    """In a folder of its own. It stays, so that findings replay."""
    folder = store.home().resolve() / "cache" / "exports" / digest(text)
    write_atomically(path := folder / f"{contract.name}.py", text)
    return path


def _lower_by(part: Any, lines: int) -> Any:
    """Moves every source line that a verdict names."""
    if isinstance(part, list):
        return [_lower_by(each, lines) for each in part]
    if not isinstance(part, BaseModel):
        return part
    moved = {name: value and value + lines if name == "line" else _lower_by(value, lines) for name, value in part}
    return part.model_copy(update=moved)
