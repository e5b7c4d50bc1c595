"""What single threads and warps do: exchanges, barriers, wide accesses and tensor-core instructions."""

from tilewright.contracts.primitive_table.entry import FROM_HOPPER, INSTINCT, entry, operand, pointer

_MASK = {"mask": "the lanes that take part, all of which must reach the call; all 32 by default"}
_ALIGNED = "aligned to the width of the access"
_PREDICATE = {"pred": "where it is false, nothing is stored and a load gives 0"}


def _wide(kind: str, *widths: int) -> tuple[str, str]:
    return " ".join(f"T.{kind}{width}" for width in widths), " ".join(f"tl.{kind}{width}" for width in widths)


GROUP = [
    entry(
        "T.shfl_xor T.shfl_down T.shfl_up T.shfl_sync",
        "tl.shfl_xor_sync tl.shfl_down_sync tl.shfl_up_sync tl.shfl_sync",
        "Takes a value from another lane of the warp. A lane whose source lies beyond its group keeps its own.",
        parameters={"delta, srcLane": "from 0 to 31", "width": "lanes in a group: a power of two up to 32"} | _MASK,
    ),
    entry(
        "T.warp_reduce_sum T.warp_reduce_max T.warp_reduce_min T.warp_reduce_bitand T.warp_reduce_bitor",
        "tl.warp_reduce_sum tl.warp_reduce_max tl.warp_reduce_min tl.warp_reduce_bitand tl.warp_reduce_bitor",
        "Reduces a value over a warp, and gives every lane the result. It spans 32 lanes on AMD's chips too.",
    ),
    entry(
        "T.ballot T.ballot_sync T.any_sync T.all_sync T.activemask",
        "tl.ballot tl.ballot_sync tl.any_sync tl.all_sync tl.activemask",
        "A warp's vote: one bit for each lane, or whether any or all agree. T.activemask names the running lanes.",
        parameters={"predicate": "a boolean or an integer"} | _MASK,
    ),
    entry(
        "T.syncthreads_count T.syncthreads_and T.syncthreads_or",
        "tl.syncthreads_count tl.syncthreads_and tl.syncthreads_or",
        "A barrier for the whole block that also counts its threads' votes.",
        parameters={"predicate": "a boolean or an integer"},
    ),
    entry(
        "T.get_lane_idx T.get_warp_idx T.get_warp_idx_sync T.get_warp_group_idx",
        "tl.get_lane_idx tl.get_warp_idx tl.get_warp_idx_sync tl.get_warp_group_idx",
        "The thread's lane, warp or warpgroup in its block.",
        parameters={"warp_size": "32 by default", "warps_per_group": "4 by default"},
    ),
    entry(
        "T.shuffle_elect",
        "tl.tl_shuffle_elect",
        "True for one thread of every group.",
        parameters={"thread_extent": "threads in a group, a multiple of 32; 0 for the whole block"},
        targets=FROM_HOPPER,
    ),
    entry(
        "T.sync_threads T.tvm_storage_sync",
        "tirx.tvm_storage_sync",
        "Waits for the block's threads, and orders their memory accesses. All of them must reach it.",
        parameters={"barrier_id": "from 0 to 15", "arrive_count": "waits for only so many threads: a multiple of 32"},
    ),
    entry(
        "T.named_barrier_arrive",
        "tl.named_barrier_arrive",
        "Counts towards a barrier that others wait at with T.sync_threads, and goes on.",
        parameters={"barrier_id": "from 0 to 15", "thread_count": "those that arrive and those that wait, together"},
    ),
    entry("T.sync_warp", "tl.sync_warp", "Waits for a warp's lanes, and orders their accesses.", parameters=_MASK),
    entry("T.sync_grid", "tl.sync_grid", "Waits for every thread of the grid, all of whose blocks must be resident."),
    entry(
        "T.cluster_sync T.cluster_arrive T.cluster_arrive_relaxed T.cluster_wait",
        "tl.cluster_sync tl.cluster_arrive tl.cluster_arrive_relaxed tl.cluster_wait",
        "A barrier for the threads of a cluster, whole or in two halves. The relaxed arrival orders no memory.",
        targets=FROM_HOPPER,
    ),
    entry(
        "T.block_rank_in_cluster", "tl.block_rank_in_cluster", "The block's place in its cluster.", targets=FROM_HOPPER
    ),
    entry(
        "T.__ldg",
        "tl.__ldg",
        "Loads through the read-only cache.",
        parameters={"load_or_buf": "an element of a global tensor that the kernel does not write"},
    ),
    entry(
        *_wide("ldg", 32, 64, 128, 256),
        "Loads so many bits of global memory as 32-bit words.",
        pointer(0, "src", "read", "global", _ALIGNED),
        parameters=_PREDICATE,
    ),
    entry(
        *_wide("stg", 32, 64, 128, 256),
        "Stores so many bits to global memory.",
        pointer(0, "dst", "write", "global", _ALIGNED),
        parameters=_PREDICATE,
    ),
    entry(
        *_wide("lds", 32, 64, 128),
        "Loads so many bits of shared memory as 32-bit words.",
        pointer(0, "src", "read", "shared", _ALIGNED),
    ),
    entry(
        *_wide("sts", 32, 64, 128),
        "Stores so many bits to shared memory.",
        pointer(0, "dst", "write", "shared", _ALIGNED),
    ),
    entry(
        "T.any_of T.all_of",
        "tl.any_of tl.all_of",
        "Whether any or all elements are not 0. Each thread reads them all.",
        pointer(0, "buffer", "read", layout="a buffer, or a slice of its last axis"),
    ),
    entry(
        "T.dp4a",
        "DP4A",
        "Adds the dot product of four pairs of int8 to an int32.",
        pointer(1, "A", "read", layout="four int8, aligned to 4 bytes"),
        pointer(2, "B", "read", layout="four int8, aligned to 4 bytes"),
        operand(3, "C", "update", layout="one int32"),
    ),
    entry(
        "T.ptx_ldmatrix",
        "tl.ptx_ldmatrix",
        "A warp loads 8×8 matrices of 16-bit elements into the registers that T.ptx_mma reads.",
        pointer(2, "src_access_ptr", "read", "shared", "lanes 8i to 8i + 7 name the 16-byte rows of matrix i"),
        pointer(3, "dst_access_ptr", "write", "fragment thread", "two neighbouring elements of each matrix"),
        parameters={"trans": "transposes each matrix", "num": "1, 2 or 4 matrices"},
    ),
    entry(
        "T.ptx_mma T.TensorCoreIntrinEmitter",
        "tirx.ptx_mma",
        "One tensor-core instruction of a warp: C += A @ B in registers.",
        pointer(6, "multiplicand_a", "read", "fragment thread", "as the PTX manual lays out the shape"),
        pointer(8, "multiplicand_b", "read", "fragment thread", "as the PTX manual lays out the shape"),
        pointer(10, "accumulator", "update", "fragment thread", "four lanes share a row, two neighbours each"),
        parameters={"shape": "one that the target has; m16n8 of any depth is simulated"},
    ),
    entry(
        "tl.tvm_mfma",
        "tl.tvm_mfma",
        "One matrix-core instruction of an AMD wave: C += A @ B in registers. The 16×16 shapes are simulated.",
        targets=INSTINCT,
        compiled_only=True,
    ),
]
