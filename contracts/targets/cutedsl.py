"""NVIDIA GPUs again, with Python for NVIDIA's CuTe DSL generated in place of C++."""

from tilewright.contracts.targets import cuda

TARGETS = tuple(
    target.model_copy(
        update={
            "name": f"cutedsl:{target.arch}",
            "backend": "cutedsl",
            "tilelang": {"kind": "cutedsl", "arch": target.arch},
            "kernel_folders": ("cutedsl", "cuda"),
            "simulator_checked_on": None,
        }
    )
    for target in cuda.TARGETS
    if target.arch in ("sm_80", "sm_90a", "sm_100a", "sm_120a")
)
