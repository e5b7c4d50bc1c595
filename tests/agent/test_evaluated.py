"""The agent under `tilewright eval`."""

import json
import threading

import pytest
from typer.testing import CliRunner

from tilewright.agent import job
from tilewright.cli import app
from tilewright.kernels import library
from tilewright.verifier.pipeline import verify


@pytest.fixture
def evaluate(tmp_path, swiglu, server):
    suite = tmp_path / "suite.yaml"
    suite.write_text(json.dumps({"tasks": [{"contract": "swiglu", "allow_narrowing": swiglu.domain}]}))

    def run(*words):
        author = ["--model", f"openai:{tmp_path.name}", "--base-url", server.url, "--attempts", "2"]
        done = CliRunner().invoke(
            app, ["eval", str(suite), *author, "--json", *map(str, words)], catch_exceptions=False
        )
        return done.exit_code, json.loads(done.stdout)

    return run


def test_samples_are_scored_cached_and_compared(evaluate, server, swiglu, tmp_path):
    server.replies = [swiglu.right, swiglu.wrong, swiglu.right, "No.", "No."]
    code, report = evaluate("--samples", 3, "--save", tmp_path / "base.json", "--html", tmp_path / "report.html")

    expected = {"pass@1": 0.667, "pass@2": 1, "first_attempt": 0.333, "attempts_to_accept": 1.5, "tokens": 47}
    assert (code, {name: report["metrics"][name] for name in expected}) == (0, expected)
    assert library.find("swiglu", "H100").read_text().strip() not in "".join(server.requests)
    assert evaluate("--samples", 3)[1]["metrics"] == report["metrics"]
    assert len(server.requests) == 5

    server.replies = ["No.", "No."]
    code, report = evaluate("--no-cards", "--baseline", tmp_path / "base.json")
    assert (code, [each["name"] for each in report["regressions"]]) == (1, ["swiglu"])
    assert {"name": "cards", "target": None, "reason": "none to False", "diff": None} in report["changes"]


def test_a_task_that_the_server_broke_off_is_not_scored_and_goes_on_later(evaluate, server, swiglu):
    server.replies = [swiglu.wrong, {"status": 401, "error": "No"}, swiglu.right]
    code, report = evaluate()
    assert (code, report["results"][0]["outcome"], "pass@1" in report["metrics"]) == (3, "unknown", False)

    code, report = evaluate()
    assert (code, report["metrics"]["attempts_to_accept"], len(server.requests)) == (0, 2, 3)


@pytest.mark.sweep
def test_a_task_starts_from_a_function_and_runs_again_when_a_module_of_that_changes(evaluate, server, swiglu, tmp_path):
    (tmp_path / "ops.py").write_text("from parts import gate\ndef act(x):\n    return gate(x)\n")
    task = {"contract": "swiglu", "from": "ops.py:act", "allow_narrowing": swiglu.domain}
    (tmp_path / "suite.yaml").write_text(json.dumps({"tasks": [task]}))
    for version in ("first", "second"):
        (tmp_path / "parts.py").write_text(f"def gate(x):\n    return x.{version}\n")
        server.replies = [swiglu.right]
        assert evaluate("--optimise", 0)[1]["results"][0]["outcome"] == "passed"
        assert f"x.{version}" in server.requests[-1]


@pytest.mark.sweep
def test_tasks_are_asked_side_by_side_and_verified_by_workers(evaluate, server, swiglu, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "verify", verify)
    tasks = [{"name": name, "contract": "swiglu", "allow_narrowing": swiglu.domain} for name in "ab"]
    (tmp_path / "suite.yaml").write_text(json.dumps({"tasks": tasks}))
    both = threading.Barrier(2)

    def once_both_have_asked(asked):
        return [swiglu.right, swiglu.wrong][both.wait(120)]

    server.replies = [once_both_have_asked, once_both_have_asked, "No."]
    code, report = evaluate("--jobs", 2, "--optimise", 0)
    assert (code, [each["name"] for each in report["results"]], report["metrics"]["pass@1"]) == (0, ["a", "b"], 0.5)
