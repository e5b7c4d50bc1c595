"""Lets verdicts on several targets share the simulations of a source that means the same on all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tilewright.contracts.case import Case
from tilewright.contracts.model import Contract
from tilewright.verifier.backends import backend_for
from tilewright.verifier.program import Program
from tilewright.verifier.simulation import Simulated, simulate

# The simulator never reads these. Any other field of a target keeps two simulations apart.
_UNREAD = {
    *("name", "backend", "arch", "cards", "tilelang", "compile_options", "kernel_folders", "dtypes", "peak", "sources"),
    *("shared_bytes_per_block", "shared_bytes_per_core", "threads_per_core", "simulator_checked_on"),
}
_PASSED: ContextVar[dict[Any, Simulated] | None] = ContextVar("passed", default=None)


@contextmanager
def reusing_simulations() -> Iterator[None]:
    before = _PASSED.get()
    _PASSED.set({})
    try:
        yield
    finally:
        _PASSED.set(before)


def simulate_source(program: Program, contract: Contract, case: Case, windows: int, budget: float) -> Simulated:
    """Only passes are kept, so each fault is found afresh."""
    if (passed := _PASSED.get()) is None:
        return simulate(program, contract, case, windows=windows, budget=budget)
    target = program.target
    meaning = target.model_dump_json(exclude=_UNREAD), program.has_wgmma, type(backend_for(target)).as_traced
    key = program.hash, meaning, contract.name, case.model_dump_json(), windows
    if key not in passed:
        passed[key] = simulate(program, contract, case, windows=windows, budget=budget)
    return passed[key]
