"""The models of TileLang's operations. Importing this package fills the table."""

from tilewright.verifier.simulator.ops import (
    atomics,
    barriers,
    clusters,
    control,
    copies,
    matrices,
    matrix_cores,
    pointers,
    random,
    reductions,
    scalars,
    scales,
    simdgroups,
    tensor_cores,
    tma,
    warps,
)

__all__ = [
    "atomics",
    "barriers",
    "clusters",
    "control",
    "copies",
    "matrices",
    "matrix_cores",
    "pointers",
    "random",
    "reductions",
    "scalars",
    "scales",
    "simdgroups",
    "tensor_cores",
    "tma",
    "warps",
]
