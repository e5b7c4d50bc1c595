"""The allowed lists. What reaches the compiler or the generated C must be something whose meaning is known."""

import json
import re
from typing import Any

from tilewright.verifier.findings import Fault
from tilewright.verifier.ir.nodes import Call, Const, Hint
from tilewright.verifier.ir.walk import find
from tilewright.verifier.program import Program
from tilewright.verifier.simulator.table import extern_name, lookup

# They choose among ways to compile the same meaning, or their effect is simulated.
PASS_OPTIONS = frozenset(
    """
    tl.enable_fast_math tl.disable_warp_specialized tl.disable_tma_lower tl.disable_wgmma tl.disable_shuffle_elect
    tl.disable_safe_memory_legalize tl.config_index_bitwidth tl.ptxas_register_usage_level tl.enable_async_copy
    tl.enable_aggressive_shared_memory_merge tl.disable_shared_memory_reuse tl.enable_lower_ldgstg
    tl.enable_lower_ldgstg_predicated tl.disable_loop_unswitching tl.force_let_inline tl.disable_vectorize_256
    tl.disable_data_race_check tl.disable_buffer_init_check tl.disable_out_of_bound_warning
    tl.cpu_parallel tirx.disable_vectorize tirx.disable_storage_rewrite tirx.use_async_copy
    """.split()  # noqa: SIM905
)
COMPILE_FLAGS = frozenset({"-O2", "-O3", "--use_fast_math", "--expt-relaxed-constexpr", "--expt-extended-lambda"})
_HINTS = frozenset(
    """
    global_symbol tilelang_out_idx tilelang_pass_configs tirx.noalias tl.launch_threads tl.local_var_init
    tl.non_restrict_params tl.min_blocks_per_sm threadblock_swizzle_pattern warp_specialize layout_map safe_value_map
    reducer_info reducer_info_v2 barrier_init cluster_dims num_stages tl_pipeline_order tl_pipeline_stage
    tl_pipeline_group pragma_unroll_explicit pragma_unroll_factor coalesced_width parallel_loop_layout
    parallel_prefer_async disable_tma eviction_policy prefer_instruction barrier leader_scope_threads wg_wait
    is_tcgen05 nan_propagate batch use_tma memory_order is_async_copy is_tma_copy k_pack
    use_2cta cluster_mask dst_block sf_a_granularity_k sf_b_granularity_k sf_layout
    """.split()  # noqa: SIM905
)
_FORBIDDEN = {"l2_hit_ratio_map": "T.annotate_l2_hit_ratio pins data in the cache, which would defeat cold timing."}
_PRELUDE = re.compile(r"(\s*#include\s*<(cuda_fp16\.h|cuda_bf16\.h|cuda_fp8\.h|math\.h|cstdint|stdint\.h|cfloat)>)*\s*")
_IDENTIFIER = re.compile(r"[^\W\d][\w.]*|")
_QUOTABLE = re.compile(r'[^"\\\x00-\x08\x0b-\x1f]*')


def check_allowed(program: Program) -> None:
    for name, value in program.pass_options.items():
        if name not in PASS_OPTIONS or not isinstance(value, int):
            allowed = ", ".join(sorted(PASS_OPTIONS))
            raise Fault("forbidden-option", f"The pass option {name}={value!r} is not allowed. These are: {allowed}.")
    for hint in program.function.hints:
        _check_hint(hint)
    _check_names(json.loads(program.text)["nodes"])


def _text(value: Any) -> str:
    return str(value.value if isinstance(value, Const) else value)


def _check_hint(hint: Hint) -> None:
    if hint.key in _FORBIDDEN:
        raise Fault("forbidden-option", _FORBIDDEN[hint.key], hint.place)
    if hint.key == "tilelang_compile_flags":
        if stranger := next((flag for flag in map(_text, hint.value) if flag not in COMPILE_FLAGS), None):
            allowed = ", ".join(sorted(COMPILE_FLAGS))
            raise Fault(
                "forbidden-option", f"The compiler flag {stranger!r} is not allowed. These are: {allowed}.", hint.place
            )
    elif hint.key == "pragma_import_c":
        if not _PRELUDE.fullmatch(_text(hint.value)):
            message = "Embedded C is neither simulated nor compiled, apart from includes of CUDA's own numeric headers."
            raise Fault("unsupported", message, hint.place)
    elif hint.key not in _HINTS:
        raise Fault("unsupported", f"The annotation `{hint.key}` is not modelled.", hint.place)
    elif hint.key == "threadblock_swizzle_pattern":
        if _text(hint.value.args[0]) not in ("rasterization2DRow", "rasterization2DColumn"):
            raise Fault("unsupported", "This order of blocks is not modelled.", hint.place)
    else:
        values = tuple(hint.value.values()) if isinstance(hint.value, dict) else (hint.value,)
        for call in find(values, Call):
            if call.op not in ("layout", "IterVar") and (extern_name(call) or lookup(call) is None):
                raise Fault(
                    "unsupported", f"The annotation `{hint.key}` holds `{call.op}`, which is not modelled.", hint.place
                )


def _check_names(nodes: list[dict[str, Any]]) -> None:
    """Names and strings are pasted into the generated source, where they could be code."""
    for position, node in enumerate(nodes):
        kind, data = node["type"].rpartition(".")[2], node.get("data", {})
        if kind in ("Var", "SizeVar", "Buffer"):
            _require(_IDENTIFIER, nodes[data["name"]].get("data"), "name")
        elif kind == "StringImm":
            _require(_QUOTABLE, nodes[data["value"]].get("data"), "string")
        elif kind == "Map":
            for key, value in zip(data[::2], data[1::2], strict=True):
                if nodes[key].get("data") == "global_symbol" and value < position:
                    _require(_IDENTIFIER, nodes[value].get("data"), "name")


def _require(form: re.Pattern[str], text: Any, what: str) -> None:
    if not isinstance(text, str) or not form.fullmatch(text):
        raise Fault("unsupported", f"The {what} {str(text)[:60]!r} could be read as code in the generated source.")
