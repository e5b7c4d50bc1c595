"""What a verdict rests on, apart from its kernel and its contract."""

import hashlib
import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import tilewright
from tilewright.verifier.sandbox.environment import NVCC_SETTINGS, TOOLKIT_HOMES
from tilewright.verifier.versions import tilelang_version

_COMPILERS = ("nvcc", "hipcc", "bisheng", "g++", "c++", "clang++")
_SETTINGS = (*TOOLKIT_HOMES, "CXX", *NVCC_SETTINGS)
# Where TileLang finds a toolkit that is not on PATH.
_USUAL_HOMES = ("/usr/local/cuda", "/opt/rocm")


@cache
def own_code(*packages: str) -> str:
    """A hash of these parts of Tilewright, since a checkout changes without a new version."""
    digest = hashlib.sha256()
    for package in packages:
        for file in sorted((Path(tilewright.__file__).parent / package).resolve().rglob("*")):
            if file.suffix in (".py", ".md", ".yaml"):
                digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()


def verifier_version() -> str:
    return f"TileLang {tilelang_version()} and verifier {own_code('contracts', 'verifier')[:12]}"


def _release(info: Path) -> str:
    """A package that came from git or from a folder changes under one version. Its RECORD has each file's hash."""
    with suppress(OSError):
        if (info / "direct_url.json").is_file():
            return info.name + hashlib.sha256((info / "RECORD").read_bytes()).hexdigest()
    return info.name


@cache
def installation() -> str:
    """A hash of every installed package's version, the compilers, and the verifier itself."""
    packages = sorted({_release(info) for entry in sys.path if entry for info in Path(entry).glob("*.dist-info")})
    homes = [*filter(None, map(os.environ.get, TOOLKIT_HOMES)), *_USUAL_HOMES]
    names = [*_COMPILERS, os.environ.get("CXX", ""), *(f"{home}/bin/{name}" for home in homes for name in _COMPILERS)]
    compilers = [Path(found).resolve() for found in map(shutil.which, names) if found]
    toolchain = [(str(each), each.stat().st_size) for each in compilers], list(map(os.environ.get, _SETTINGS))
    return hashlib.sha256(repr([sys.version, packages, toolchain, verifier_version()]).encode()).hexdigest()
