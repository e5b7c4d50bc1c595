import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilewright.agent.forge import forge, resume
from tilewright.agent.guide import GUIDES
from tilewright.agent.record import load_run
from tilewright.contracts.errors import UsageError
from tilewright.verifier import store

TARGET = "cuda:sm_90a"


def test_a_wrong_kernel_is_repaired_from_its_findings(forge_swiglu, server, swiglu, out):
    server.replies = [swiglu.wrong, swiglu.right]
    forged = forge_swiglu(**server.options, tune=True)

    assert (forged.status, forged.attempts, forged.author) == ("accepted", 2, "openai:scripted")
    assert forged.model_dump(mode="json")["kernel"] == forged.verdict.kernel == str(out / "swiglu.py")
    assert "accepted, evidence" in forged.kernel.read_text().partition(swiglu.source)[0]
    assert swiglu.source in forged.kernel.read_text()
    assert "def swiglu(x)" in forged.kernel.read_text()
    first, second = server.requests
    for needed in ("# swiglu", "shared bytes per block: 232448", "# The kernel file", "# Cards"):
        assert needed in first
        assert needed in second
    finding = second.partition("## wrong-value")[2]
    assert "At line 14:\n\n```text\ny[row, piece * width + j] = up * (gate / (1 + T.exp(gate)))" in finding
    assert "Counterexample: `M=1,N=24,dtype=float16" in finding
    assert "# Cards for these findings" in finding
    assert [attempt.status for attempt in load_run(forged.record).attempts] == ["rejected", "accepted"]
    for folder in (store.home(), out, sys.prefix):
        assert str(folder) not in forged.record.read_text()


def test_a_replay_is_labelled_and_judged_afresh(forge_swiglu, server, swiglu):
    server.replies = [swiglu.wrong]
    record = forge_swiglu(**server.options, attempts=1).record
    record.write_text(record.read_text().replace('"rejected"', '"accepted"'))
    replayed = forge_swiglu(model=f"replay:{record}")

    assert replayed.author == "replay of a recorded run, first answered by openai:scripted"
    assert (replayed.status, replayed.verdict.findings[0].code) == ("rejected", "wrong-value")
    assert replayed.stopped == "The recording ends after reply 1."


@pytest.mark.parametrize(
    "recording", sorted(Path(__file__).parent.glob("recordings/*.json")), ids=lambda path: path.stem
)
def test_a_recorded_run_ends_as_it_did(recording, out):
    run = load_run(recording)
    options = {"withhold": run.withhold, "allow_narrowing": run.allow_narrowing, "attempts": len(run.attempts)}
    forged = forge(run.contract.name, run.target, model=f"replay:{recording}", out=out, tune=False, **options)

    assert [each.status for each in load_run(forged.record).attempts] == [each.status for each in run.attempts]
    assert forged.status == "accepted"


def test_the_budget_ends_a_run_that_delivers_nothing(forge_swiglu, server, swiglu, out):
    broken = swiglu.edited("width=128):", "width=128)")
    borrowed = swiglu.edited("DYNAMIC =", "from tilewright.kernels.cuda import swiglu\nDYNAMIC =")
    server.replies = [borrowed, broken, broken, {"text": swiglu.right, "cut_off": True}, "Sorry.", swiglu.right]
    forged = forge_swiglu(**server.options, attempts=5)

    assert (forged.status, forged.kernel, forged.attempts) == ("rejected", None, 5)
    assert "budget" in forged.stopped
    assert "no fenced Python block" in forged.stopped
    assert [(finding.code, finding.line) for finding in forged.verdict.findings][:1] == [("python-error", 7)]
    for told in ("Copy what it needs", "same kernel as an earlier one", "cut off", "# The kernel of attempt 3"):
        assert told in server.requests[-1]
    assert not out.exists()


def test_narrowing_that_was_not_allowed_is_sent_back_through_the_relay(forge_swiglu, swiglu, tmp_path, out):
    folder = tmp_path / "relay"
    with ThreadPoolExecutor() as pool:
        allowed = swiglu.domain | {"N": {"multiple_of": 8}}
        run = pool.submit(forge_swiglu, model=f"relay:{folder}", allow_narrowing=allowed, relay_timeout=2)
        while not (folder / "001.request.md").exists() and not run.done():
            time.sleep(0.02)
        (folder / "001.reply.md").write_text(swiglu.right)
        forged = run.result()

    assert forged.verdict.status == "accepted"
    assert (forged.status, forged.kernel, forged.attempts, forged.author) == ("rejected", None, 1, "relay")
    assert 'narrows the contract to {"N": [24]}' in (folder / "002.request.md").read_text()
    assert "002.reply.md within 2 s" in forged.stopped
    assert str(tmp_path) not in forged.record.read_text()
    assert not out.exists()


def test_a_gap_goes_back_only_if_the_author_can_close_it(forge_swiglu, server, swiglu, out, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    server.replies = [swiglu.edited("T.exp(-gate)", 'T.call_extern("float32", "j0f", gate)'), swiglu.right, "Unasked"]
    forged = forge_swiglu(**server.options, require="timed")

    assert "## unsupported (gap)" in server.requests[1]
    assert (forged.status, forged.kernel, forged.attempts) == ("inconclusive", None, 2)
    assert "would not help" in forged.stopped
    assert not out.exists()


def test_a_wrong_key_ends_the_run_and_stays_out_of_its_record(forge_swiglu, server, monkeypatch):
    key = "sk-made-up-for-this-test"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server.replies = [{"status": 401, "error": f"Incorrect API key provided: {key}"}]
    forged = forge_swiglu(**server.options)

    assert (forged.status, forged.verdict, forged.attempts) == ("inconclusive", None, 0)
    assert "refused the key" in forged.stopped
    assert key not in forged.model_dump_json()


def test_no_key_reaches_the_store_the_progress_or_the_next_request(forge_swiglu, server, provider, monkeypatch, swiglu):
    key, password, said = "sk-made-up-for-this-test", "made-up-password", []
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", key)
    server.replies = [
        {"status": 500, "error": f"Crashed on {key}"},
        {"text": f"I saw {key}", "calls": [("read_contract", {"name": key})]},
        f"Your key is {key}",
        {"status": 401, "error": f"Neither {key} nor {password}"},
    ]
    address = server.options["base_url"].replace("//", f"//me:{password}@")
    forged = forge_swiglu(model=server.options["model"], base_url=address, progress=said.append)

    stored = [file.read_text() for file in store.home().glob("runs/**/*") if file.is_file()]
    everything = "".join([*stored, *said, forged.model_dump_json(), json.dumps(server.bodies)])
    assert (forged.attempts, len(server.bodies)) == (1, 4)
    assert key not in everything
    assert password not in everything
    with pytest.raises(UsageError, match="--base-url again"):
        resume(forged.run)


def test_the_library_needs_no_langchain_langgraph_or_chroma(tmp_path):
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['langchain', 'langchain_core', 'langgraph', 'chromadb']))\n"
        "from tilewright.agent.forge import forge\n"
        f"print(forge('swiglu', {TARGET!r}).model_dump_json())\n"
    )
    path = tmp_path / "forged" / "swiglu.py"
    path.parent.mkdir()
    path.write_text("# Edited.\n")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    forged = json.loads(done.stdout)

    assert (forged["status"], forged["kernel"], forged["attempts"]) == ("accepted", str(path), 1)
    assert "no model was used" in forged["author"]
    assert path.with_name("swiglu.py.1.bak").read_text() == "# Edited.\n"
    assert any("swiglu.py.1.bak" in note for note in forged["notes"])
    if forged["verdict"]["evidence"] != "timed":
        assert any("nothing was timed" in note for note in forged["notes"])


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 0},
        {"withhold": True},
        {"base_url": "http://localhost/v1"},
        {"model": "gpt"},
        {"model": "relay:"},
        {"effort": "most"},
        {"require": "proved"},
        {"tokens": 0},
        {"seconds": float("nan")},
        {"candidates": 2},
        {"start": "missing.py"},
        {"start_target": "H100"},
        {"atempts": 2},
    ],
    ids=str,
)
def test_options_that_cannot_work_are_refused(forge_swiglu, options):
    with pytest.raises(UsageError):
        forge_swiglu(**options)


@pytest.mark.sweep
def test_the_guides_example_is_right(server, out):
    contract = Path(__file__).parent / "subtract_max.py"
    server.replies = [(GUIDES / "cuda.md").read_text()]
    assert forge(contract, TARGET, **server.options, out=out, attempts=1, tune=False).status == "accepted"
