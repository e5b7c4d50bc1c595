"""The machine's own processor."""

import platform
import sys

from tilewright.contracts.targets.model import KIB, Target

# A block's tiles are arrays on the stack, which Linux and macOS give 8 MiB.
_STACK = 4096 * KIB
# None of these reorders a sum or assumes that numbers are finite.
_FLAGS = [
    "-O3",
    "-march=native" if platform.machine() == "x86_64" else "-mcpu=native",
    "-fno-math-errno",
    "-fno-trapping-math",
    # This only makes glibc declare its vector forms of `exp` and `log`.
    *["-D__FAST_MATH__"] * (sys.platform == "linux"),
]
# TileLang's own C++ vectors have no casts, comparisons or functions. The compiler vectorises the plain loops.
_PASS_CONFIGS = {"tirx.disable_vectorize": True}

TARGETS = (
    Target(
        name="cpu",
        backend="cpu",
        arch="native",
        tilelang="c",
        compile_options={"execution_backend": "cython", "compile_flags": _FLAGS, "pass_configs": _PASS_CONFIGS},
        dialect="tilelang.cpu.language",
        torch_device="cpu",
        kernel_folders=("cpu",),
        dtypes=("float16", "float32"),
        has_tf32=False,
        stand_in_dtype="float32",
        workload_elements=1 << 20,
        shared_bytes_per_block=_STACK,
        shared_bytes_per_core=_STACK,
        threads_per_core=1,
        threads_per_block=1,
        warp=1,
        grid=(2**31 - 1,) * 3,
        simulator_checked_on="an x86-64 processor",
        sources=("Limits: TileLang 0.1.16, src/cpu/codegen/codegen_c.cc; half of the usual limit on the stack.",),
    ),
)
