"""What a plug-in's adapter imports. `examples/plug_in/` has one.

An adapter may use `Backend`'s `target`, and override its `hardware`, `guide`, `check` and three `missing_` methods.
The other hooks serve Tilewright's own backends, and may change.
"""

from tilewright.verifier.backends.base import Backend
from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.walk import calls
from tilewright.verifier.program import Program

__all__ = ["Backend", "Fault", "Program", "calls"]
