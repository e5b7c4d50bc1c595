"""The agent under `tilewright eval`."""

import json

import pytest
from typer.testing import CliRunner

from tilewright.cli import app
from tilewright.kernels import library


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
