"""What the profile can say to an author: by code, the words and the knowledge card that says more."""

REMARKS: dict[str, tuple[str, str]] = {
    "one-thread-tile": (
        "All {size} elements of `{tile}` are held by one thread of {threads}, which works on them alone. Index it only "
        "by the variables of a T.Parallel over its whole shape, or keep it in shared memory.",
        "fragment-layouts",
    ),
    "no-tensor-cores": (
        "The operator's work is matrix products, and none of it runs on the tensor cores. Use T.gemm on tiles.",
        "gemm-operands",
    ),
    "spills": (
        "Each thread {what}. Shrink what it holds{which}, or share that among more threads.",
        "occupancy",
    ),
    "replicated-tile": (
        "Each thread holds all {size} elements of `{tile}`, and repeats the work on them. That comes of indexing it "
        "outside T.Parallel, or by a serial loop. Keep it in shared memory.",
        "fragment-layouts",
    ),
    "few-blocks": (
        "The grid fills {blocks} of {cores} cores. Use smaller tiles, or split the longest loop among blocks and "
        "combine the parts in a second launch.",
        "two-launches",
    ),
    "idle-last-wave": (
        "{blocks} blocks run {at_once} at a time, so the last wave is mostly idle, and {used:.0%} of the places are "
        "used. Choose tiles whose count is just under a multiple of {at_once}.",
        "persistent-kernels",
    ),
    "uncoalesced-access": (
        "Where it {access}, a warp uses {used:.0%} of the bytes that it moves. Let neighbouring threads take "
        "neighbouring elements of the last axis, through a shared tile if need be.",
        "wide-loads",
    ),
    "bank-conflicts": (
        "Where it {access}, a warp's threads meet in the same banks, and take {times:.0f} times as long. Pad the "
        "tile's rows, give it a swizzled layout, or run the threads along its last axis.",
        "bank-conflicts",
    ),
    "narrow-access": (
        "A thread {access} in {width}-byte pieces, where 16 bytes are possible. Use T.copy with 16 bytes or more for "
        "each thread, on rows that are a multiple of that.",
        "wide-loads",
    ),
    "repeated-traffic": (
        "The grid {access} {times:.1f} times over, {mebibytes:.1f} MiB in all. {remedy}",
        "roofline",
    ),
    "low-occupancy": (
        "A core holds only {warps} of its {most} warps, for lack of {scarce}, and waits for memory. {remedy}",
        "occupancy",
    ),
    "exposed-latency": (
        "A block waits for global memory about {trips:.0f} times in a row, and moves most where it {access}. Load "
        "more in each step, or copy to shared tiles in a T.Pipelined loop of 2 or more stages.",
        "pipeline-stages",
    ),
    "no-wgmma": (
        "Most products use mma.sync, which cannot reach this chip's peak. T.gemm uses wgmma when the tile has at "
        "least 64 rows, and the threads are a multiple of 128.",
        "wgmma",
    ),
    "arithmetic": (
        "Arithmetic limits the launch, and {share:.0%} of its instructions are here. Move what does not change out of "
        "the loop, multiply in place of dividing, and convert each value once.",
        "fast-math",
    ),
}
