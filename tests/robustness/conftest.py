import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

RIGHT = (Path(__file__).parents[1] / "tiny_swiglu.py").read_text()


@pytest.fixture
def swiglu():
    narrowing = '{"M": {"max": 4}, "N": [24], "dtype": ["fp16"]}'
    return SimpleNamespace(right=RIGHT, wrong=RIGHT.replace("T.exp(-gate)", "T.exp(gate)"), narrowing=narrowing)


@pytest.fixture
def user(tmp_path):
    """Runs the command in a folder of its own, with its own store and scratch folder. None unsets a variable."""
    folder, home, scratch = (tmp_path / name for name in ("my work é", "store", "scratch"))
    folder.mkdir()
    scratch.mkdir()
    started = []

    def start(*words, before=(), **variables):
        merged = os.environ | {"TILEWRIGHT_HOME": home, "TMPDIR": scratch} | variables
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        command = map(str, [*before, sys.executable, "-m", "tilewright", *words])
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=folder, env=environment, text=True, process_group=0, **pipes))
        return started[-1]

    def finish(process):
        out, err = process.communicate(timeout=600)
        assert "Traceback" not in err, err
        return SimpleNamespace(code=process.returncode, out=out, err=err)

    def run(*words, **how):
        return finish(start(*words, **how))

    yield SimpleNamespace(folder=folder, home=home, scratch=scratch, start=start, finish=finish, run=run)
    for process in started:
        process.kill()
        process.communicate()
