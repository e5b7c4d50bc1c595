import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.agent.authors import relay
from tilewright.agent.authors.author import AuthorStopped, Request
from tilewright.agent.authors.relay import Relay
from tilewright.cli.output import progress
from tilewright.contracts.errors import UsageError


def open_relay(folder, timeout=30):
    return Relay(folder, timeout, lambda _: None)


def test_a_reply_that_pauses_midway_is_read_whole(tmp_path, monkeypatch, swiglu):
    monkeypatch.setattr(relay, "SETTLE_SECONDS", 0.05)
    with open_relay(tmp_path) as author, ThreadPoolExecutor() as pool:
        reply = pool.submit(author.answer, Request("Write it."))
        while not (tmp_path / "001.request.md").exists() and not reply.done():
            time.sleep(0.01)
        (tmp_path / "001.reply.md").write_text(swiglu.right[:200])
        time.sleep(0.3)
        with (tmp_path / "001.reply.md").open("a") as stream:
            stream.write(swiglu.right[200:])
        assert reply.result().kernel() == swiglu.source
    request = (tmp_path / "001.request.md").read_text()
    assert request.startswith("Write it.")
    assert "`001.reply.md`, beside this file, within 30 seconds" in request


def test_stale_files_are_put_aside_and_never_taken_for_answers(tmp_path, swiglu):
    stale = {"001.request.md", "001.reply.md", "002.request.md"}
    for name in (*stale, "notes.md"):
        (tmp_path / name).write_text(swiglu.right)
    with open_relay(tmp_path, timeout=0.1) as author:
        (tmp_path / "002.reply.md").write_text(swiglu.right)
        for number in (1, 2):
            with pytest.raises(AuthorStopped, match=r"within 0\.1 s"):
                author.answer(Request("Write it.", number))
    assert {file.name for file in (tmp_path / "earlier-1").iterdir()} == stale
    assert (tmp_path / "earlier-2" / "002.reply.md").read_text() == swiglu.right
    assert (tmp_path / "notes.md").exists()


def test_a_folder_serves_one_run_at_a_time(tmp_path):
    with open_relay(tmp_path), pytest.raises(UsageError, match="Another run"), open_relay(tmp_path):
        pass
    with open_relay(tmp_path):
        pass


def test_the_command_says_what_it_waits_for_with_no_terminal(tmp_path, capsys):
    with progress("forge") as say, Relay(tmp_path, 0.01, say) as author, pytest.raises(AuthorStopped):
        author.answer(Request("Write it."))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"Wrote {tmp_path}/001.request.md. Read it, and write your reply to {tmp_path}/001.reply.md." in printed.err
