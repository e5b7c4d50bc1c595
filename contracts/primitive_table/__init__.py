"""The contract of every construct that the simulator knows, for TileLang 0.1.16."""

from tilewright.contracts.primitive_table import (
    ascend,
    asynchronous,
    compiled,
    scalars,
    special,
    structure,
    threads,
    tiles,
)

PRIMITIVES = [
    each
    for group in (structure, tiles, scalars, threads, asynchronous, special, ascend, compiled)
    for each in group.GROUP
]
