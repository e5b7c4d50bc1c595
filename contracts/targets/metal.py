"""Apple's GPUs."""

from tilewright.contracts.targets.model import KIB, Target

TARGETS = (
    Target(
        name="metal",
        backend="metal",
        arch="apple",
        cards=("M1", "M2", "M3", "M4"),
        tilelang="metal",
        dialect="tilelang.metal.language",
        torch_device="mps",
        kernel_folders=("metal",),
        has_tf32=False,
        barriers_order_global=False,
        shared_bytes_per_block=32 * KIB,
        shared_bytes_per_core=32 * KIB,
        threads_per_core=1024,
        sources=(
            "Limits: Apple's Metal Feature Set Tables as others quote them; TileLang, src/metal/target_utils.cc.",
        ),
    ),
)
