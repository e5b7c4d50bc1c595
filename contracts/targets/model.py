"""What is known about a chip."""

from typing import Any

from pydantic import BaseModel

KIB = 1024
FLOATS = ("float16", "bfloat16", "float32")
OCP_FP8 = ("float8_e4m3fn", "float8_e5m2")


class Peak(BaseModel, frozen=True, extra="forbid"):
    """One card of the architecture, for estimates."""

    card: str
    matrix_tflops: float
    gigabytes_per_second: float
    cores: int | None = None


class Target(BaseModel, frozen=True, extra="forbid"):
    name: str
    backend: str
    """The adapter is the module of this name in `verifier/backends/`."""
    arch: str
    cards: tuple[str, ...] = ()
    tilelang: str | dict[str, Any]
    """What TileLang takes as `target`."""
    compile_options: dict[str, Any] = {}
    """Further keywords of `tilelang.compile` in an exported file. A kernel's own `pass_configs` are added to these."""
    dialect: str = "tilelang.language"
    """The module that a kernel imports as `T`."""
    torch_device: str | None = None
    """PyTorch's name for the device, if it has one."""
    kernel_folders: tuple[str, ...]
    """The library's folders that serve it. The first that has an operator wins."""
    dtypes: tuple[str, ...] = FLOATS
    """The floating-point types that it computes with. An FP8 type is here only in the chip's own encoding."""
    has_tf32: bool = True
    """Whether `T.gemm` cuts float32 operands to TF32."""
    barriers_order_global: bool = True
    """Whether a block's barrier orders its threads' accesses to global memory too, and not only to shared memory."""
    stand_in_dtype: str | None = None
    """Takes the place of a contract's dtype that it lacks."""
    workload_elements: int | None = None
    """Workloads are cut down to this size."""
    shared_bytes_per_block: int
    shared_bytes_per_core: int
    other_memories: dict[str, int] = {}
    """The bytes of each further memory that a block allocates from."""
    threads_per_core: int
    registers_per_core: int = 64 * KIB
    threads_per_block: int = 1024
    warp: int = 32
    grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    peak: Peak | None = None
    simulator_checked_on: str | None = None
    sources: tuple[str, ...] = ()
    simulated: bool = True
    """Off for a dialect that the simulator does not know. Every verdict is then inconclusive."""
    adapter: str | None = None
    """A plug-in's own `Backend`, as `module:Class`."""
    plug_in: str | None = None
    """The entry point that brought it."""

    def __hash__(self) -> int:
        return hash(self.name)
