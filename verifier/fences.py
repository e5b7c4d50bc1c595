"""Looks in generated CUDA for a race that the simulator cannot see, since it does not model proxy fences."""

import re

from tilewright.verifier.findings import Finding

_TILE = re.compile(r"\*\)(\w+)\)")
_LOAD = re.compile(r" = (.*)|tl::ptx_ldmatrix(.*)")
# A matrix product is taken to use what was loaded, and so to wait for it. A new function starts afresh.
_SETTLES = re.compile(r"fence_proxy_async|mma_(?:sync|rs|ss|ts)\b|__global__")
# A value that goes straight to global memory has arrived by the time that it is stored.
_PARAMETER, _DESTINATION = re.compile(r"\* __restrict__ (\w+)"), re.compile(r"(\w+)(?:\[| \+ )")
_ARRIVES = re.compile(r"\.arrive\(|mbarrier_arrive\(")


def unfenced_tiles(source: str) -> set[str]:
    """Tiles that TMA fills, and that a thread loads from just before it arrives on a barrier, in the text's order."""
    lines = source.splitlines()
    filled = {tile[1] for line in lines if "tl::tma_load" in line and (tile := _TILE.search(line))}
    tensors = set(_PARAMETER.findall(source))
    in_flight, found = set[str](), set[str]()
    for line in lines:
        if _SETTLES.search(line):
            in_flight.clear()
        elif _ARRIVES.search(line):
            found |= in_flight
        elif (load := _LOAD.search(line)) and tensors.isdisjoint(_DESTINATION.findall(line[: load.start()])[:1]):
            in_flight |= filled.intersection(_TILE.findall(load[0]))
    return found


def missing_fence(tile: str) -> Finding:
    message = (
        f"Threads load from `{tile}`, which TMA fills, and then arrive on a barrier with no proxy fence between. If "
        "that frees the tile, the next copy may overwrite it first, which the simulator cannot show. Put the load and "
        "`T.fence_proxy_async()` together in `for _ in T.serial(1):`."
    )
    return Finding(code="missing-fence", message=message)
