"""The manual's commands do what it says. Each page's run in order, in a new folder that holds the files they name."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tilewright.cli import main
from tilewright.verifier.devices import local_devices

ROOT = Path(__file__).parents[2]
FILES = Path(__file__).with_name("files")
LONGEST_SECONDS = 900


def test_each_command_is_run_or_excused(pages, listed):
    commands = [command for page in pages.values() for command in page.commands]
    unlisted = [each.text for each in commands if (each.text in listed.run) == bool(listed.excuses(each))]
    assert not unlisted, "Put each in one of the two lists of commands.yaml."
    used = {each.text for each in commands} | {pattern for each in commands for pattern in listed.excuses(each)}
    assert not {*listed.run, *listed.patterns} - used, "The manual no longer has these."


@pytest.mark.skipif(bool(local_devices()), reason="the README shows a machine with no GPU")
def test_the_readme_shows_a_real_refusal(pages, monkeypatch, capsys):
    refusal = next(each for each in pages[ROOT / "README.md"].commands if each.shown)
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "argv", shlex.split(refusal.text))
    with pytest.raises(SystemExit, match="1"):
        main()
    output = capsys.readouterr().out

    assert refusal.printed(output), output
    assert not refusal.printed(output.replace("line 19", "line 20"))


def answer_relay(folder):
    """First with a wrong sign, and then with the repair."""
    right = (ROOT / "kernels/cuda/swiglu.py").read_text("utf-8")
    for number, kernel in enumerate((right.replace("T.exp(-gate", "T.exp(gate"), right), 1):
        reply = folder / f"{number:03}.reply.md"
        if (folder / f"{number:03}.request.md").exists() and not reply.exists():
            reply.write_text(f"```python\n{kernel}```\n", "utf-8")


def run(line, folder, variables):
    log, deadline = folder / ".output", time.monotonic() + LONGEST_SECONDS
    with log.open("wb") as out, (folder / ".errors").open("wb") as errors:
        process = subprocess.Popen(shlex.split(line), cwd=folder, env=variables, stdout=out, stderr=errors)
        while process.poll() is None and time.monotonic() < deadline:
            answer_relay(folder / "exchange")
            time.sleep(0.1)
        process.kill()
    return process.wait(), log.read_text("utf-8"), (folder / ".errors").read_text("utf-8")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Shared, so that the search index is built once."""
    return tmp_path_factory.mktemp("cache")


@pytest.mark.sweep
def test_the_commands_run(runnable_page, listed, cache, tmp_path):
    page, folder, packages, store = runnable_page, tmp_path / "work", tmp_path / "packages", tmp_path / "store"
    store.mkdir()
    (store / "cache").symlink_to(cache)
    shutil.copytree(ROOT / "examples", folder / "examples")
    if (FILES / page.path.stem).exists():
        shutil.copytree(FILES / page.path.stem, folder, dirs_exist_ok=True)
    for name, text in page.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TILEWRIGHT_HOME": str(store),
        "CUDA_VISIBLE_DEVICES": "",
        # pip installs beside the folder, and downloads nothing. It reads its last option as "isolate: no".
        "PYTHONPATH": str(packages),
        "PIP_TARGET": str(packages),
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
    }

    for command in (each for each in page.commands if each.text in listed.run):
        if command.text.startswith("cd "):
            folder /= command.text.removeprefix("cd ")
            continue
        code, output, errors = run(command.text, folder, variables)
        assert code == listed.run[command.text] and "Traceback" not in errors, f"{command.text}\n{output}{errors}"
        assert command.printed(output), f"{command.text}\n{output}"
