"""Small workloads for a target that runs on a processor, made from a contract's real ones by one rule."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilewright.contracts.model import Workload

if TYPE_CHECKING:
    from tilewright.contracts.domain import Domain

_FLOPS_PER_ELEMENT = 256


def cut_down(domain: Domain, elements: int) -> list[Workload]:
    """The contract's workloads, each of at most so many elements where the constraints allow."""
    small: dict[object, Workload] = {}
    for workload in domain.contract.workloads:
        cut = _cut_down(domain, workload, elements)
        small.setdefault(cut.shape, cut)
    return list(small.values())


def _cut_down(domain: Domain, workload: Workload, elements: int) -> Workload:
    """Halves counts such as heads, then rows, and last the inner sizes. Matrix products are kept near square."""
    contract, cut, wanted = domain.contract, workload, dict(workload.dims)
    free = [dim for dim in contract.dims if not domain.ranges[dim.name].values]
    counts = {dim.name: 2 * dim.small for dim in free if not dim.tiled}
    rows = {dim.name: 4 * dim.window for dim in free if dim.tiled and dim.window and not contract.matrix_units}
    for least in (counts, rows, {dim.name: 1 for dim in free}):
        while contract.elements_at(cut) > elements or contract.flops_at(cut) > _FLOPS_PER_ELEMENT * elements:
            if not (large := [name for name, size in least.items() if wanted[name] >= 2 * size]):
                break
            wanted[name := max(large, key=wanted.__getitem__)] //= 2
            if dims := domain.nearest(wanted, name, workload.attributes):
                cut = workload.model_copy(update={"name": f"{workload.name}-small", "dims": dims})
    return cut
