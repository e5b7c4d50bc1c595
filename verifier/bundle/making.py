"""Writes a bundle: the traced programs, their cases and contracts, and the verifier's own code to run them with."""

import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tilewright.contracts.case import Case, Shape
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.errors import UsageError
from tilewright.contracts.imports import readable_sources
from tilewright.contracts.model import Contract
from tilewright.contracts.targets import load_target
from tilewright.verifier.backends import backend_for
from tilewright.verifier.bundle import runner, stand_ins
from tilewright.verifier.bundle.evidence import program_digest
from tilewright.verifier.bundle.model import MANIFEST, RESULTS, RUNTIME, Manifest, Packed, digest, sealed
from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device import client, stage
from tilewright.verifier.device.messages import Binary, Task
from tilewright.verifier.examination import Examination
from tilewright.verifier.findings import Fault
from tilewright.verifier.like.carrying import carried
from tilewright.verifier.subject import Subject
from tilewright.verifier.versions import tilelang_version

_PACKAGE = Path(__file__).absolute().parents[2]
_CARRIED = ("__init__.py", "authoring.py", "ops.py", "contracts/**/*.py", "verifier/**/*.py")
_STOOD_IN_FOR = re.compile(r"\bfrom (?:pydantic[.\w]*|hypothesis|threadpoolctl) import")
_RUN = '''"""Checks and times this folder's kernels on this machine. It needs TileLang and PyTorch. See README.md."""

import sys
from pathlib import Path

if sys.version_info < (3, 11):
    sys.exit("The bundle needs Python 3.11 or later.")
folder = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path[0] = str(folder / "runtime")

from tilewright.verifier.bundle.runner import main

main(folder)
'''


def make_bundle(
    subjects: Sequence[Subject], out: str | Path, progress: Callable[[str], None] | None = None
) -> Manifest:
    """Only traces and checks statically, so it is quick. The folder appears whole or not at all."""
    out, say = Path(out).expanduser().resolve(), progress or (lambda _: None)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists, and may hold results. Remove it, or give another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        (draft := Path(scratch, out.name) / "programs").mkdir(parents=True)
        draft, kernels = draft.parent, list[Packed]()
        for subject in subjects:
            say(f"tracing {Path(subject.kernel).name} for {subject.target}")
            kernels.append(_pack(subject, draft, {each.name for each in kernels}))
        _copy_runtime(draft)
        (draft / "README.md").write_text(_readme(kernels), encoding="utf-8")
        files = sorted(each for each in draft.rglob("*") if each.is_file() and each.name != "README.md")
        digests = {each.relative_to(draft).as_posix(): digest(each.read_bytes()) for each in files}
        manifest = Manifest(tilelang=tilelang_version(), made_in=str(Path.cwd()), kernels=kernels, files=digests)
        (draft / MANIFEST).write_text(sealed(manifest), encoding="utf-8")
        if (draft / "contracts").exists():
            say("loading the contracts from inside the bundle")
            _check_contracts(draft)
        draft.replace(out)
    return manifest


def binary_of(examination: Examination, shape: Shape) -> Binary:
    """It says nothing of where the source lies."""
    program = examination.program(shape)
    binary = client.binary_of(program, examination.contract, shape, [*map(program_digest, program.kernels)])
    steps = binary.steps and [step.model_copy(update={"place": None}) for step in binary.steps]
    return binary.model_copy(update={"steps": steps})


def _pack(subject: Subject, folder: Path, taken: set[str]) -> Packed:
    contract, target = load_contract(subject.contract), load_target(subject.target)
    backend, file = backend_for(target), subject.file()
    if backend.torch_device is None:
        raise UsageError(f"Tilewright cannot run code for {target.name} on any machine. Choose another target.")
    stem = re.sub(r"[^A-Za-z0-9_]", "_", f"{contract.name}_{target.name}")
    name = next(each for each in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 2))) if each not in taken)
    try:
        with subject.examine(contract) as examination:
            tasks, references = carried(examination.contract, _tasks(examination))
            programs = {each for task in tasks for each in examination.program(task.case).kernels}
            launched = examination.program(tasks[-1].case).kernels
    except Fault as fault:
        where = f" at line {fault.place.line}" if fault.place else ""
        raise UsageError(f"{subject.kernel} cannot be bundled: {fault.code}{where}. {fault.message}") from None
    for program in programs:
        job = backend.job(program, compile=True, link=True)
        text = json.dumps({"function": job.function, "payload": job.payload})
        (folder / "programs" / f"{program_digest(program)}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    if references:
        (folder / "programs" / f"{name}.references").write_bytes(references)
    return Packed(
        name=name,
        subject=subject.model_copy(
            update={"kernel": file.address, "contract": contract.address, "target": target.name}
        ),
        kernel_hash=file.hash,
        contract_hash=contract.hash,
        contract=_copy_contract(contract, folder, name),
        device=backend.torch_device,
        arch=target.arch,
        loader=backend.loader,
        tasks=tasks,
        narrowed=examination.domain.narrowed,
        profiled=tuple(f"{each.function.name}_kernel" for each in launched if backend.torch_device == "npu"),
    )


def _tasks(examination: Examination) -> list[Task]:
    """Each class of shapes that compiles differently, other shapes that those binaries serve, and the workloads."""
    plan = examination.plan
    trials = [*plan.quick(), *plan.classes(), *plan.edges(), *plan.workloads()]
    lowered = [trial.shape for trial in trials if trial.lowered]
    cases = stage.cases_at(examination, lowered, [trial.shape for trial in trials])

    def binary(case: Case) -> Binary:
        return binary_of(examination, case)

    return stage.tasks_for(examination, cases, examination.domain.workloads, binary)


def _copy_contract(contract: Contract, folder: Path, name: str) -> str:
    """Returns its address there. The files keep their places among each other."""
    if contract.origin == "catalogue":
        return contract.name
    files = {*contract.files, *readable_sources(contract.file)}
    root = Path(os.path.commonpath([each.parent for each in files]))
    while (root / "__init__.py") in files:
        root = root.parent
    for file in files:
        (copy := folder / "contracts" / name / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return f"contracts/{name}/{Path(contract.address).relative_to(root).as_posix()}"


def _copy_runtime(folder: Path) -> None:
    for file in (file for pattern in _CARRIED for file in _PACKAGE.glob(pattern)):
        (copy := folder / RUNTIME / "tilewright" / file.relative_to(_PACKAGE)).parent.mkdir(parents=True, exist_ok=True)
        text = _STOOD_IN_FOR.sub(f"from {stand_ins.__name__} import", file.read_text(encoding="utf-8"))
        copy.write_text(text, encoding="utf-8")
    (folder / "run.py").write_text(_RUN, encoding="utf-8")


def _check_contracts(folder: Path) -> None:
    done = subprocess.run([sys.executable, folder / "run.py", "--step", "load"], capture_output=True, text=True)
    if done.returncode:
        why = shortened(done.stderr.strip().rpartition("\n")[2], 400)
        raise UsageError(f"A contract does not work from inside the bundle, with only the files that it imports. {why}")


def _readme(kernels: Sequence[Packed]) -> str:
    rows = [f"| {each.name} | {each.subject.target} | {len(each.tasks)} |" for each in kernels]
    lines = [
        "# Kernels to check and time",
        "",
        f"This needs Python 3.11 or later, PyTorch for the device, TileLang {tilelang_version()} and the device's",
        "compiler. It installs nothing, uses no network, and runs the kernels with no sandbox.",
        "",
        "    python run.py",
        "",
        f"Send `{RESULTS}` back. There, `tilewright bundle --import {RESULTS}` adds it to the verdicts.",
        "",
        *["| Kernel | Target | Cases |", "|---|---|---|", *rows],
    ]
    commands = [
        f"    {shlex.join(runner.msprof_command(each, number, f'msprof-{each.name}-{number}'))}"
        for each in kernels
        for number, task in enumerate(each.tasks)
        if each.profiled and task.timed
    ]
    if commands:
        lines += ["", "If `msprof` is on PATH, `run.py` also runs these, and puts their tables in the results.", ""]
    return "\n".join([*lines, *commands]) + "\n"
