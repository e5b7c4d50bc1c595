"""How far a verdict on each target can get on this machine."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import Target
from tilewright.verifier import sandbox
from tilewright.verifier.verdict import Evidence

_PROBE_SECONDS = 60.0


class Reach(BaseModel, frozen=True):
    evidence: Evidence
    compiles: bool = False
    # What stands in the way of more.
    missing: str | None = None

    @property
    def words(self) -> str:
        if self.evidence != "simulated":
            return self.evidence
        return f"simulated, {'compiled' if self.compiles else 'lowered'}"


def reach(targets: Iterable[Target], broken: Mapping[str, str] | None = None) -> dict[str, Reach]:
    """`broken` says, by backend, why a compiler that is installed was found not to work."""
    sandbox.start()
    return {target.name: _reach(target, (broken or {}).get(target.backend)) for target in targets}


def _unknown_to_tilelang(target: Target) -> str | None:
    if not target.plug_in:
        return None
    probe = sandbox.Job("tilewright.verifier.backends.lowering:knows", {"target": target.tilelang}, _PROBE_SECONDS)
    if sandbox.submit(probe).result().value is True:
        return None
    return f"the installed TileLang has no target {target.tilelang}; install the fork that has"


def _reach(target: Target, broken: str | None) -> Reach:
    from tilewright.verifier.backends import backend_for

    try:
        backend = backend_for(target)
    except UsageError as error:
        return Reach(evidence="none", missing=str(error))
    if not target.simulated:
        return Reach(evidence="none", missing=f"its dialect, {target.dialect}, is not simulated")
    if missing := backend.missing_lowering() or _unknown_to_tilelang(target):
        return Reach(evidence="none", missing=missing)
    if missing := backend.missing_toolchain() or broken:
        return Reach(evidence="simulated", missing=missing)
    if missing := backend.missing_device():
        return Reach(evidence="simulated", compiles=True, missing=missing)
    return Reach(evidence="run" if backend.untimed else "timed", compiles=True, missing=backend.untimed)
