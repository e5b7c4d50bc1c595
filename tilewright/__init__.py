"""Contracts, a GPU-free verifier and an agent for TileLang kernels.

The public API is what `__all__` names, the four modules among it included. Every other module is internal,
and so is any member of a class that `tests/public/surface.yaml` does not list.
Each name is imported on first use, since some bring PyTorch with them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright import authoring, ops, plug_in, testing
    from tilewright.agent.result import Forged
    from tilewright.api import ask, forge, verify
    from tilewright.contracts.catalogue import load_contract
    from tilewright.contracts.derived.api import contract
    from tilewright.contracts.errors import UsageError
    from tilewright.contracts.model import Contract
    from tilewright.emulation.api import simulate
    from tilewright.emulation.externs import extern
    from tilewright.emulation.session import NotSimulated, SimulationError
    from tilewright.knowledge.search import Answer
    from tilewright.verifier.findings import Finding
    from tilewright.verifier.verdict import Verdict

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Contract",
    "Finding",
    "Forged",
    "NotSimulated",
    "SimulationError",
    "UsageError",
    "Verdict",
    "ask",
    "authoring",
    "contract",
    "extern",
    "forge",
    "load_contract",
    "ops",
    "plug_in",
    "simulate",
    "testing",
    "verify",
]

_HOMES = {
    "Answer": "knowledge.search",
    "Contract": "contracts.model",
    "Finding": "verifier.findings",
    "Forged": "agent.result",
    "NotSimulated": "emulation.session",
    "SimulationError": "emulation.session",
    "UsageError": "contracts.errors",
    "Verdict": "verifier.verdict",
    "ask": "api",
    "contract": "contracts.derived.api",
    "extern": "emulation.externs",
    "forge": "api",
    "load_contract": "contracts.catalogue",
    "simulate": "emulation.api",
    "verify": "api",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tilewright' has no attribute {name!r}")
    module = import_module(f"tilewright.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module
