"""The environment variables that the server and its children get in place of the user's."""

import os
import shutil
import site
from pathlib import Path

TOOLKIT_HOMES = (
    *("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ROCM_HOME"),
    *("BISHENG_HOME", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"),
)
NVCC_SETTINGS = ("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_KEPT = (*TOOLKIT_HOMES, *NVCC_SETTINGS, "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LANG")
_KEPT_PREFIXES = ("LC_", "OPENBLAS_", "HIP_VISIBLE_", "ROCR_VISIBLE_", "ASCEND_OPP_", "ASCEND_RT_")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TVM_NUM_THREADS")
_CACHES = ("TILELANG_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


def for_server(home: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name in _KEPT or name.startswith(_KEPT_PREFIXES)}
    return {
        **kept,
        # TileLang hands it to nvcc as the host compiler, which takes a program and no command line.
        **({"CXX": str(Path(host).absolute())} if (host := shutil.which(os.environ.get("CXX", ""))) else {}),
        # The server has another working folder, so relative entries would change their meaning.
        **{name: os.pathsep.join(map(str, search_path(name))) for name in _SEARCH_PATHS if search_path(name)},
        **dict.fromkeys(_THREAD_COUNTS, "1"),
        **inside(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        # Asks NVML instead of initialising CUDA, which no forked child could use afterwards.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


def inside(scratch: Path) -> dict[str, str]:
    """The variables that keep everything a process writes inside one folder."""
    return {"HOME": str(scratch), "TMPDIR": str(scratch), **{name: str(scratch / name.lower()) for name in _CACHES}}


def search_path(variable: str) -> list[Path]:
    return [Path(entry).absolute() for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
