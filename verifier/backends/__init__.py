"""One adapter for each family of chips: the module of the backend's name, whose `ADAPTER` is a `Backend`."""

import importlib

from tilewright.contracts.targets import Target
from tilewright.verifier.backends.base import Backend


def backend_for(target: Target) -> Backend:
    return importlib.import_module(f"{__name__}.{target.backend}").ADAPTER(target)
