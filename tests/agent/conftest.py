import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tilewright.agent import job
from tilewright.agent.authors import relay
from tilewright.agent.forge import forge

SWIGLU = """\
import tilelang.language as T

DYNAMIC = ["M"]
DOMAIN = {"M": {"max": 4}, "N": [24], "dtype": ["float16"]}


def build(M, N, dtype, width=128):
    @T.prim_func
    def kernel(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, width), threads=128) as (row, piece):
            for j in T.Parallel(width):
                gate = T.cast(x[row, piece * width + j], "float32")
                up = T.cast(x[row, N + piece * width + j], "float32")
                y[row, piece * width + j] = up * (gate / (1 + T.exp(-gate)))

    return kernel
"""
WRONG = SWIGLU.replace("T.exp(-gate)", "T.exp(gate)")


@pytest.fixture
def swiglu():
    """Replies that hold a kernel. Its domain is tiny, so that accepting it is quick."""

    def reply(source):
        return f"Here it is.\n\n```python\n{source}```\n"

    return SimpleNamespace(
        source=SWIGLU,
        wrong_source=WRONG,
        right=reply(SWIGLU),
        wrong=reply(WRONG),
        edited=lambda old, new: reply(SWIGLU.replace(old, new)),
        domain={"M": {"max": 4}, "N": [24], "dtype": ["float16"]},
    )


@pytest.fixture(scope="session")
def known_verdicts():
    return {}


@pytest.fixture(autouse=True)
def verified(known_verdicts, monkeypatch):
    """Every verdict is the verifier's own, but none is worked out twice. Lists the files that were asked about."""
    real, files = job.verify, []

    def verify(file, contract, target, *, progress, **how):
        files.append(file)
        key = file.read_bytes(), contract.name, target.name, repr(how)
        if key not in known_verdicts:
            known_verdicts[key] = real(file, contract, target, progress=progress, device=False, **how)
        progress("verified")
        return known_verdicts[key].model_copy(update={"kernel": str(file)})

    monkeypatch.setattr(job, "verify", verify)
    return files


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def forge_swiglu(out, swiglu):
    return partial(forge, "swiglu", "cuda:sm_90a", out=out, allow_narrowing=swiglu.domain, tune=False)


@pytest.fixture
def answering(tmp_path, monkeypatch):
    """Answers a relay from a thread. `answering({1: text})` gives forge's arguments; the requests stay in `relay/`."""
    monkeypatch.setattr(relay, "SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(relay, "PAUSE_SECONDS", 0.05)
    folder, done = tmp_path / "relay", threading.Event()

    def serve(replies):
        while replies and not done.wait(0.01):
            for number in [number for number in replies if (folder / f"{number:03}.request.md").exists()]:
                (folder / "draft").write_text(replies.pop(number))
                (folder / "draft").rename(folder / f"{number:03}.reply.md")

    def start(replies):
        threading.Thread(target=serve, args=(dict(replies),), daemon=True).start()
        return {"model": f"relay:{folder}", "relay_timeout": 60}

    start.request = lambda number: (folder / f"{number:03}.request.md").read_text()
    yield start
    done.set()


def _openai(asked, reply):
    calls = [
        {"id": f"id{place}", "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}
        for place, (name, arguments) in enumerate(reply.get("calls", ()))
    ]
    message = {"role": "assistant", "content": reply.get("text")} | ({"tool_calls": calls} if calls else {})
    stop = "length" if reply.get("cut_off") else "tool_calls" if calls else "stop"
    read, written = reply.get("tokens", (11, 17))
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": asked["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": stop}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _anthropic(asked, reply):
    calls = [
        {"type": "tool_use", "id": f"id{place}", "name": name, "input": arguments}
        for place, (name, arguments) in enumerate(reply.get("calls", ()))
    ]
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": "signed"}] * bool(calls)
    read, written = reply.get("tokens", (11, 17))
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": asked["model"],
        "content": [*thought, *[{"type": "text", "text": reply.get("text")}] * bool(reply.get("text")), *calls],
        "stop_reason": "max_tokens" if reply.get("cut_off") else "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": read, "output_tokens": written},
    }


class ChatHandler(BaseHTTPRequestHandler):
    """Gives the server's `replies` in turn. Each is a text, a dict, or a function from the request's body to either.

    A dict has `text`, `calls`, `cut_off` and `tokens`; or `status`, `error` and `wait`; or `hang`.
    """

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        content = asked["messages"][0]["content"]
        with self.server.lock:
            self.server.bodies.append(asked)
            self.server.requests.append(content if isinstance(content, str) else "".join(p["text"] for p in content))
            self.server.keys.append(self.headers["x-api-key"] or self.headers["Authorization"].removeprefix("Bearer "))
            reply = self.server.replies.pop(0) if self.server.replies else {"status": 400, "error": "Unasked"}
        reply = reply(asked) if callable(reply) else reply
        reply = {"text": reply} if isinstance(reply, str) else reply
        if reply.get("hang"):
            self.server.closing.wait()
            return
        if "error" in reply:
            body = {"type": "error", "error": {"type": "error", "message": reply["error"]}}
        else:
            body = (_anthropic if "/messages" in self.path else _openai)(asked, reply)
        self.send_response(reply.get("status", 200))
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After", reply.get("wait", "0"))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Speaks OpenAI's and Anthropic's protocols on the loopback interface. `options` are forge's arguments for it."""
    for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(key, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as chat:
        chat.replies, chat.requests, chat.bodies, chat.keys = [], [], [], []
        chat.lock, chat.closing = threading.Lock(), threading.Event()
        chat.url = f"http://127.0.0.1:{chat.server_port}/v1"
        chat.options = {"model": "openai:scripted", "base_url": chat.url}
        threading.Thread(target=chat.serve_forever, args=(0.01,), daemon=True).start()
        yield chat
        chat.closing.set()
        chat.shutdown()


@pytest.fixture(params=["openai", "anthropic"])
def provider(request, server):
    """Points the server's `options` at each provider's real client in turn."""
    if request.param == "anthropic":
        pytest.importorskip("langchain_anthropic")
        server.options = {"model": "anthropic:scripted", "base_url": server.url.removesuffix("/v1")}
    return request.param
