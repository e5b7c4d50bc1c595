"""Finished work, stored by everything that it depends on. It is also how an evaluation that was killed goes on."""

import hashlib
import json
import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

import tilewright
from tilewright.contracts.files import write_atomically
from tilewright.evals.suites.report import Judged
from tilewright.verifier import store
from tilewright.verifier.sandbox.environment import NVCC_SETTINGS

_COMPILERS = ("nvcc", "hipcc", "bisheng", "g++", "c++", "clang++")
_SETTINGS = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ASCEND_HOME_PATH", "CXX", *NVCC_SETTINGS)


class _Entry(BaseModel):
    format: Literal[1] = 1
    judged: Judged


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([_installation(), *parts], sort_keys=True, default=str).encode()).hexdigest()[:32]


def fetch(key: str) -> Judged | None:
    with suppress(OSError, ValidationError):
        return _Entry.model_validate_json(_file(key).read_bytes()).judged
    return None


def keep(key: str, judged: Judged) -> None:
    """A store that is full or read-only costs the next evaluation time, and this one nothing."""
    with suppress(OSError):
        write_atomically(_file(key), _Entry(judged=judged).model_dump_json())


def folder() -> Path:
    return store.home() / "cache" / "evals"


def _file(key: str) -> Path:
    return folder() / f"{key}.json"


def prompts() -> str:
    """A hash of whatever an author can be shown."""
    from tilewright.knowledge.team import team_cards

    texts = [_own_code("agent", "knowledge", "kernels"), *(card.text for card in team_cards()[0])]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


@cache
def _own_code(*packages: str) -> str:
    """A hash of these parts of Tilewright, since a checkout changes without a new version."""
    digest = hashlib.sha256()
    for package in packages:
        for file in sorted((Path(tilewright.__file__).parent / package).resolve().rglob("*")):
            if file.suffix in (".py", ".md", ".yaml"):
                digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()


@cache
def _installation() -> list[Any]:
    """Every installed package with its version, the compilers, and the verifier itself."""
    packages = sorted({info.name for entry in sys.path if entry for info in Path(entry).glob("*.dist-info")})
    compilers = [Path(found).resolve() for found in map(shutil.which, _COMPILERS) if found]
    toolchain = [(str(each), each.stat().st_size) for each in compilers], list(map(os.environ.get, _SETTINGS))
    return [sys.version, packages, toolchain, _own_code("contracts", "verifier", "evals/suites")]
