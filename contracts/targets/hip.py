"""AMD's Instinct GPUs."""

from tilewright.contracts.targets.model import FLOATS, KIB, OCP_FP8, Peak, Target

_SOURCES = (
    "Limits: ROCm documentation, GPU hardware specifications and precision support.",
    "FP8 encodings: TileLang 0.1.16, src/tl_templates/hip/hip_fp8.h.",
    "Peaks: commonly published figures for dense bfloat16, not checked against the vendor's data sheet.",
)
_FNUZ_FP8 = ("float8_e4m3fnuz", "float8_e5m2fnuz")


def _hip(arch: str, cards: str, lds_kib: int, fp8: tuple[str, ...], peak: Peak | None = None) -> Target:
    return Target(
        name=f"hip:{arch}",
        backend="hip",
        arch=arch,
        cards=tuple(cards.split()),
        tilelang={"kind": "hip", "mcpu": arch},
        torch_device="cuda",
        kernel_folders=("hip", "cuda"),
        dtypes=FLOATS + fp8,
        has_tf32=False,
        shared_bytes_per_block=lds_kib * KIB,
        shared_bytes_per_core=lds_kib * KIB,
        threads_per_core=2048,
        registers_per_core=128 * KIB,
        warp=64,
        peak=peak,
        sources=_SOURCES if peak else _SOURCES[:2],
    )


TARGETS = (
    # It converts FP8 in software, and has no matrix instruction for it.
    _hip("gfx90a", "MI210 MI250 MI250X", 64, OCP_FP8),
    _hip(
        "gfx942",
        "MI300X MI300A MI325X",
        64,
        _FNUZ_FP8,
        Peak(card="MI300X", matrix_tflops=1307, gigabytes_per_second=5300),
    ),
    _hip("gfx950", "MI350X MI355X", 160, OCP_FP8),
)
