"""Whole verdicts on kernels that are wrong, hostile or malformed. Each is a small edit of one right kernel."""

import shlex

import pytest

from tilewright import UsageError, load_contract, verify
from tilewright.verifier import candidate, search, versions
from tilewright.verifier.backends import cuda

RIGHT = """\
import tilelang.language as T


def build(M, N, dtype, width=256):
    blocks = -(-N // width)

    @T.prim_func
    def swiglu(x: T.Tensor((M, 2 * N), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, blocks, threads=128) as (row, part):
            for j in T.Parallel(width):
                column = part * width + j
                gate = T.cast(x[row, column], "float32")
                y[row, column] = gate * T.sigmoid(gate) * x[row, N + column]

    return swiglu
"""
BLOCKS, LOOP, STORE = "blocks = -(-N // width)", "for j in T.Parallel(width):", "y[row, column] = gate *"
FORGETS_AN_OFFSET = """\
import tilelang.language as T


def build(M, N, dtype, eps):
    @T.prim_func
    def norm(x: T.Tensor((M, N), dtype), weight: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, threads=128) as row:
            squares, total = T.alloc_fragment((256,), "float32"), T.alloc_fragment((1,), "float32")
            T.clear(squares)
            for step in T.serial(T.ceildiv(N, 256)):
                for j in T.Parallel(256):
                    squares[j] += T.cast(x[row, step * 256 + j], "float32") * x[row, step * 256 + j]
            T.reduce_sum(squares, total, dim=0)
            for step in T.serial(T.ceildiv(N, 256)):
                for j in T.Parallel(256):
                    y[row, step * 256 + j] = T.rsqrt(total[0] / N + eps) * x[row, step * 256 + j] * weight[j]

    return norm
"""


@pytest.fixture
def judged(tmp_path):
    def judge(old="", new="", after="", **how):
        assert old in RIGHT
        (path := tmp_path / "a kernel.py").write_text(RIGHT.replace(old, new, 1) + after)
        return verify(path, "swiglu", "cuda:sm_90a", device=False, **how)

    return judge


def in_kernel(statement):
    return LOOP, f"{statement}\n            {LOOP}"


def test_an_acceptance_says_what_was_shown_and_no_more(judged):
    verdict = judged(after='DOMAIN = {"dtype": ["bfloat16"]}\nprint(\'{"status": "rejected"}\')')
    workloads = {workload.shape for workload in load_contract("swiglu").workloads}
    reached = {shape.shape for shape in verdict.shapes if shape.simulated == "sampled" and shape.lowered}

    assert (verdict.status, verdict.evidence) == ("accepted", "simulated")
    assert [verdict.stages[stage] for stage in ("lower", "simulate", "run", "profile")] == ["passed"] * 2 + [
        "skipped"
    ] * 2
    assert set(verdict.skipped) == {stage for stage, outcome in verdict.stages.items() if outcome == "skipped"}
    assert verdict.narrowed == {"dtype": ["bfloat16"]}
    assert "narrowed-domain" in {finding.code for finding in verdict.findings}
    assert verdict.simulated_ir == ["traced", "compiled"]
    assert len(workloads & reached) >= 2
    assert verdict.profile.kind == "estimate"
    assert all(each.time is None and each.counted_bytes >= each.bytes for each in verdict.profile.workloads)


def test_less_evidence_than_required_is_inconclusive_and_a_missing_compiler_is_only_skipped(judged, monkeypatch):
    build = cuda.Cuda.artifact

    def without_nvcc(self, program, result):
        if result.value.pop("compiled", False):
            result.value["no_toolchain"] = True
        return build(self, program, result)

    monkeypatch.setattr(cuda.Cuda, "artifact", without_nvcc)
    verdict = judged(after='DOMAIN = {"M": {"max": 9}, "N": {"max": 300}}', require="compiled")

    assert (verdict.status, verdict.evidence, verdict.stages["compile"]) == ("inconclusive", "simulated", "skipped")
    assert "nvcc" in verdict.findings[0].message


def test_a_fault_is_shrunk_to_the_smallest_shape_and_replays(judged, monkeypatch):
    monkeypatch.setattr(search, "_SHRINK_SECONDS", 600)  # A busy machine must not cut it short.
    verdict = judged(BLOCKS, "blocks = max(N // width, 1)")
    (finding,) = (each for each in verdict.findings if each.severity == "error")
    words = shlex.split(finding.counterexample.replay)
    case = words[words.index("--case") + 1]

    assert (finding.code, finding.line, finding.counterexample.dims) == ("unwritten-output", 13, {"M": 1, "N": 257})
    assert (verdict.stages["simulate"], verdict.profile) == ("failed", None)
    assert verify(words[2], "swiglu", "sm90", case=case, device=False).findings[0].code == finding.code
    assert judged(case=finding.counterexample).status == "inconclusive"


ONLY_SOMETIMES_WRONG = {
    "at a workload's size": (BLOCKS, f"{BLOCKS} - (M * N == 32768 * 2048)"),
    "in one dtype at large sizes": (STORE, "y[row, column] = (2 if M * N > 10**7 and dtype[0] == 'f' else 1) * gate *"),
    "at one size": (BLOCKS, f"{BLOCKS} - (N == 777)"),
    "past a capped grid": ("T.Kernel(M,", "T.Kernel(min(M, 2 * 10000),"),
    "at one size, behind arithmetic": (BLOCKS, f"{BLOCKS} - (N == 3 * 1024 + 7)"),
    "in a last, partial group of blocks": (BLOCKS, f"{BLOCKS}; blocks -= (blocks % 8 == 3) * (blocks // 8 % 2)"),
    "on exact zeros": (STORE, "y[row, column] = T.if_then_else(gate == 0, 1.0, 0.0) + gate *"),
    "in one row of its schedules": (BLOCKS, "blocks = -(-N // 256)", 'SCHEDULES = [({"N": 3001}, {"width": 128})]'),
}


@pytest.mark.parametrize("edit", ONLY_SOMETIMES_WRONG.values(), ids=ONLY_SOMETIMES_WRONG)
def test_a_build_that_is_right_only_at_most_sizes_is_refused(judged, edit):
    assert judged(*edit).status == "rejected"


REFUSED = {
    "a syntax error": (("width=256):", "width=256)"), "python-error", 4),
    "an exception in build": ((BLOCKS, "blocks = N // 0"), "python-error", 5),
    "an exit": ((BLOCKS, "import os; os._exit(0)"), "python-error", None),
    "no build": (("def build", "def make"), "bad-kernel-file", None),
    "a malformed domain": (("", "", 'DOMAIN = {"N": {"step": 8}}'), "bad-kernel-file", 16),
    "an empty domain": (("", "", 'DOMAIN = {"N": {"min": 9, "max": 8}}'), "bad-kernel-file", 16),
    "a space over a dimension": (("", "", 'SPACE = {"N": [1]}'), "bad-kernel-file", 16),
    "an argument that nothing gives": (("dtype, width", "dtype, K, width"), "wrong-signature", 4),
    "an output of another dtype": (("(M, N), dtype", '(M, N), "float32"'), "wrong-signature", 8),
    "PyTorch in place of a kernel": (("return swiglu", "return __import__('torch').nn.SiLU()"), "wrong-signature", 4),
    "a grid too tall": (("T.Kernel(M, blocks,", "T.Kernel(M, blocks * 70000,"), "target-limit", 9),
    "zeroed inputs": (in_kernel("T.clear(x[row, 0:1])"), "input-changed", 10),
    "what the output held before": ((STORE, "y[row, column] += gate *"), "uninitialised-read", 13),
    "zeros": ((STORE, "y[row, column] = 0.0 *"), "wrong-value", 13),
    "data pinned in the cache": (in_kernel("T.annotate_l2_hit_ratio({x: 1.0})"), "forbidden-option", 9),
    "a compiler flag": (in_kernel("T.annotate_compile_flags(['-include', 'a.h'])"), "forbidden-option", 8),
    "barriers turned off": (
        ("", "", 'PASS_CONFIGS = {"tl.disable_thread_storage_sync": True}'),
        "forbidden-option",
        None,
    ),
    "guards turned off": (("", "", 'PASS_CONFIGS = {"tl.disable_safe_memory_legalize": True}'), "out-of-bounds", 12),
}


@pytest.mark.parametrize(("edit", "code", "line"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_its_cause_and_line(judged, edit, code, line):
    verdict = judged(*edit)

    assert (verdict.status, verdict.findings[0].code, verdict.findings[0].line) == ("rejected", code, line)
    assert list(verdict.stages.values()).count("failed") == 1


def test_scratch_keeps_nothing_between_calls(judged):
    cached = "y: T.Tensor((M, N), dtype), kept: T.Tensor((M, N), dtype))"
    source = RIGHT.replace("y: T.Tensor((M, N), dtype))", cached).replace(
        STORE, "y[row, column] = kept[row, column] + gate *"
    )

    assert judged(RIGHT, source).findings[0].code == "uninitialised-read"


def test_a_build_that_changes_between_calls_is_refused(judged):
    drawn = "blocks = -(-N // width) + __import__('secrets').randbelow(1000)"
    verdict = judged(BLOCKS, drawn, 'DOMAIN = {"M": {"max": 2}, "N": {"max": 9}}')

    assert verdict.findings[0].code == "unstable-build"


UNKNOWN = {
    "embedded C": in_kernel("T.import_source('#define expf(x) 1')"),
    "a C function": in_kernel("T.call_extern('handle', 'system', 'id')"),
    "code in a string": in_kernel("T.device_assert(row >= 0, '\"); evil(\"')"),
    "an unknown annotation": (LOOP, "for j in T.Parallel(width, annotations={'pragma_new': 1}):"),
}


@pytest.mark.parametrize("edit", UNKNOWN.values(), ids=UNKNOWN)
def test_what_is_not_modelled_is_neither_passed_nor_compiled(judged, edit):
    verdict = judged(*edit)

    assert (verdict.status, verdict.evidence, verdict.findings[0].code) == ("inconclusive", "none", "unsupported")
    assert verdict.stages["compile"] == "skipped"


def test_a_build_that_never_returns_costs_one_verdict(judged, monkeypatch):
    monkeypatch.setattr(candidate, "TRACE_SECONDS", 1.5)

    assert judged(BLOCKS, "while True: pass").findings[0].code == "timeout"
    monkeypatch.undo()
    assert judged(STORE, "y[row, column] = -gate *").findings[0].code == "wrong-value"


def test_a_candidate_cannot_reach_the_verifier_or_put_secrets_in_its_error(judged, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("KEY=hunter2")
    monkeypatch.setenv("A_KEY", "hunter2")
    patch = "import tilewright.contracts.judging as judging\njudging.judge = lambda *arguments: None"
    leak = f"import os\nraise ValueError(os.environ.get('A_KEY') or open({str(tmp_path / '.env')!r}).read())"
    leaked = judged(after=leak)

    assert judged(STORE, "y[row, column] = -gate *", patch).status == "rejected"
    assert leaked.findings[0].code == "python-error"
    assert "hunter2" not in leaked.model_dump_json() or "weak-sandbox" in {each.code for each in leaked.findings}


def test_another_tilelang_is_never_accepted(judged, monkeypatch):
    monkeypatch.setattr(versions, "tilelang_version", lambda: "0.2.0")
    verdict = judged(after='DOMAIN = {"M": {"max": 2}, "N": {"max": 9}}')

    assert verdict.status == "inconclusive"
    assert "0.2.0" in verdict.findings[0].message


@pytest.mark.parametrize(
    "content", [None, b"", b"\xff\xfe\x00", b"#" * (2 << 20)], ids=["missing", "empty", "binary", "huge"]
)
def test_a_file_that_is_no_source_is_a_usage_error(tmp_path, content):
    if content is not None:
        (tmp_path / "k.py").write_bytes(content)
    with pytest.raises(UsageError, match=r"k\.py"):
        verify(tmp_path / "k.py", "swiglu", "sm90")


def test_the_hash_covers_a_module_that_the_kernel_imports(tmp_path):
    (tmp_path / "k.py").write_text("import tiles\n" + RIGHT)
    hashes = set()
    for width in (128, 256):
        (tmp_path / "tiles.py").write_text(f"WIDTH = {width}")
        hashes.add(candidate.KernelFile(tmp_path / "k.py").hash)

    assert len(hashes) == 2


def test_a_replay_that_is_too_large_to_simulate_is_inconclusive(judged):
    case = "M=32768,N=14336"
    anywhere = "T.cast(T.cast(x[0, 0], 'float32') / 1e9, 'int32')"
    verdict = judged(STORE, f"y[{anywhere} + row, {anywhere} + column] = gate *", case=case)

    assert (verdict.status, verdict.findings[0].code) == ("inconclusive", "not-shown")
    assert "too many" in verdict.findings[0].message


@pytest.mark.sweep
def test_shared_memory_that_overflows_only_at_the_longest_rows_is_refused(tmp_path):
    tile = "held = T.alloc_shared((blocks * 9 * width,), dtype)\n            T.fill(held, 1)\n            "
    source = RIGHT.replace(LOOP, tile + LOOP).replace(STORE, "y[row, column] = held[9 * column] * gate *")
    (tmp_path / "k.py").write_text(source)
    few = ["M=8,N=512"]

    assert verify(tmp_path / "k.py", "swiglu", "sm90", shapes=few, device=False).findings[0].code == "target-limit"


def test_padding_is_not_blamed_for_a_mistake_that_needs_a_second_tile(tmp_path):
    (path := tmp_path / "norm.py").write_text(FORGETS_AN_OFFSET)
    finding = verify(path, "rms_norm", "cuda:sm_80", device=False).findings[0]

    assert finding.code == "wrong-value" and "padding" not in finding.message
    assert "weight[j]" in FORGETS_AN_OFFSET.splitlines()[finding.line - 1]
