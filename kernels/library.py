"""The kernels that ship with Tilewright: `<backend>/<contract>.py` beside this file."""

from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import Target, load_target

_ROOT = Path(__file__).resolve().parent


class Entry(BaseModel, frozen=True):
    contract: str
    backend: str
    path: Path


def entries() -> list[Entry]:
    """Every file, once. `backend` is its folder's name."""
    files = sorted(_ROOT.glob("[!_]*/[!_]*.py"))
    return [Entry(contract=file.stem, backend=file.parent.name, path=file) for file in files]


def find(contract: Contract | str, target: Target | str, flag: str | None = None) -> Path:
    """The library's kernel of that name. If the contract was edited, only `verify` can say that it still fits.

    `flag` is how the caller's command takes a kernel file in its place.
    """
    contract, target = load_contract(contract), load_target(target)
    available = serving(target)
    if contract.name not in available:
        raise UsageError(
            f"The library has no {contract.name} kernel for {target.name}. Give a kernel file of your own"
            f"{f' with {flag} FILE.py' if flag else ''}, or have one written with `tilewright forge --model`. "
            f"`tilewright kernels list --target {target.name}` shows what the library has."
        )
    return available[contract.name].path


def nearest(
    contract: Contract | str, target: Target | str, withhold: bool | Collection[str] = False, limit: int = 2
) -> list[Entry]:
    """Kernels to learn from, the most alike first. `withhold` names contracts to leave out; True means this one."""
    wanted = load_contract(contract)
    if isinstance(withhold, bool):
        withhold = [wanted.name] if withhold else []
    offered = [entry for name, entry in serving(load_target(target)).items() if name not in withhold]
    return sorted(offered, key=lambda entry: _likeness(wanted, load_contract(entry.contract)), reverse=True)[:limit]


def serving(target: Target) -> dict[str, Entry]:
    """Each operator's kernel, from the first of the target's folders that has one."""
    files, known = _files(target), names()
    return {f.stem: Entry(contract=f.stem, backend=f.parent.name, path=f) for f in files if f.stem in known}


def check_names(target: Target) -> None:
    """A kernel that is named after no operator would be passed over in silence."""
    for file in _files(target):
        if file.stem not in names():
            hint = unknown("operator", file.stem, names())
            raise UsageError(f"{file} must be named after its operator or, as a helper, start with _. {hint}")


def _files(target: Target) -> list[Path]:
    return [file for folder in reversed(target.kernel_folders) for file in sorted((_ROOT / folder).glob("[!_]*.py"))]


def _likeness(wanted: Contract, other: Contract) -> tuple[float, ...]:
    ours, theirs = ({operand.shape for operand in each.operands} for each in (wanted, other))
    return (
        wanted.name == other.name,
        wanted.matrix_units == other.matrix_units,
        wanted.family == other.family,
        len(ours & theirs) / len(ours | theirs),
    )
