"""On a real Ray cluster of several nodes, all on loopback. Its GPUs are only Ray's count and a scripted nvidia-smi."""

import json
import os
import shutil
import socket
import time
from collections import Counter
from functools import partial
from itertools import combinations
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from tilewright.cli import app
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import load_target
from tilewright.kernels import tune as tuner
from tilewright.verifier import devices, sandbox, workers

pytestmark = pytest.mark.sweep

KERNEL = """\
import tilelang.cpu.language as T
from helper import SIGN

DYNAMIC = ["M"]
SPACE = {"repeats": [1, 32, 64]}
DOMAIN = {"M": {"max": 256}, "N": [256], "dtype": ["float16"]}


def build(M, N, dtype, repeats=16):
    @T.prim_func
    def kernel(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M) as row:
            for turn, j in T.grid(repeats, N):
                column = (j + turn) % N
                gate = T.cast(x[row, column], "float32")
                y[row, column] = T.cast(x[row, N + column], "float32") * (gate / (1 + T.exp(SIGN * gate)))

    return kernel
"""
SHAPE = "M=256,N=256,dtype=float16"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The first keeps Ray to loopback, and from looking for the route to a public address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # Ray's workers would otherwise starve beside other tests.
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        utilities = pytest.importorskip("ray.cluster_utils")
        # Even with the dashboard and usage statistics off, this process asks the clouds' metadata servers.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        (smi := tmp_path_factory.mktemp("bin") / "nvidia-smi").write_text("#!/bin/sh\necho 'Scripted H100, 9.0'\n")
        smi.chmod(0o755)

        started = utilities.Cluster(enable_token_auth=False)
        started.add = partial(started.add_node, node_ip_address="127.0.0.1", include_dashboard=False)
        try:
            started.add(num_cpus=2, no_monitor=True)
            with pytest.MonkeyPatch.context() as only_there:
                only_there.setenv("PATH", str(smi.parent), prepend=os.pathsep)
                started.add(num_cpus=0, num_gpus=2)
            yield started
        finally:
            started.shutdown()


def command(*words):
    done = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def soon(find):
    for _ in range(3000):
        if found := find():
            return found
        time.sleep(0.1)
    raise TimeoutError


def busy_workers():
    """Those of our own cluster that are in a verdict, with their sandbox started."""
    found = []
    for each in psutil.Process().children(recursive=True):
        try:
            found += [each] * ("_with_devices" in " ".join(each.cmdline()) and bool(each.children()))
        except psutil.Error:
            continue
    return found


def test_an_evaluation_outlives_a_killed_worker(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    for name, sign in {"right": -1, "broken": 1}.items():
        Path(name).mkdir()
        Path(name, "swiglu.py").write_text(KERNEL.replace("repeats=16", "repeats=1"))
        Path(name, "helper.py").write_text(f"SIGN = {sign}\n")
    shutil.copy(Path(__file__).parents[1] / "agent/subtract_max.py", "own.py")
    cases = [{"file": f"{name}/swiglu.py", "contract": "swiglu", "shapes": [SHAPE]} for name in ("right", "broken")]
    Path("suite.yaml").write_text(json.dumps({"kernels": [*cases, {"file": "own.py", "contract": "own.py"}]}))
    evaluate = partial(command, "eval", "suite.yaml", "--target", "cpu", "--ray", cluster.address)

    killing = workers.start(lambda: soon(busy_workers)[0].kill())
    code, report = evaluate()
    killing.result(timeout=0)
    right, broken, own = (each["judged"][0] for each in report["results"])
    assert (code, [each["name"] for each in report["regressions"]]) == (1, ["broken/swiglu.py", "own.py"])
    assert (right["evidence"], broken["findings"][0]["code"]) == ("timed", "wrong-value")
    assert own["findings"][0]["code"] == "bad-kernel-file"
    assert len(list(Path("home/cache/evals").iterdir())) == 3
    assert [(each["cached"], each["judged"]) for each in evaluate()[1]["results"]] == [
        (True, each["judged"]) for each in report["results"]
    ]


def test_tuning_finds_the_fast_schedule_and_stores_it_here(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tuner, "_BATCH", 2)
    (kernel := tmp_path / "swiglu.py").write_text(KERNEL)
    (tmp_path / "helper.py").write_text("SIGN = -1\n")
    words = "--kernel", kernel, "--target", "cpu", "--shape", SHAPE, "--budget", 3600, "--ray", cluster.address
    code, tuning = command("tune", "swiglu", *words)

    (choice,) = tuning["choices"]
    assert (code, choice["schedule"], choice["result"]["tried"]) == (0, {"repeats": 1}, 4)
    assert (tuning["verdict"]["evidence"], Path(tuning["verdict"]["kernel"]).is_file()) == ("timed", True)
    assert [schedule for _, schedule in tuner.stored_rows(kernel, "swiglu", "cpu")] == [{"repeats": 1}]


def test_each_visit_to_the_device_has_one_gpu_to_itself(cluster, tmp_path):
    (binary := tmp_path / "kernel.so").write_text("code")
    how = {"readable": (tmp_path,), "grants": frozenset({"device"})}
    job = sandbox.Job("worker_jobs:hold_the_device", {"binary": str(binary)}, 60, **how)
    with workers.pool(ray=cluster.address):
        assert [tuner.device_for(load_target(name)) for name in ("H100", "A100")] == ["Scripted H100", None]
        started = [workers.start(partial(devices.run_on_device, job, load_target("H100"))) for _ in range(6)]
        visits = [each.result().value for each in started]

    assert {(gpu, code) for gpu, _, _, code in visits} == {("0", "code"), ("1", "code")}
    assert all(a[2] <= b[1] or b[2] <= a[1] for a, b in combinations(visits, 2) if a[0] == b[0])


def test_a_lost_nodes_work_goes_to_another_and_counts_once(cluster, jobs, tmp_path):
    doomed = cluster.add(num_cpus=2)

    def remove_once_both_work():
        soon(lambda: len(list(tmp_path.iterdir())) >= 2)
        cluster.remove_node(doomed, allow_graceful=False)

    with workers.pool(ray=cluster.address):
        removing = workers.start(remove_once_both_work)
        squares = list(workers.each(lambda n: workers.call(jobs.square, n, str(tmp_path), seconds=4), range(3)))
        removing.result()
    assert sorted(squares) == [0, 1, 4]
    assert sorted(Counter(mark.name[0] for mark in tmp_path.iterdir()).values()) == [1, 1, 2]


def test_what_cannot_serve_is_refused(cluster, monkeypatch):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{unserved.getsockname()[1]}", "local", ""):
            with pytest.raises(UsageError, match="Cannot reach a Ray cluster"), workers.pool(ray=address):
                pass
    monkeypatch.setattr("tilewright.verifier.workers.cluster.verifier_version", lambda: "another")
    with pytest.raises(UsageError, match="Install the same Tilewright"), workers.pool(ray=cluster.address):
        pass
