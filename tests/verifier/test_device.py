"""The run and profile stages. The harness is the same on any PyTorch device, so most of it is tried on the CPU."""

import fcntl
from itertools import count
from pathlib import Path

import pytest
import torch

from tilewright import load_contract, verify
from tilewright.contracts.domain import parse_case
from tilewright.contracts.targets import load_target
from tilewright.kernels.library import find
from tilewright.verifier import profile
from tilewright.verifier.candidate import Candidate, KernelFile
from tilewright.verifier.device import job, timing, turns
from tilewright.verifier.device.client import binary_of
from tilewright.verifier.device.harness import Bench, Entrant
from tilewright.verifier.device.messages import Allocation, Ceilings, Outcome, Task
from tilewright.verifier.devices import local_device
from tilewright.verifier.findings import Fault
from tilewright.verifier.verdict import Timing

CORPUS = Path(__file__).parents[2] / "evals/corpus"
SOFTMAX = load_contract("softmax")
CASE = parse_case("M=5,N=33,dtype=float16", SOFTMAX)
TENSORS = [Allocation(name=name, dtype="float16", sizes=(5, 33)) for name in "xy"]


def right(x, y):
    y.copy_(x.float().softmax(-1))


def past_the_end(x, y):
    right(x, y)
    y.as_strided((1,), (1,), y.storage_offset() + y.numel()).zero_()


def changes_its_input(x, y):
    right(x, y)
    x[0, 0] += 1


def skips_a_row(x, y):
    right(x[1:], y[1:])


def keeps_the_larger(x, y):
    y.copy_(torch.fmax(y, x.float().softmax(-1)))


@pytest.mark.parametrize(
    ("kernel", "code"),
    [
        (past_the_end, "out-of-bounds"),
        (changes_its_input, "input-changed"),
        (skips_a_row, "unwritten-output"),
        (keeps_the_larger, "unwritten-output"),
        (lambda x, y: y.fill_(1 / 33), "wrong-value"),
    ],
)
def test_a_binary_is_held_to_its_guard_bands_its_inputs_and_the_bound(kernel, code):
    Entrant(Bench(SOFTMAX, CASE, TENSORS, "cpu"), right, TENSORS).check(sampled=False)
    with pytest.raises(Fault) as caught:
        Entrant(Bench(SOFTMAX, CASE, TENSORS, "cpu"), kernel, TENSORS).check(sampled=False)
    assert caught.value.code == code


def test_bits_that_change_between_calls_are_a_race_even_within_the_bound():
    def flickering():
        calls = count()

        def kernel(x, y):
            right(x, y)
            if next(calls) == 4:
                y.view(torch.int16)[2, 7] ^= 1

        return Entrant(Bench(SOFTMAX, CASE, TENSORS, "cpu"), kernel, TENSORS)

    flickering().check(sampled=False, repeats=2)
    with pytest.raises(Fault, match="different bits in `y`") as caught:
        flickering().check(sampled=False, repeats=6)
    assert caught.value.code == "race"


@pytest.mark.parametrize(("name", "repeated"), [("row_tiles", True), ("shared_atomic", False)])
def test_only_a_kernel_without_atomics_must_repeat_its_bits(name, repeated):
    contract, file = load_contract("rms_norm"), KernelFile(CORPUS / f"right/rms_norm/{name}.py")
    shape = contract.workloads[0].shape
    program = Candidate(file, contract, load_target("h100"), None).program(shape)
    assert bool(binary_of(program, contract, shape, []).repeats) == repeated


def test_an_answer_replayed_while_on_the_clock_is_refused(monkeypatch):
    def race(device, calls, prepare):
        for number in range(3):
            for key, call in calls.items():
                prepare(key, number)
                call()
        return dict.fromkeys(calls, Timing(microseconds=1, spread=0))

    remembered = {}

    def replays(x, y):
        y.copy_(remembered.setdefault(x.data_ptr(), x.float().softmax(-1)))

    monkeypatch.setattr(timing, "race", race)
    bench, outcome = Bench(SOFTMAX, CASE, TENSORS, "cpu"), Outcome()
    entrants = dict(enumerate(Entrant(bench, kernel, TENSORS) for kernel in (right, replays)))
    for entrant in entrants.values():
        entrant.check(sampled=False)
    job.time_entrants(bench, Task(case=CASE, binaries=[], timed=True), entrants, outcome)

    assert (list(outcome.times), list(outcome.failures)) == ([0], [1])


def test_a_time_below_the_roofline_is_refused():
    workload, ceilings = SOFTMAX.workloads[0], Ceilings(gigabytes_per_second=3000, tflops=800, cache_bytes=50 << 20)
    static = profile.estimate(SOFTMAX, load_target("h100"), workload, [], None)

    def measured(microseconds):
        outcome = Outcome(times={0: Timing(microseconds=microseconds, spread=0)})
        return profile.measured(SOFTMAX, workload, static, outcome, ceilings)

    assert measured(200).roofline_share == pytest.approx((2 * 32768 * 4096 * 2 - (50 << 20)) / 3e6 / 200, abs=1e-3)
    with pytest.raises(Fault, match="needs at least"):
        measured(90)


@pytest.mark.gpu
@pytest.mark.skipif(local_device() is None, reason="needs a GPU")
def test_on_a_gpu_a_kernel_is_timed_beside_its_peers():
    verdict = verify(find("swiglu", local_device().target), "swiglu", local_device().target)

    assert (verdict.status, verdict.evidence, verdict.profile.kind) == ("accepted", "timed", "measured")
    assert all(each.peers and each.time.spread >= 0 and each.copy_share for each in verdict.profile.workloads)


def test_timing_waits_for_those_who_check_and_keeps_them_out(tmp_path, monkeypatch):
    gate, room = tmp_path / "gate", tmp_path / "room"
    gate.touch()
    room.touch()
    monkeypatch.setattr(turns, "_held", {})
    turns.join(gate, room)

    def another_process_may(how):
        with room.open() as file:
            try:
                fcntl.flock(file, how | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    seen = []
    timing.race("cpu", {"probe": lambda: seen.append(another_process_may(fcntl.LOCK_SH))})
    assert seen and not any(seen)
    assert another_process_may(fcntl.LOCK_SH) and not another_process_may(fcntl.LOCK_EX)
