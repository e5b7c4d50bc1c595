import threading

from tilewright.agent.budget import Clock, estimated_tokens
from tilewright.agent.record import load_run

TOO_LONG = {"status": 400, "error": "context_length_exceeded"}


def greedy(body):
    """Uses every token that it may."""
    read = estimated_tokens(body["messages"][0]["content"])
    return {"text": "Well,", "cut_off": True, "tokens": (read, min(6000, body["max_completion_tokens"]))}


def test_tokens_are_never_overspent(forge_swiglu, server):
    server.replies = [greedy] * 20
    forged = forge_swiglu(**server.options, attempts=20, tokens=30_000)

    assert "budget of tokens (30,000) is spent" in forged.stopped
    assert 25_000 < forged.tokens.total <= 30_000
    assert not forged.tokens.estimated


def test_a_budget_too_small_for_any_request_sends_none(forge_swiglu, server):
    forged = forge_swiglu(**server.options, tokens=600)
    assert (forged.status, forged.attempts, server.requests) == ("inconclusive", 0, [])
    assert "budget of tokens" in forged.stopped


def test_time_ends_the_wait_for_a_server(forge_swiglu, server, monkeypatch):
    server.replies = [{"hang": True}]
    monkeypatch.setattr(Clock, "spent", property(lambda _: 1000.0 * len(server.requests)))
    forged = forge_swiglu(**server.options, seconds=100)
    assert (forged.status, forged.stopped) == ("inconclusive", "The budget of time (100 s) is spent.")


def test_time_stops_the_verifier_and_the_reply_is_kept(forge_swiglu, server, swiglu, monkeypatch, out):
    server.replies, steps = [swiglu.edited("width=128", "width=256")], []
    monkeypatch.setattr(Clock, "spent", property(lambda _: 1000.0 * ("tracing" in steps)))
    forged = forge_swiglu(**server.options, seconds=100, progress=steps.append)

    assert (forged.status, forged.kernel, out.exists()) == ("inconclusive", None, False)
    assert load_run(forged.record).attempts[0].reply.text == swiglu.edited("width=128", "width=256")
    assert f"--resume {forged.run}" in forged.notes[-1]


def test_a_request_is_shortened_until_it_fits_at_no_cost_in_attempts(forge_swiglu, server, swiglu):
    server.replies = [TOO_LONG, TOO_LONG, TOO_LONG, swiglu.right]
    forged = forge_swiglu(**server.options, attempts=1)

    sizes = [len(request) for request in server.requests]
    assert forged.status == "accepted"
    assert sizes == sorted(set(sizes), reverse=True)
    assert all("swiglu" in request and "def build" in request for request in server.requests)


def test_a_context_too_small_for_any_request_ends_the_run(forge_swiglu, server):
    server.replies = [TOO_LONG] * 9
    forged = forge_swiglu(**server.options)
    assert (forged.status, forged.attempts, len(server.requests)) == ("inconclusive", 0, 4)
    assert "Even the shortest request does not fit" in forged.stopped


def test_a_reply_that_filled_the_context_gets_more_room(forge_swiglu, server, swiglu):
    server.replies = [{"text": "```python\nimport", "cut_off": True, "tokens": (8000, 192)}, swiglu.right]
    assert forge_swiglu(**server.options).attempts == 2
    assert len(server.requests[1]) < len(server.requests[0])
    assert "cut off" in server.requests[1]


def test_candidates_are_asked_together_and_each_repairs_its_own(forge_swiglu, server, swiglu):
    together = threading.Barrier(2, timeout=60)

    def first_round(body):
        together.wait()
        return swiglu.wrong if "attempt 1 of" in body["messages"][0]["content"] else "No code."

    server.replies = [first_round, first_round, swiglu.right]
    forged = forge_swiglu(**server.options, candidates=2, attempts=3)

    attempts = load_run(forged.record).attempts
    assert (forged.status, forged.attempts, forged.best) == ("accepted", 3, 3)
    assert [(each.lane, each.follows) for each in attempts] == [(0, None), (1, None), (0, 1)]
    assert len({request.rpartition("beside it.")[2] for request in server.requests[:2]}) == 2
