"""Any WebGPU device: the limits are those that every browser grants without being asked for more."""

from tilewright.contracts.targets.model import KIB, Target

TARGETS = (
    Target(
        name="webgpu",
        backend="webgpu",
        arch="wgsl",
        tilelang="webgpu",
        # TileLang makes vectors of eight halves, and WGSL's longest has four.
        compile_options={"pass_configs": {"tirx.disable_vectorize": True}},
        dialect="tilelang.webgpu.language",
        kernel_folders=("webgpu",),
        dtypes=("float16", "float32"),
        barriers_order_global=False,
        stand_in_dtype="float32",
        workload_elements=1 << 18,
        shared_bytes_per_block=16 * KIB,
        shared_bytes_per_core=16 * KIB,
        threads_per_core=256,
        threads_per_block=256,
        # TileLang keeps the third axis for what the first has beyond 65535.
        grid=(2**31 - 1, 65535, 1),
        sources=("Limits: the WebGPU specification's defaults; TVM, src/target/webgpu/codegen_webgpu.cc.",),
    ),
)
