import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

# Its domain is tiny, so that accepting it is quick.
RIGHT = """\
import tilelang.language as T

DYNAMIC = ["M"]
DOMAIN = {"M": {"max": 4}, "N": [24], "dtype": ["float16"]}


def build(M, N, dtype):
    @T.prim_func
    def kernel(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=32) as row:
            for j in T.Parallel(N):
                gate = T.cast(x[row, j], "float32")
                y[row, j] = T.cast(x[row, N + j], "float32") * (gate / (1 + T.exp(-gate)))

    return kernel
"""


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
