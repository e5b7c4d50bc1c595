"""What the dialect's memories, sections and operations are called in the IR."""

from typing import Any

from tilewright.verifier.ir.nodes import Buffer, Call

SIMT, SIMD, VECTOR_CORE = "SIMT_VF", "SIMD_VF", "VECTOR"
COPY = "tl.tileop.ascend_copy"
# `meaning.py` gives these names to what the trace calls as CUDA does, or leaves unsaid.
GEMM, SCALED_GEMM = "tl.tileop.cube_gemm", "tl.tileop.cube_gemm_blockscaled"
NEXT_VERSION = "tl.ascend_next_version"

CUBE_MEMORIES = ("L1", "L0A", "L0B", "L0C", "L0A scales", "L0B scales")
_MEMORIES = {
    "shared": "UB",
    "shared.l1": "L1",
    "shared.l0a": "L0A",
    "shared.l0b": "L0B",
    "shared.l0c": "L0C",
    "shared.l0a.sf": "L0A scales",
    "shared.l0b.sf": "L0B scales",
    "shared.ss": "SS",
}
# Every transfer to or from UB starts on such a boundary, and a column of a fractal is this wide.
BLOCK_BITS = 256
FRACTAL_ROWS = 16


def memory_named(space: str) -> str | None:
    return _MEMORIES.get(space.removesuffix(".dyn"))


def memory_of(buffer: Buffer) -> str:
    return memory_named(buffer.space) or ("GM" if buffer.scope == "global" else "registers")


def path_of(copy: Call) -> tuple[str, str]:
    return memory_of(copy.args[0].buffer), memory_of(copy.args[1].buffer)


def setting(call: Call, name: str, default: Any = 0) -> Any:
    """An annotation: its value if it is a constant, and otherwise its expression."""
    value = call.options.get(name, default)
    return getattr(value, "value", value)
