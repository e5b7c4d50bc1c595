"""Takes a kernel reference to a device's process, or to another machine, where it cannot be traced."""

import pickle
from collections.abc import Sequence
from pathlib import Path

from tilewright.contracts.model import Contract
from tilewright.contracts.windows import covering_windows, window_around
from tilewright.verifier.device.messages import Task
from tilewright.verifier.like.contract import reference_of

# The simulator is the judge there too, so a larger case is judged by windows.
_WHOLE_UP_TO = 1 << 18


def carried(contract: Contract, tasks: Sequence[Task]) -> tuple[list[Task], bytes | None]:
    """The tasks as they can be judged there, and what `arrived` needs for them, if the reference is a kernel."""
    if (reference := reference_of(contract)) is None:
        return list(tasks), None
    judged, programs = [], {}
    for task in tasks:
        case, covering = task.case, list(covering_windows(contract, task.case))
        sampled = task.sampled or len(covering) > 1 or contract.elements_at(case) > _WHOLE_UP_TO
        judged.append(task.model_copy(update={"sampled": sampled}))
        for window in [window_around(contract, case, {}), *covering * (not sampled)]:
            sizes = [
                [
                    len(window[axis]) if axis in window else size
                    for axis, size in zip(each.shape, each.sizes(case), strict=True)
                ]
                for each in contract.inputs
            ]
            shape = reference.shape_of(sizes, case.fields())
            programs[str(shape)] = reference.program(shape)
    reference.forget_analyses()
    return judged, pickle.dumps(programs)


def arrived(contract: Contract, file: Path) -> None:
    """`file` is this very code's own, and holds nothing that a candidate wrote."""
    if reference := reference_of(contract):
        reference.programs |= pickle.loads(file.read_bytes())
