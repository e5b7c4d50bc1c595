import json
import subprocess
import sys
import time

import pytest

from tilewright.agent.forge import forge_each, resume
from tilewright.agent.record import find_run, load_run
from tilewright.contracts.errors import UsageError


def dies_at(words):
    def progress(step):
        if words in step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("moment", ["Looking up", "verified", "Attempt 1 was", "Attempt 2: asking", "Attempt 2 was"])
def test_the_same_call_goes_on_from_any_moment_and_asks_nothing_twice(forge_swiglu, server, swiglu, verified, moment):
    server.replies = [{"calls": [("read_contract", {})]}, swiglu.wrong, swiglu.right]
    with pytest.raises(KeyboardInterrupt):
        forge_swiglu(**server.options, progress=dies_at(moment))
    forged = forge_swiglu(**server.options)

    assert (forged.status, forged.attempts, forged.tokens.total, len(server.requests)) == ("accepted", 2, 84, 3)
    assert len(verified) == 2 + (moment == "verified")
    assert forged.notes[0].startswith(f"Resumed run {forged.run}")


def test_a_finished_call_another_call_and_a_fresh_one_start_anew(forge_swiglu, server):
    server.replies = ["No."] * 9
    first = forge_swiglu(**server.options, attempts=1)
    with pytest.raises(KeyboardInterrupt):
        forge_swiglu(**server.options, attempts=1, progress=dies_at("Attempt 1 was"))
    other = forge_swiglu(**server.options, attempts=1, withhold=True)
    fresh = forge_swiglu(**server.options, attempts=1, fresh=True)
    assert len({first.run, other.run, fresh.run}) == 3
    assert len(server.requests) == 4


def test_a_relays_reply_that_came_meanwhile_is_taken(forge_swiglu, answering, swiglu, tmp_path):
    relay = answering({})
    with pytest.raises(KeyboardInterrupt):
        forge_swiglu(**relay, progress=dies_at("waiting up to"))
    (tmp_path / "relay/001.reply.md").write_text(swiglu.right)
    assert forge_swiglu(**relay).status == "accepted"
    assert sorted(file.name for file in (tmp_path / "relay").glob("[!.]*")) == ["001.reply.md", "001.request.md"]


def test_a_stopped_run_goes_on_with_a_larger_budget_and_another_author(forge_swiglu, server, answering, swiglu):
    server.replies = [swiglu.wrong]
    stopped = forge_swiglu(**server.options, attempts=1)
    assert f"--resume {stopped.run}" in stopped.notes[-1]
    assert resume(stopped.run).stopped == stopped.stopped
    with pytest.raises(UsageError, match="keeps its withhold"):
        resume(stopped.run, withhold=True)

    forged = resume(stopped.run[-6:], attempts=2, **answering({2: swiglu.right}))
    assert (forged.status, forged.run, forged.author) == ("accepted", stopped.run, "openai:scripted, then relay")
    assert "## wrong-value" in answering.request(2)


def test_a_stored_verdict_counts_only_for_the_bytes_that_it_saw(forge_swiglu, server, swiglu, out):
    server.replies = [swiglu.right]
    forged = forge_swiglu(**server.options)
    stored = forged.record.parent / "001/swiglu.py"
    stored.write_text(stored.read_text().replace("T.exp(-gate)", "T.exp(gate)"))
    assert "T.exp(-gate)" in resume(forged.run, out=out / "again").kernel.read_text()


def test_targets_that_were_done_are_not_paid_for_again(server, out):
    server.replies = ["No.", "No."]
    how = {**server.options, "attempts": 1, "out": out}
    with pytest.raises(KeyboardInterrupt):
        forge_each("swiglu", ["H100", "A100"], **how, progress=dies_at("sm_80: Attempt 1: asking"))
    assert [each.attempts for each in forge_each("swiglu", ["H100", "A100"], **how)] == [1, 1]
    assert len(server.requests) == 2


@pytest.mark.sweep
def test_a_killed_command_resumes(server, swiglu, out):
    server.replies = [swiglu.wrong, {"hang": True}, swiglu.right]
    tilewright = [sys.executable, "-m", "tilewright"]
    command = [*tilewright, "forge", "swiglu", "--model", "openai:scripted", "--base-url", server.url, "--out", out]
    with subprocess.Popen([*command, "--allow-narrowing", json.dumps(swiglu.domain)]) as process:
        while len(server.requests) < 2 and process.poll() is None:
            time.sleep(0.05)
        try:
            with pytest.raises(UsageError, match="still at work"):
                resume("last")
        finally:
            process.kill()
    listed = json.loads(subprocess.run([*tilewright, "runs", "--json"], capture_output=True, check=True).stdout)
    assert (listed[0]["status"], listed[0]["attempts"]) == ("interrupted", 1)

    done = subprocess.run([*tilewright, "forge", "--resume", "last", "--json"], capture_output=True, check=True)
    assert json.loads(done.stdout)["attempts"] == 2
    assert server.requests[1] == server.requests[2]
    assert load_run(find_run("last").path).status == "accepted"
