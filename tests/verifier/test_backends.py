"""What sets HIP and CuTe DSL apart from CUDA, and how this machine's chips are found."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import tilewright.evals
from tilewright import verify
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.domain import Domain, parse_case
from tilewright.contracts.targets import TARGETS, load_target
from tilewright.verifier import devices, reuse
from tilewright.verifier.backends import backend_for, cutedsl
from tilewright.verifier.candidate import KernelFile
from tilewright.verifier.coverage import Coverage
from tilewright.verifier.examination import examine
from tilewright.verifier.findings import Fault
from tilewright.verifier.record import EFFORTS, Record

CORPUS = Path(tilewright.evals.__file__).parent / "corpus"
GEMM, RAGGED = CORPUS / "right/gemm/clear_accum.py", "M=33,N=40,K=48,dtype=bf16"


@contextmanager
def examined(path, contract, target):
    contract, target = load_contract(contract), load_target(target)
    with examine(
        KernelFile(path), Domain(contract, target), target, None, EFFORTS["default"], Record(), None, False
    ) as it:
        yield it


def edited(path, folder, old, new):
    assert old in path.read_text()
    (copy := folder / path.name).write_text(path.read_text().replace(old, new))
    return copy


def line_with(path, text):
    return next(number for number, line in enumerate(path.read_text().splitlines(), 1) if text in line)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("sm90", "cuda:sm_90a"),
        ("cutedsl:H100", "cutedsl:sm_90a"),
        ("gfx90a", "hip:gfx90a"),
        ("AMD MI300X", "hip:gfx942"),
    ],
)
def test_targets_answer_to_their_usual_names(spelling, name):
    assert load_target(spelling).name == name


def test_every_target_has_an_adapter_and_answers_to_its_own_name():
    for name, target in TARGETS.items():
        assert load_target(name) is target
        assert target.plug_in or type(backend_for(target)).__module__.endswith(f".{target.backend}")


@pytest.mark.parametrize(
    ("fault", "contract", "code"),
    [("ballot_of_32_lanes", "rms_norm", "warp-width"), ("fp8_of_another_chip", "gemm_fp8_rowwise", "wrong-encoding")],
)
def test_a_fault_of_porting_is_refused_at_its_line(fault, contract, code):
    path = CORPUS / "faults" / fault / "wrong.py"
    verdict = verify(path, contract, "hip:gfx942", device=False)

    assert verdict.status == "rejected"
    assert (verdict.findings[0].code, verdict.findings[0].line) == (code, line_with(path, "<- fault"))


def test_the_same_vote_is_right_with_32_lanes():
    with examined(CORPUS / "faults/ballot_of_32_lanes/wrong.py", "rms_norm", "cuda:sm_80") as examination:
        assert Coverage(examination).check_case(parse_case("M=5,N=70", examination.contract)).whole


@pytest.mark.parametrize(
    ("kernel", "target", "code"),
    [
        ("wrong", "gfx950", None),
        ("fixed", "gfx942", None),
        ("fixed", "gfx950", "wrong-encoding"),
        ("wrong", "gfx90a", "target-limit"),
    ],
)
def test_each_chip_multiplies_only_its_own_fp8(kernel, target, code):
    path = CORPUS / f"faults/fp8_of_another_chip/{kernel}.py"
    with examined(path, "gemm_fp8_rowwise", target) as examination:
        case = parse_case("M=3,N=5,K=80", examination.contract)
        if code is None:
            assert Coverage(examination).check_case(case).whole
        else:
            with pytest.raises(Fault) as refusal:
                examination.program(case)
            assert (refusal.value.code, refusal.value.place.line) == (code, line_with(path, "T.gemm("))


def test_a_product_on_half_a_wave_is_refused_at_its_line(tmp_path):
    path = edited(GEMM, tmp_path, "threads=64", "threads=32")
    finding = verify(path, "gemm", "hip:gfx942", device=False).findings[0]

    assert (finding.code, finding.line) == ("warp-width", line_with(path, "T.gemm("))


def test_an_operation_that_hip_lacks_is_refused_at_its_line(tmp_path):
    path = edited(
        CORPUS / "right/rms_norm/warp_butterfly.py", tmp_path, "T.get_thread_binding() % 32", "T.get_lane_idx(32)"
    )
    with examined(path, "rms_norm", "hip:gfx942") as examination, pytest.raises(Fault) as refusal:
        examination.artifact(parse_case("M=5,N=70", examination.contract))

    assert (refusal.value.code, refusal.value.place.line) == ("lowering-error", line_with(path, "T.get_lane_idx"))


@pytest.mark.parametrize(
    ("target", "option", "instruction"),
    [
        ("hip:gfx942", "", "mfma_f32_16x16x16"),
        pytest.param("hip:gfx950", "k_pack=2, ", "mfma_f32_16x16x32", marks=pytest.mark.sweep),
        ("cutedsl:sm_80", "", "@cute.kernel"),
    ],
)
def test_a_product_is_simulated_as_it_is_lowered(tmp_path, target, option, instruction):
    if missing := backend_for(load_target(target)).missing_lowering():
        pytest.skip(missing)
    source = GEMM.read_text().replace("transpose_B", f"{option}transpose_B")
    (path := tmp_path / "gemm.py").write_text(
        source.replace("tilelang.language", "tilelang.rocm.language") if option else source
    )
    with examined(path, "gemm", target) as examination:
        case = parse_case(RAGGED, examination.contract)
        Coverage(examination).check_compiled(case.shape, case)

        assert instruction in examination.artifact(case).source
        assert examination.record.cases["compiled"] == 1
        assert examination.launches(case)[0].grid == (2, 2)


@pytest.mark.sweep
def test_a_pipeline_of_single_words_is_miscompiled_for_gfx950(tmp_path):
    path = edited(GEMM, tmp_path, "T.serial(T.ceildiv(K, depth))", "T.Pipelined(T.ceildiv(K, depth), num_stages=2)")
    with examined(path, "gemm", "gfx950") as examination:
        aligned, ragged = (parse_case(f"M=33,N=40,K={depth}", examination.contract) for depth in (96, 98))
        Coverage(examination).check_compiled(aligned.shape, aligned)
        with pytest.raises(Fault, match="4-byte asynchronous copy") as refusal:
            Coverage(examination).check_compiled(ragged.shape, ragged)

    assert (refusal.value.code, refusal.value.place.line) == ("miscompiled", line_with(path, "T.copy(a["))


def test_hipcc_reports_registers_where_it_is_installed():
    if missing := backend_for(load_target("gfx942")).missing_toolchain():
        pytest.skip(missing)
    with examined(GEMM, "gemm", "gfx942") as examination:
        artifact = examination.artifact(parse_case(RAGGED, examination.contract), compile=True)

    assert artifact.compiled and artifact.launches[0].registers > 0 and 0 < artifact.launches[0].occupancy <= 1


def test_without_the_cute_dsl_nothing_is_shown(monkeypatch):
    monkeypatch.setattr(cutedsl, "find_spec", lambda name: None)
    verdict = verify(GEMM, "gemm", "cutedsl:sm_90a", case=RAGGED)

    assert (verdict.status, verdict.evidence) == ("inconclusive", "none")
    assert "[cutedsl]" in verdict.findings[0].message


def test_a_kernel_for_the_a2_fork_is_inconclusive(tmp_path):
    path = edited(GEMM, tmp_path, "threads=64", "is_npu=True")
    verdict = verify(path, "gemm", "ascend")

    assert (verdict.status, verdict.evidence) == ("inconclusive", "none")
    assert "A2/A3" in verdict.findings[0].message and verdict.findings[0].line == line_with(path, "is_npu")


def test_targets_share_a_simulation_only_where_the_source_means_the_same(monkeypatch):
    simulated, simulate = [], reuse.simulate

    def counted(program, *args, **options):
        simulated.append(program.target.name)
        return simulate(program, *args, **options)

    monkeypatch.setattr(reuse, "simulate", counted)
    with reuse.reusing_simulations():
        for target in ("cuda:sm_80", "cuda:sm_120a", "cuda:sm_90a", "hip:gfx942", "hip:gfx950"):
            with examined(GEMM, "gemm", target) as examination:
                Coverage(examination).check_case(parse_case(RAGGED, examination.contract))

    assert simulated == ["cuda:sm_80", "cuda:sm_90a", "hip:gfx942"]


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """Its only programs and drivers are those that a test puts in the folder."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("HIP_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "_AMD_NODES", tmp_path)
    monkeypatch.setattr(devices.platform, "system", lambda: "Linux")
    devices.local_devices.cache_clear()
    yield tmp_path
    devices.local_devices.cache_clear()


@pytest.mark.parametrize(
    ("version", "default"), [(90402, "hip:gfx942"), (90010, "hip:gfx90a"), (110003, "cuda:sm_90a")]
)
def test_an_amd_chip_is_the_default_target_if_it_is_a_target(bare_machine, version, default):
    for node, each in enumerate((0, version)):
        (bare_machine / str(node)).mkdir()
        (bare_machine / f"{node}/properties").write_text(f"simd_count 4\ngfx_target_version {each}\n")

    assert devices.default_target() == default
    assert (backend_for(load_target("gfx942")).missing_device() is None) == (version == 90402)


@pytest.mark.parametrize(("name", "target"), [("Ascend950PR", "ascend"), ("910B3", "ascend:910B3")])
def test_an_ascend_chip_is_found_by_its_name(bare_machine, name, target):
    (program := bare_machine / "npu-smi").write_text(
        f"#!/bin/sh\necho '| NPU  Name | Health |'\necho '| 0  {name} | OK |'\n"
    )
    program.chmod(0o755)

    assert [each.target for each in devices.local_devices()] == [target]
