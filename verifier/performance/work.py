"""What an average block of one launch does."""

from collections import Counter
from dataclasses import dataclass, field

from tilewright.verifier.ir.nodes import Place
from tilewright.verifier.performance.lanes import Memory


@dataclass
class Traffic:
    """One statement's reads or writes of one buffer. A request is one instruction of one warp."""

    memory: Memory
    writes: bool
    place: Place | None
    # Bytes for each thread, or for a whole TMA transfer.
    width: int
    requests: float
    # In global memory, bytes: those that were asked for, and those of the sectors that hold them.
    # In shared memory, passes: those that would do, and those that bank conflicts make of them.
    needed: float
    cost: float
    guessed: bool = False
    # Copied asynchronously.
    ahead: bool = False


@dataclass
class BlockWork:
    blocks: int
    threads: int
    traffic: list[Traffic] = field(default_factory=list)
    # Summed over warps. Special ones are exponentials, roots and the like.
    instructions: float = 0
    special_instructions: float = 0
    # Passes through the unit that serves both shared memory and the first cache.
    cache_passes: float = 0
    # Scaled by the operands' width, to what takes as long in 16 bits. Hopper's are the warpgroups'.
    warp_matrix_flops: float = 0
    warpgroup_matrix_flops: float = 0
    atomic_sectors: float = 0
    # The rest is for the busiest thread. A round trip is a wait for global memory.
    barriers: float = 0
    round_trips: float = 0
    asynchronous_trips: float = 0
    asynchronous_bytes: float = 0
    # Bytes of its own arrays that a thread needs at once, and the registers that it asked for with `set_max_nreg`.
    live_bytes: int = 0
    register_allowance: int | None = None
    # By the name of a thread's own array: how many threads store to it, and its length.
    holders: dict[str, int] = field(default_factory=dict)
    elements: dict[str, int] = field(default_factory=dict)
    instructions_by_place: Counter[Place | None] = field(default_factory=Counter)
    # Whether a loop's length depends on values that only a run would give.
    guessed: bool = False

    def cost(self, scope: str) -> float:
        return sum(each.cost for each in self.traffic if each.memory.scope == scope)
