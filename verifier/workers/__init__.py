"""Verdicts side by side: in this process, in others on this machine, or on a Ray cluster.

Within `with pool(...)`, `call` does its work on a worker, and `each` keeps all the workers busy. Whatever is stored is
stored by the caller, so a call whose worker died can simply be made again.
"""

from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

from tilewright.contracts.errors import UsageError, extra
from tilewright.verifier.workers.base import GaveUp, call, count, each, installations, start
from tilewright.verifier.workers.processes import Processes

__all__ = ["GaveUp", "Processes", "call", "count", "each", "installations", "pool", "start"]


def pool(jobs: int = 1, ray: str | None = None) -> AbstractContextManager[object]:
    """The Ray cluster at that address, or else `jobs` processes. With one job, the work stays where it was."""
    if ray is None:
        return Processes(jobs) if jobs > 1 else nullcontext()
    if find_spec("ray") is None:
        raise UsageError(f"--ray needs Ray, which is not installed. {extra('ray')}")
    from tilewright.verifier.workers.cluster import Cluster

    return Cluster(ray)
