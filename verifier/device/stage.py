"""The run stage: compiles what the cases need, and has the device check them and time the workloads."""

from collections.abc import Callable, Iterable, Sequence

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.model import Workload
from tilewright.verifier.device.client import DeviceClient
from tilewright.verifier.device.messages import Binary, Outcome, Task
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.simulation import expected_cost

# A shape that would cost the simulator more than this gets two kinds of values, and not all.
_EVERY_KIND_UP_TO = 100.0


def run(examination: Examination, cases: Sequence[Case], workloads: Sequence[Workload] = ()) -> None:
    record, timed = examination.record, [each.case(examination.kinds[0]) for each in workloads]
    if "compile" in record.skipped:
        return
    examination.say("compiling for the device")
    for case in (*cases, *timed):
        examination.builds.start(examination.program(case), compile=True)
    artifacts = {case: examination.artifact(case.shape, compile=True) for case in (*cases, *timed)}
    if "compile" in record.skipped:
        return
    examination.say("running on the device")
    backend = examination.builds.backend
    with DeviceClient(examination.contract, backend) as device:
        tasks = tasks_for(
            examination, cases, workloads, lambda case: device.binary(examination.program(case), artifacts[case], case)
        )
        reply = device.run(tasks, stop_early=True)
    if reply.unavailable:
        record.skipped["run"] = reply.unavailable
        return
    note_runs(examination, zip(tasks, reply.outcomes, strict=False))
    record.outcomes["run"], record.timed = "passed", reply
    if backend.untimed:
        record.skipped["profile"] = backend.untimed


def cases_at(examination: Examination, lowered: Sequence[Shape], others: Iterable[Shape]) -> list[Case]:
    """Each shape that was lowered, and every other one that the same binaries serve; the smallest first."""
    contract, programs = (
        examination.contract,
        {kernel for each in lowered for kernel in examination.program(each).kernels},
    )
    shapes = [*lowered, *(each for each in others if programs.issuperset(examination.program(each).kernels))]
    return [
        shape.case(kind)
        for shape in sorted(dict.fromkeys(shapes), key=contract.elements_at)
        for kind in examination.kinds[: None if expected_cost(contract, shape) < _EVERY_KIND_UP_TO else 2]
    ]


def tasks_for(
    examination: Examination, cases: Sequence[Case], workloads: Sequence[Workload], binary: Callable[[Case], Binary]
) -> list[Task]:
    raced, timed = examination.builds.backend.untimed is None, [each.case(examination.kinds[0]) for each in workloads]
    checks = [Task(case=case, binaries=[binary(case)]) for case in cases]
    return checks + [Task(case=case, binaries=[binary(case)], timed=raced, peers=raced) for case in timed]


def note_runs(examination: Examination, runs: Iterable[tuple[Task, Outcome]]) -> None:
    """Raises the first failure."""
    record = examination.record
    for task, outcome in runs:
        if outcome.failures:
            fault = outcome.failures[0].fault()
            doubt = examination.builds.backend.doubt_about_run(examination.artifact(task.case.shape))
            with record.stage("run", task.case):
                raise Fault("not-shown", f"{doubt} {fault.message}") if doubt else fault
        record.shapes[task.case.shape]["run"] = True
        record.cases["run"] += 1
