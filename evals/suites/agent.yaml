# Operators from across the families. A task that names no target takes the command's.
format: 1
tasks:
  - {contract: gemm}
  - {contract: gemm_fp8_rowwise}
  - {contract: softmax}
  - {contract: cross_entropy}
  - {contract: attention_fwd}
  - {contract: fp8_quant}
  - {contract: moe_combine}
  - {contract: causal_conv1d}
  - {contract: mhc_post}
  - {contract: chunk_scaled_dot_kkt}
  - {contract: rms_norm, target: ascend}
  - {contract: swiglu, target: ascend}
  - {contract: gemm, target: ascend, name: gemm_on_ascend}
