"""One adapter for each family of chips: the module of the backend's name, whose `ADAPTER` is a `Backend`."""

import importlib
import pkgutil
from importlib.util import find_spec

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import Target
from tilewright.verifier.backends.base import Backend


def backend_for(target: Target) -> Backend:
    """A plug-in may name its own adapter, or a backend that has one here. With neither, its kernels are lowered."""
    if target.adapter:
        try:
            return pkgutil.resolve_name(target.adapter)(target)
        except (ImportError, AttributeError, ValueError) as error:
            message = f"The adapter {target.adapter} of the plug-in {target.plug_in} cannot be loaded: {error}."
            raise UsageError(f"{message} Mend or uninstall the plug-in.") from error
    module = f"{__name__}.{target.backend}"
    return importlib.import_module(module).ADAPTER(target) if find_spec(module) else Backend(target)
