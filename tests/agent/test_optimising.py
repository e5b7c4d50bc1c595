"""No device is needed here: the verdicts are real, and a comment in each kernel says what the clock would show."""

import re

import pytest

from tilewright.agent import job
from tilewright.agent.candidate import Candidate
from tilewright.agent.record import load_run
from tilewright.contracts.case import Shape
from tilewright.knowledge.collection import find_card
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.verdict import Advice, Estimate, Profile, Timing, Verdict, WorkloadProfile

SHAPE = Shape(dims={"M": 4, "N": 24}, dtype="float16")


def profile(*workloads):
    rows = [
        WorkloadProfile(workload=f"w{place}", shape=SHAPE, flops=1, bytes=1, **fields)
        for place, fields in enumerate(workloads)
    ]
    return Profile(kind="measured", device="a test", ceiling_gigabytes_per_second=1, ceiling_tflops=1, workloads=rows)


def timed(microseconds, spread=0.01):
    advice = [Advice(code="narrow", message="Load more at once.", launch=0, card="wide-loads")]
    time = Timing(microseconds=microseconds, spread=spread)
    return {"time": time, "roofline_share": 0.5, "bound_by": "memory", "advice": advice}


def modelled(microseconds, guessed=False, **fields):
    return {"estimate": Estimate(microseconds=microseconds, limited_by="", limits={}, guessed=guessed), **fields}


@pytest.fixture
def taking(verified, swiglu, monkeypatch, tmp_path):
    shared = job.verify

    def verify(file, *arguments, **how):
        text, plain = file.read_text(), tmp_path / file.name
        plain.write_text(re.sub(r"# takes \d+\n", "", text))
        own = {"kernel": str(file), "kernel_hash": KernelFile(file).hash}
        verdict = shared(plain, *arguments, **how).model_copy(update=own)
        claimed = re.search(r"# takes (\d+)", text)
        return verdict.model_copy(update={"profile": profile(timed(int(claimed[1])))}) if claimed else verdict

    monkeypatch.setattr(job, "verify", verify)
    return lambda microseconds, reply=swiglu.right: reply.replace("DYNAMIC", f"# takes {microseconds}\nDYNAMIC")


def test_the_budget_goes_to_faster_kernels_and_the_best_is_kept(forge_swiglu, server, swiglu, taking):
    server.replies = [taking(100), taking(1, swiglu.wrong), taking(50), taking(70)]
    forged = forge_swiglu(**server.options, tune=True)

    assert (forged.status, forged.attempts, forged.first_accepted, forged.best) == ("accepted", 4, 1, 3)
    assert "# takes 50" in forged.kernel.read_text()
    assert (forged.first_speeds[0].microseconds, forged.speeds[0].microseconds) == (100, 50)
    assert [each.follows for each in load_run(forged.record).attempts] == [None, 1, 2, 3]
    for needed in ("100.0 µs", "Load more at once.", find_card("wide-loads").title):
        assert needed in server.requests[1].partition("## Its profile")[2]
    assert "## wrong-value" in server.requests[2]
    assert "# takes 50" in server.requests[3].partition("# Make it faster")[2]


@pytest.mark.parametrize(
    ("second", "options", "reason"),
    [
        ("It is at the roofline.", {}, "nothing more to gain"),
        ({"status": 401, "error": "No"}, {}, "refused the key"),
        ({"text": "Well", "cut_off": True}, {"optimise": 1}, "attempts to optimise (1) are spent"),
    ],
    ids=["content", "key", "limit"],
)
def test_however_optimising_ends_the_accepted_kernel_is_delivered(
    forge_swiglu, server, taking, second, options, reason
):
    server.replies = [taking(100), second]
    forged = forge_swiglu(**server.options, **options)
    assert (forged.status, forged.best, len(server.requests)) == ("accepted", 1, 2)
    assert reason in forged.stopped


def test_without_a_clock_optimising_has_to_be_asked_for(forge_swiglu, server, swiglu):
    server.replies = [swiglu.right] * 3
    assert forge_swiglu(**server.options).attempts == 1
    assert forge_swiglu(**server.options, optimise=1).best == 1
    assert "Nothing can be timed here" in server.requests[2]


@pytest.mark.parametrize(
    ("challenger", "holder", "wins"),
    [
        ([timed(90)], [timed(100)], True),
        ([timed(99)], [timed(100)], False),
        ([timed(90, spread=0.2)], [timed(100)], False),
        ([timed(20, spread=0.4)], [timed(100, spread=1.3)], True),
        ([timed(50), timed(110)], [timed(100), timed(100)], True),
        ([timed(1)], [timed(100), timed(100)], False),
        ([{"counted_bytes": 1}], [timed(100)], False),
        ([{"counted_bytes": 500}], [{"counted_bytes": 1000}], True),
        ([{"counted_bytes": 990}], [{"counted_bytes": 1000}], False),
        ([{"counted_bytes": 500}, {"counted_bytes": 1200}], [{"counted_bytes": 1000}] * 2, False),
        ([modelled(50, counted_bytes=2000)], [modelled(100, counted_bytes=1000)], True),
        ([modelled(99, counted_bytes=1)], [modelled(100, counted_bytes=1000)], False),
        ([modelled(50, guessed=True)], [modelled(100)], False),
        ([], [], False),
    ],
)
def test_a_kernel_wins_only_by_a_gain_that_was_shown(challenger, holder, wins):
    ours, theirs = (
        Candidate.model_construct(verdict=Verdict.model_construct(profile=profile(*each)))
        for each in (challenger, holder)
    )
    assert ours.beats(theirs) == wins
