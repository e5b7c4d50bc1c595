"""Evidence that a mutant which was accepted does what its original does."""

import json
from collections.abc import Sequence
from typing import Any

from tilewright.contracts.case import Case, Shape
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.program import known_sizes
from tilewright.verifier.simulation import expected_cost, output_bits
from tilewright.verifier.simulator.footprint import Footprints

# In the simulator's counted seconds. Up to here a shape is simulated whole.
_CHEAP = 0.25
_PLACES = ("ir.SourceName", "ir.Span")


def first_difference(original: Examination, mutant: Examination, shapes: Sequence[Shape]) -> Shape | None:
    """The first shape at which the generated CUDA differs, or the way that it is launched."""
    for shape in dict.fromkeys(shapes):
        try:
            if _code(original, shape) != _code(mutant, shape):
                return shape
        except Fault:
            return shape
    return None


def _code(examination: Examination, shape: Shape) -> tuple[Any, ...]:
    artifact = examination.builds.get(program := examination.program(shape))
    # The grid is neither in the CUDA nor, at this point of the lowering, in the host's code.
    grids = Footprints(program.function, known_sizes(program.symbols(examination.contract, shape))).grids
    if not grids or artifact.host_ir is None:
        raise Fault("not-shown", "The grids of launches in a loop or a branch of the host's are not known.")
    host = [node for node in json.loads(artifact.host_ir)["nodes"] if node["type"] not in _PLACES]
    return artifact.source, host, artifact.launches, list(grids.values())


def same_outputs(original: Examination, mutant: Examination, shape: Shape) -> bool:
    """Whether both simulate to the same bits at this shape, on every kind of values."""
    try:
        return expected_cost(original.contract, shape) <= _CHEAP and all(
            _outputs(original, case) == _outputs(mutant, case) for case in map(shape.case, original.kinds)
        )
    except Fault:
        return False


def _outputs(examination: Examination, case: Case) -> list[bytes]:
    return output_bits(examination.program(case), examination.contract, case)
