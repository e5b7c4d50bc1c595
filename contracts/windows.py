"""Windows: parts of a large problem that the reference can compute on their own."""

import itertools
from collections.abc import Callable, Iterator, Mapping

from tilewright.contracts.case import Shape
from tilewright.contracts.model import Contract, Window

# Along a tiled dimension, this many at once keep a float64 reference within a small GPU's memory.
_CHUNK = 1024


def _widened(contract: Contract, shape: Shape, window: Window) -> Window:
    return contract.widen_window(window, shape) if contract.widen_window else window


def window_around(contract: Contract, shape: Shape, point: Mapping[str, int]) -> Window:
    """A small window that holds a point, given by dimension."""
    window = {}
    for dim in contract.dims:
        if dim.window:
            size = shape.dims[dim.name]
            start = max(0, min(point.get(dim.name, 0) - dim.window // 2, size - dim.window))
            window[dim.name] = range(start, min(size, start + dim.window))
    return _widened(contract, shape, window)


def covering_windows(contract: Contract, shape: Shape, growth: int = 1) -> Iterator[Window]:
    """Large windows that together hold every output; up to `growth` times larger along counts, such as batches."""
    spans = {}
    for dim in contract.dims:
        if dim.window:
            size, step = shape.dims[dim.name], _CHUNK if dim.tiled else dim.window
            if not dim.tiled and growth > 1 and _stands_alone(contract, shape, dim.name):
                factor = min(growth, -(-size // step))
                step, growth = step * factor, growth // factor
            spans[dim.name] = [range(start, min(size, start + step)) for start in range(0, size, step)]
    for chosen in itertools.product(*spans.values()):
        yield _widened(contract, shape, dict(zip(spans, chosen, strict=True)))


def _stands_alone(contract: Contract, shape: Shape, name: str) -> bool:
    """Whether moving along it leaves the rest of a window where it is. A query head takes its key head along."""
    first, last = (window_around(contract, shape, {name: at}) | {name: range(0)} for at in (0, shape.dims[name]))
    return first == last


def in_blocks(name: str, block: int, blocks: str) -> Callable[[Window, Shape], Window]:
    """A `widen_window` that takes whole blocks along a dimension. `blocks` is the formula that counts them."""

    def widen(window: Window, shape: Shape) -> Window:
        first, last = window[name].start // block, -(-window[name].stop // block)
        return window | {name: range(first * block, min(last * block, shape.dims[name])), blocks: range(first, last)}

    return widen
