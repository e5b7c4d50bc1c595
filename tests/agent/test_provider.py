import socket
import sys

import pytest

from tilewright.agent.authors import provider as module
from tilewright.agent.authors.author import AuthorStopped, Request, TooLong
from tilewright.agent.authors.provider import Provider
from tilewright.agent.options import read_options
from tilewright.contracts.errors import UsageError

KEY = "sk-made-up-for-this-test"
TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(module, "FIRST_WAIT_SECONDS", 0)


def author(model, **options):
    return Provider(*model.split(":"), read_options(model=model, **options), lambda _: None)


def limits(server):
    return [body.get("max_tokens", body.get("max_completion_tokens")) for body in server.bodies]


@pytest.mark.parametrize("status", [429, 500, 529])
def test_a_passing_failure_is_retried_and_tokens_are_counted(server, provider, status):
    server.replies = [{"status": status, "error": "Not now"}, {"text": "Half a", "cut_off": True}]
    reply = author(**server.options).answer(Request("Write it."))
    assert (reply.text, reply.cut_off, reply.input_tokens, reply.output_tokens) == ("Half a", True, 11, 17)


@pytest.mark.parametrize(
    ("failure", "advice", "tries"),
    [
        ({"status": 401, "error": f"Incorrect API key provided: {KEY}"}, r"refused the key. Check \w+_API_KEY", 1),
        ({"status": 404, "error": "No such model"}, "does not know this model", 1),
        ({"status": 429, "error": "insufficient_quota"}, "no credit", 1),
        ({"status": 400, "error": "Your credit balance is too low"}, "no credit", 1),
        ({"status": 429, "error": "Slow down"}, "limits the rate.*tried 7 times", 7),
        ({"status": 429, "error": "Slow down", "wait": "3600"}, "wait 3600 s, which is too long", 1),
        ({"status": 500, "error": f"Crashed on {KEY}"}, "failed", 5),
    ],
    ids=["key", "model", "quota", "credit", "rate", "long wait", "crash"],
)
def test_a_lasting_failure_ends_with_advice_and_no_key(server, provider, monkeypatch, failure, advice, tries):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    server.replies = [failure] * 10
    with pytest.raises(AuthorStopped, match=advice) as stopped:
        author(**server.options).answer(Request("Write it."))
    assert server.keys == [KEY] * tries
    assert KEY not in str(stopped.value)


def test_no_retry_waits_past_the_budget(server):
    server.replies = [{"status": 429, "error": "Slow down", "wait": "30"}]
    with pytest.raises(AuthorStopped, match="too long"):
        author(**server.options).answer(Request("Write it.", seconds=10))


def test_a_time_out_is_retried_and_then_named(server, provider):
    server.replies = [{"hang": True}] * 3
    with pytest.raises(AuthorStopped, match=r"no answer in 0\.1 s.*tried 3 times"):
        author(**server.options, request_timeout=0.1).answer(Request("Write it."))


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"),
        (413, "Payload"),
        (429, "Request too large for this model on tokens per min"),
    ],
)
def test_an_over_long_request_is_told_from_other_failures(server, provider, status, error):
    server.replies = [{"status": status, "error": error}]
    with pytest.raises(TooLong):
        author(**server.options).answer(Request("Write it."))


def test_the_replys_limit_follows_the_budget_and_the_server(server, provider):
    server.replies = [{"status": 400, "error": "max_tokens is too large: 9000"}, {"text": "Ha", "cut_off": True}, "Ok"]
    model = author(**server.options)
    for _ in range(2):
        model.answer(Request("Write it.", tokens=9000))
    assert limits(server) == [9000, 4500, 9000]


def test_a_limit_that_the_user_set_is_never_raised(server):
    server.replies = [{"text": "Ha", "cut_off": True}] * 2
    model = author(**server.options, reply_tokens=100)
    for _ in range(2):
        model.answer(Request("Write it."))
    assert limits(server) == [100, 100]


def test_a_server_without_tool_calling_is_asked_in_text_from_then_on(server):
    server.replies = [{"status": 400, "error": '"auto" tool choice requires --enable-auto-tool-choice'}, "A", "B"]
    model = author(**server.options)
    for _ in range(2):
        model.answer(Request("Write it.", tools=[TOOL], turns_left=1))
    assert ["tools" in body for body in server.bodies] == [True, False, False]
    assert ["```lookup" in text for text in server.requests] == [False, True, True]


def test_a_server_that_does_not_listen():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(AuthorStopped, match=f"{address} cannot be reached"):
            author("openai:scripted", base_url=f"http://{address}/v1").answer(Request("Write it."))


def test_a_missing_package_names_its_extra(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain.chat_models", None)
    with pytest.raises(UsageError, match=r"tilewright\[anthropic\]"):
        author("anthropic:scripted", base_url=server.url)


@pytest.mark.parametrize(
    ("name", "base_url", "advice"),
    [("openai", None, "Set OPENAI_API_KEY"), ("nobody", None, "provider:name"), ("openai", "v1", "base URL")],
)
def test_what_cannot_work_is_refused_at_once(monkeypatch, name, base_url, advice):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(UsageError, match=advice):
        author(f"{name}:scripted", base_url=base_url)


def test_a_server_that_the_environment_names_needs_no_key(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert str(author("OpenAI:scripted")._model(None).root_client.base_url).startswith(server.url)


def test_ollama_gets_its_limits_under_its_own_names(monkeypatch):
    given = {}
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda name, **settings: given.update(settings))
    author("ollama:small", reply_tokens=2000, request_timeout=5)
    assert (given["num_predict"], given["client_kwargs"], given["num_ctx"]) == (2000, {"timeout": 5}, 32768)
