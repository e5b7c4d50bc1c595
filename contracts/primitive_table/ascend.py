"""What only the Ascend dialect, `tilelang.ascend.language`, has or does otherwise."""

from functools import partial
from typing import Any

from tilewright.contracts.primitive_table import entry as table
from tilewright.contracts.primitive_table.entry import operand, pointer
from tilewright.contracts.primitives import Primitive, TileOperand

entry = partial(table.entry, targets=("ascend", "pto"))


def _simd(names: str, summary: str, *operands: TileOperand, **rest: Any) -> Primitive:
    spellings, operations = (" ".join(f"{prefix}.simd.{name}" for name in names.split()) for prefix in ("T", "tl"))
    return entry(spellings, operations, summary, *operands, **rest)


_MASK = {
    "mask": "a predicate, by default all lanes; idle lanes give 0",
    "mode": "MODE_MERGING keeps idle lanes instead",
}
_ALIGNED = "in UB, on 32 bytes unless one element moves"

GROUP = [
    entry(
        "T.SimtVF",
        "",
        "A function on a Vector core, with threads as in a CUDA block. It holds T.Parallel, fragments and reductions.",
        parameters={
            "threads": "a count or up to three extents, with a product of at most 2048; 128 by default",
            "latency": "cycles, as a hint to the scheduler",
        },
    ),
    entry(
        "T.SimdVF",
        "",
        "A function on a Vector core's 2048-bit registers: T.simd operations, or T.Parallel over whole registers. "
        "It reaches UB only.",
        parameters={"latency": "cycles, as a hint to the scheduler", "lanes": "64, 128 or 256; for pto only"},
    ),
    entry(
        "T.MixedKernel",
        "",
        "T.Kernel that also gives the index of the Vector core. A block has one Cube core and two Vector cores.",
        parameters={"blocks": "one extent, at most 65535", "sids": "how many Vector cores run: 1 or 2"},
    ),
    entry(
        "T.alloc_l1 T.alloc_l0a T.alloc_l0b T.alloc_l0c T.alloc_l0a_sf T.alloc_l0b_sf",
        "",
        "A tile in one of the Cube core's memories, which only copies and products reach. T.alloc_shared is in UB.",
        parameters={"shape": "constants; the last two axes are the matrix, and are padded to whole fractals"},
    ),
    entry(
        "T.ascend.copy T.dual_copy",
        "tl.tileop.ascend_copy",
        "T.copy on Ascend. At a tensor's edge a load into UB is cut short and leaves a stale tail, and one into L1 is "
        "padded with zeros. T.dual_copy gives each Vector core half of the larger side.",
        operand(0, "src", "read", layout="GM to UB or L1; UB to GM or L1; L1 to L0A or L0B; L0C to UB or GM"),
        operand(1, "dst", "write", layout="in UB it starts on 32 bytes, and rows with gaps are a multiple of 32 apart"),
        parameters={
            "transpose": "swaps the last two axes, from GM to L1 or from L1 to L0",
            "pad_value": "fills each row in UB to the next 32 bytes, where otherwise dummy bytes land",
            "l0_pitch": "the rows that an L0 tile is packed for, in units of 16",
            "sub_blockid": "the Vector core that a copy from L0C goes to",
            "unit_flag_ctrl": "3 after a product that says 3, in place of the compiler's synchronisation",
            "l2_cache_ctrl": "a cache policy",
        },
    ),
    entry(
        "T.ascend.gemm T.ascend.gemm_blockscaled",
        "tl.tileop.cube_gemm tl.tileop.cube_gemm_blockscaled",
        "T.gemm and T.gemm_blockscaled on Ascend's Cube core: C += A @ B, summed in float32, or in int32 for int8.",
        operand(0, "A", "read", layout="a whole L1 tile, M×K; or in L0A, and then K×M with transpose_A"),
        operand(1, "B", "read", layout="a whole L1 tile, N×K with transpose_B; or in L0B, either way round"),
        operand(2, "C", "update", layout="in L0C, from its first row and column"),
        operand(13, "SFA", "read", layout="an E8M0 byte for each 32 of K", forms=("tl.tileop.cube_gemm_blockscaled",)),
        operand(14, "SFB", "read", layout="the same, for the rows of B", forms=("tl.tileop.cube_gemm_blockscaled",)),
        parameters={
            "M, N, K": "from L1, M and N are multiples of 16 and K of 32 bytes; with scales, K is a multiple of 64",
            "clear_accum": "a condition; where it holds, C is overwritten. Nothing else clears L0C",
        },
    ),
    entry(
        "T.annotate_buffer_versions T.Stage T.Task",
        "tl.ascend_next_version",
        "Steers the scheduler. A pipelined loop that first writes a tile may give each iteration a copy of its own.",
        parameters={"versions": "for each tile, a count; 1 keeps what one iteration leaves for the next"},
    ),
    entry(
        "T.set_atomic T.set_atomic_none",
        "tl.ascend_set_atomic tl.ascend_set_atomic_none",
        "Makes later copies to global memory combine with what is there, until T.set_atomic_none.",
        parameters={"op": "add, max or min", "dtype": "that of the tensors stored to"},
    ),
    entry(
        "T.set_hf32_mode",
        "tl.ascend_set_hf32_mode",
        "Makes later products cut float32 operands to 10 bits of mantissa. By default they are multiplied in full.",
        parameters={"mode": "None, nearest_zero or nearest_even"},
    ),
    entry(
        "T.ascend_set_copy_pad_value",
        "tl.ascend_set_copy_pad_value",
        "Sets the value that copies with `data_select` pad a row's last 32 bytes with.",
    ),
    entry(
        "T.ascend_pipe_barrier T.set_mmad_direction",
        "tl.ascend_pipe_barrier tl.ascend_set_mmad_direction",
        "Changes the order of the hardware's work, and no value.",
    ),
    _simd(
        "vld vld2 vgather2 pld",
        "Loads a register of 256 bytes, two with alternate elements, one by indices, or a predicate.",
        pointer(0, "addr", "read", "shared", _ALIGNED),
        parameters={"dist": "NORM, or a BRC, US, DS, UNPK, UNPK4, BLK or E2B form that repeats, skips or spaces"},
    ),
    _simd(
        "vsts vst2 pst",
        "Stores a register's active lanes, two registers interleaved, or a predicate.",
        pointer(0, "addr", "write", "shared", _ALIGNED),
        parameters={"dist": "NORM; ONEPT for the first lane; PK or PK4 for the low half or quarter of each"},
    ),
    _simd(
        "vscatter vsstb",
        "Stores a register's lanes by indices, or its eight blocks of 32 bytes a stride apart.",
        pointer(1, "base", "write", "shared", _ALIGNED),
    ),
    _simd("mem_bar", "Orders a VF's loads and stores. A load of what the VF stored needs VST_VLD before it."),
    _simd(
        "vadd vadds vsub vmul vmuls vdiv vmax vmaxs vmin vmins vabsdif vexpdif vlrelu vprelu vexp vln vsqrt vabs vneg "
        "vrelu vshl vshls vshr vshrs vand vor vxor vnot vcmp vcmps vsel vdup vdupv vci vmull vaddc vsubc vaddcs vsubcs",
        "Works lane by lane. A name that ends in s takes a scalar. Division, exp, ln and sqrt flush subnormals to 0.",
        parameters=_MASK,
    ),
    _simd(
        "vmula vmadd vaxpy dhistv2 chistv2",
        "Adds a product, or a histogram of bytes, into a register from T.simd.alloc_var or alloc_local.",
        operand(0, "dst", "update", "thread"),
        parameters=_MASK,
    ),
    _simd(
        "vcvt",
        "Converts a register. Between widths, each wide lane goes with one of the narrow lanes in its bytes.",
        parameters={"part": "which narrow lane", "round": "ROUND_R by default", "sat": "keeps to the finite range"},
    ),
    _simd(
        "vcadd vcmax vcmin vcgadd vcgmax vcgmin vcpadd",
        "Reduces the active lanes into the first: all of them, each 32 bytes (vcg), or each pair. vdupv spreads it.",
    ),
    _simd(
        "vintlv vdintlv vpack vunpack vselr vsqz vusqz pair_get",
        "Moves lanes: interleaves two registers, halves or doubles their width, picks by index, or closes gaps.",
    ),
    _simd(
        "pset pge update_mask pand por pxor pnot psel ppack punpack pintlv pdintlv",
        "Makes or combines predicates. One has a bit for each byte, so one for 32-bit lanes halves a 16-bit register.",
        parameters={"elem_width": "8, 16 or 32", "dist": "PAT_ALL, PAT_VL1 to PAT_VL128, PAT_H, PAT_Q, PAT_M3, PAT_M4"},
    ),
]
