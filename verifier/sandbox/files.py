"""Which files a child may use, enforced with Landlock."""

import contextlib
import ctypes
import functools
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

import tilewright
from tilewright.verifier.sandbox.environment import TOOLKIT_HOMES, search_path
from tilewright.verifier.sandbox.model import Grant

# Patterns below "/". Never all of /usr or /opt: containers often keep the user's project there.
_SYSTEM = (
    *("lib", "lib64", "usr/lib", "usr/lib64", "usr/local/lib", "nix/store", "usr/share/zoneinfo"),
    *("etc/ld.so.*", "etc/localtime", "dev/urandom", "dev/random", "dev/zero"),
    *("proc/cpuinfo", "proc/meminfo", "sys/devices/system/cpu"),
)
_TOOLKITS = ("usr/local/cuda*", "opt/cuda*", "opt/nvidia", "opt/rocm*", "opt/amdgpu", "usr/local/Ascend", "opt/rh")
_TOOLCHAIN_PARTS = ("bin", "sbin", "include", "lib", "lib64", "libexec", "nvvm", "targets", "*-linux-gnu")
_COMPILERS = ("nvcc", "hipcc", "bisheng", "ptoas", "gcc", "g++", "cc", "c++", "clang", "clang++")
_DEVICE_READ = ("proc", "sys", "usr/local/nvidia", "usr/share/nvidia", "etc/nvidia", *_TOOLKITS)
_DEVICE_WRITE = (
    *("dev/nvidia*", "dev/dxg", "proc/self/task"),  # the driver names its threads through /proc
    *("dev/kfd", "dev/dri/renderD*"),  # AMD
    *("dev/davinci*", "dev/devmm_svm", "dev/hisi_hdc"),  # Ascend
)
# These may be source checkouts outside any site-packages.
_LIBRARIES = ("tilelang", "tvm", "tvm_ffi", "torch", "triton")


def prepare() -> None:
    """Does once, in the server, the searching that would otherwise delay every child."""
    _always_readable()
    _toolchain()
    with contextlib.suppress(ImportError):
        import landlock  # noqa: F401


def restrict(scratch: Path, readable: Iterable[Path], grants: frozenset[Grant]) -> None:
    from landlock import FSAccess, Ruleset

    readable = list(readable)
    read = [*_always_readable(), Path("/proc/self"), *readable]
    write = [scratch, Path(os.devnull)]
    if "toolchain" in grants:
        read += _toolchain()
    if "device" in grants:
        read += _matches(Path("/"), _DEVICE_READ)
        write += _matches(Path("/"), _DEVICE_WRITE)
    # Python lists a folder before it imports from it.
    listed = [file.parent for file in readable if file.suffix == ".py"]
    listed += [file.parent.parent for file in readable if file.name == "__init__.py"]
    listed += map(Path, sys.path)

    ctypes.set_errno(0)  # the library takes any errno, however old, for a failure
    ruleset = Ruleset()
    for paths, rights in (
        (listed, FSAccess.READ_DIR),
        (read, FSAccess.READ_DIR | FSAccess.READ_FILE | FSAccess.EXECUTE),
        (write, FSAccess.all() & ~(FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK)),
    ):
        file_rights = rights & FSAccess.all_file()
        for path in paths:
            # A path that is missing, or that cannot carry a rule, just stays closed.
            with contextlib.suppress(OSError, ValueError):
                ruleset.allow(path, rules=rights if path.is_dir() else file_rights)
            ctypes.set_errno(0)
    ruleset.apply()


@functools.cache
def _always_readable() -> list[Path]:
    own = Path(tilewright.__file__).parent
    libraries = [folder for name in _LIBRARIES for folder in getattr(sys.modules.get(name), "__path__", ())]
    return _outermost(
        [
            *_matches(Path("/"), _SYSTEM),
            *(Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)),
            Path(sysconfig.get_path("stdlib")),
            *(path for entry in sys.path for path in _installed_in(Path(entry))),
            *(file for folder in _library_folders() for file in _matches(folder, ["*.so", "*.so.*"])),
            *map(Path, libraries),
            own,
            *(link for link in own.iterdir() if link.is_symlink()),
        ]
    )


def _library_folders() -> list[Path]:
    """Where the dynamic loader looks, outside the folders that are readable as a whole."""
    folders = search_path("LD_LIBRARY_PATH")
    for settings in _matches(Path("/etc"), ["ld.so.conf", "ld.so.conf.d/*.conf"]):
        with contextlib.suppress(OSError, ValueError):
            folders += [Path(line.strip()) for line in settings.read_text().splitlines() if line.startswith("/")]
    system = set(_matches(Path("/"), _SYSTEM))
    return [folder for folder in folders if system.isdisjoint([folder, *folder.parents])]


def _installed_in(entry: Path) -> list[Path]:
    """What an installer put into a sys.path entry. The rest of it may be the user's project."""
    if entry.name in ("site-packages", "dist-packages"):
        return [entry]
    records = [package.read_text("RECORD") or "" for package in metadata.distributions(path=[str(entry)])]
    tops = {line.split(",")[0].split("/")[0] for record in records for line in record.splitlines()}
    return [entry / top for top in tops if top and not top.startswith(".")]


@functools.cache
def _toolchain() -> list[Path]:
    compilers = [Path(found) for found in map(shutil.which, (*_COMPILERS, os.environ.get("CXX", ""))) if found]
    homes = [os.environ.get(name) for name in TOOLKIT_HOMES]
    prefixes = {
        *map(Path, ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix, *filter(None, homes))),
        *(path.parent.parent for compiler in compilers for path in (compiler, compiler.resolve())),
    }
    parts = [part for prefix in prefixes for part in _matches(prefix, _TOOLCHAIN_PARTS)]
    return _outermost([*parts, *_matches(Path("/"), _TOOLKITS), Path("/etc/nvcc.profile")])


def _matches(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for pattern in patterns:
        with contextlib.suppress(OSError):
            yield from folder.glob(pattern)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    real = {path.resolve() for path in paths}
    return [path for path in real if real.isdisjoint(path.parents)]
