"""The accelerators of this machine, found without starting their drivers in this process, or those of a cluster."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import DEFAULT_TARGET, TARGETS, Target, load_target
from tilewright.verifier import sandbox

_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class Device(BaseModel, frozen=True):
    name: str
    target: str


@dataclass(frozen=True)
class Borrowed:
    """Other machines' devices, which stand in for this one's."""

    devices: list[Device]
    name_for: Callable[[Target], str | None]
    run: Callable[[sandbox.Job, Target], sandbox.Result]


_BORROWED: ContextVar[Borrowed | None] = ContextVar("borrowed", default=None)
borrowed = _BORROWED.get


@contextmanager
def borrowing(lent: Borrowed) -> Iterator[None]:
    token = _BORROWED.set(lent)
    try:
        yield
    finally:
        _BORROWED.reset(token)


def run_on_device(job: sandbox.Job, target: Target) -> sandbox.Result:
    lent = borrowed()
    return lent.run(job, target) if lent and lent.name_for(target) else sandbox.submit(job).result()


def _output(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if shutil.which(command[0]):
            return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    return ""


def _first_visible(variable: str) -> str | None:
    visible = os.environ.get(variable, "0").split(",")[0].strip()
    return visible if visible and not visible.startswith("-") else None


def _nvidia() -> Device | None:
    visible = _first_visible("CUDA_VISIBLE_DEVICES")
    query = ("nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader", f"--id={visible}")
    if not visible or not (answer := _output(*query)):
        return None
    name, _, capability = answer.rpartition(",")
    arch = f"sm_{capability.strip().replace('.', '')}"
    try:
        return Device(name=name, target=load_target(arch).name)
    except UsageError:
        return Device(name=name, target=f"cuda:{arch}")


def _amd() -> Device | None:
    """The driver lists each chip with a version such as 90402 for gfx942, and each CPU with 0."""
    versions, visible = list[int](), _first_visible("HIP_VISIBLE_DEVICES") or ""
    for file in sorted(_AMD_NODES.glob("*/properties"), key=lambda file: (len(file.parent.name), file)):
        with suppress(OSError):
            versions += filter(None, map(int, re.findall(r"^gfx_target_version (\d+)", file.read_text(), re.M)))
    if not visible.isdigit() or int(visible) >= len(versions):
        return None
    version = versions[int(visible)]
    arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return Device(name=f"AMD {arch}", target=f"hip:{arch}")


def _ascend() -> Device | None:
    """The table has a row for each chip, with its number and then its name."""
    row = re.search(r"^\|\s*\d+[\s|]+(?:Ascend)?(\d{3}\w*)", _output("npu-smi", "info"), re.M)
    if row is None:
        return None
    return Device(name=f"Ascend {row[1]}", target="ascend" if row[1].startswith("950") else f"ascend:{row[1]}")


def _apple() -> Device | None:
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return None
    return Device(name=_output("sysctl", "-n", "machdep.cpu.brand_string") or "Apple GPU", target="metal")


@cache
def local_devices() -> list[Device]:
    return [device for find in (_nvidia, _amd, _ascend, _apple) if (device := find())]


def usable_devices() -> list[Device]:
    return lent.devices if (lent := borrowed()) else local_devices()


def local_device() -> Device | None:
    """The one that kernels are most likely meant for, which a laptop's own graphics are not."""
    meant = (each for each in usable_devices() if each.target.startswith("cuda") or each.target in TARGETS)
    return next((each for each in meant if each.target != "metal"), None)


def default_target() -> str:
    """This machine's own chip if it has one."""
    device = local_device()
    return device.target if device else DEFAULT_TARGET


def target_or_default(name: str | None) -> Target:
    return load_target(name or default_target())
