"""What a bundle's `run.py` does, on a machine that may have nothing but TileLang and PyTorch.

It compiles in one process and runs each kernel in another, so that a crash or a hang costs only that kernel.
"""

import argparse
import base64
import datetime
import gzip
import json
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from signal import Signals
from typing import Any

from tilewright.contracts.files import write_atomically
from tilewright.verifier.bundle.model import (
    MANIFEST,
    RESULTS,
    Manifest,
    Packed,
    Ran,
    Results,
    digest,
    is_intact,
    sealed,
)
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device import turns
from tilewright.verifier.device.endings import reply_from, seconds_for
from tilewright.verifier.device.messages import Reply, Task
from tilewright.verifier.sandbox.environment import for_server
from tilewright.verifier.sandbox.model import Result

# They take turns to time, so on an accelerator only their checks and their peers' compilers overlap.
_SIDE_BY_SIDE = 4
_BUILD_SECONDS_EACH, _PROFILE_SECONDS = 700.0, 900.0


def msprof_command(kernel: Packed, task: int, output: str, python: str = "python", run: str = "run.py") -> list[str]:
    names, count = "|".join(dict.fromkeys(kernel.profiled)), len(kernel.profiled)
    options = [f"--kernel-name={names}", f"--launch-count={count}", "--warm-up=10", f"--output={output}"]
    return ["msprof", "op", *options, python, run, "--once", kernel.name, str(task)]


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description="Checks and times this bundle's kernels. See README.md beside it.")
    parser.add_argument("--out", type=Path, default=folder / RESULTS, help="the file for the results")
    parser.add_argument("--once", nargs=2, metavar=("KERNEL", "TASK"), help="only call one kernel, for a profiler")
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        bundle = _Bundle(folder, asked.work or Path(scratch))
        if asked.step:
            getattr(bundle, f"step_{asked.step[0]}")(*asked.step[1:])
        elif asked.once:
            bundle.call_once(asked.once[0], int(asked.once[1]), built=asked.work is not None)
        else:
            sys.exit(bundle.run(asked.out.absolute()))


class _Bundle:
    def __init__(self, folder: Path, work: Path) -> None:
        self.folder, self.work = folder, work
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
        except (OSError, ValueError):
            fields = None
        if not is_intact(fields):
            sys.exit(f"{folder / MANIFEST} is missing, damaged or edited. Copy the bundle again.")
        self.manifest = Manifest.model_validate(fields)
        self.kernels = {each.name: each for each in self.manifest.kernels}

    def run(self, out: Path) -> int:
        """Exits as `verify` does: 1 if a kernel failed, or else 3 if one could not be run."""
        self._check(out)
        print("compiling", flush=True)
        self._build(*self.kernels)
        runs: dict[str, Ran] = {}
        facts = {"bundle": self.manifest, "torch": metadata.version("torch"), "date": str(datetime.date.today())}
        alone = any(each.device == "cpu" or each.profiled for each in self.kernels.values())
        with ThreadPoolExecutor(1 if alone else _SIDE_BY_SIDE) as pool:
            for kernel, ran in zip(self.kernels.values(), pool.map(self._run, self.kernels.values()), strict=True):
                runs[kernel.name] = ran
                write_atomically(out, sealed(Results.model_validate(facts | {"runs": runs})))
                print(f"{kernel.name}: {_summary(kernel, ran)}", flush=True)
        print(f"Take {out} back, and give it to `tilewright bundle --import`.")
        if any(each.failed for each in runs.values()):
            return 1
        return 3 if any(each.unjudged for each in runs.values()) else 0

    def _check(self, out: Path) -> None:
        for name, expected in self.manifest.files.items():
            if not (file := self.folder / name).is_file() or digest(file.read_bytes()) != expected:
                sys.exit(f"{file} is missing, or is not as it was bundled. Copy the bundle again, or make a new one.")
        wanted = self.manifest.tilelang.partition("+")[0]
        found = {name: next(iter(metadata.distributions(name=name)), None) for name in ("torch", "tilelang")}
        if not found["torch"] or not found["tilelang"] or found["tilelang"].version.partition("+")[0] != wanted:
            sys.exit(f"The bundle needs PyTorch and TileLang {wanted}. Run: pip install torch tilelang=={wanted}")
        if out.is_dir() or not os.access(next(each for each in out.parents if each.exists()), os.W_OK):
            sys.exit(f"Cannot write {out}. Name another file with --out.")

    def _child(self, command: list[str], seconds: float, **variables: str) -> Result:
        environment = os.environ | for_server(self.work) | {"TMPDIR": tempfile.gettempdir()} | variables
        how: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": environment}
        try:
            done = subprocess.run(command, cwd=tempfile.mkdtemp(dir=self.work), timeout=seconds, **how)
        except subprocess.TimeoutExpired as late:
            return Result("timeout", log=(late.stdout or b"").decode(errors="replace"))
        log = done.stdout.decode(errors="replace")
        if done.returncode < 0:
            return Result("crashed", error=f"{Signals(-done.returncode).name} {log[-200:]}", log=log)
        return Result("raised" if done.returncode else "returned", error=log[-400:], log=log)

    def _step(self, seconds: float, *words: str, **variables: str) -> Result:
        command = [sys.executable, str(self.folder / "run.py"), "--work", str(self.work), "--step", *words]
        return self._child(command, seconds, **variables)

    def _programs(self, *names: str) -> list[str]:
        binaries = (binary for name in names for task in self.kernels[name].tasks for binary in task.binaries)
        return list(dict.fromkeys(library for binary in binaries for library in binary.libraries))

    def _build(self, *names: str) -> None:
        seconds = _BUILD_SECONDS_EACH * len(self._programs(*names))
        if (result := self._step(seconds, "build", *names, CUDA_VISIBLE_DEVICES="")).end != "returned":
            print(f"The compiler's process failed: {shortened(result.error, 400)}", file=sys.stderr)

    def step_build(self, *names: str) -> None:
        import torch  # noqa: F401

        from tilewright.verifier.sandbox.child import hide_device

        hide_device()
        import tilelang  # noqa: F401

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        programs = self._programs(*names)
        with ProcessPoolExecutor(min(cores, len(programs)), get_context("fork")) as pool:
            list(pool.map(_compile, [self.folder] * len(programs), [self.work] * len(programs), programs))

    def _run(self, kernel: Packed) -> Ran:
        for program in (each for each in self._programs(kernel.name) if not (self.work / f"{each}.so").exists()):
            said = self.work / f"{program}.json"
            trouble = json.loads(said.read_bytes()) if said.exists() else {}
            if error := trouble.get("compile_error"):
                return Ran(reply=Reply(), compile_errors={program: shortened(error)})
            why = "it has no compiler for the target" if trouble.get("no_toolchain") else " ".join(trouble.values())
            return Ran(reply=Reply(unavailable=f"that machine could not compile it: {shortened(why or 'a crash')}"))
        result = self._step(seconds := seconds_for(kernel.tasks), "run", kernel.name)
        if result.end == "returned":
            result = Result("returned", json.loads((self.work / f"{kernel.name}.reply").read_bytes()))
        reply = reply_from(result, seconds)
        passed = len(reply.outcomes) == len(kernel.tasks) and not reply.outcomes[-1].failures
        return Ran(reply=reply, msprof=self._profiles(kernel) if kernel.profiled and passed else {})

    def _tasks(self, kernel: Packed) -> list[Task]:
        def found(binary: Any) -> Any:
            return binary.model_copy(update={"libraries": [str(self.work / f"{each}.so") for each in binary.libraries]})

        return [task.model_copy(update={"binaries": [*map(found, task.binaries)]}) for task in kernel.tasks]

    def _payload(self, kernel: Packed) -> dict[str, Any]:
        references = self.folder / "programs" / f"{kernel.name}.references"
        return {
            "contract": str(self.folder / kernel.contract) if ".py" in kernel.contract else kernel.contract,
            "references": str(references) if references.exists() else None,
            "device": kernel.device,
            "loader": kernel.loader,
            "tasks": [task.model_dump(mode="json") for task in self._tasks(kernel)],
            "stop_early": True,
        }

    def step_run(self, name: str) -> None:
        from tilewright.verifier.device import job

        kernel = self.kernels[name]
        if reason := _other_chip(kernel):
            reply = Reply(unavailable=reason).model_dump(mode="json")
        else:
            reply = job.run(self._payload(kernel) | {"locks": turns.lock_files(kernel.device)})
        (self.work / f"{name}.reply").write_text(json.dumps(reply))

    def step_load(self) -> None:
        """Run where the bundle is made, to see that its contracts have all that they need inside it."""
        from tilewright.contracts.inputs import make_inputs
        from tilewright.contracts.judging import exact
        from tilewright.contracts.windows import window_around
        from tilewright.verifier.device import job

        for kernel in self.kernels.values():
            contract = job.contract_of(self._payload(kernel))
            case = kernel.tasks[0].case
            window, pairs = (
                window_around(contract, case, {}),
                zip(make_inputs(contract, case), contract.inputs, strict=True),
            )
            contract.call(contract.reference, case, *(exact(lazy.for_reference(each, window)) for lazy, each in pairs))
            if outside := [file for file in contract.files if not file.is_relative_to(self.folder.resolve())]:
                sys.exit(
                    f"It names {outside[0]} by an absolute path. Move that near the contract, and name it from there."
                )

    def call_once(self, name: str, number: int, built: bool) -> None:
        from tilewright.verifier.device import job

        if name not in self.kernels or not 0 <= number < len(self.kernels[name].tasks):
            sys.exit("The bundle has no such kernel and task. README.md has the commands.")
        if not built:
            self._build(name)
        os.chdir(tempfile.mkdtemp(dir=self.work))
        job.call_once(self._payload(self.kernels[name]), number)

    def _profiles(self, kernel: Packed) -> dict[int, dict[str, str]]:
        found = {}
        for number in (number for number, task in enumerate(kernel.tasks) if task.timed):
            output = self.work / f"msprof-{kernel.name}-{number}"
            if not shutil.which("msprof"):
                command = shlex.join(msprof_command(kernel, number, output.name))
                print(f"msprof is not on PATH, so this was left out: {command}", file=sys.stderr)
                continue
            command_line = msprof_command(kernel, number, str(output), sys.executable, str(self.folder / "run.py"))
            result = self._child([*command_line, "--work", str(self.work)], _PROFILE_SECONDS)
            if tables := sorted(output.rglob("*.csv")):
                found[number] = {str(each.relative_to(output)): each.read_text(errors="replace") for each in tables}
            else:
                print(f"msprof wrote no table for {kernel.name}: {shortened(result.error, 400)}", file=sys.stderr)
        return found


def _compile(folder: Path, work: Path, program: str) -> None:
    """The very job that the verifier gives its sandbox."""
    from tilewright.verifier.backends.packages import packaged

    job = json.loads(gzip.decompress((folder / "programs" / f"{program}.json.gz").read_bytes()))
    os.chdir(tempfile.mkdtemp(dir=work))
    reply = pkgutil.resolve_name(job["function"])(job["payload"])
    if "code" in reply or "library" in reply:
        (work / f"{program}.so").write_bytes(packaged(reply) if "code" in reply else base64.b64decode(reply["library"]))
    troubles = ("compile_error", "lowering_error", "unknown_target", "no_toolchain")
    (work / f"{program}.json").write_text(json.dumps({key: reply[key] for key in troubles if key in reply}))


def _other_chip(kernel: Packed) -> str | None:
    """A binary for another architecture would fail, or run through a driver's translation, by no fault of its own."""
    import torch

    if kernel.device != "cuda" or not torch.cuda.is_available():
        return None
    card = torch.cuda.get_device_properties(0)
    found = card.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{card.major}{card.minor}"
    if found in (kernel.arch, kernel.arch.removesuffix("a")):
        return None
    return f"it was bundled for {kernel.subject.target}, and that machine's {card.name} is {found}"


def _summary(kernel: Packed, ran: Ran) -> str:
    if ran.unjudged or ran.compile_errors:
        return f"not judged: {ran.unjudged or shortened(min(ran.compile_errors.values()), 300)}"
    pairs = list(zip(kernel.tasks, ran.reply.outcomes, strict=False))
    for task, outcome in (pair for pair in pairs if pair[1].failures):
        return f"FAILED at {task.case}: {outcome.failures[0].message}"
    times = "".join(f"\n  {task.case.shape}: {each.times[0].microseconds} µs" for task, each in pairs if each.times)
    return f"passed {len(pairs)} cases on {ran.reply.device}{times}"
