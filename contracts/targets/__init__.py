"""Chips and their limits. Each backend has a module here, whose `TARGETS` lists its own."""

import importlib
import pkgutil
import re

from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.targets import plug_ins
from tilewright.contracts.targets.model import Target

__all__ = ["BROKEN_PLUG_INS", "DEFAULT_TARGET", "TARGETS", "Target", "load_target"]

DEFAULT_TARGET = "cuda:sm_90a"


def _built_in() -> list[Target]:
    """CUDA's come first, so that a bare `sm_90` or `H100` means them."""
    names = sorted((module.name for module in pkgutil.iter_modules(__path__)), key=lambda name: name != "cuda")
    return [each for name in names for each in getattr(importlib.import_module(f"{__name__}.{name}"), "TARGETS", ())]


TARGETS = {target.name: target for target in _built_in()}
BROKEN_PLUG_INS = plug_ins.add_to(TARGETS)


def _squeezed(spelling: str) -> str:
    return re.sub(r"^(nvidia|amd)", "", re.sub(r"[^a-z0-9]", "", spelling.lower()))


def _spellings(target: Target) -> set[str]:
    short = (target.arch, re.sub(r"(?<=^sm_)(\d+)a$", r"\1", target.arch), *target.cards)
    return {_squeezed(each) for name in short for each in (name, target.backend + name)}


def load_target(spelling: "str | Target") -> Target:
    """Takes `cuda:sm_90a`, and also `sm90` or `H100`."""
    if isinstance(spelling, Target):
        return spelling
    wanted = _squeezed(spelling)
    named = (target for target in TARGETS.values() if wanted == _squeezed(target.name))
    if found := next(named, None) or next((each for each in TARGETS.values() if wanted in _spellings(each)), None):
        return found
    broken = (f"The plug-in {name} could not be read: {why}." for name, why in BROKEN_PLUG_INS.items())
    raise UsageError(" ".join([str(unknown("target", spelling, TARGETS)), *broken]))
