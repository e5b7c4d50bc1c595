# By card, model-written ways of asking what it answers. They are searched, and never shown.
alloc-var:
- "My running total inside a for loop gives immutable variable used outside its defining region, how do I keep it?"
- "I set a factor inside an if for leaky ReLU, but every element gets scaled regardless of the condition"
- "How do I declare a mutable scalar counter that I can update across iterations?"
- "Can I use one scalar accumulator to add up all the iterations of a T.Parallel loop?"
amd-limits:
- "How much shared memory and how many compute units does an MI300X or MI250X have?"
- "Which architecture string should I use for an MI210, MI100 or Radeon 7900 XTX?"
- "My fp8 checkpoint from an H100 gives values half as big on MI300X with no error"
- "How do I pick the right float8 type for whichever AMD card I am running on?"
- "Is gfx950 tested, and does it use the same fp8 format as NVIDIA?"
argmax:
- "How do I get the position of the largest logit in each row for greedy decoding?"
- "I need the indices of the best few experts per token for a router, like torch.topk"
- "My top-k selection loses entries when two scores are equal, how should I handle duplicates?"
- "How do I find which column holds the maximum when the vocabulary is wider than one tile?"
argument-count-at-launch:
- "I pass A, B and C to my matmul and it complains that it expected only two inputs"
- "Compiling says result_idx should be an integer between, do scalar parameters count in the numbering?"
- "I passed None for a tensor and got an error about a non-NULL pointer"
- "Why does my compiled kernel return nothing, and can I call it with keyword arguments?"
argument-mismatch-at-launch:
- "Calling my kernel says shape violates packed ABI constraint and the expected and got numbers look backwards"
- "I passed a transposed PyTorch tensor and the call fails complaining about strides"
- "My token ids from torch are rejected with a dtype mismatch when I run the kernel"
- "What does device_type mismatch or a device_id violation mean when calling on a multi-GPU machine?"
- "The call fails with ndim mismatch although my tensor has the right number of elements"
ascend-gemm:
- "How do I write a matmul followed by ReLU in one kernel on a Huawei NPU?"
- "How do I hand the matrix result from the Cube core to the two Vector cores?"
- "On Ascend 950, where do matmul inputs live and how do I zero the accumulator?"
- "Do I have to assign statements to Cube and Vector cores myself, and when is T.dual_copy needed?"
ascend-memory:
- "How big are the on-chip buffers of the Ascend 950, and what tile sizes will fit?"
- "Which allocation call gives me the unified buffer, L1 or L0C on the Huawei NPU?"
- "What are MTE1, MTE2, MTE3 and FixPipe, and what path does data take in a matmul?"
- "Will the compiler warn me if my double-buffered tiles overflow local memory on Ascend?"
ascend-profiling:
- "How do I find the bottleneck of my slow kernel on a Huawei NPU?"
- "msprof only shows the operator that initialises my inputs, not my own kernel, why?"
- "My profile shows a high mte2 ratio and low cube ratio, what should I change?"
- "How can I time an Ascend kernel from Python and see it labelled in the torch profiler?"
ascend-pto:
- "Should I choose the ascend target or the pto target for my NPU kernel?"
- "Does the pip wheel work on older Huawei A2 or A3 chips, or do I need another project?"
- "Which tools must be installed to compile for pto, and can I view generated code without them?"
- "An example from tilelang-ascend uses ascendc or npuir as its target, why doesn't it work here?"
ascend-silent-miscompiles:
- "My Ascend matmul on part of an L1 tile lowers without an error but gives wrong numbers, why?"
- "Can I use reduce_min or a casting copy inside SimdVF?"
- "A tile loses its contents between iterations of a pipelined loop on the NPU, what happened?"
ascend-simd:
- "How do I write explicit vector register instructions on the Ascend 950 for more speed?"
- "When is it worth moving my NPU kernel from SimtVF threads to SimdVF?"
- "How do I store half precision values and build lane masks with T.simd?"
- "How do I keep a vector register accumulator across a loop, or broadcast a scalar, on Ascend?"
ascend-two-vector-cores:
- "Why does my fused Ascend kernel race with itself, or write only half of the rows?"
- "How do I know which row of the accumulator a Vector core has, for a causal mask?"
ascend-vector-kernels:
- "T.Kernel rejects the threads keyword after I switched to the Ascend dialect, where does it go?"
- "How do I port my CUDA RMSNorm or vector add kernel to a Huawei NPU?"
- "How many blocks should I launch on Ascend, and do I need to write synchronisation flags?"
- "How do I convert bfloat16 input to float32 when loading into the unified buffer on the NPU?"
assumptions-and-division:
- "After adding a T.assume hint for speed, my kernel misbehaves on the last partial block"
- "My kernel gives arbitrary indices when the input is smaller than one tile and I take a modulo"
- "Does T.assume check or restrict the shapes that callers can pass to the kernel?"
- "Can I rely on a device assert instead of an if to protect against bad sizes?"
async-copy-wait:
- "After T.async_copy my shared buffer contains old data or zeros when I read it"
- "How do I know a cp.async transfer has finished before I use the tile?"
- "What does the number passed to T.ptx_wait_group mean, and do I need a barrier too?"
- "Replacing T.copy with the asynchronous version made my results flaky on an A100"
atomics-api:
- "How do I filter elements and append the survivors to a compact output list on the GPU?"
- "How do I build a histogram quickly when many threads hit the same few bins?"
- "Can I get the old value back from an atomic increment, like fetch-and-add?"
- "How do I signal another block through a flag with acquire and release semantics?"
- "Is there an atomic maximum or minimum, and can I atomically add an entire tile?"
attention-backward-ragged:
- "The flash attention backward example crashes with an illegal memory access at sequence length 572 but 512 works"
- "Attention gradient kernel freezes on H100 with length 250, though 252 runs fine"
- "How should I allocate dQ so the attention backward pass works for arbitrary sequence lengths?"
- "Do rows beyond the sequence end pollute attention gradients in a packed variable-length batch?"
autotune-inputs:
- "The autotuner stops saying TensorType must have a static shape when my batch size is symbolic"
- "How do I give the tuner my own real tensors instead of random ones?"
- "Tuning my varlen attention reports implausibly fast times and the chosen config is slow in production"
- "The profiler cannot generate inputs because my kernel takes a scalar argument, what do I do?"
autotune-no-configuration:
- "Every candidate in my tuning run failed and I can't see the actual reason anywhere"
- "The tuner prints Bench configurations 0it and then raises a RuntimeError, what happened?"
- "How do I get a full traceback for one config that fails during autotuning?"
- "What does a timeout or an error occurred while testing config mean in the tuning output?"
autotune-setup-errors:
- "Autotune raises unused keys in config before it has compiled anything, what is wrong?"
- "Tuning a nested function fails with cell contents is not serializable, how can I fix it?"
- "My autotuned function returns immediately with a warning and never searches any of the configs"
- "I filtered my search space and now it says there are no configurations to tune"
autotuner:
- "How can I automatically try different block sizes and thread counts and keep the fastest?"
- "The best config from tuning gives wrong answers, does the tuner verify the outputs at all?"
- "Why does tuning run again every time I restart my script after adding a reference function?"
- "How do I force a fresh tuning search or limit how many CPU cores it compiles on?"
- "After one tuning trial hits an illegal memory access, all the remaining trials fail too"
backends-and-dialects:
- "What hardware does TileLang support besides NVIDIA, and how do I select each one?"
- "Which language module should I import as T for AMD, Apple or CPU kernels?"
- "I want one kernel that runs on several vendors' GPUs, which features should I avoid?"
- "Can I use the standard wheel with MetaX, Moore Threads or Hygon accelerators?"
bank-conflicts:
- "My matrix transpose kernel is slow and Nsight shows shared memory conflicts, how do I fix it?"
- "Should I add an extra column to my shared tile or use a swizzle?"
- "Do I need to pad or swizzle the shared buffers that I feed to T.gemm?"
- "Reading down the columns of a shared tile is much slower than reading along rows, why?"
barriers-by-hand:
- "I turned off automatic synchronisation and placed my own barriers, and now two unrelated shared buffers corrupt each other"
- "Is it safe to disable the thread storage sync pass, and what else must I set?"
- "Why do two separate shared allocations have the same address in my manually synchronised kernel?"
- "Do I still need to disable automatic barriers to avoid syncs between shared memory atomic adds?"
block-barriers:
- "Do I need to write __syncthreads myself after filling shared memory, or is it automatic?"
- "How can I synchronise only a subset of warps using a named barrier?"
- "How do all threads in a block agree to exit a loop when any one has finished?"
- "Is there an equivalent of __syncwarp or a non-blocking barrier arrive in TileLang?"
boolean-vectors:
- "Writing x greater than zero into a bool tensor fails with cannot convert type boolx8"
- "How do I output a true/false mask from half precision inputs to PyTorch?"
- "My elementwise comparison kernel on float16 crashes in CUDA code generation with a type conversion error"
- "I see cannot convert type int32x16 or int4x2 to CUDA type on an older release, is that fixed?"
building-from-source:
- "Compiling TileLang on my Jetson Orin dies with a make error, how do I get it installed?"
- "After git pull the CMake build is broken and the 3rdparty tvm folder looks empty"
- "How do I build TileLang itself without CUDA, or with the toolkit in a nonstandard location?"
- "How do I compile from a checkout for ROCm without pip replacing my PyTorch?"
- "With an editable install, do I have to rebuild after changing Python or C++ files?"
call-extern:
- "How can I embed a bit of inline assembly or my own device function in a kernel?"
- "How do I pass a pointer to a shared tile into a custom C++ helper?"
- "Can I launch an existing handwritten .cu global function through TileLang without rewriting it?"
- "I need a CUDA intrinsic that TileLang doesn't expose, is there an escape hatch?"
case-attention:
- "What are the steps to write a fast fused attention forward kernel from scratch?"
- "My causal attention is right for equal lengths but wrong when there are more keys than queries"
- "How do I map query heads to key-value heads for grouped query attention?"
- "My attention kernel is very inefficient for single-token decoding, how should I restructure it?"
- "Attention outputs overflow with huge logits, and my logsumexp is off by a constant factor"
case-causal-conv1d:
- "How do I implement the depthwise 1D convolution used in Mamba layers as a kernel?"
- "How should I update the conv cache when decoding one token at a time?"
- "My short causal filter disagrees with torch conv1d, which order should the taps go in?"
- "My causal convolution is wrong for the first few tokens of each tile or each sequence"
case-fp8-gemm:
- "How do I write a DeepSeek style fp8 matmul with one scale per 128 block?"
- "Can I apply per-group dequantisation scales once at the end of the K loop?"
- "My blockwise scaled fp8 matmul gives results that are too large once K exceeds 128"
- "What tile size should a fine-grained scaled fp8 GEMM use, and can it run on A100?"
case-fp8-quant:
- "How do I write a per-token or per-group cast of activations to e4m3 with scales?"
- "My fp8 quantiser differs from the reference in a few codes, how do I match it exactly?"
- "How do I round the quantisation scale up to a power of two reliably?"
- "Quantising an all-zero group to float8 gives NaN, what should the scale be there?"
case-gemm:
- "What tile sizes and thread count make a bfloat16 linear layer fast on H100?"
- "My matmul is fine for big batches but slow with only a few tokens during decode"
- "Should split-K for a skinny matrix multiply use atomics or a second pass?"
- "What mistakes should I test for in a linear layer kernel with odd or short K?"
case-hyper-connections:
- "How do I write the mHC post step that combines four residual streams with the layer output?"
- "Should I use tensor cores for a tiny 4 by 4 mixing matrix per token?"
- "My hyper-connection kernel passes with an identity mixing matrix but fails with a random one"
- "Can I update the multiple residual streams in place, and do I add the residual again?"
case-linear-attention:
- "How do I make a token-by-token key-value state recurrence run on tensor cores?"
- "My chunkwise linear attention leaks future tokens or counts the current chunk twice"
- "How do I use the running state as both an accumulator and a matmul input without losing precision?"
- "Linear attention with one long sequence and few heads underuses the GPU, how do I parallelise more?"
case-moe-combine:
- "How do I unpermute expert outputs and sum them per token with the router weights?"
- "Can I merge mixture of experts results back into token order without atomic adds?"
- "My MoE reduction gives NaN for dropped tokens even though their weight is zero"
- "How should I handle minus one routing slots and tokens with no expert when summing outputs?"
case-moe-dispatch:
- "How do I permute tokens so that each expert's inputs are contiguous for a grouped GEMM?"
- "The order of tokens within each expert changes every run, how do I make routing deterministic?"
- "How can I compute per-expert start offsets on the device without syncing to the CPU?"
- "What should happen to unrouted slots marked minus one and empty experts when grouping tokens?"
case-rms-norm:
- "How do I write a fast RMSNorm or LayerNorm that works for any hidden size?"
- "My normalisation kernel reaches only part of the memory bandwidth, how should I structure it?"
- "My RMS norm is slightly off for odd widths or tiny values, and gives inf on large inputs"
- "One block per row is slow for my norm with very short or very long rows, what instead?"
chained-gemms:
- "I get layout infer conflict between acc_s and acc_s_cast in my attention kernel"
- "How do I use the output of one matmul as the input of the next in the same kernel?"
- "My attention compiles with 128 threads but fails with 256 threads at 64 query rows"
- "Which warp policy should I use for two back-to-back matrix multiplies kept in registers?"
clusters:
- "How can one block write directly into a neighbouring block's shared memory on H100?"
- "Can two thread blocks share a single load of the same tile from global memory?"
- "How do I launch with cluster dimensions and synchronise the blocks in the group?"
- "Does TileLang support distributed shared memory, and how do I get my block's rank?"
code-outside-kernel:
- "I zero my output before the with T.Kernel block and get memory verification failed"
- "The compiler says my tensor is directly accessed by host memory, did I forget to bind?"
- "Can I nest one T.Kernel inside another? I get an unresolved call to launch_thread_idx"
- "Can a shared buffer from the first launch be used in the second launch of the same function?"
conditions-that-vanish:
- "My check whether an index is in a tuple is always false inside the kernel"
- "I combined two comparisons with an ampersand like in Triton and the wrong elements get selected"
- "An if branch has completely disappeared from the generated CUDA with no error at all"
- "Can I use Python's in and is operators on loop indices in kernel code?"
copy-and-tails:
- "Do I need bounds masks when my matrix size isn't divisible by the block size?"
- "How do I load a sequence by dim tile for one head from a four-dimensional tensor?"
- "I shortened the slice for the last block but the copy still moves the full tile"
- "Calling T.copy per row in a parallel loop says only elementwise operations are allowed"
- "What does selected loop range is smaller than original src range mean for my copy?"
copy-between-corners:
- "Copying a row from my input tensor straight to the output only fills the first value"
- "My simple memcpy kernel leaves almost all the destination as garbage and gives no error"
- "How do I move a block of data between two global tensors without using shared memory?"
- "Why did my T.copy with starting offsets on both sides become one scalar assignment?"
copy-shape-mismatch:
- "Loading my tensor into a smaller shared buffer throws StructuralEqual check failed with two shapes"
- "With head dimension 104 padded to 128, loading fails on H100 with a tile shape mismatch"
- "How do I load a narrow tensor into a wider tile and zero the extra columns?"
- "Do the source and destination of T.copy have to be exactly the same size?"
cpu-backend:
- "How do I compile and run a TileLang kernel on an ordinary processor with no GPU?"
- "My CPU kernel uses only one core, how do I turn on OpenMP multithreading?"
- "Which buffers should matmul and reductions use with the C target, and why is threads rejected?"
- "If my kernel passes on the CPU target, can I trust that it is right on the GPU?"
cuda-libraries-not-found:
- "Inside Docker TileLang says the CUDA driver library libcuda.so cannot be found"
- "The process aborts with cudart symbols not found as soon as I run a kernel"
- "Importing tilelang on my CUDA 12 machine fails because libnvrtc.so.13 is missing"
- "Can I import tilelang on a machine with no CUDA libraries or with CPU-only PyTorch?"
cudart-stub-clash:
- "My inference server crashes at startup with undefined symbol cudaDeviceReset after installing TileLang"
- "FlashInfer stopped importing once tilelang was loaded in the same process, how do I fix it?"
- "What is libcudart_stub.so and why is another library trying to use it?"
- "Does import order matter between flashinfer.comm and tilelang if I cannot upgrade either?"
cumsum-destination:
- "My prefix sum fails to compile with an IsSharedBuffer check and no further explanation"
- "Can T.cumsum read from shared memory and write its result into a fragment?"
- "Running maximum into a separate register buffer gives an internal error, how do I fix it?"
- "Where must the output buffer of a cumulative sum be allocated for it to compile?"
cutedsl-backend:
- "Can TileLang output Python CuTe DSL code that I can then edit by hand?"
- "Which package and version do I need to install to use the cutedsl target?"
- "Will switching from the CUDA backend to the CUTLASS DSL one make my kernel faster?"
- "Does my custom C++ prelude still work when I generate CuTe DSL instead?"
diagnosing-a-hang:
- "My script sits forever at torch.cuda.synchronize with the GPU at 100 percent, how do I debug it?"
- "The kernel freezes on H100 or RTX 5090 for some tile sizes and thread counts but not others"
- "How can I tell whether my program is stuck compiling or stuck running on the GPU?"
- "Is there a way to locate the line where my kernel deadlocks without using a GPU?"
different-layout:
- "Using the same scores in two matmuls, once transposed, fails with get different layout"
- "Two GEMMs adding into the same accumulator won't compile, though each works alone"
- "My attention backward kernel fails layout inference on the probability buffer used for dV and dQ"
- "Can two T.gemm calls with different warp policies share one register buffer?"
divergent-barrier:
- "My kernel freezes when I put a sync inside a bounds check on the thread index"
- "What does the warning about hoisting sync out of an if mean, and can I ignore it?"
- "Is it safe to do a reduction or shared memory exchange in a branch only some threads enter?"
- "My per-thread code locks up only on the last partial block of the input"
do-bench:
- "How do I measure my kernel's latency and turn it into TFLOPS or bandwidth?"
- "Is the benchmark result in milliseconds, and are warmup and rep iteration counts?"
- "My own timing loop gives much faster numbers than the built-in profiler, which is right?"
- "Should I use events, cupti or CUDA graphs to time a kernel of a few microseconds?"
driver-older-than-toolkit:
- "PyTorch works fine but every TileLang kernel fails with device kernel image is invalid"
- "Compilation succeeds on my H100 with driver 535, then the first call raises CUDA_ERROR_INVALID_IMAGE"
- "After installing the nvcc extra from pip, none of my kernels will load on the GPU"
- "Which NVIDIA driver version do I need for kernels built with CUDA 13?"
dynamic-shape-faults:
- "My kernel got much slower after I made the hidden dimension symbolic, why is that?"
- "Results are correct with fixed sizes but wrong once I use a runtime size, how do I debug?"
- "How can I tell the compiler my variable width is a multiple of eight so it vectorises?"
- "Which sizes should I test to be confident a variable-shape kernel is right?"
dynamic-shapes:
- "My kernel recompiles for every new sequence length, how do I compile it just once?"
- "Can I allocate a fragment whose size depends on the runtime batch dimension?"
- "How do I choose different block sizes for small and large token counts when M is symbolic?"
- "Using min or a Python if on my symbolic size raises cannot use and or not operator"
early-return:
- "How do I make a block exit immediately when it has no work to do?"
- "Adding a return under an if gives cannot find where to insert PrimFunc"
- "My macro with two return statements fails saying return from control flow is not supported"
- "What is the equivalent of CUDA's if index exceeds n then return guard?"
environment-variables:
- "How do I silence the log lines printed each time a kernel compiles?"
- "Can I set the default GPU architecture globally without changing my code?"
- "How do I keep the intermediate compiler files or put a time limit on nvcc?"
- "I changed a setting on tilelang.env but the worker subprocesses seem to ignore it"
execution-backends:
- "What is the difference between tvm_ffi, cython and nvrtc, and which should I choose?"
- "Can I compile kernels in process with NVRTC rather than spawning nvcc each time?"
- "Does changing the execution backend make the kernel itself faster or only the call overhead?"
- "Which launcher backends are available for AMD, Metal or CPU, and what is the default?"
explicit-copy-refused:
- "A kernel written for H100 won't compile on my RTX 4090, saying it requires a TMA-capable target"
- "T.alloc_barrier says it requires sm_90 or later, what do I use on an A100?"
- "Asynchronously loading float16 into a float32 tile fails with requires equal byte-addressable dtypes"
- "How do I write loads that work on both Ampere and Hopper without separate code?"
export-library:
- "How do I compile ahead of time and deploy the kernel to servers as a .so file?"
- "I want to call my generated kernel from a C++ application with no Python"
- "Which include paths do I need to build the generated .cu file in my own project?"
- "I launch the generated global function myself and get garbage, are the arguments and block size different?"
fast-math:
- "The exponentials in my softmax are the bottleneck, is there a faster approximate version?"
- "How do I enable use_fast_math while keeping one division exactly rounded?"
- "Why do attention examples multiply by 1.44269504 and call exp2 instead of exp?"
- "Is approximate sine and cosine safe for rotary embeddings at long context positions?"
faults-fixed-by-upgrading:
- "I'm pinned to TileLang 0.1.11, which known bugs silently give wrong numbers there?"
- "On 0.1.12 my reduce_sum gives incorrect values when I set batch above one"
- "Cumulative sum over a sub-region of a tile uses the wrong rows on my older install"
- "With 384 threads on an old version, the last columns of my matmul are never computed"
float-to-integer-store:
- "My int8 quantisation differs from PyTorch by one for about half of the values"
- "What does the warning casting in BufferStore may lose precision mean for my output?"
- "Does casting a float to int8 round to nearest and saturate automatically?"
- "How do I match torch.round and clamp when converting activations to integers?"
float32-arithmetic:
- "My sum of squares becomes inf with half inputs even though the accumulator is float32"
- "My bfloat16 elementwise kernel is a little less accurate than the reference and fails tolerance"
- "Why does a float32 T.gemm only match torch to about three decimal digits?"
- "Where should I upcast half precision inputs so intermediate results don't lose accuracy?"
four-bit-types:
- "How do I dequantise int4 weights that are packed two to a byte?"
- "My unpacked 4-bit weights come out as large positive numbers instead of negative ones"
- "How do I declare an fp4 tensor, and does its shape count bytes or elements?"
- "What is the safe way to pack values into nibbles when writing quantised output?"
fp8-attention:
- "How do I run both attention matmuls in float8 on an H100?"
- "Casting softmax probabilities to fp8 for the PV product says fragments cannot exchange data between threads"
- "How should V be laid out so that 8-bit attention uses the fast Hopper instructions?"
- "Small attention weights become zero in e4m3 and accuracy drops, where should I apply scales?"
fp8-casts:
- "What is the largest value of e4m3 and e5m2, and what happens beyond it?"
- "My float8 outputs are all stuck at 448 with no error or infinity"
- "Can I use stochastic rounding or round toward zero when casting down to low precision?"
- "How do I convert a float32 tile to fp8, and can I do arithmetic directly on it?"
fp8-gemm-on-ampere:
- "My float8 matmul works on H100 but refuses to compile on an A100"
- "How can I use fp8 weights on an RTX 3090 to save memory bandwidth?"
- "The compiler says fp8 operands require a CUDA target with fp8 mma.sync atoms, what now?"
- "Do I lose accuracy by widening e4m3 inputs to half precision on an older GPU?"
fp8-infinity:
- "Filling a float8 buffer with negative infinity says cannot decide infinity for type"
- "What value should I use to mask out entries in an e4m3 tile?"
- "How do I initialise a running maximum when my data is stored in fp8?"
- "Why does T.infinity work for e5m2 but raise an error for e4m3?"
fragment-in-serial-loop:
- "I loop over my accumulator with range and the output is mostly wrong though it compiles"
- "How do I walk through a register tile one element at a time for a sequential recurrence?"
- "Changing T.Parallel to T.serial over a fragment gave shuffled or repeated values"
- "Indexing a fragment in a plain for loop made my kernel slow or broke layout inference"
fragment-layouts:
- "How can I force each thread to own one entire row of a register tile?"
- "How do I write a custom mapping from tile elements to threads and registers?"
- "Can I control how a parallel loop or a copy is distributed among threads?"
- "Who decides which thread holds which element of a fragment, and is overriding that worthwhile?"
from-triton:
- "I know Triton, what are the TileLang equivalents of program_id, tl.load and tl.dot?"
- "How do num_warps and num_stages from my Triton launch carry over to TileLang?"
- "When porting from Triton, which load masks can I drop and how do I express other=-inf?"
- "How do I write broadcasting with None indexing and tl.where when converting a Triton kernel?"
fused-epilogue:
- "How do I add a bias and GELU to my matmul without a second kernel?"
- "Should I write the accumulator straight to global memory or stage it in shared first?"
- "With split-K my bias gets added several times and the activation is wrong, where should they go?"
- "Can I fuse a layer norm onto the end of a matrix multiplication?"
gather-from-fragment:
- "Looking up a small codebook by a loaded index gives cannot match type handle vs int32"
- "Rolling a register tile by one position fails with non-round-tripping inverse, what should I do?"
- "Where should I keep a lookup table that is indexed by values from another tensor?"
- "How do I permute the elements of a tile using runtime indices without a compile error?"
gather-not-pipelined:
- "My sparse attention gather gets no speedup from num_stages although the results are correct"
- "Adding if_then_else around my indexed load made the cp_async instructions disappear"
- "How do I mask invalid rows in an indexed load and still have it prefetched?"
- "Why is my conditional KV row load blocking instead of overlapping with compute?"
gather-rows:
- "How do I write an embedding lookup that fetches rows by token id?"
- "How do I read keys and values through a block table for paged attention?"
- "My paged KV kernel gives NaN on the last partly filled page even though I multiply by a mask"
- "How do I scatter rows to an output by index when some indices repeat?"
gemm-accumulator:
- "Can you show me a basic tiled matrix multiplication with shared memory in TileLang?"
- "My first matmul gives NaN on one GPU and correct results on another"
- "Does T.gemm overwrite its output or add to what is already there?"
- "My matrix product contains huge random numbers that change between runs, what did I miss?"
gemm-accumulator-dtype:
- "My matmul works in float16 but fails to compile when I switch everything to bfloat16"
- "nvcc stops with a static assertion about mma_sync unsupported configuration on H100"
- "Which accumulation type do I need for an int8 matrix multiply on tensor cores?"
- "T.gemm says the operand dtype configuration is not supported on my RTX 4090"
gemm-keywords-by-backend:
- "My AMD example fails because gemm got an unexpected keyword argument k_pack"
- "Old Hopper code passes wg_wait to T.gemm and now raises a TypeError"
- "Where did the MFMA specific options go, and which import do I need for them?"
- "What replaces wg_wait=-1 for starting a matrix multiply without waiting for it?"
gemm-mixed-dtypes:
- "Multiplying softmax probabilities by V fails with mixed-dtype GEMM only supports f8f6f4"
- "Can T.gemm multiply float16 activations by int8 weights directly, or must I convert?"
- "Do both inputs of a tile matmul have to be the same precision?"
- "How do I pass my float32 accumulator into another matmul with half precision values?"
gemm-operands:
- "My x times W transposed gives wrong numbers with square tiles and a K shape check error otherwise"
- "Can I call T.gemm directly on my input tensors? It says unsupported gemm combination"
- "I allocated the matmul result in shared memory and get local_buf must be a fragment"
- "What are the arguments of T.gemm, and can its inputs be in registers?"
gemm-rank:
- "How do I do a batched matrix multiply like torch.bmm with three-dimensional tiles?"
- "Multiplying a matrix by a one-dimensional buffer says B must be a 2D or higher-order tensor"
- "How should I write a matrix-vector product when T.gemm refuses my vector?"
- "Does T.gemm broadcast over a leading heads dimension the way torch.matmul does?"
gemm-tile-shapes:
- "With batch size one or eight my matmul says M must be divisible by 16"
- "What values of block_M, block_N and block_K are legal for tensor core matmul?"
- "I made my tile smaller and now get no valid warp partition for T.gemm"
- "My inner dimension is 24 and the MMA tile K is rejected, how do I handle it?"
glibc-too-old:
- "On our old CentOS cluster importing tilelang fails with GLIBC_2.27 not found"
- "After building from source in conda, the import complains about GLIBCXX_3.4.32 in libstdc++"
- "What is the minimum Linux C library version that the prebuilt wheel needs?"
- "Can I fix a missing glibc version with pip, or do I need a newer container?"
global-memory-exchange:
- "I write to a scratch tensor and read it back in the same block but see stale values"
- "Does TileLang automatically synchronise threads between a global store and a later global load?"
- "Two consecutive parallel loops communicating through the output tensor give flaky results"
- "How do I make one thread's write to device memory visible to the rest of its block?"
hip-kernels:
- "What do I need to change to run my H100 kernel on an MI300X?"
- "How do I generate code for an AMD GPU without having the card in my machine?"
- "What does k_pack do, and does T.gemm use matrix cores on Instinct and Radeon?"
- "With ROCm PyTorch, which device should my tensors be on and which target do I pass?"
im2col:
- "How do I implement conv2d on tensor cores without materialising the unfolded input?"
- "What do the arguments of T.im2col mean, and are the steps in tiles or elements?"
- "What memory format should the image and filter weights have for an implicit GEMM convolution?"
- "Can I use the im2col approach for a depthwise convolution or different strides per axis?"
inconclusive-verdicts:
- "Tilewright says inconclusive and unsupported for my kernel, does that mean it is wrong?"
- "Verification of my kernel runs out of time, what should I change in it?"
- "What do not-shown and source-only mean in the verifier's report on my kernel?"
- "My kernel was rejected with impossible-time for being too fast, what does that indicate?"
installation:
- "How do I install TileLang, and which Python versions and operating systems are supported?"
- "I have several CUDA toolkits and it picks the old one, how is nvcc chosen?"
- "Can I get everything through pip without installing a system-wide CUDA toolkit?"
- "What extra packages do I need for AMD, Ascend, CuTe DSL or layout plotting?"
int64-indices:
- "Can I use a torch long tensor as indices without casting it to int32?"
- "My page offset goes negative and reads wrong data once the KV cache passes two billion elements"
- "I get mismatched types int64 vs int32 when a loop bound comes from a tensor"
- "How do I declare a runtime dimension that may be larger than 2^31?"
integer-as-condition:
- "Passing my 0/1 mask to T.if_then_else says the condition must be boolean type"
- "Writing if flag[i] and something fails with an is_bool check, why is that?"
- "Are nonzero integers treated as true in kernel conditions like in C or Python?"
- "I get expected boolean argument of the && operator when testing my int8 padding mask"
integer-atomics:
- "nvcc says no instance of overloaded function AtomicAddx4 matches when I use int32 counters"
- "Atomically incrementing an int16 histogram fails to compile, is there a workaround for it?"
- "Can I do a vectorised four-wide atomic add on an integer tensor?"
- "On 0.1.11 my integer counts come out as nonsense when I use atomic_addx4"
jit-eager:
- "How do I write a kernel that I can call directly on torch tensors like a normal function?"
- "What is T.const for, and why does each new input shape trigger another compile?"
- "How do I allocate and return the output inside the jitted function, and is it zeroed?"
- "How can I get the IR or compiled object from an eager function without running it?"
jit-lazy-out-idx:
- "I called my jit function and got a kernel object back instead of a tensor"
- "What does out_idx=[-1] mean in the examples, and how do I return two outputs?"
- "The automatically allocated output contains garbage when my kernel accumulates into it"
- "How do I return a single scalar result from a compiled kernel factory?"
jit-styles-mixed:
- "Adding out_idx to my tensor-taking function says it is only supported in lazy mode"
- "I made a temporary workspace with T.empty and it complains not all tensors are returned"
- "Annotating my input with shape 2 times N gives cannot find value for constexpr variable"
- "Why does T.const raise an error saying it can only be used inside tilelang.jit?"
kernel-cache:
- "Where on disk does TileLang store compiled kernels, and can I move that folder?"
- "The first requests to my server are slow from JIT, how do I precompile at startup?"
- "Which changes cause a cache miss and make the same kernel build again?"
- "How do I compile many kernel variants in parallel and skip the ones that fail?"
kernel-file:
- "What is the minimal template for a kernel file that Tilewright can verify?"
- "I get wrong-signature from the checker, in what order do inputs, outputs and scratch go?"
- "The tool reports bad-kernel-file, what must my function be called and what should it return?"
- "How do dimensions, dtype and tunable tile sizes get passed into my build function?"
kernel-file-declarations:
- "The verifier rejects my kernel file with forbidden-option, which pass settings are allowed?"
- "What does unstable-build mean, and can my build function use randomness or global state?"
- "How do I declare that my kernel only supports sizes that are multiples of 256?"
- "Forge refuses my kernel with narrowed-domain after I excluded the small shapes that fail"
kernel-grid-errors:
- "I need a four-dimensional grid over batch, heads and two tile axes, but it is rejected"
- "Computing the number of blocks as N / 128 makes T.Kernel raise a type error"
- "Using my block index gives expected PrimExpr but got Array with a two-dimensional grid"
- "Can the number of threads per block depend on a runtime size like the grid can?"
l2-swizzle:
- "What does T.use_swizzle with panel_size do in the GEMM examples, and do I need it?"
- "My large matmul has a poor L2 hit rate, can I reorder blocks like Triton's grouped ordering?"
- "I enabled threadblock rasterisation and saw no speedup, when does it actually help?"
- "Is use_swizzle related to shared memory bank conflicts, and can it change my results?"
large-stride-literal:
- "Multiplying my index by a huge constant stride fails with literal value exceeds maximum of int32"
- "The compiler reports an int32 overflow on a number my kernel never actually reaches"
- "Casting to int64 doesn't fix the literal exceeds maximum error in my strided load"
- "How do I read elements that are hundreds of millions apart without a compile failure?"
launch-limits:
- "My kernel compiles but the first call says failed to set the allowed dynamic shared memory size"
- "How much shared memory can one block use on an RTX 4090, A100 or H100?"
- "The launch fails only when I have more than 65535 tokens or rows, why?"
- "Tile sizes that run on A100 won't launch on my consumer card, how do I estimate usage?"
- "What is the maximum number of threads I can request for one block?"
lenient-comparison:
- "My test passes with the profiler's assert_allclose but the output visibly contains NaNs"
- "Why does torch.testing.assert_close fail when TileLang's own comparison helper says it is fine?"
- "How do I make the built-in correctness check strict so that no element may mismatch?"
- "The autotuner's reference check accepted a kernel whose last row is garbage, how?"
libtinfo-missing:
- "Importing tilelang on a recent Ubuntu fails because libtinfo.so.5 cannot be opened"
- "llvm-config complains about a missing libtinfo while I build TileLang from source"
- "pip keeps installing an ancient tilelang 0.1.2 which fails to load a terminal library"
- "Do I really need LLVM and libtinfo5 installed to build and use TileLang?"
libz3-not-found:
- "Import fails with libz3.so.4.15 cannot open shared object file although z3 is installed"
- "Which version of z3-solver do I need for the current TileLang wheel?"
- "After installing with uv in symlink mode, tilelang can't find the Z3 library"
- "I built from source using uv pip install and now get an OSError about libz3"
literal-out-of-range:
- "Filling half precision scores with -1e9 says the literal value exceeds minimum of float16"
- "How do I initialise an integer maximum when T.infinity refuses int32 as a type?"
- "What is the right way to write negative infinity for an attention mask?"
- "Is there something like torch.iinfo max or numeric_limits for use inside a kernel?"
local-in-parallel:
- "I get local buffer is indexed by T.Parallel loop variable, what should I allocate instead?"
- "What is the difference between alloc_local and alloc_fragment for a temporary array?"
- "My per-thread scratch array is rejected when I fill it in a parallel loop"
- "Which kinds of loops am I allowed to use to index a thread-private array?"
loop-kinds:
- "What is the difference between T.serial, T.Parallel, T.unroll and T.vectorized, and when do I use each?"
- "Does a plain range loop get unrolled or split across the threads in a kernel?"
- "How do I partially unroll a loop by four, or loop with a step?"
- "Can I use break, continue and while for a loop whose end depends on the data?"
loop-of-one-trip:
- "My warp-per-row softmax is wrong only when the row has fewer than 32 columns"
- "A loop starting at the lane id and stepping by 32 seems to run on lanes past the end"
- "Row maximum of negative numbers returns zero for very short rows in my per-thread kernel"
- "My strided for loop vanished from the generated CUDA for small constant N"
lower-without-a-gpu:
- "How can I look at the generated CUDA code on my laptop with no NVIDIA card?"
- "In CI I get no registered target detector found an available target, how do I proceed?"
- "My target string cuda -arch=sm_90 is refused with pass target options as a dict"
- "Can I check that a kernel lowers for H100 without nvcc, and what does that miss?"
macros:
- "How do I factor repeated kernel code into a reusable helper that returns a value?"
- "My macro assigns to its argument but the caller's variable never changes"
- "Can I pass an activation function or a causal flag into a kernel at no runtime cost?"
- "When do I need T.macro rather than a plain Python function, and can it recurse?"
maths-on-integers:
- "nvcc says identifier __sqrt is undefined in device code when I compute my attention scale"
- "Taking the log of a position index fails with calling a host function from a global function"
- "How do I compute one over the square root of a dynamic length in a kernel?"
- "Do maths functions like sigmoid automatically promote int arguments to float as Python does?"
metal-backend:
- "Can I run TileLang kernels on my MacBook's Apple silicon GPU with PyTorch?"
- "Which target and tensor device do I use on an M-series Mac, and does matmul work?"
- "Can I generate Metal shader source from a Linux machine to inspect it?"
- "How do shared memory and barriers map to Apple GPUs, and are M5 cooperative tensors used?"
metal-missing-operations:
- "The softmax example fails on my MacBook saying no reduce implementation is registered"
- "How do I compute a row sum or prefix sum on Apple GPUs when the builtin fails?"
- "Is there an option to enable reductions and cumsum for the mps device?"
- "Do I still need execution_backend torch and a shared accumulator for matmul on a Mac?"
min-blocks-hang:
- "I asked for two blocks per SM to raise occupancy and now my H100 matmul never returns"
- "Why does adding a launch bounds hint freeze my pipelined kernel on Hopper?"
- "How can I keep annotate_min_blocks_per_sm on an H100 without getting a deadlock?"
- "My stuck kernel has warpgroup_reg_alloc 240 in its source after I added an occupancy annotation"
minimise-a-failure:
- "Is there a tool that automatically cuts my big failing script down for a bug report?"
- "How do I run autodd, and what if the failure crashes the process?"
- "Can delta debugging reduce a kernel that gives wrong numbers rather than an error?"
- "The test case reducer drifted to a different bug or lost my intermittent failure"
misaligned-view:
- "Passing x[1:] to my kernel crashes with misaligned address while the full tensor works"
- "I get globalAddress must be 16-byte aligned for a tensor carved out of a larger buffer"
- "Calling contiguous on my sliced input doesn't stop the CUDA alignment fault, what will?"
- "How do I run a kernel on a tensor at an arbitrary storage offset without copying?"
miscompiled-indices:
- "Reading in reverse order with a floor division in the index returns values from the neighbouring row"
- "The generated CUDA divides by negative sixteen although my source never does, and results are wrong"
- "Indexing a huge tensor with constant indices produces a negative offset in the generated code"
- "My flipped index arithmetic is right in Python but gives the wrong addresses on the GPU"
mismatch-or-rounding:
- "My fp16 matmul fails allclose with 0.3 percent mismatched elements, is that a real bug?"
- "What tolerances should I use to compare a half precision kernel with PyTorch?"
- "A handful of output elements are off by thousands while the rest match, where do I look?"
- "The greatest relative difference is huge but the absolute one is tiny, should I worry?"
nan-in-maximum:
- "My row maximum returns a normal number where PyTorch returns NaN for the same input"
- "Setting nan_propagate to True fails saying it requires float16 or bfloat16 output"
- "How do I make NaNs survive a max reduction in single precision?"
- "My amax based overflow detection never notices the NaN values in the tensor"
negative-index:
- "Does indexing with minus one give the last element like Python, or zero?"
- "My first difference kernel reads the end of the row at position zero, but only sometimes"
- "How should I handle the left boundary when accessing x[j-1] in a stencil?"
- "If my index tensor contains -1 for padding, what does the load return?"
nested-function:
- "I defined a small helper with def inside my prim_func and get name is not defined"
- "Can I declare local functions or lambdas within the body of a kernel?"
- "Python raises NameError for an inner function defined two lines above where I call it"
- "Where should I put a helper function so that my kernel can see it?"
nested-parallel:
- "I compute a per-row value and then loop over columns, and get nested parallel loops are not allowed"
- "How do I do some work once per row and then something for each element?"
- "Can I put a pipelined or serial loop inside a T.Parallel loop?"
- "Why does adding one line between my outer and inner parallel loops break compilation?"
no-available-layout:
- "My norm kernel compiles for hidden size 256 but says no available layout found for 200"
- "The compiler says the layout for a fragment can not be inferred correctly after I commented out code"
- "How do I reduce over a row whose width is not a nice round number?"
- "Why does my kernel build for some column counts and fail layout inference for others?"
no-gradient:
- "Calling backward after my custom kernel says element 0 of tensors does not require grad"
- "My model trains but the weights before the TileLang op never receive any gradient"
- "Does TileLang generate the backward pass automatically, or how do I hook into autograd?"
- "How do I check that gradients really flow through my kernel in a residual block?"
not-a-primfunc:
- "tilelang.compile complains that the target function must be a PrimFunc but got function"
- "I get must be a PrimFunc but got NoneType from my kernel factory"
- "Passing a shape list to my jitted function says compile-time arguments must be hashable"
- "Do I need to call tilelang.compile on something that already has the jit decorator?"
nvcc-errors:
- "The CUDA compiler fails with expected a type specifier although my Python looks fine"
- "Are there variable or buffer names I must avoid, such as new, in a kernel?"
- "Lowering succeeds but the generated C++ has a syntax error, how do I trace it back?"
- "After renaming one of my tiles the build started failing inside nvcc"
nvcc-not-found:
- "TileLang says failed to automatically detect CUDA installation even though PyTorch sees my GPU"
- "In a slim Docker image compilation fails with cannot execute cc1plus, what is missing?"
- "I installed nvidia-cuda-nvcc-cu12 and have nvcc on my path, but it still isn't found"
- "nvcc failed to preprocess host compiler properties, how do I choose another C++ compiler?"
nvidia-features:
- "Does my RTX 4090 or 5090 support TMA, wgmma and fp8 tensor cores?"
- "What is the difference between sm_90 and sm_90a, and which one should I specify?"
- "Can a T4 do bfloat16 matmul or asynchronous copies, and what is its arch name?"
- "Do B200 and consumer Blackwell cards have all the instructions that Hopper has?"
occupancy:
- "How do I work out how many of my blocks run concurrently on one multiprocessor?"
- "My kernel slows down drastically with a 128 by 256 accumulator on 128 threads, why?"
- "How do I cap registers per thread, like launch bounds in CUDA, and when does it help?"
- "How many registers, threads and how much shared memory does each SM have on A100 or H100?"
official-example-fails:
- "I copied an example from GitHub unchanged and it fails with a missing attribute or unexpected keyword"
- "Where do I get the example scripts that match my pip installed version?"
- "The repository's sample kernels crash on my RTX card or when I change the sizes"
- "Running examples from inside the cloned repo behaves differently from the installed package"
online-softmax:
- "How do I compute softmax or logsumexp over a row too long for one tile in one pass?"
- "My streaming softmax is right only when the largest score is in the first block"
- "Attention gives NaN for rows whose first tiles are entirely masked out, how do I avoid it?"
- "After switching to exp2 and log2 my logsumexp is off by a constant factor"
only-thread-zero:
- "After finding a maximum index and looking it up in shared memory, only one thread has the value"
- "Why is my scalar update wrapped in if threadIdx.x == 0 in the generated code?"
- "My alloc_var keeps its old value on most threads when I index a table with a reduced result"
- "In my top-k loop the accumulated value is right for the first output element only"
opaque-internal-error:
- "I get a long C++ traceback ending in Check failed with no hint, how do I find the line?"
- "The compiler crashes with an InternalError in PipelinePlanning or LowerTileOp, what should I try?"
- "How do I tell whether a cryptic TVM assertion is my mistake or a compiler bug?"
- "An internal assertion fires only when compiling for Hopper, how do I narrow it down?"
optional-tensors:
- "How do I write one kernel that works with or without a bias tensor?"
- "I guard the mask with a runtime flag, but passing None still gives a non-NULL pointer error"
- "Can a single compiled binary handle both a present and an absent residual input?"
- "Can I pass None for a tensor whose shape contains a dynamic dimension?"
out-of-bounds:
- "My kernel crashes with an illegal memory access, I thought bounds were checked automatically"
- "Are shared memory and fragment accesses protected from going past the end like global ones?"
- "What does the warning index access may exceed buffer bounds mean for my tile?"
- "The first block gives right answers but later blocks read junk from my shared buffer"
- "Can T.fill on a slice overwrite a neighbouring buffer when it runs too far?"
outputs-and-inputs:
- "The tail of my output contains random values when the size isn't a multiple of the block"
- "The verifier reports unwritten-output, do I have to store elements that should be zero?"
- "My input tensor is modified after running the kernel and the checker says input-changed"
- "Only part of my non-square result gets filled in, could my grid be wrong?"
packed-nibble-race:
- "A plain copy of an int4 tensor gives about half of the values wrong"
- "Every other fp4 element is randomly corrupted after I store it to the output"
- "What is the safe way to move 4-bit quantised data between buffers?"
- "My sub-byte copy works for large tiles but breaks with 128 elements on 128 threads"
packed-sequences:
- "How do I process a ragged batch of concatenated sequences using cumulative offsets?"
- "My varlen kernel overwrites or mixes in the first tokens of the next sequence"
- "Can a loop's trip count come from a length tensor, and what about empty sequences?"
- "One very long sequence in my packed batch makes the whole kernel slow, how do I balance it?"
padded-tile-store:
- "On H100 my first output row is right and each following row is offset a bit more"
- "I added extra columns to my shared buffer against bank conflicts and now the stored output is skewed"
- "Writing part of a wider shared tile to global works on A100 but is garbled on Hopper"
- "How do I correctly store only the first 64 columns of a padded tile on sm_90?"
padding-in-max-and-softmax:
- "My softmax matches PyTorch at length 1024 but doesn't sum to one at 1000"
- "The maximum of an all-negative row comes out as zero for some widths"
- "I set annotate_safe_value to negative infinity, and it works on A100 but is ignored on H100"
- "How should I mask the leftover columns of the last tile before taking exponentials?"
parallel-and-fragments:
- "How do I subtract a per-row value from every element of a register tile?"
- "Reading one fixed element gives fragment buffer access with non-zero index is not supported"
- "For rotate-half RoPE I read the same fragment at two positions and get a StructuralEqual error"
- "Adding into row_sum[i] within a two-dimensional parallel loop gives totals that are too small"
partial-warpgroup:
- "Can I use an arbitrary thread count like 129 in a kernel that does a matmul?"
- "I derive threads from the problem size and my GEMM misbehaves on H100 without any error"
- "Must the block size be a multiple of 32 or 128 for T.gemm to be valid?"
- "The verifier reports undefined-operation on my matrix multiply with an odd number of threads"
pass-configs:
- "How do I pass extra flags to nvcc or set compiler options for one kernel?"
- "How can I turn off the automatic bounds checks or vectorisation in generated code?"
- "Is there a built-in data race checker, and how do I switch it on?"
- "Which optimisations can I disable one by one to find what causes a wrong result?"
- "How do I force 64-bit indexing or stop Hopper from using wgmma through an option?"
persistent-coverage:
- "My persistent matmul leaves a strip of the output uncomputed for certain widths"
- "Some blocks do far more tiles than others with T.Persistent, and it takes extra rounds"
- "What should the second argument of T.Persistent be? Some tiles are processed twice or never"
- "How does group_size behave when it doesn't divide the number of tile columns?"
persistent-kernels:
- "How do I launch one block per SM and have each loop over many tiles?"
- "Will making my GEMM persistent fix the wasted last wave, or when does it help?"
- "How can I load a table once per block and reuse it across many work items?"
- "In my persistent loop the second tile includes the first tile's sums, what did I forget?"
pipeline-data-conditions:
- "Can I skip iterations of a pipelined loop based on a block mask loaded from memory?"
- "My block sparse kernel lost its async loads on A100 after I added an if"
- "A data-dependent condition in my loop crashes in InjectSoftwarePipeline, is there a workaround?"
- "Does prefetching still work when the tile offset is read from an index tensor?"
pipeline-double-load:
- "I reuse one shared buffer for both K and V and get wrong results on H100"
- "What does multiple writes to overlapping buffer regions detected mean in my loop?"
- "Can I save shared memory by loading two different inputs into the same tile each iteration?"
- "My loop with two copies into one buffer works with zero stages but fails with two"
pipeline-group:
- "An old flash attention example fails because Pipelined got an unexpected keyword argument group"
- "What did the group and sync lists do in hand-scheduled attention loops?"
- "How do I migrate a loop with order, stage and group lists containing -1 to the current version?"
- "How do I get back the softmax and matmul overlap now that group is gone?"
pipeline-order-and-stage:
- "I added a line to my loop and now get expected pipeline annotation size to match"
- "What does the check src_info.stage <= dst_info.stage failing mean for my schedule?"
- "How many entries do the order and stage lists need for a manually scheduled loop?"
- "I copied the stage and order lists from an example and my loop won't compile"
pipeline-read-before-load:
- "I preload the first tile and fetch the next at the loop's end, and results are wrong with two stages"
- "Do I need to write double buffering myself when using T.Pipelined?"
- "My ported CUDA prefetch loop is correct with num_stages=0 but not with more"
- "Does the order of compute and copy inside a software pipelined loop affect correctness?"
pipeline-stages:
- "What does num_stages actually do, and what value should I start with?"
- "Going from two to four stages made my kernel slower instead of faster, why?"
- "Why does pipelining give no speedup on my T4 or when loading straight into registers?"
- "How do I specify my own software pipeline schedule, and what do stage and order mean?"
pipeline-two-loops:
- "I split attention into unmasked and masked loops sharing buffers, and H100 results are wrong"
- "What does versioned buffer load escaped pipeline stage context mean in my second loop?"
- "Adding a second pipelined loop made shared memory usage blow up on Hopper"
- "Can two consecutive loops with different stage counts reuse the same shared tile?"
pipelined-odd-rows:
- "Compilation fails with an IsValidCPAsyncTransferBytes check for some of my shapes"
- "My half precision matmul compiles for even K but crashes the compiler for odd K"
- "A single-row input with an odd width breaks my pipelined kernel at compile time"
- "How do I support odd row lengths in float16 without losing pipelining for the even ones?"
postponed-annotations:
- "I get NameError for M in my tensor annotation although it is a parameter of the outer function"
- "My kernels stopped working with name is not defined after the linter added an import"
- "Is from __future__ import annotations compatible with files that define TileLang kernels?"
- "A shape variable becomes undefined as soon as I stop using it in the kernel body"
power-and-modulo:
- "Squaring a value with two asterisks gives unsupported operand type in my kernel"
- "T.pow on bfloat16 says power only applies to float, how do I raise to a power?"
- "How do I take the remainder of a float? The percent operator fails an is_int check"
- "Bit shifting a float value says expected integer argument, how do I get at its bits?"
- "Using a computed floating point value as an array index fails with a dtype check"
print-and-assert:
- "How do I see intermediate values inside my kernel? Python print just shows a symbol"
- "T.print floods my terminal, how do I limit it to one block or one thread?"
- "My debug output never appears, or the bug disappears when I add printing"
- "How do I add a runtime assertion on the GPU, and why might it do nothing?"
ptx-and-sass:
- "How do I dump the assembly or PTX of my compiled kernel to a file?"
- "How can I find how many registers my kernel uses and whether it spills on NVIDIA?"
- "Where can I see the host launcher code, and how do I get source from an eager function?"
- "Is there a command line tool that emits CUDA source with lines mapped to my Python?"
published-benchmarks:
- "The README charts show cuBLAS level speed but the GEMM example is slower on my machine"
- "My MLA decode run is a bit behind FlashMLA and FlashInfer, is my setup broken?"
- "Where is the code that produced the official performance figures for TileLang?"
- "The native sparse attention benchmark is several times slower than Triton on my H20, is that expected?"
python-in-kernels:
- "Calling math.exp on a tensor element says must be real number, what should I use?"
- "Using the builtin max for ReLU raises cannot use and or not operator to Expr"
- "Dividing an index with a slash gives TVM supports multiple types of integer divisions"
- "Can I call numpy or torch functions inside a kernel, and which maths functions exist?"
- "My ordinary Python helper with an if statement fails when called from the kernel"
python-list-in-kernel:
- "Looking up my filter coefficients in a loop says list indices must be integers, not Var"
- "How do I loop over a tuple of constants at compile time inside a kernel?"
- "Breaking out of an enumerate loop fails with cannot lower break targeting a compile-time iterable"
- "Why can't I use the variable of a range loop to pick from a Python list?"
races-and-atomics:
- "My kernel gives different answers every time I run it on the same input"
- "Several blocks add partial sums to the same output with += and the total is too small"
- "How do I zero the output for split-K accumulation? Clearing it in block zero is flaky"
- "Atomic accumulation into a bfloat16 output is inaccurate, what is the right way?"
- "Is it safe to shift elements of a shared tile in place within one parallel loop?"
random-numbers:
- "How do I generate uniform or Gaussian noise on the GPU inside my kernel?"
- "My dropout mask is identical on every launch, or the same across all threads"
- "How do I regenerate the same dropout mask in the backward pass with different tiling?"
- "Will in-kernel random numbers match torch.rand with the same seed, and which header is needed?"
recurrence-in-pipeline:
- "Each step of my loop should read what the previous step stored, but it sees old values"
- "My chunked scan keeps its state in a global tensor and is only right with T.serial"
- "Is it safe to pipeline a loop that writes to the same tensor it loads from?"
- "How should I carry hidden state between iterations while still prefetching the inputs?"
reduce-argument-errors:
- "I get invalid reduce output shape when summing rows, which dim should I pass?"
- "Summing my input tensor directly fails with invalid buffer scopes global and global"
- "Assigning the result of T.reduce_sum says missing required positional argument out"
- "Can a reduction keep the reduced axis with size one, like keepdim in PyTorch?"
- "Why does reduce_bitor say it requires an integer or bool input buffer?"
reduce-layout-conflict:
- "I compute row sums and column sums of one tile and get layout may conflict with ReduceOp"
- "Can I reuse the same result buffer for reductions of two different tiles?"
- "How do I add together a reduction along axis zero and one along axis one?"
- "My Sinkhorn normalisation alternating over rows and columns fails to compile with a layout error"
reduce-of-a-slice:
- "I sum only the first half of my fragment but get the total of everything"
- "How do I take the maximum or sum over just a sub-range of a register tile?"
- "The slice bounds that I pass to T.reduce_sum seem to be silently ignored"
- "My per-group sums are all identical and too large when I reduce sections of one buffer"
reduce-power-of-two:
- "My reduction fails with XOR-butterfly AllReduce requires logical_width when I use 96 threads"
- "Summing a tile with three columns gives an AllReduce scale error, how do I work around it?"
- "Which thread counts and tile shapes are allowed for reduce_sum and reduce_max?"
- "On 0.1.11 my sum misses some of the elements with a block of 96 threads"
reducers:
- "How can I accumulate across many tiles and do the cross-thread reduction only once at the end?"
- "What is the proper way to add into one row total from within a parallel loop?"
- "I get a reducer has no readable value before finalize when I clear it"
- "My old code uses alloc_reducer with replication all and +=, what is the new form?"
reductions:
- "How do I sum each row of a matrix when the row is longer than my tile?"
- "My row total only reflects the last chunk of the loop, earlier chunks are lost"
- "Summing many float16 values gives inf or is inaccurate, which type does the reduction use?"
- "How do I get the per-row minimum or absolute maximum and use it afterwards?"
regression-after-upgrade:
- "The same kernel runs several times slower since I updated tilelang with pip, how do I investigate?"
- "A matmul that compiled on the previous release is now refused, should I downgrade?"
- "What should I look for when diffing generated CUDA between two TileLang versions?"
- "What information should I include when reporting a performance regression between releases?"
removed-options:
- "My script fails with invalid config option tl.disable_fast_math, what replaces that setting?"
- "Older code uses tilelang.lazy_jit and now it says there is no such attribute"
- "I get invalid execution backend for ctypes or dlpack, what should I pass now?"
- "What happened to TL_DYNAMIC_ALIGNMENT and the dynamic tail split pass config keys?"
- "I set disable_tma_lower but the generated code still has TMA loads in it"
renamed-apis:
- "tilelang.language has no attribute gemm_v2 or annotate_padding, what are they called now?"
- "Importing tilelang.intrinsics or tilelang.utils.target fails with no module named, where did they move?"
- "An LLM wrote my kernel with T.load, T.zeros and T.dot and none of them exist"
- "No module named tvm.tir after upgrading, and are T.Buffer and T.symbolic still supported?"
replicated-update:
- "My atomically accumulated result is exactly 128 times larger than it should be"
- "After resetting the row total in the same loop as the atomic add, sums are multiplied"
- "How do I add a single value to a global counter only once per block?"
- "Why does my output scale with the number of threads when I use atomic_add after a reduction?"
rocm-setup:
- "On my MI300X machine TileLang says it cannot find hipcc, what do I need to set?"
- "I see the warning ROCm not detected, using default gfx900, how do I pick my chip?"
- "After pip installing tilelang in a ROCm container, PyTorch no longer sees my AMD GPU"
- "Importing tilelang on AMD crashes inside torch_c_dlpack_ext, is there a workaround for it?"
roofline:
- "How do I know if my kernel is near the hardware limit or worth optimising further?"
- "What are the peak bandwidth and dense TFLOPS of an H100 for bf16 and fp8?"
- "Is a matmul with only 16 tokens limited by memory or by arithmetic, and what helps?"
- "My measured bandwidth is higher than the GPU's specification, how can that be?"
same-tensor-twice:
- "Can I call my kernel with the same buffer as both source and destination?"
- "I get stale or wrong values when the output tensor aliases one of the inputs"
- "How do I remove the __restrict__ qualifier from the generated kernel's pointer parameters?"
- "What is the correct way to write an in-place update such as x += y?"
scalar-arguments:
- "My kernel recompiles whenever the learning rate or scale changes, how do I avoid that?"
- "How do I pass a plain int or float to the kernel at launch time?"
- "My scale is computed on the GPU, can I use it without calling item and syncing?"
- "I made the size dynamic but my jit factory still builds again for each value I pass"
scan-limits:
- "My cumsum kernel fails a static_assert in scan.h when I use 96 or 384 threads"
- "How do I take a cumulative sum along the last axis of a three-dimensional tile?"
- "A long one-dimensional prefix sum is slow and more threads don't help at all"
- "Does a tile have to be square for cumsum, and can I scan within groups?"
scans:
- "How do I compute torch.cumsum over rows that are longer than one block can hold?"
- "How do I get an exclusive or reversed prefix sum, or a running maximum?"
- "My cumulative sum runs down the columns instead of along rows, or loses precision in half"
- "Is there a cumulative product or an associative scan with a custom operator?"
- "How do I parallelise a prefix sum over one huge array across many blocks?"
second-tvm:
- "Importing tilelang fails with an undefined symbol starting _ZN3tvm, what is wrong with my environment?"
- "Can I use Apache TVM or MLC and TileLang in the same Python process?"
- "My program crashes or works depending on whether tvm or tilelang is imported first"
- "How do I check which copy of TVM got loaded and import the bundled one?"
see-layouts:
- "How can I see which thread holds each element of my fragment?"
- "Can I draw a picture of a tile's thread mapping as a PNG or SVG?"
- "I enabled layout visualisation but nothing gets printed when I run the kernel again"
- "A small fragment uses lots of registers, how do I inspect how the compiler distributed it?"
short-parallel-loop:
- "After I added a loop zeroing the first 100 elements, the rest of my output is never written"
- "How do I modify only part of a register tile without breaking the other loops?"
- "My copy of a 256 element fragment stores only the beginning and gives no error"
- "Does a T.Parallel extent have to match the full size of the fragment it touches?"
skip-masked-tiles:
- "My causal attention takes as long as full attention, how do I avoid the wasted work?"
- "How do I compute the first and last key block for sliding window attention?"
- "How do I skip the empty blocks given a block-sparse mask tensor?"
- "My local attention loop bounds work for square tiles but miss keys when block sizes differ"
slice-with-step:
- "How do I split even and odd elements for interleaved rotary embeddings?"
- "Using x[::2] in a copy says buffer slicing with step is not supported"
- "Reading part[2*i] from a fragment fails with a CanProveEqual check, what should I do?"
- "How do I deinterleave gate and up values that alternate along the last dimension?"
slow-compilation:
- "My kernel takes several minutes to JIT, how do I find where the time goes?"
- "The build seems stuck in layout inference with the CPU pegged and the GPU idle"
- "Does heavy unrolling or using large fragments make the compile time explode?"
- "Lowering became much slower since version 0.1.7 with dynamic shapes, how can I speed it up?"
slower-than-a-library:
- "My TileLang kernel is correct but three times slower than the Triton version, where do I start?"
- "Why can't my matmul match cuBLAS or torch.matmul across different shapes?"
- "Performance falls off a cliff when I increase the tile size or number of heads"
- "For tiny inputs my kernel loses to plain PyTorch, am I measuring it wrongly?"
source-not-available:
- "Defining a kernel from a generated string fails with could not get source code"
- "Why does my kernel work from a file but raise OSError under python -c?"
- "How can I create TileLang kernels programmatically from text templates at runtime?"
- "Piping my script to Python through stdin breaks the prim_func decorator, is there a workaround?"
sparse-gemm:
- "How do I use sparse tensor cores with my 2:4 pruned weights?"
- "What shape and dtype does the metadata for T.gemm_sp have, and how do I step through K?"
- "Where is the function that compresses a dense matrix into semi-structured values and metadata?"
- "Can the right-hand matrix be the sparse one, and can I reuse another library's metadata?"
stale-kernel:
- "I changed a global constant in my notebook but the kernel still gives the old results"
- "tilelang.clear_cache no longer exists, how do I wipe the compiled kernels and force a rebuild?"
- "I edited an included header or the compiler's C++ and my changes aren't picked up"
- "I called disable_cache but it still doesn't recompile within the same process"
streams-and-graphs:
- "Does my kernel respect torch.cuda.stream, and does the call block until it finishes?"
- "How do I cut Python launch overhead by capturing TileLang kernels in a CUDA graph?"
- "On graph replay my kernel keeps using the old sequence length and scalar arguments"
- "My captured graph is empty, or the output keeps growing with every replay"
strided-tensors:
- "How do I pass a slice of a fused QKV tensor without making a copy?"
- "Can my kernel accept a permuted view or a partly used KV cache with arbitrary strides?"
- "After switching to runtime strides my loads are no longer vectorised and it is slower"
- "Calling contiguous before each launch is expensive, how can I declare the strides instead?"
target-names:
- "Setting target to cpu says it is not supported, what is the right name?"
- "I passed rocm as the target and got no backend registered for target kind"
- "Compiling for llvm fails with cannot find global function target.build.llvm using the pip wheel"
- "The error tells me to pass a dictionary for my cpu target, but that doesn't help"
tcgen05:
- "My H100 matmul runs on B200 but is slow and only uses mma.sync, how do I fix it?"
- "How do I put the accumulator in Blackwell tensor memory and read it back?"
- "How do I enable two-CTA matrix multiply, and does that work on an RTX 5090?"
- "Do I need to wait on a barrier after tcgen05_gemm, and how large is TMEM?"
tensor-lists:
- "How do I pass a Python list of tensors to one kernel, like a multi-tensor optimiser?"
- "Can I turn a raw data_ptr address into a tensor inside the kernel?"
- "My expert weights are separate allocations of different sizes, can one launch read them all?"
- "What must I guarantee when using a pointer array, and how do I simulate such a kernel?"
thread-level-code:
- "How do I get threadIdx and blockIdx to write ordinary CUDA style code?"
- "Can I use a two-dimensional thread block and give each thread its own register array?"
- "What is the difference between local, var, fragment and shared allocations for each thread?"
- "How do I hand a matmul result over to hand-written per-thread code such as bit packing?"
tile-after-pipeline:
- "I peeled off the last iteration and the shared buffer holds an earlier tile after the loop"
- "Results are right for an odd number of steps but wrong for even when I reuse the tile afterwards"
- "Can I read the last loaded shared tile once a multi-stage loop has ended?"
- "My code after the main loop sees the wrong K block unless num_stages is zero"
tma-automatic:
- "How do I tell whether my copies use the tensor memory accelerator on H100?"
- "There is no tma_load in my generated code, what conditions does a copy need to meet?"
- "How can I force one copy to use TMA or cp.async, or disable TMA for it?"
- "Is TMA worthwhile for small tiles, and can it gather rows by index on Hopper?"
tma-awkward-tiles:
- "With block_K of 48 or 80 I get swizzled shared box exceeds swizzle byte width"
- "My 300 row tile silently uses ordinary loads even though I asked for TMA"
- "Loading a single column says the TMA preference could not be honored, why?"
- "Can TMA load a long one-dimensional vector or a tile with more than 256 rows?"
tma-descriptor:
- "My kernel runs for most lengths on H100 but 1733 columns gives invalid TMA descriptor"
- "The launch fails saying globalStrides must be a multiple of 16 bytes, yet A100 is fine"
- "After making the last dimension dynamic I get failed to initialize the TMA descriptor"
- "How do I support arbitrary runtime widths on Hopper without tensor map errors at call time?"
tma-manual:
- "How do I issue a bulk load on Hopper, do other work, and wait for it later?"
- "Which phase parity do I pass when waiting on mbarriers in a ring buffer?"
- "My hand-written TMA load hangs at the wait, what should the arrival count be?"
- "T.tma_copy says it requires a barrier argument, and how do I wait for a store?"
tma-misaligned-start:
- "My SwiGLU kernel crashes with illegal instruction on H100 when reading the second half of each row"
- "Loading a tile from column offset 100 faults on Hopper but works on A100"
- "The kernel builds fine and dies at runtime only when half the width isn't a multiple of eight"
- "Can a pipelined copy start at an arbitrary column on sm_90, or must it be aligned?"
too-few-indices:
- "Taking a row with x[i] says the buffer is 2-dimensional but one index was provided"
- "Can I use chained brackets like x[i][j] on a tensor as in NumPy?"
- "I wrote T.Parallel(4, 128) as a start and stop range and got an indexing error"
- "How do I make a parallel loop begin at a nonzero index instead of zero?"
torch-compile:
- "Dynamo breaks the graph or errors on my TileLang kernel with fullgraph=True, how do I fix it?"
- "How do I register my kernel as a PyTorch custom op with a fake implementation?"
- "My compiled model has stride mismatches around my custom operator when the input is transposed"
- "Why did my torch.compile model get slower after I swapped in my own elementwise kernel?"
trace-lowering:
- "How do I dump the intermediate representation after every compiler pass to see what changed?"
- "I want to find which pass removed my bounds check or moved a barrier"
- "How can I print the TIR of my kernel as it was traced, before optimisation?"
- "Can I hand edit the generated CUDA and rerun it quickly to test a fix?"
tvm-ffi-version:
- "Python aborts on import tilelang with a TypeAttr is already registered for type index message"
- "Which apache-tvm-ffi version is compatible with my TileLang release, such as 0.1.8?"
- "After a CMake build on PYTHONPATH I get no module named tvm_ffi"
- "A fresh install of the same pinned tilelang now dies with terminate called after throwing tvm::ffi::Error"
two-launches:
- "How do I sum an entire tensor to one number deterministically without atomics?"
- "Is there a way to synchronise all blocks in the grid, like cooperative groups?"
- "Can one function contain two kernels where the second reads the first one's results?"
- "How do I allocate a global workspace for partial results in split attention decoding?"
undefined-dynamic-size:
- "Compilation says variables are used but are not passed in as API arguments, what does it want?"
- "I created T.dynamic twice with the same name and the compiler treats one as undefined"
- "My flattened tensor has shape batch times length, both symbolic, and the kernel won't build"
- "How do I use a runtime size in the grid that isn't in any tensor's shape?"
uninitialised-memory:
- "Are newly allocated shared buffers and fragments zeroed, or must I clear them myself?"
- "What does the warning buffer read before initialization mean, and can I ignore it?"
- "My kernel passes on the first run and then randomly gives NaN on later runs"
- "I fill a tile only where the column is in range and the sum afterwards contains junk"
unknown-dtype:
- "Using fp16 or bf16 as the type string gives unknown dtype, what are the right names?"
- "An old example uses e4m3_float8 and it is no longer recognised, what replaced it?"
- "I passed str(tensor.dtype) from PyTorch and TileLang doesn't accept that type name"
- "How do I spell the 8-bit float types, and can I use T.float16 instead of strings?"
unsupported-architecture:
- "nvcc fatal says unsupported gpu architecture on my V100 or my new Blackwell card"
- "On an RTX 5090 I get unsupported target for gemm, is that card supported?"
- "ptxas complains that instruction setmaxnreg is not supported on target sm_120, how do I fix it?"
- "Compilation fails with identifier __nv_fp8_e8m0 is undefined although I don't use fp8"
variable-in-pipeline:
- "My results are shifted by exactly one tile when pipelining is on, but right with zero stages"
- "Is it safe to keep a mutable offset variable inside a T.Pipelined loop?"
- "The position I use for the store is one iteration ahead of the data I loaded"
- "How should I compute a start address that both the prefetched copy and later code use?"
variable-not-reset:
- "The first row's sum is right but each later row includes the previous rows' totals"
- "I declare a scalar accumulator inside the loop, yet it isn't zero at each iteration"
- "Does T.alloc_var get reinitialised every time round a loop, or only once?"
- "My per-thread counter keeps growing across outer iterations although I allocate it anew"
vectorized-fallback:
- "I get a warning that my loop is lowered as serial because no valid vectorization plan was found"
- "Why does my T.vectorized dot product still load one element at a time?"
- "How do I use float4 loads while summing into a single scalar?"
- "Can a vectorised loop have a runtime length, and does the fallback affect correctness?"
view-in-pipeline:
- "I load packed weights as bytes and read them as int32, and results are wrong with multiple stages"
- "Reading my shared tile through a reinterpreted alias gives data from another iteration"
- "Is T.view of a shared buffer safe inside a software pipelined loop?"
- "My dequantise GEMM became flaky on A100 after I started viewing the weight tile as words"
view-of-a-fragment:
- "Viewing my float16 register tile as uint32 fails with cannot reinterpret fragment"
- "Can I pack pairs of halves in a fragment into 32-bit words without shared memory?"
- "My dtype view of a fragment compiles for 512 elements but not for 128"
- "On 0.1.13 changing the element width of a fragment with T.view hits a CanProveEqual check"
view-size-errors:
- "T.view says shape and dtype must preserve the logical bit count, what shape should I give?"
- "Viewing a large global tensor fails with literal exceeds maximum of int32 while small ones work"
- "Can I use T.view to turn float32 values into a 16-bit type with the same shape?"
- "How do I reshape a tensor bigger than 256 MB when the in-kernel view overflows?"
views:
- "How do I reshape a tile so I can take a maximum over groups of 32?"
- "How do I bitcast a float to an integer to extract its exponent?"
- "What is the difference between T.view, T.reshape, T.reinterpret and T.cast, and do they copy?"
- "Can a view transpose my buffer, and do writes through it change the original?"
warp-group-regions:
- "The code in my second warp group block never executes and is missing from the generated source"
- "Does T.ws add extra threads, or how many do I need to launch for two groups?"
- "Two warpgroups reading a tile that all threads filled get inconsistent data"
- "My producer and consumer regions written with T.ws deadlock at a syncthreads that I never wrote"
warp-intrinsics:
- "How do I exchange a value between lanes, like __shfl_xor_sync in CUDA?"
- "Is there a ballot or any and all vote across the warp, and what does it return?"
- "My ported shuffle call gives nonsense, is the argument order different from CUDA's?"
- "On an AMD GPU my shuffles only cover half of the 64 lanes, why?"
warp-reduce-scope:
- "With 128 threads my warp_reduce_sum result is about a quarter of the true total"
- "How do I sum a per-thread value across the whole block rather than one warp?"
- "Is a warp reduction valid with only 16 threads or inside a branch some lanes skip?"
- "My row maximum from warp_reduce_max is right with 32 threads but wrong with more"
warp-specialisation-automatic:
- "Nsight shows 256 threads per block although I asked for 128, where do the extras come from?"
- "What are the mbarriers and producer branch in my generated H100 code, and can I remove them?"
- "If I disable warp specialisation, do I lose pipelining or wgmma, and could it be faster?"
- "My kernel works on A100 but fails on H100, which option should I try first?"
warp-specialisation-manual:
- "How do I dedicate one warp group to loading and another to computing, FlashAttention-3 style?"
- "How do I set up full and empty barriers for a ring buffer, and which parity starts?"
- "My hand-written loader and compute groups take turns or deadlock instead of overlapping"
- "Is writing producer and consumer roles manually worth it compared with T.Pipelined?"
wavefront-size:
- "My matmul with 32 threads works on NVIDIA but on AMD needs at least one full wavefront"
- "What thread counts should I use for T.gemm on an Instinct GPU?"
- "My code computes the warp id by dividing by 32, is that right on MI300X?"
- "A small single-warp GEMM kernel refuses to compile for the hip target, why?"
webgpu-backend:
- "Can I compile a TileLang kernel into a shader that runs in the browser?"
- "My generated WGSL has no workgroupBarrier after filling shared memory and gives wrong values"
- "How do I bind buffers and dispatch the generated WebGPU shader, and what is packGridDimX?"
- "Are matrix multiply and reductions available when I generate code for wgpu?"
wgmma:
- "My H100 kernel uses mma.sync instead of the warpgroup instructions, what are the requirements?"
- "How do I start a matmul asynchronously and compute softmax while it runs on Hopper?"
- "Why does my fp8 or int8 GEMM miss the fast tensor core path on H100?"
- "What does the argument of T.wait_wgmma mean, and when may I read the accumulator?"
wgmma-narrow-operand:
- "On H100 my matmul with 24 output columns fails with not a canonical GMMA layout"
- "A block_N of 40 compiles for A100 but not for Hopper, how do I get round it?"
- "What does WGMMA operand layout contiguity disagrees with the row-major expectation mean?"
- "With version 0.1.11 narrow GEMM tiles like 24 wide give wrong numbers on Hopper"
while-and-break:
- "The compiler says infinite while loop detected although I increment my counter every time"
- "Can I use Python's for-else to detect that a search loop found nothing?"
- "Breaking out of an unrolled loop fails saying it cannot be fully expanded"
- "How do I write a binary search with a while loop and a changing index in a kernel?"
while-loop-barrier:
- "Changing my for loop to a while loop made the results randomly wrong"
- "My work-stealing persistent kernel occasionally reads shared data from the next work item"
- "Does TileLang insert syncthreads between iterations of a while loop that refills shared memory?"
- "Where do I need a manual barrier when looping over tiles with a data-dependent condition?"
whole-tile-arithmetic:
- "Multiplying my tile by two gives unsupported operand type for Buffer, how do I scale it?"
- "Can I apply T.exp to an entire fragment at once like a NumPy array?"
- "I assigned y = result at the end of the kernel and the output is never filled"
- "Writing acc += other on two buffers complains about augmented assignment, what is the syntax?"
wide-loads:
- "My elementwise kernel gets a fraction of memory bandwidth and the source has only scalar loads"
- "How do I make the compiler emit 128-bit vectorised global memory accesses?"
- "What does coalesced_width do, and can it help when my rows have an odd length?"
- "Does the order of indices in T.Parallel or the elements per thread matter for coalescing?"
windows-compiler:
- "On Windows my first kernel fails saying NVCC requires MSVC cl.exe, what do I install?"
- "TileLang could not find VsDevCmd.bat although I have Visual Studio in a custom folder"
- "Can I run natively on Windows with just pip and clang, without Visual Studio?"
- "What does VsDevCmd.bat did not expose cl.exe mean and how do I fix it?"
case-attention-overlap:
- How do I get my attention forward kernel past cuDNN on an H100?
- I issue wgmma early and wait later, so why does the softmax still not overlap?
case-depthwise-registers:
- My stencil kernel with a dynamic batch size runs far more integer instructions than FMAs
- The CUDA source has a uint4 store but the SASS has four 32-bit stores
case-e2m1-rounding:
- My MXFP4 quantisation kernel is slower than the FP8 one although it writes fewer bytes
- How do I round to e2m1 with ties to even on Hopper?
case-heads-as-the-loop:
- My FP8 indexer spends its time in the reduction over heads, what else can I do?
- How do I store a tile fast when the row length is dynamic and has no alignment?
case-latent-attention-roles:
- My MLA kernel with a 512-wide accumulator is slow and spills, how should I split it?
- How do I pipeline a paged or gathered load when only two tiles fit in shared memory?
case-loads-in-flight:
- My gather kernel has wide loads but is still slow for small batches
- How do I get an elementwise kernel from 80% of copy bandwidth to 100%?
case-recurrence-chain:
- My gated delta rule prefill is bound by latency over a long sequence, how do I speed it up?
- How do I keep a recurrent state in registers between matrix products?
case-selection:
- My MoE router repeats an argmax K times and is slow with 512 experts
- How do I make a radix select top-k fast for long rows?
case-attention-balance:
- "My persistent causal attention is fast on some batch sizes and 15% behind cuDNN on others"
- "How should I assign triangular work to a fixed number of blocks without an atomic counter?"
- "Can I fold the softmax scale into one FMA without exp2 overflowing on huge logits?"
case-epilogue-scales:
- "My per-channel scaled fp8 matmul spills registers and loses time between tiles"
- "Should a kernel that dequantises weights in registers use a wider tile of tokens or of features?"
case-integer-modulo:
- "How can I make an int64 remainder by a runtime divisor cheaper on the GPU?"
- "My n-gram hash kernel moves almost no data but is still slower than a copy"
case-lowering-time:
- "LowerTileOp or LayoutInference takes ten seconds on my warp specialised attention kernel"
- "Why does copying an accumulator into one stage of a shared buffer not use stmatrix?"
- "Is it safe to reduce the Z3 resource limit to compile faster?"
missing-fence:
- "My dequantising GEMM on H100 gives slightly different results on every call with the same input"
- "Do I need a proxy fence between reading a shared tile and releasing its stage to TMA?"
- "A few output columns are wrong on the GPU although the simulator accepts the pipelined kernel"
