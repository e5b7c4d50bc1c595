"""What the tests have their workers do."""

import os
import signal
import time
from pathlib import Path

from tilewright.verifier import store


def square(number, marks, deaths=0, seconds=0):
    """Leaves a mark for each try, and is killed in the first `deaths` of them."""
    Path(marks, f"{number}-{os.getpid()}-{time.monotonic_ns()}").touch()
    if len(list(Path(marks).glob(f"{number}-*"))) <= deaths:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(seconds)
    return number * number


def look_at(kernel, contract):
    return kernel, f"{kernel}: {kernel.with_name('helper.py').read_text()}", str(kernel.exists()), contract.name


def hold_the_device(payload):
    started = time.time()
    time.sleep(1)
    return os.environ["CUDA_VISIBLE_DEVICES"], started, time.time(), Path(payload["binary"]).read_text()


def imported_results():
    return [file.read_text() for file in store.imported().glob("*")]
