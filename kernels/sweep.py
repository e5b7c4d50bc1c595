"""Verifies the library's kernels wherever the record has no verdict on them. It can be stopped and started again."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from filelock import Timeout

from tilewright.contracts.catalogue import load_contract, names
from tilewright.contracts.targets import Target
from tilewright.kernels import evidence, library, matrix
from tilewright.verifier.pipeline import verify
from tilewright.verifier.verdict import Verdict


def sweep(
    contracts: Sequence[str],
    targets: Sequence[Target],
    *,
    again: bool = False,
    budget_seconds: float | None = None,
    device: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Iterator[Verdict]:
    """Each verdict, once it is in the record. Several sweeps at once share the work between them."""
    from tilewright.verifier.reuse import reusing_simulations

    for target in targets:
        library.check_names(target)
    started = time.monotonic()
    for name in [load_contract(each).name for each in contracts] or names():
        with reusing_simulations():
            for target in targets:
                if budget_seconds is not None and time.monotonic() - started >= budget_seconds:
                    return
                with suppress(Timeout), evidence.lock(target, name).acquire(blocking=False):
                    if _is_due(name, target, again):
                        say = partial(_say, progress, f"{name} on {target.name}") if progress else None
                        verdict = verify(library.find(name, target), name, target, device=device, progress=say)
                        evidence.note(verdict)
                        yield verdict


def _say(progress: Callable[[str], None], title: str, step: str) -> None:
    progress(f"{title}: {step}")


def _is_due(name: str, target: Target, again: bool) -> bool:
    """An inconclusive verdict may have been the machine's doing, and settles nothing."""
    state = matrix.column(target, [name])[name].state
    return state in ("unverified", "changed", "inconclusive") or (again and state != "absent")
