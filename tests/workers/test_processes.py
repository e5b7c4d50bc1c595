import shutil
import signal
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psutil
import pytest

from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.verifier import workers
from tilewright.verifier.workers.parcel import pack, unpack, with_imported_results

CONTRACT = Path(__file__).parents[1] / "agent/subtract_max.py"


def test_a_killed_worker_costs_one_more_try_and_nobody_else_anything(jobs, tmp_path):
    with workers.pool(2):
        squares = list(workers.each(lambda n: workers.call(jobs.square, n, tmp_path, deaths=n == 2), range(5)))
    assert sorted(squares) == [0, 1, 4, 9, 16]
    assert Counter(mark.name[0] for mark in tmp_path.iterdir()) == {"0": 1, "1": 1, "2": 2, "3": 1, "4": 1}


@pytest.mark.sweep
def test_work_that_kills_every_worker_is_given_up(jobs, tmp_path):
    with workers.pool(2):
        with pytest.raises(UsageError, match="died 3 times"):
            workers.call(jobs.square, 1, tmp_path, deaths=9)
        assert workers.call(jobs.square, 3, tmp_path) == 9


def test_leaving_the_pool_ends_its_work(jobs, tmp_path):
    with workers.pool(2):
        endless = workers.start(partial(workers.call, jobs.square, 1, tmp_path, seconds=600))
        while not (marks := list(tmp_path.iterdir())) and not endless.done():
            time.sleep(0.05)
    assert not psutil.pid_exists(int(marks[0].name.split("-")[1]))
    assert endless.exception() and list(tmp_path.iterdir()) == marks


def test_a_parcel_needs_no_shared_files_and_answers_with_the_senders_paths(jobs, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (kernel := folder / "kernel.py").write_text("import helper\n")
    (folder / "helper.py").write_text("TILE = 4")
    (folder / "secret.py").write_text("KEY = 1")
    contract = load_contract(shutil.copy(CONTRACT, folder))
    parcel = pack(partial(jobs.look_at, kernel, contract), with_files=True)
    shutil.rmtree(folder)

    assert sorted(Path(name).name for name in parcel.files) == ["helper.py", "kernel.py", "subtract_max.py"]
    assert unpack(parcel.perform()) == (kernel, f"{kernel}: TILE = 4", "True", contract.name)


def test_a_worker_sees_the_senders_imported_results_and_not_its_own(jobs, tmp_path, monkeypatch):
    parcels = []
    for machine in ("sender", "worker"):
        monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / machine))
        parcels.append(pack(with_imported_results(jobs.imported_results), with_files=True))
        (tmp_path / machine / "imported").mkdir(parents=True)
        (tmp_path / machine / "imported/a.failed.json").write_text(machine)
        parcels.append(pack(with_imported_results(jobs.imported_results), with_files=True))
    assert [unpack(each.perform()) for each in parcels[:2]] == [[], ["sender"]]
    assert jobs.imported_results() == ["worker"]


def test_a_contract_that_was_edited_on_the_way_is_refused(jobs, tmp_path):
    file = Path(shutil.copy(CONTRACT, tmp_path))
    parcel = pack(partial(jobs.look_at, file, load_contract(file)), with_files=False)
    file.write_text(file.read_text() + "EDITED = True\n")
    with pytest.raises(UsageError, match="another contract"):
        unpack(parcel.perform())


def test_a_contract_that_exists_only_in_memory_is_not_sent(jobs):
    changed = load_contract(load_contract("softmax").model_copy(update={"error": None}))
    with pytest.raises(UsageError, match="only in memory"):
        pack(partial(jobs.look_at, CONTRACT, changed), with_files=False)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r"tilewright\[ray\]"):
        workers.pool(ray="auto")


@pytest.mark.sweep
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_command(tmp_path, ending):
    script = (
        "import sys, worker_jobs; from tilewright.verifier import workers\n"
        "with workers.pool(2):\n"
        "    list(workers.each(lambda n: workers.call(worker_jobs.square, n, sys.argv[1], seconds=600), range(4)))"
    )
    heeding = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    command = psutil.Popen([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent, preexec_fn=heeding)
    while len(list(tmp_path.iterdir())) < 2 and command.poll() is None:
        time.sleep(0.05)
    children = command.children(recursive=True)
    command.send_signal(ending)
    assert len(children) >= 2 and not psutil.wait_procs([command, *children], timeout=60)[1]
