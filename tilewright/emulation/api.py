"""`tilewright.simulate`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tilelang import tvm
from tilelang.autotuner.tuner import AutoTuneImpl
from tilelang.backend.target import determine_target
from tilelang.jit import JITImpl, JITKernel, compile

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import DEFAULT_TARGET, load_target
from tilewright.emulation.kernel import Kernel
from tilewright.emulation.session import DEFAULT_BUDGET, Inspect, Session
from tilewright.emulation.takeover import simulating


class Simulated:
    """Called as the kernel is, with CPU tensors."""

    def __init__(self, session: Session, kernel: Any) -> None:
        self._session, self._kernel = session, kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._session.inspected.clear()
        if isinstance(self._kernel, Kernel):
            return self._kernel(*args, **kwargs)
        with simulating(self._session):
            result = self._kernel(*args, **kwargs)
        return Simulated(self._session, result.adapter) if isinstance(result, JITKernel) else result

    @property
    def tiles(self) -> list[np.ma.MaskedArray]:
        """What `inspect` saw in the last call, one for each time that the line ran. Garbage is masked."""
        return [tile for seen in self._session.inspected.values() for tile in seen]

    def summary(self) -> str:
        return "\n".join(self._session.summary())


def simulate(
    kernel: Any,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: str = DEFAULT_TARGET,
    budget: float = DEFAULT_BUDGET,
    compiled: bool = False,
    inspect: str | None = None,
    reachable: Sequence[torch.Tensor] = (),
) -> Simulated:
    """Makes a PrimFunc, a `@tilelang.jit` function or a compiled kernel run on CPU tensors.

    A call raises `SimulationError` for a fault, and `NotSimulated` if it is over `budget` or uses what is not modelled.
    `out_idx` is for a PrimFunc; `inspect` is `TILE:LINE` or `TILE:LINE@X,Y,Z`; `reachable` holds the tensors
    that the kernel is given only by address.
    """
    wishes = (Inspect.parse(inspect),) if inspect else ()
    session = Session(load_target(target), budget, compiled, wishes, prints_tiles=False)
    session.addresses.update({each.untyped_storage().data_ptr(): each.untyped_storage() for each in reachable})
    if isinstance(kernel, tvm.tirx.PrimFunc):
        with simulating(session):
            return Simulated(session, compile(kernel, out_idx, target=session.tilelang_target).adapter)
    if out_idx is not None:
        raise UsageError("`out_idx` is for a PrimFunc. This kernel already says which its outputs are.")
    if isinstance(kernel, JITKernel):
        arch = determine_target(
            session.target.tilelang if session.on_npu else {"kind": "cuda", "arch": session.target.arch}, True
        )
        return Simulated(session, Kernel(session, kernel.prim_func, kernel.out_idx, arch, dict(kernel.pass_configs)))
    # Copies have caches of their own, so that the original never hands out a simulated kernel.
    if isinstance(kernel, JITImpl):
        return Simulated(session, dataclasses.replace(kernel, target=session.tilelang_target))
    if isinstance(kernel, AutoTuneImpl):
        return Simulated(
            session,
            dataclasses.replace(kernel, jit_impl=dataclasses.replace(kernel.jit_impl, target=session.tilelang_target)),
        )
    raise UsageError(
        f"Cannot simulate a {type(kernel).__name__}. Pass a PrimFunc, a jit function or a compiled kernel."
    )
