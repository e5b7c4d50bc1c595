"""The run stage: compiles what the cases need, and has the device check them and time the workloads."""

from collections.abc import Sequence

from tilewright.contracts.case import Case
from tilewright.contracts.model import Workload
from tilewright.verifier.device.client import DeviceClient
from tilewright.verifier.device.messages import Task
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault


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

        def task(case: Case, **how: bool) -> Task:
            return Task(case=case, binaries=[device.binary(examination.program(case), artifacts[case], case)], **how)

        raced = backend.untimed is None
        tasks = [*map(task, cases), *(task(case, timed=raced, peers=raced) for case in timed)]
        reply = device.run(tasks, stop_early=True)
    if reply.unavailable:
        record.skipped["run"] = reply.unavailable
        return
    for each, outcome in zip(tasks, reply.outcomes, strict=False):
        if outcome.failures:
            fault, doubt = outcome.failures[0].fault(), backend.doubt_about_run(artifacts[each.case])
            with record.stage("run", each.case):
                raise Fault("not-shown", f"{doubt} {fault.message}") if doubt else fault
        record.shapes[each.case.shape]["run"] = True
        record.cases["run"] += 1
    record.outcomes["run"], record.timed = "passed", reply
    if backend.untimed:
        record.skipped["profile"] = backend.untimed
