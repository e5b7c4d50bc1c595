"""Chips and their limits. Each backend has a module here, whose `TARGETS` lists its own."""

import importlib
import pkgutil
import re

from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.targets import plug_ins
from tilewright.contracts.targets.model import Target

__all__ = ["BROKEN_PLUG_INS", "DEFAULT_TARGET", "NAMES", "TARGETS", "Target", "load_target", "squeezed"]

DEFAULT_TARGET = "cuda:sm_90a"
# How drivers, compilers and people write a chip, step by step down to one of its spellings.
_REWRITES = (
    (r"nvidia|amd|apple(?=.)|huawei|tesla|geforce|instinct", ""),
    (r"\b(sxm\d*|pcie|nvl|oam|hbm\w*|\d+ ?gb?|sramecc|xnack|arch|mcpu)\b", ""),
    (r"^rocm", "hip"),
    (r"compute_?|^(?=\d+\.\d$)", "sm"),
    (r"^\W*(?=[345]090\b)", "rtx"),
    (r"\b(mi3\d\d)\b", r"\1x"),
    (r"^hopper$", "sm90"),
    (r"^(llvm|c)$", "cpu"),
    (r"^mps$", "metal"),
    (r"^npu$", "ascend"),
)


def _built_in() -> list[Target]:
    """CUDA's come first, so that a bare `sm_90` or `H100` means them."""
    names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != "cuda")
    return [each for name in names for each in getattr(importlib.import_module(f"{__name__}.{name}"), "TARGETS", ())]


TARGETS = {target.name: target for target in _built_in()}
BROKEN_PLUG_INS = plug_ins.add_to(TARGETS)


def squeezed(spelling: str) -> str:
    return re.sub(r"[^a-z0-9]", "", spelling.lower())


def _spellings(target: Target) -> set[str]:
    short = (target.arch, re.sub(r"(?<=^sm_)(\d+)a$", r"\1", target.arch), *target.cards)
    return {squeezed(each) for name in short for each in (name, target.backend + name)}


# By squeezed spelling. A target's own name comes first, and then the first target that has the spelling.
NAMES = {spelling: target.name for target in reversed(TARGETS.values()) for spelling in _spellings(target)}
NAMES |= {squeezed(name): name for name in TARGETS}


def load_target(spelling: "str | Target") -> Target:
    """Takes `cuda:sm_90a`, and also `sm90`, `H100` or `NVIDIA H100 80GB HBM3`."""
    if isinstance(spelling, Target):
        return spelling
    bare = str(spelling).strip().lower()
    for pattern, replacement in _REWRITES:
        bare = re.sub(pattern, replacement, bare)
    if name := NAMES.get(squeezed(str(spelling))) or NAMES.get(squeezed(bare)):
        return TARGETS[name]
    if several := [name for name, target in TARGETS.items() if target.backend == squeezed(bare)]:
        raise UsageError(f"{spelling!r} names a backend, and not one chip. Choose one of: {', '.join(several)}.")
    broken = (f"The plug-in {name} could not be read: {why}." for name, why in BROKEN_PLUG_INS.items())
    raise UsageError(" ".join([str(unknown("target", str(spelling), TARGETS)), *broken]))
