"""What a verdict rests on, apart from its kernel and its contract."""

import hashlib
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import tilewright
from tilewright.verifier.sandbox.environment import NVCC_SETTINGS
from tilewright.verifier.versions import tilelang_version

_COMPILERS = ("nvcc", "hipcc", "bisheng", "g++", "c++", "clang++")
_SETTINGS = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ASCEND_HOME_PATH", "CXX", *NVCC_SETTINGS)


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


@cache
def installation() -> str:
    """A hash of every installed package's version, the compilers, and the verifier itself."""
    packages = sorted({info.name for entry in sys.path if entry for info in Path(entry).glob("*.dist-info")})
    compilers = [Path(found).resolve() for found in map(shutil.which, _COMPILERS) if found]
    toolchain = [(str(each), each.stat().st_size) for each in compilers], list(map(os.environ.get, _SETTINGS))
    return hashlib.sha256(repr([sys.version, packages, toolchain, verifier_version()]).encode()).hexdigest()
