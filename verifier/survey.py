"""Compiles many schedules side by side and, on a device, checks and times each binary."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.contracts.case import Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.model import Contract, Workload
from tilewright.contracts.targets import Target, load_target
from tilewright.verifier.backends import backend_for
from tilewright.verifier.builds import Builds
from tilewright.verifier.candidate import Candidate, Declarations, KernelFile
from tilewright.verifier.device.client import DeviceClient
from tilewright.verifier.device.messages import Binary, Task
from tilewright.verifier.findings import Fault, Finding
from tilewright.verifier.performance.analysis import analyse
from tilewright.verifier.program import Program
from tilewright.verifier.static import checks
from tilewright.verifier.verdict import Resources, Timing

__all__ = ["Declarations", "Trial", "declarations", "estimates", "survey"]


class Trial(BaseModel):
    """One schedule at one workload. A time here ranks schedules; only `verify` accepts one."""

    schedule: dict[str, Any]
    workload: str
    shape: Shape
    time: Timing | None = None
    launches: list[Resources] = []
    finding: Finding | None = None


def declarations(path: str | Path) -> Declarations:
    try:
        return KernelFile(path).declarations
    except Fault as fault:
        raise UsageError(f"{path} is not a kernel file: {fault.message} Run `tilewright verify` on it first.") from None


def estimates(
    path: str | Path,
    contract: Contract,
    target: Target,
    schedules: Sequence[dict[str, Any]],
    workloads: Sequence[Workload],
) -> dict[Workload, list[float | None]]:
    """Each schedule's modelled microseconds, from lowering alone: infinite if it is refused, and None if unknown."""
    file, programs = KernelFile(path), list[tuple[Workload, int, Program]]()
    candidates = [Candidate(file, contract, target, schedule) for schedule in schedules]
    times: dict[Workload, list[float | None]] = {each: [math.inf] * len(schedules) for each in workloads}
    with Builds(backend_for(target), link=False) as builds:
        for workload, (place, candidate) in itertools.product(workloads, enumerate(candidates)):
            with suppress(Fault):
                checks.check(program := candidate.program(workload.shape), contract, target, workload.shape)
                builds.start(program)
                programs.append((workload, place, program))
        for workload, place, program in programs:
            with suppress(Fault):
                analysis = analyse(contract, workload.shape, program, builds.get(program))
                times[workload][place] = analysis.microseconds() if analysis and not analysis.guessed else None
    return times


def survey(
    path: str | Path,
    contract: str | Contract,
    target: str | Target,
    schedules: Sequence[dict[str, Any]],
    workloads: Sequence[Workload],
    wanted: Callable[[dict[str, Any], Workload], bool] = lambda schedule, workload: True,
) -> list[Trial]:
    contract, target, file = load_contract(contract), load_target(target), KernelFile(path)
    backend, candidates = backend_for(target), [Candidate(file, contract, target, schedule) for schedule in schedules]
    has_device = not (backend.untimed or backend.missing_device())
    trials: list[Trial] = []
    with Builds(backend, link=has_device) as builds, DeviceClient(contract, backend) as device:
        started: list[tuple[int, Trial, Program]] = []
        for number, workload in enumerate(workloads):
            for candidate, schedule in zip(candidates, schedules, strict=True):
                if not wanted(schedule, workload):
                    continue
                trials.append(trial := Trial(schedule=schedule, workload=workload.name, shape=workload.shape))
                try:
                    checks.check(program := candidate.program(trial.shape), contract, target, trial.shape)
                    builds.start(program, compile=True)
                    started.append((number, trial, program))
                except Fault as fault:
                    trial.finding = fault.finding()
        waiting: dict[int, list[tuple[Trial, Binary]]] = {}
        for number, trial, program in started:
            try:
                artifact = builds.get(program, compile=True)
                trial.launches = artifact.launches_on(program.grids(contract, trial.shape))
                if artifact.library and has_device:
                    waiting.setdefault(number, []).append((trial, device.binary(program, artifact, trial.shape)))
            except Fault as fault:
                trial.finding = fault.finding()
        _time(device, list(waiting.values()))
    return trials


def _time(device: DeviceClient, groups: list[list[tuple[Trial, Binary]]]) -> None:
    """A binary that takes the device down costs its own trial; the rest go on in a new process."""
    values = device.contract.values[0].name
    while groups := [group for group in groups if group]:
        tasks = [
            Task(case=g[0][0].shape.case(values), binaries=[b for _, b in g], timed=True, sampled=True) for g in groups
        ]
        reply = device.run(tasks, stop_early=False)
        if reply.unavailable:
            raise UsageError(f"Nothing could be timed: {reply.unavailable}.")
        for group, outcome in zip(groups, reply.outcomes, strict=False):
            for place, (trial, _) in enumerate(group):
                trial.time = outcome.times.get(place)
                trial.finding = outcome.failures[place].fault().finding() if place in outcome.failures else None
            group[:] = [(trial, binary) for trial, binary in group if not (trial.time or trial.finding)]
