"""NVIDIA GPUs."""

from typing import Any

from tilewright.contracts.targets.model import FLOATS, KIB, OCP_FP8, Peak, Target

_LIMITS = (
    "Limits: NVIDIA CCCL, cuda/__device/arch_traits.h, and the CUDA Programming Guide's compute capabilities appendix."
)
_PEAKS = "Peaks: commonly published figures for dense bfloat16, not checked against the vendor's data sheet."


def _cuda(arch: str, cards: str, block_kib: int, core_kib: int, threads: int, **rest: Any) -> Target:
    fields = {
        "name": f"cuda:{arch}",
        "backend": "cuda",
        "arch": arch,
        "cards": cards.split(),
        "tilelang": {"kind": "cuda", "arch": arch},
        "torch_device": "cuda",
        "kernel_folders": ("cuda",),
        # Before sm_89 FP8 is converted in software, and `T.gemm` does not take it.
        "dtypes": FLOATS + OCP_FP8,
        "shared_bytes_per_block": block_kib * KIB,
        "shared_bytes_per_core": core_kib * KIB,
        "threads_per_core": threads,
        "sources": (_LIMITS, _PEAKS) if "peak" in rest else (_LIMITS,),
    }
    return Target.model_validate(fields | rest)


def _peak(card: str, tflops: float, bandwidth: float, cores: int) -> Peak:
    return Peak(card=card, matrix_tflops=tflops, gigabytes_per_second=bandwidth, cores=cores)


TARGETS = (
    # CUDA 13 no longer compiles for it.
    _cuda("sm_70", "V100", 96, 96, 2048, dtypes=("float16", "float32")),
    _cuda("sm_75", "T4", 64, 64, 1024, dtypes=("float16", "float32", *OCP_FP8)),
    _cuda("sm_80", "A100 A30", 163, 164, 2048, peak=_peak("A100 80 GB SXM", 312, 2000, 108)),
    _cuda("sm_86", "A10 A40 RTX3090", 99, 100, 1536),
    _cuda("sm_89", "L4 L40 L40S RTX4090", 99, 100, 1536),
    _cuda(
        "sm_90a",
        "H100 H200 H800 H20 GH200",
        227,
        228,
        2048,
        peak=_peak("H100 SXM", 989, 3350, 132),
        simulator_checked_on="NVIDIA H100",
    ),
    _cuda(
        "sm_100a", "B200 GB200", 227, 228, 2048, peak=_peak("B200", 2250, 8000, 148), kernel_folders=("sm_100a", "cuda")
    ),
    _cuda("sm_120a", "RTX5090", 99, 100, 1536),
)
