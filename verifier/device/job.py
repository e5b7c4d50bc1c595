"""Runs in the sandbox, with the device: works through tasks until they are done or the device is lost."""

import gc
import pkgutil
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.model import Contract
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device import hardware, peers, timing, turns
from tilewright.verifier.device.harness import POISONS, Bench, Entrant
from tilewright.verifier.device.messages import Binary, Failure, Outcome, Reply, Task
from tilewright.verifier.findings import Fault
from tilewright.verifier.wrappers.replay import replayed

# Printed before each call, so that the parent can tell which one hung or crashed.
MARK = "tilewright-running"
_COPY = "a plain copy"
_TRIES_FOR_MEMORY = 20
_NO_MEMORY = Failure(code="timeout", message="The device has too little free memory for this shape.")
Result = TypeVar("Result")


def run(payload: dict[str, Any]) -> dict[str, Any]:
    device = payload["device"]
    if reason := hardware.unavailable(device):
        return Reply(unavailable=reason).model_dump(mode="json")
    contract, reply = contract_of(payload), Reply(device=hardware.name(device))
    load = cache(pkgutil.resolve_name(payload["loader"]))
    turns.join(*payload["locks"])
    for number, task in enumerate(map(Task.model_validate, payload["tasks"])):
        reached = [0]
        outcome = _with_room(partial(_perform, contract, task, number, device, load, reached), device)
        reply.outcomes.append(outcome := outcome or Outcome(failures={reached[-1]: _NO_MEMORY}, fatal=reached[-1]))
        if outcome.fatal is not None or (outcome.failures and payload["stop_early"]):
            break
        if task.peers and reply.ceilings is None:
            reply.ceilings = _with_room(partial(timing.ceilings, device), device)
        hardware.return_memory(device)
    return reply.model_dump(mode="json")


def contract_of(payload: dict[str, Any]) -> Contract:
    contract = load_contract(payload["contract"])
    if payload["references"]:
        from tilewright.verifier.like.carrying import arrived

        arrived(contract, Path(payload["references"]))
    return contract


def call_once(payload: dict[str, Any], number: int) -> None:
    """For a vendor's profiler: one task's binary on its inputs, with nothing judged or timed."""
    if reason := hardware.unavailable(device := payload["device"]):
        sys.exit(reason)
    task = Task.model_validate(payload["tasks"][number])
    bench = Bench(contract_of(payload), task.case, task.binaries[0].allocations, device)
    _entrant(bench, task.binaries[0], pkgutil.resolve_name(payload["loader"]))()
    hardware.module(device).synchronize()


def _entrant(bench: Bench, binary: Binary, load: Callable[[str], Any]) -> Entrant:
    functions = list(map(load, binary.libraries))
    function = functions[0] if binary.steps is None else replayed(binary.steps, functions)
    return Entrant(bench, function, binary.allocations)


def load_library(path: str) -> Callable[..., Any]:
    """The loader for what TileLang's own runtime exports."""
    from tilelang import tvm

    return tvm.runtime.load_module(path)


def _with_room(attempt: Callable[[], Result], device: str) -> Result | None:
    """None if the memory is lacking. What other processes hold is soon free again."""
    for _ in range(_TRIES_FOR_MEMORY):
        with suppress(torch.OutOfMemoryError):
            return attempt()
        gc.collect()
        hardware.return_memory(device)
        if not hardware.is_crowded(device):
            break
        turns.leave()
        time.sleep(random.uniform(1, 6))
        turns.enter()
    return None


def _perform(
    contract: Contract, task: Task, number: int, device: str, load: Callable[[str], Any], reached: list[int]
) -> Outcome:
    outcome, entrants = Outcome(), dict[int, Entrant]()
    bench, place = None, 0
    try:
        bench = Bench(contract, task.case, task.binaries[0].allocations, device)
        for place, binary in enumerate(task.binaries):
            print(MARK, number, place, file=sys.stderr, flush=True)
            reached.append(place)
            try:
                entrant = _entrant(bench, binary, load)
                entrant.check(task.sampled, binary.repeats)
                entrants[place] = entrant
            except Fault as fault:
                outcome.failures[place] = Failure(code=fault.code, message=fault.message, element=fault.element)
                bench.load(0)
        if task.timed and entrants:
            time_entrants(bench, task, entrants, outcome)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        outcome.failures[place] = Failure(
            code="device-error", message=shortened(f"{type(error).__name__}: {error}", 400)
        )
        outcome.fatal = place
    return outcome


def time_entrants(bench: Bench, task: Task, entrants: dict[int, Entrant], outcome: Outcome) -> None:
    rivals, outcome.absent_peers = peers.ready(bench) if task.peers else ({}, {})
    calls: dict[Any, Any] = {**entrants, **rivals}
    if task.peers and not bench.contract.matrix_units:
        source = torch.randint(256, (bench.contract.bytes_at(task.case) // 2,), dtype=torch.uint8, device=bench.device)
        calls[_COPY] = partial(torch.empty_like(source).copy_, source)
    last = 0

    def prepare(key: int | str, number: int) -> None:
        nonlocal last
        last = 1 + number % 2
        bench.load(last)
        if isinstance(key, int):
            entrants[key].poison(POISONS[0])

    bench.keep_only(1, 2)
    times = timing.race(bench.device, calls, prepare)
    outcome.plain_copy = times.pop(_COPY, None)
    outcome.peers = {key: time for key, time in times.items() if isinstance(key, str)}
    for place, entrant in entrants.items():
        # What the last timed call left behind, on values that no untimed call has seen.
        try:
            bench.check(entrant.results, task.sampled, POISONS[0])
            outcome.times[place] = times[place]
            # A catalogue operator has a judge only where its reference is one right answer among several.
            if task.peers and (bench.contract.origin != "catalogue" or not bench.contract.judge):
                outcome.largest_errors = bench.largest_errors(entrant.results)
        except Fault as fault:
            element = fault.element | {"seed": task.case.seed + last}
            outcome.failures[place] = Failure(
                code=fault.code, message=f"In a timed run: {fault.message}", element=element
            )
