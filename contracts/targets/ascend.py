"""Huawei's Ascend 950, through either of TileLang's two code generators."""

from tilewright.contracts.targets.model import FLOATS, KIB, OCP_FP8, Target

# A kernel that has a SimtVF gives this much of UB to the threads' contexts.
SIMT_CONTEXT_BYTES = 32 * KIB

_ASCEND = Target(
    name="ascend",
    backend="ascend",
    arch="dav-3510",
    cards=("Ascend950", "Ascend950PR", "Ascend950DT"),
    tilelang="ascend",
    dialect="tilelang.ascend.language",
    torch_device="npu",
    kernel_folders=("ascend",),
    dtypes=FLOATS + OCP_FP8,
    has_tf32=False,
    shared_bytes_per_block=248 * KIB,
    shared_bytes_per_core=248 * KIB,
    other_memories={"L1": 512 * KIB, "L0A": 64 * KIB, "L0B": 64 * KIB, "L0C": 256 * KIB, "SS": 3 * KIB},
    threads_per_core=2048,
    threads_per_block=2048,
    grid=(65535, 1, 1),
    sources=(
        "Memories: TileLang 0.1.16, src/ascend/target_utils.h. Shared memory is one Vector core's unified buffer (UB).",
        "Threads of a SimtVF, and the grid: the documentation of CANN's asc-devkit.",
    ),
)

TARGETS = (_ASCEND, _ASCEND.model_copy(update={"name": "pto", "backend": "pto", "tilelang": "pto", "cards": ()}))
