"""`targets` and `doctor`: what this machine can show, and what to install for more."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import typer

from tilewright.cli import options
from tilewright.cli.matrix import Targets, chosen, show_matrix
from tilewright.cli.output import progress, show, show_json, show_table

if TYPE_CHECKING:
    from tilewright.verifier.reach import Reach

Check = tuple[str, bool, str]
_OPTIONAL = {
    "chromadb": "`ask` falls back to lexical search; pip install chromadb",
    "langgraph": "`forge --model` needs it; pip install langchain langgraph",
    "langchain_anthropic": "only Anthropic's models need it; install Tilewright's `anthropic` extra",
}


def targets(target: Targets = None, as_json: options.AsJson = False) -> None:
    """List the targets, the most evidence that this machine can give for each, and the library's evidence on each."""
    from tilewright.kernels.matrix import matrix
    from tilewright.verifier.reach import reach

    chips = chosen(target)
    with progress("looking for toolchains"):
        reaches, cells = reach(chips), matrix(chips)
    if as_json:
        show_json(
            [each.model_dump() | reaches[each.name].model_dump() | {"operators": cells[each.name]} for each in chips]
        )
        return
    rows = [
        (each.name, " ".join(each.cards), each.shared_bytes_per_block >> 10, each.warp, here.words, here.missing)
        for each, here in zip(chips, reaches.values(), strict=True)
    ]
    show_table(["target", "cards", "shared KiB", "warp", "evidence here", "for more"], rows)
    show("")
    show_matrix(cells)


def _target_checks() -> list[Check]:
    """One line for the targets of a backend that fare alike."""
    from tilewright.contracts.targets import BROKEN_PLUG_INS, TARGETS
    from tilewright.verifier.reach import reach

    reaches, alike = reach(TARGETS.values()), dict[tuple[str, "Reach"], list[str]]()
    for name, here in reaches.items():
        alike.setdefault((TARGETS[name].backend, here), []).append(name)
    own = reaches[options.target_from(None).name]
    checks = [("compiler", own.compiles, "found" if own.compiles else own.missing or "")]
    for (_, here), (first, *rest) in alike.items():
        name = " ".join([first, *(each.rpartition(":")[2] for each in rest)])
        detail = f"{here.words}; for more: {here.missing}" if here.missing else here.words
        checks.append((f"target {name}", here.evidence != "none", detail))
    return checks + [(f"plug-in {name}", False, why) for name, why in BROKEN_PLUG_INS.items()]


def doctor(as_json: options.AsJson = False) -> None:
    """Say what is in place on this machine, and how to get the rest. Exits with 1 if no verdict can be given."""
    from tilewright.verifier import sandbox, store
    from tilewright.verifier.devices import local_devices
    from tilewright.verifier.pipeline import SUPPORTED_TILELANG, tilelang_version

    version, devices = tilelang_version(), [f"{each.name}, {each.target}" for each in local_devices()]
    usable = version.partition("+")[0] in SUPPORTED_TILELANG
    advice = f"{version}; every verdict is inconclusive until you pip install tilelang=={SUPPORTED_TILELANG[-1]}"
    checks = [("tilelang", usable, version if usable else advice)]
    with progress("starting the sandbox"):
        try:
            checks += [(f"sandbox: {each.name}", each.in_force, each.detail) for each in sandbox.protections()]
            checks += _target_checks()
        except sandbox.SandboxError as error:
            usable = False
            checks.append(("sandbox", False, str(error)))
    checks.append(("GPU", bool(devices), "; ".join(devices) or "none; verdicts for GPUs reach `simulated`"))
    checks += [(name, found := bool(find_spec(name)), "installed" if found else why) for name, why in _OPTIONAL.items()]
    checks.append(("store", True, str(store.home())))
    if as_json:
        show_json([{"name": name, "ok": ok, "detail": detail} for name, ok, detail in checks])
    else:
        show_table(
            ["part", "in place", "detail"], [(name, "yes" if ok else "no", detail) for name, ok, detail in checks]
        )
    raise typer.Exit(0 if usable else 1)
