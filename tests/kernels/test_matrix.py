"""The record of verdicts, the sweep that fills it and the matrix that shows it, on a library of one kernel."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright import verify
from tilewright.contracts.catalogue import names
from tilewright.contracts.errors import UsageError
from tilewright.contracts.targets import TARGETS, load_target
from tilewright.kernels import evidence, library, matrix
from tilewright.kernels.sweep import sweep
from tilewright.verifier.source import HEADER_CLOSING, HEADER_OPENING

AMPERE, ADA = load_target("sm_80"), load_target("sm_89")
BROKEN = "def build(M, N, dtype):\n    raise ValueError('not yet')\n"


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """It is refused as it is traced, so its verdict is quick."""
    monkeypatch.setattr(library, "_ROOT", tmp_path)
    monkeypatch.setattr(evidence, "FOLDER", tmp_path / "verdicts")
    (tmp_path / "cuda").mkdir()
    (path := tmp_path / "cuda/swiglu.py").write_text(BROKEN)
    return path


def cell(target=AMPERE, name="swiglu"):
    return matrix.column(target)[name]


def swept(*targets, **options):
    return [verdict.target for verdict in sweep([], targets, **options)]


def test_each_empty_cell_says_why(kernel):
    assert (cell().state, cell(name="gemm").state) == ("unverified", "absent")
    swept(AMPERE)

    assert (cell().state, cell().evidence, cell().why) == ("rejected", None, "python-error: ValueError: not yet")
    assert all(each.why for each in matrix.column(AMPERE).values())
    assert "swiglu on cuda:sm_80: python-error: ValueError: not yet" in matrix.document()
    assert "cuda" not in {row.backend for row in matrix.rows(matrix.matrix())}


def test_a_sweep_goes_on_where_the_last_one_stopped(kernel):
    assert swept(AMPERE, ADA, budget_seconds=0) == []
    assert swept(AMPERE) == [AMPERE.name]
    assert swept(AMPERE, ADA) == [ADA.name]
    assert swept(AMPERE, ADA) == []
    assert swept(AMPERE, again=True) == [AMPERE.name]


def test_a_changed_kernel_or_helper_is_no_longer_verified(kernel):
    (helper := kernel.with_name("_tiles.py")).write_text("ROWS = 1\n")
    kernel.write_text("import _tiles\n" + BROKEN)
    for changed in (kernel, helper):
        assert swept(AMPERE) == [AMPERE.name]
        changed.write_text(changed.read_text() + "# changed\n")
        assert (cell().state, cell().evidence) == ("changed", None)


@pytest.mark.parametrize("opening", ["\ufeff", f"{HEADER_OPENING}# accepted\n{HEADER_CLOSING}"], ids=["BOM", "forged"])
def test_a_kernel_is_recorded_however_it_came_into_the_library(kernel, opening):
    kernel.write_text(opening + BROKEN, "utf-8")

    assert (swept(AMPERE), swept(AMPERE)) == ([AMPERE.name], [])


def test_a_misnamed_kernel_is_not_passed_over(kernel):
    kernel.rename(kernel.with_stem("rmsnorm"))

    with pytest.raises(UsageError, match=r"rmsnorm\.py must be named .* Did you mean rms_norm"):
        swept(AMPERE)


def test_only_a_verdict_on_the_library_and_its_contract_is_kept(kernel, tmp_path):
    verdict = verify(kernel, "swiglu", AMPERE)
    (other := tmp_path / "other.py").write_text(BROKEN + "# another\n")
    edited = verdict.model_copy(update={"contract": verdict.contract.model_copy(update={"hash": "0"})})

    assert not any(map(evidence.note, [verify(other, "swiglu", AMPERE), edited]))
    assert evidence.read(AMPERE) == {} and evidence.note(verdict)


def test_a_machine_that_shows_less_takes_nothing_back_but_a_rejection_does(kernel):
    rejected = verify(kernel, "swiglu", AMPERE)
    for level in ("simulated", "timed", "simulated"):
        evidence.note(rejected.model_copy(update={"status": "accepted", "evidence": level, "findings": []}))

    assert (cell().evidence, cell().mark) == ("timed", "T")
    assert not evidence.note(rejected.model_copy(update={"status": "inconclusive", "evidence": "timed"}))
    assert evidence.note(rejected) and cell().state == "rejected"


def test_a_narrowed_kernel_is_marked(kernel):
    narrowed = {"status": "accepted", "evidence": "simulated", "narrowed": {"N": {"multiple_of": 8}}}
    evidence.note(verify(kernel, "swiglu", AMPERE).model_copy(update=narrowed))

    assert cell().mark == "S*"


def test_sweeps_at_once_share_the_work_and_lose_nothing(kernel):
    operators = ["swiglu", "softmax", "rms_norm", "gemm"]
    for name in operators[1:]:
        shutil.copy(kernel, kernel.with_stem(name))
    with ThreadPoolExecutor(3) as pool:
        done = list(pool.map(lambda _: [each.contract.name for each in sweep(operators, [AMPERE])], range(3)))

    assert sorted(name for each in done for name in each) == sorted(operators) == list(evidence.read(AMPERE))


def test_a_damaged_record_is_named(kernel):
    swept(AMPERE)
    next(evidence.FOLDER.iterdir()).write_text('{"operators": 2}')

    with pytest.raises(UsageError, match=r"cuda-sm_80\.json is not a record"):
        cell()


def test_the_committed_record_is_about_targets_and_operators_that_exist():
    """Whether its entries are up to date is for the matrix to show."""
    assert {file.stem for file in evidence.FOLDER.iterdir()} <= {name.replace(":", "-") for name in TARGETS}
    assert all(set(evidence.read(target)) <= set(names()) for target in TARGETS.values())


def test_a_target_takes_its_own_kernel_first():
    assert library.find("gemm_mxfp8", "B200").parent.name == "sm_100a"
    assert library.find("gemm_mxfp8", "H100").parent.name == library.find("softmax", "MI300X").parent.name == "cuda"
