import shutil
import sys
from pathlib import Path

import pytest

from tilewright.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_repo"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """A copy of the example, as the working folder, with a store of its own."""
    shutil.copytree(EXAMPLE, folder := tmp_path / "repo")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the exit code, and all that was printed. With --json, that is standard output alone."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["tilewright", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err * ("--json" not in words)

    return run
