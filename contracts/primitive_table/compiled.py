"""What the compiler turns tile operations into. The simulator follows these in compiled code only."""

from functools import partial

from tilewright.contracts.primitive_table.entry import FROM_HOPPER, HOPPER, entry, pointer

_emitted = partial(entry, compiled_only=True)

GROUP = [
    _emitted(
        "T.tma_load tl.tma_load",
        "tl.tma_load tl.tma_load_multicast",
        "One thread starts a bulk load, of a descriptor's box or of flat bytes, which counts towards an mbarrier.",
        targets=FROM_HOPPER,
    ),
    _emitted(
        "tl.tma_store",
        "tl.tma_store",
        "One thread starts a bulk store or a bulk addition, of a descriptor's box or of flat bytes.",
        targets=FROM_HOPPER,
    ),
    _emitted(
        "tl.prefetch_tma_descriptor", "tl.prefetch_tma_descriptor", "Caches a TMA descriptor.", targets=FROM_HOPPER
    ),
    _emitted(
        "T.tvm_call_packed T.tvm_stack_alloca",
        "tirx.tvm_call_packed tirx.tvm_stack_alloca",
        "Host code. Only the call that encodes a tiled TMA descriptor is simulated.",
    ),
    _emitted(
        "T.ptx_init_barrier_thread_count T.ptx_fence_barrier_init",
        "tirx.ptx_init_barrier_thread_count tl.ptx_fence_barrier_init",
        "Initialises an mbarrier and publishes it. In a kernel's source, T.alloc_barrier does both.",
        targets=FROM_HOPPER,
    ),
    _emitted(
        "T.initialize_wgmma_descriptor T.increase_descriptor_offset",
        "tl.initialize_wgmma_descriptor tl.increase_descriptor_offset",
        "Describes where a wgmma operand lies in shared memory: its start, its swizzle and two strides.",
        targets=HOPPER,
    ),
    _emitted(
        "T.ptx_wgmma_ss T.ptx_wgmma_rs",
        "tl.ptx_wgmma_ss tl.ptx_wgmma_rs",
        "One asynchronous tensor-core instruction of a warpgroup, with A in shared memory or in registers.",
        parameters={"wgmma_prefix": "m64, n a multiple of 8 up to 256, and k of 32 bytes"},
        targets=HOPPER,
    ),
    _emitted(
        "tl.ptx_stmatrix",
        "tl.ptx_stmatrix",
        "A warp stores 8×8 matrices of 16-bit elements from its registers.",
        pointer(2, "dst", "write", "shared", "lanes 8i to 8i + 7 name the 16-byte rows of matrix i"),
        targets=FROM_HOPPER,
    ),
    _emitted("tl.pack_b16 tl.pack_b8x4", "tl.pack_b16 tl.pack_b8x4", "Packs narrow values into 32 bits, lowest first."),
    _emitted(
        "tl.max_nan tl.min_nan",
        "tl.max_nan tl.min_nan tl.max2_nan tl.min2_nan",
        "The extremes of 16-bit floats that keep a NaN, for a reduction with `nan_propagate`.",
    ),
    _emitted(
        "tl::AllReduce",
        "tl::AllReduce",
        "The part of a reduction that crosses threads: shuffles, and beyond a warp, shared memory and two barriers.",
    ),
    _emitted(
        "tl::CumSum1D tl::CumSum2D tl::CumMax1D tl::CumMax2D",
        "tl::CumSum1D tl::CumSum2D tl::CumMax1D tl::CumMax2D",
        "A scan of a shared tile by the block.",
        pointer(1, "src", "read", "shared"),
        pointer(2, "dst", "write", "shared"),
    ),
    _emitted(
        "T.simdgroup_load T.simdgroup_store T.simdgroup_multiply_accumulate T.make_filled_simdgroup_matrix",
        "tirx.simdgroup_load tirx.simdgroup_store tirx.simdgroup_multiply_accumulate tirx.make_filled_simdgroup_matrix",
        "Metal's 8×8 matrices, which the 32 threads of a SIMD group hold together. Loads and stores have no guard.",
        targets=("metal",),
    ),
]
