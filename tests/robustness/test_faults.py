"""A command that is killed, crowded or short of room loses no finished result and leaves no process behind."""

import errno
import json
import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tilewright.contracts.files import write_atomically
from tilewright.evals.suites import cache
from tilewright.evals.suites.report import Judged
from tilewright.verifier import store

TARGET = ("--target", "H100")
SHAPE = "M=4,N=24,dtype=float16"


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def helpers(user):
    """The processes that live on this user's scratch folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process.name()] * process.environ().get("TMPDIR", "").startswith(str(user.scratch))
    return found


def assert_nothing_is_left(user):
    until(lambda: not helpers(user) and not list(user.scratch.glob("tilewright-*")), 60)


def forging(user, swiglu):
    (user.folder / "mine.py").write_text(swiglu.right)
    return "forge", "swiglu", *TARGET, "--from", "mine.py", "--allow-narrowing", swiglu.narrowing, "--json"


def suite(user, swiglu, names):
    for name in names:
        (user.folder / f"{name}.py").write_text(f"# {name}\n{swiglu.wrong}")
    cases = [{"file": f"{name}.py", "contract": "swiglu", "expect": "wrong-value", "shapes": [SHAPE]} for name in names]
    (user.folder / "suite.yaml").write_text(json.dumps({"kernels": cases}))
    return "eval", "suite.yaml", *TARGET, "--json"


def small_disk(folder, size):
    """Words to put before a command, so that for it alone `folder` is a small disk."""
    folder.mkdir(exist_ok=True)
    words = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', folder]
    if subprocess.run(["env", *words, "true"], check=False, capture_output=True).returncode:
        pytest.skip("this user cannot mount a private disk")
    return words


def test_a_full_disk_keeps_the_old_file_and_costs_no_result(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(path := tmp_path / "base.json", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*base\.json'"):
        write_atomically(path, "new")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("base.json", "old")]
    cache.keep("key", Judged(status="accepted"))
    assert cache.fetch("key") is None


def test_without_a_home_the_store_is_temporary_and_private(tmp_path, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_HOME")
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert store.home().parent == tmp_path
    store.home().chmod(0o777)
    with pytest.raises(ValueError, match="not yours alone"):
        store.home()


@pytest.mark.sweep
@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
@pytest.mark.parametrize("moment", ["warming", "tracing", "compiling"])
def test_forge_is_ended_and_then_works(user, swiglu, end, moment):
    reached = {
        "warming": lambda: len(helpers(user)) > 1,
        "tracing": lambda: len(helpers(user)) > 2 and list(user.home.glob("runs/*/run.json")),
        "compiling": lambda: "nvcc" in helpers(user) or (user.folder / "forged").exists(),
    }
    process = user.start(*forging(user, swiglu))
    until(reached[moment])
    os.killpg(process.pid, end)
    assert user.finish(process).code in (130, -end) or (user.folder / "forged").exists()
    assert_nothing_is_left(user)
    listed = user.run("runs", "--json")
    assert (listed.code, listed.err) == (0, "") and "running" not in listed.out
    if (moment, end) == ("compiling", signal.SIGKILL):
        assert json.loads(user.run(*forging(user, swiglu)).out)["status"] == "accepted"


@pytest.mark.sweep
def test_a_killed_evaluation_keeps_what_it_finished_and_survives_a_damaged_store(user, swiglu):
    words = suite(user, swiglu, "abcdefgh")
    process = user.start(*words)
    until(lambda: len(list(user.home.glob("cache/evals/*.json"))) >= 2)
    process.kill()
    assert_nothing_is_left(user)
    damaged, *finished = user.home.glob("cache/evals/*.json")
    damaged.write_bytes(damaged.read_bytes()[:40])
    done = user.run(*words)
    assert done.code == 0 and sum(each["cached"] for each in json.loads(done.out)["results"]) == len(finished)


@pytest.mark.sweep
def test_a_full_scratch_disk_is_no_fault_of_the_kernel(user, swiglu):
    (user.folder / "k.py").write_text(swiglu.right)
    done = user.run("verify", "k.py", "--contract", "swiglu", *TARGET, before=small_disk(user.scratch, "24k"))
    assert done.code == 3 and "is full" in done.out


@pytest.mark.sweep
def test_a_full_store_costs_no_evaluation(user, swiglu):
    done = user.run(*suite(user, swiglu, "ab"), "--save", "base.json", before=small_disk(user.home, "4k,nr_inodes=1"))
    assert done.code == 0 and len(json.loads((user.folder / "base.json").read_text())["results"]) == 2


@pytest.mark.sweep
def test_forge_needs_no_home_and_leaves_only_its_result(user, swiglu):
    done = user.run(*forging(user, swiglu), HOME=os.devnull, TILEWRIGHT_HOME=None)
    assert json.loads(done.out)["status"] == "accepted"
    assert sorted(each.name for each in user.folder.iterdir()) == ["forged", "mine.py"]


@pytest.mark.sweep
def test_eight_commands_at_once_on_one_store(user, swiglu):
    for name in "abc":
        (user.folder / f"{name}.md").write_text(f"# Note {name}\nWords.")
    adding = [("knowledge", "add", f"{name}.md") for name in "abc"]
    commands = [*[forging(user, swiglu)] * 2, *[suite(user, swiglu, "ab")] * 2, *adding, ("ask", "T.copy", "--json")]
    done = list(map(user.finish, [user.start(*words) for words in commands]))
    assert [each.code for each in done] == [0] * 8
    assert [each["status"] for each in json.loads(user.run("runs", "--json").out)] == ["accepted"] * 2
    assert len(list(user.home.glob("cards/*.json"))) == 3 and len(list(user.home.glob("cache/evals/*.json"))) == 2
    assert not list(user.home.rglob("*.tmp"))
    assert_nothing_is_left(user)
