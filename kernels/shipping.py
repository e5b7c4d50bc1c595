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
from tilewright.kernels.header import compilations, header
from tilewright.kernels.needs import dynamic_dimensions
from tilewright.kernels.relocation import in_the_original, renumbered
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
    text = exported_text(path, contract, target, tuned := stored_rows(path, contract, target), carried)
    if not verified:
        top = header(text, contract, target, None, (carried.contract, None) if carried else None)
        return Shipped(kernel=_stored(top + text, contract), notes=_notes(text, contract, target))
    verdict = verify(_stored(text, contract), contract, target, progress=progress)
    shipped = seal(verdict, contract, target, backward=backward, progress=progress)
    if shipped.kernel:
        return shipped
    if backward and carried and shipped.backward_verdict:
        return _blaming(shipped, "backward_verdict", carried.path, bool(carried.schedules))
    return _blaming(shipped, "verdict", path, bool(tuned))


def _blaming(refused: Shipped, verdict: str, path: Path, tuned: bool) -> Shipped:
    """Names the file that has to be mended. Only the draft holds tuned schedules, so only it can replay those."""
    if tuned:
        note = f"The verdict is on a copy of {path} that has its tuned schedules. Mend the original."
        return refused.model_copy(update={"notes": [note]})
    return refused.model_copy(update={verdict: in_the_original(getattr(refused, verdict), path)})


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
    draft = KernelFile(verdict.kernel)
    judged = verdict.kernel_hash, verdict.contract.hash, verdict.target, verdict.schedule
    if judged != (draft.hash, contract.hash, target.name, {}):
        raise UsageError(f"The verdict is not about {draft.path} as it is now. Export it again.")
    notes = _notes(draft.source, contract, target)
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
    top = header(draft.source, contract, target, verdict, (carried.contract, second) if carried and second else None)
    verdict = renumbered(verdict, lambda line: line + top.count("\n"))
    shipped = Shipped(kernel=None, verdict=verdict, backward_verdict=second, notes=notes)
    return shipped.at(_stored(top + draft.source, contract))


def _notes(text: str, contract: Contract, target: Target) -> list[str]:
    if target.torch_device is None:
        return [f"PyTorch has no tensors on {target.name}, so the file's `{contract.name}` function only raises."]
    return [compilations(text, contract)] if dynamic_dimensions(text) == [] else []


def _stored(text: str, contract: Contract) -> Path:
    """In a folder of its own. It stays, so that findings replay."""
    folder = store.home().resolve() / "cache" / "exports" / digest(text)
    write_atomically(path := folder / f"{contract.name}.py", text)
    return path
