"""`doctor`: what is in place on this machine, and how to get the rest."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import typer

from tilewright.cli import options
from tilewright.cli.output import progress, show_json, show_table
from tilewright.contracts.errors import extra
from tilewright.verifier.versions import tilelang_trouble, tilelang_version

if TYPE_CHECKING:
    from tilewright.verifier.reach import Reach

_OPTIONAL = {
    "chromadb": "`ask` falls back to lexical search; pip install chromadb",
    "langgraph": "`forge --model` needs it; pip install langchain langgraph",
    "langchain_anthropic": f"only Anthropic's models need it. {extra('anthropic')}",
}
_LEAST_FREE_BYTES = 100 << 20


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def doctor(as_json: options.AsJson = False) -> None:
    """Say what this machine lacks, and how to get it. Exits with 1 if no verdict can be given."""
    from tilewright.verifier import sandbox

    checks = [_tilelang()]
    usable = checks[0].ok
    with progress("starting the sandbox"):
        try:
            checks += [Check(f"sandbox: {each.name}", each.in_force, each.detail) for each in sandbox.protections()]
            if find_spec("tilelang"):
                host, device = _compilers()
                checks += [host, device, *_targets(compiler_works=device.ok)]
        except (sandbox.SandboxError, OSError) as error:
            usable = False
            checks.append(Check("sandbox", False, str(error)))
    checks += [_gpu(), _author(), _search_model(), _store()]
    checks += [Check(name, ok := bool(find_spec(name)), "installed" if ok else why) for name, why in _OPTIONAL.items()]
    if as_json:
        show_json([each._asdict() for each in checks])
    else:
        show_table(["part", "in place", "detail"], [(name, "yes" if ok else "no", why) for name, ok, why in checks])
    raise typer.Exit(0 if usable else 1)


def _tilelang() -> Check:
    trouble = tilelang_trouble()
    return Check("tilelang", not trouble, trouble or tilelang_version())


def _compilers() -> Iterator[Check]:
    from tilewright.verifier.backends import backend_for

    host = next(filter(None, map(shutil.which, (os.environ.get("CXX", ""), "g++", "clang++", "c++"))), None)
    yield Check("C++ compiler", bool(host), host or "nvcc and the cpu target need one. Install g++, or set CXX")
    backend = backend_for(options.target_from(None))
    problem = backend.missing_toolchain() or backend.broken_toolchain()
    yield Check("compiler", not problem, problem or f"found, for {backend.target.name}")


def _targets(compiler_works: bool) -> Iterator[Check]:
    """One line for the targets of a backend that fare alike."""
    from tilewright.contracts.targets import BROKEN_PLUG_INS, TARGETS
    from tilewright.verifier.reach import reach

    broken = {} if compiler_works else {options.target_from(None).backend: "a compiler that works, as said above"}
    alike = dict[tuple[str, "Reach"], list[str]]()
    for name, here in reach(TARGETS.values(), broken).items():
        alike.setdefault((TARGETS[name].backend, here), []).append(name)
    for (_, here), (first, *rest) in alike.items():
        name = " ".join([first, *(each.rpartition(":")[2] for each in rest)])
        detail = f"{here.words}; for more: {here.missing}" if here.missing else here.words
        yield Check(f"target {name}", here.evidence != "none", detail)
    yield from (Check(f"plug-in {name}", False, why) for name, why in BROKEN_PLUG_INS.items())


def _gpu() -> Check:
    from tilewright.verifier.devices import local_devices
    from tilewright.verifier.drivers import driver_trouble

    if not (found := "; ".join(f"{each.name}, {each.target}" for each in local_devices())):
        return Check("GPU", False, f"{driver_trouble() or 'none'}; verdicts for GPUs reach `simulated`")
    if metadata.version("torch").endswith("+cpu"):
        return Check("GPU", False, f"{found}, but this PyTorch is built for the CPU alone. Install a build for the GPU")
    return Check("GPU", True, found)


def _author() -> Check:
    from tilewright.agent.keys import PROVIDERS, has_key

    if ready := [f"--model {provider}:NAME" for provider in PROVIDERS if has_key(provider)]:
        return Check("model", True, f"a key is set for {' and '.join(ready)}; it was not tried")
    keys = " or ".join(each.keys[0] for each in PROVIDERS.values())
    return Check("model", False, f"set {keys} for `forge --model`. The library, --base-url and relay:DIR need no key")


def _search_model() -> Check:
    from tilewright.knowledge.embedder import MODEL, why_missing

    problem = why_missing()
    return Check("search model", not problem, problem or MODEL)


def _store() -> Check:
    from tilewright.verifier import store

    home, advice = store.home(), "`verify` works, and `forge` needs TILEWRIGHT_HOME to name another folder"
    try:
        home.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        return Check("store", False, f"{home} cannot be written: {error.strerror}. {advice}")
    if shutil.disk_usage(home).free < _LEAST_FREE_BYTES:
        return Check("store", False, f"the disk of {home} is nearly full. {advice}")
    return Check("store", True, str(home))
