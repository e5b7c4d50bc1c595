"""A launch's time, from what its blocks do and the target's data sheet. `benchmarks/estimate.py` measures its worth."""

import math
from collections import Counter
from dataclasses import dataclass

from tilewright.contracts.targets.model import Peak, Target
from tilewright.verifier.performance.lanes import Memory
from tilewright.verifier.performance.work import BlockWork
from tilewright.verifier.verdict import Resources

_MOST_BLOCKS, _MOST_REGISTERS, _REGISTERS_BESIDE_ARRAYS, _MOST_STAGES = 32, 255, 24, 4


@dataclass(frozen=True)
class Costs:
    """In nanoseconds of one core, or as shares of the data sheet. Fitted on an H200, and used for every card."""

    launch: float = 3900
    block: float = 151
    instruction: float = 0.0869
    instruction_of_one_warp: float = 0.478
    special_instruction: float = 1.15
    cache_pass: float = 0.57
    cache_byte: float = 0.008
    atomic_sector: float = 2.0
    round_trip: float = 151
    barrier: float = 29.8
    memory_share: float = 0.943
    warpgroup_matrix_share: float = 0.9
    warp_matrix_share: float = 0.59
    # How much slower a block is for each register that it spills.
    spill: float = 0.00586
    # Limits overlap: their times combine as a vector's parts do in this norm.
    overlap: float = 4


@dataclass(frozen=True)
class LaunchEstimate:
    work: BlockWork
    # The compiler's figures where it gave them, and otherwise a guess from the size of the thread's arrays.
    registers: int
    spilled_registers: int
    # How many blocks each resource lets one core hold.
    room: dict[str, int]
    # What each limit alone would take. Empty where the target's cores and peaks are not known.
    limits: dict[str, float]
    microseconds: float | None

    @property
    def limited_by(self) -> str | None:
        return max(self.limits, key=self.limits.__getitem__, default=None)

    @property
    def resident(self) -> int:
        return max(min(self.room.values()), 1)


def estimate_launch(work: BlockWork, resources: Resources, target: Target, stages: int, costs: Costs) -> LaunchEstimate:
    warps, wanted = -(-work.threads // target.warp), work.live_bytes // 4 + _REGISTERS_BESIDE_ARRAYS
    most = min(target.registers_per_core // (warps * target.warp) // 8 * 8, _MOST_REGISTERS)
    registers = resources.registers or (most if work.register_allowance else min(wanted, most))
    spilled = max(wanted - (work.register_allowance or most), 0)
    if resources.spill_bytes is not None:
        spilled = resources.spill_bytes // 4
    room = {
        "threads": min(target.threads_per_core // (warps * target.warp), _MOST_BLOCKS),
        "shared memory": target.shared_bytes_per_core // (resources.shared_bytes + 1024),
        "registers": target.registers_per_core // (warps * target.warp * -(-registers // 8) * 8),
    }
    if not (target.peak and target.peak.cores):
        return LaunchEstimate(work, registers, spilled, room, {}, None)
    if not stages and work.asynchronous_bytes:
        stages = min(int(resources.shared_bytes * work.asynchronous_trips / work.asynchronous_bytes), _MOST_STAGES)
    blocks, resident = math.ceil(work.blocks / target.peak.cores), max(min(room.values()), 1)
    limits = _limits(work, target, target.peak, resident, max(stages, 1), costs)
    busy = sum(time**costs.overlap for time in limits.values()) ** (1 / costs.overlap) * (1 + costs.spill * spilled)
    # A block's own products are part of how long it lives, but they are not waiting.
    limits["latency"] -= limits["tensor cores"] / blocks * math.ceil(blocks / resident) if blocks else 0
    limits = {name: float(time) / 1e3 for name, time in (limits | {"launching": costs.launch}).items()}
    return LaunchEstimate(work, registers, spilled, room, limits, float(busy + costs.launch) / 1e3)


def traffic_by_buffer(work: BlockWork) -> Counter[tuple[Memory, bool]]:
    """The bytes that the whole grid asks for, by global buffer and by whether it writes."""
    asked: Counter[tuple[Memory, bool]] = Counter()
    for each in work.traffic:
        if each.memory.scope == "global":
            asked[each.memory, each.writes] += round(each.needed * work.blocks)
    return asked


def _past_first_cache(work: BlockWork, blocks_on_core: int) -> float:
    """A block's bytes. A core reads a small buffer only once, unless it is copied asynchronously."""
    kept: Counter[Memory] = Counter()
    for each in work.traffic:
        if each.memory.scope == "global" and each.memory.stays_cached and not (each.writes or each.ahead):
            kept[each.memory] += round(each.cost)
    return work.cost("global") - sum(max(size - memory.bytes / blocks_on_core, 0) for memory, size in kept.items())


def _limits(work: BlockWork, target: Target, peak: Peak, resident: int, stages: int, costs: Costs) -> dict[str, float]:
    cores, warps = peak.cores or 1, -(-work.threads // target.warp)
    blocks = math.ceil(work.blocks / cores)
    # Before Hopper, and after it, the warp's instruction is the one that reaches the peak.
    warp_share = costs.warp_matrix_share if target.arch == "sm_90a" else costs.warpgroup_matrix_share
    flops = work.warpgroup_matrix_flops / costs.warpgroup_matrix_share + work.warp_matrix_flops / warp_share
    block = {
        "tensor cores": flops * cores / peak.matrix_tflops / 1e3,
        "instructions": work.instructions * costs.instruction,
        "special functions": work.special_instructions * costs.special_instruction,
        "shared memory and L1": work.cache_passes * costs.cache_pass,
        "L2": _past_first_cache(work, blocks) * costs.cache_byte + work.atomic_sectors * costs.atomic_sector,
    }
    own = work.instructions / warps * costs.instruction_of_one_warp + work.barriers * costs.barrier
    own += block["tensor cores"]
    fetching = (work.asynchronous_trips * costs.round_trip + own) / stages
    first_fetch = bool(work.asynchronous_trips) * (stages > 1)
    alone = costs.block + max(own, fetching) + (work.round_trips + first_fetch) * costs.round_trip
    moved = sum(min(size, memory.bytes) for (memory, _), size in traffic_by_buffer(work).items())
    return {name: time * blocks for name, time in block.items()} | {
        "memory": moved / peak.gigabytes_per_second / costs.memory_share,
        "latency": math.ceil(blocks / resident) * alone,
    }
