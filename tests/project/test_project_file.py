"""`init`, the project file, and what a baseline holds a contract to."""

import json
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from tilewright import UsageError, load_contract
from tilewright.contracts.ranges import Range
from tilewright.evals.project.drafting import init
from tilewright.evals.project.file import Project
from tilewright.evals.suites.compare import compare
from tilewright.evals.suites.report import Judged, Result
from tilewright.evals.suites.terms import terms_of

KERNELS = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[-1])
def scaled_kernel(rows, cols):
    @T.prim_func
    def main(a: T.Tensor((rows, cols), "float16"), s: T.Tensor((cols,), T.float32), b: T.Tensor((rows, cols))):
        b[0, 0] = a[0, 0] * s[0]
    return main

@tilelang.jit
def lonely(n):
    @T.prim_func
    def main(a: T.Tensor((n, 2 * n), "float16"), b: T.Tensor((n,), "float16")):
        T.copy(a[0, :n], b)
    return main
"""
WRAPPERS = """
import torch
from .kernels import scaled_kernel as make

raise SystemExit("init runs nothing")

def scaled(x, scale):
    m, n = x.shape
    return make(m, n)(x, scale)

def softmax(x):
    m, k = x.size()
    assert k % 8 == 0 and x.dtype == torch.float16
    return _through(x)

def _through(x):
    return make(*x.shape)(x, x)

def try_it(n):
    return scaled(torch.randn(n, n), torch.randn(n))

def plain(x):
    return x + 1
"""


def test_init_drafts_from_the_code_and_keeps_what_was_there(tmp_path):
    (package := tmp_path / "pkg").mkdir()
    for name, text in {
        "__init__": "",
        "kernels": KERNELS,
        "ops": WRAPPERS,
        "broken": "def (",
        "test_ops": WRAPPERS,
    }.items():
        (package / f"{name}.py").write_text(text)
    before = '# Ours.\n[tool.ruff]\nline-length  = 99 # wide\n\n[project]\nname = "x"\n'
    (file := tmp_path / "pyproject.toml").write_text(before)

    drafted = init(tmp_path, ["H100", "ascend"])
    table = tomllib.loads(file.read_text())["tool"]["tilewright"]

    assert all(line in file.read_text() for line in before.splitlines())
    assert table["targets"] == ["cuda:sm_90a", "ascend"]
    assert table["operators"] == {
        "scaled": {
            "entry": "pkg/ops.py:scaled",
            "contract": "contracts/scaled.py",
            "inputs": ["x:float16[M,N]", "scale:float32[N]"],
        },
        "softmax": {
            "entry": "pkg/ops.py:softmax",
            "contract": "softmax",
            "domain": {"N": {"multiple_of": 8}, "dtype": ["float16"]},
        },
        "lonely": {
            "entry": "pkg/kernels.py:lonely",
            "contract": "contracts/lonely.py",
            "inputs": ["a:float16[N,2*N]"],
            "bind": {"n": "N"},
        },
    }
    assert "tilewright contracts new --like pkg/ops.py:scaled" in drafted.next

    file.write_text(edited := file.read_text().replace("contracts/scaled.py", "mine.py"))
    assert not init(tmp_path).added and file.read_text() == edited


NORM = """
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[-1])
def rms_norm_by_rows(tokens, hidden, threads):
    @T.prim_func
    def main(A: T.Tensor((tokens, hidden), "float16"), W: T.Tensor((hidden,), "float16"),
             B: T.Tensor((tokens, hidden), "float16")):
        with T.Kernel(tokens, threads=threads) as i:
            for j in T.Parallel(hidden):
                B[i, j] = A[i, j] * W[j]
    return main
"""
SHIFT = """
import tilelang.language as T

def build(n, shift, dtype, target):
    @T.prim_func
    def main(x: T.Tensor((n,), dtype), y: T.Tensor((n,), "float32")):
        with T.Kernel(n, threads=1) as i:
            y[i] = T.cast(x[i], "float32") + shift
    return main
"""
A_CALL = "\nif __name__ == '__main__':\n    rms_norm_by_rows(64, 1024, threads=32)\n"


def test_init_suggests_a_catalogue_contract_and_shows_what_to_fill_in(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "norm.py").write_text(NORM + NORM.replace("rms_norm_by_rows", "arms_normal"))
    (tmp_path / "shift.py").write_text(SHIFT)
    drafted = init(tmp_path)
    norm, said = drafted.added["rms_norm_by_rows"], "\n".join(drafted.notes)

    assert (norm.contract, norm.bind) == ("contracts/rms_norm_by_rows.py", {"tokens": "TOKENS", "hidden": "HIDDEN"})
    assert said.count("may be the catalogue's") == 1
    assert "verify norm.py:rms_norm_by_rows --contract rms_norm --bind 'tokens=M,hidden=N,threads=<VALUE>'" in said
    assert "add to its `bind`: {threads = <VALUE>}" in said
    assert drafted.next[-1] == "tilewright contracts new --like shift.py --attribute 'shift=<VALUES>'"
    code, printed = command(*shlex.split(drafted.next[-1])[1:])
    assert code == 2 and "still has <VALUES>" in printed


@pytest.mark.sweep
def test_the_commands_that_init_prints_work(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "norm.py").write_text(NORM + A_CALL)
    (tmp_path / "shift.py").write_text(SHIFT)
    drafted = init(tmp_path)
    assert drafted.added["rms_norm_by_rows"].bind == {"tokens": "TOKENS", "hidden": "HIDDEN", "threads": 32}
    for line in drafted.next:
        code, printed = command(*shlex.split(line.replace("<VALUES>", "0.5"))[1:])
        assert code == 0, printed
    assert "x[n] -> y[n] float32" in printed


def test_init_gives_the_examples_own_file_but_for_the_ports(repo):
    file = repo / "pyproject.toml"
    whole = tomllib.loads(file.read_text())["tool"]["tilewright"]
    file.write_text(file.read_text().partition("[tool.tilewright]")[0])
    # The ports are still there, and are no operators of their own.
    init(repo, whole["targets"])
    for operator in whole["operators"].values():
        del operator["ports"]

    assert tomllib.loads(file.read_text())["tool"]["tilewright"] == whole


def test_the_entry_serves_the_targets_of_its_dialect_and_a_port_takes_its_place(repo):
    project = Project(repo / "pyproject.toml")
    kernels = {cell.target.name: cell.subject.kernel for cell in project.cells(["l2_norm"])}
    entry = f"{repo}/acme_ops/norms.py:l2_norm"
    assert kernels == {"cuda:sm_90a": entry, "hip:gfx942": entry, "ascend": f"{repo}/ports/ascend/l2_norm.py"}

    project.path.write_text("# A remark.\n" + project.path.read_text())
    project.add_port(project.cells(["l2_norm"], ["MI300X"])[0], repo / "amd.py")
    assert Project(project.path).cells(["l2_norm"], ["hip:gfx942"])[0].subject.kernel == f"{repo}/amd.py"
    assert project.path.read_text().startswith("# A remark.")


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("entry =", "entyr =", "tool.tilewright.operators.soft_cap.entry"),
        ("format = 1", "format = 2", "format 2"),
        ("format = 1", "format = ", "is not TOML"),
        ('"hip:gfx942"', '"hip:gfx9422"', "hip:gfx942"),
        ("contracts/soft_cap.py", "contracts/none.py", "contracts new --like acme_ops/activations.py:soft_cap"),
        ("activations.py:", "gone.py:", "gone.py"),
    ],
)
def test_a_mistake_in_the_file_is_named(repo, old, new, says):
    (file := repo / "pyproject.toml").write_text(file.read_text().replace(old, new))
    with pytest.raises(UsageError, match=says):
        Project(file).cells()


def test_without_a_project_each_command_says_what_it_needs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for words in (["verify"], ["eval"], ["forge", "--all"], ["bundle"]):
        code, printed = command(*words)
        assert code == 2 and "tilewright init" in printed


SOFTMAX = load_contract("softmax")


def judged_by(contract, outcome="passed", **fields):
    judged = Judged(status="accepted" if outcome == "passed" else "rejected", **fields)
    return Result(name="op", kind="kernel", outcome=outcome, detail="", judged=[judged], terms=terms_of(contract))


def edited(summary, **changes):
    """Each has a hash of its own, as after an edit to its file."""
    return SOFTMAX.model_copy(update={"origin": "edited", "summary": summary} | changes).in_memory()


def with_error(more):
    return edited(f"error {more}", error=lambda want, x: SOFTMAX.error(want, x) + more * want.abs())


@pytest.mark.parametrize(
    ("new", "says"),
    [
        (with_error(2e-4), "is looser"),
        (edited("no judge", judge=lambda got, x: iter(())), "is looser"),
        (edited("other", reference=lambda x: (1.001 * x).softmax(-1)), "another reference"),
        (edited("kinds", values=SOFTMAX.values[:-1]), f"no longer tries `{SOFTMAX.values[-1].name}`"),
        (edited("dtypes", dtypes=("bfloat16",)), "narrows dtype"),
        (edited("rule", constraints=("M <= 64 * N",)), "new constraint"),
        (edited("sizes", workloads=(SOFTMAX.workloads[0].model_copy(update={"dims": {"M": 64, "N": 99}}),)), "narrows"),
        (
            edited(
                "step",
                dims=(SOFTMAX.dims[0], SOFTMAX.dims[1].model_copy(update={"range": Range(min=1, multiple_of=8)})),
            ),
            "narrows N",
        ),
    ],
)
def test_a_contract_that_asks_for_less_is_a_regression_even_where_a_failure_now_passes(new, says):
    for before in ("passed", "failed"):
        worse = [each.reason for each in compare(judged_by(new), judged_by(SOFTMAX, before)) if each.worse]
        assert any(says in reason for reason in worse), worse


def test_a_contract_that_is_reworded_or_stricter_is_only_a_change():
    for new, old in ((edited("reworded"), SOFTMAX), (with_error(0.0), with_error(2e-4))):
        assert [(each.reason, each.worse) for each in compare(judged_by(new), judged_by(old))] == [
            ("its contract has changed", False)
        ]


@pytest.mark.parametrize(
    ("less", "more"),
    [
        ({"narrowed": {"N": {"min": 1, "multiple_of": 8}}}, {}),
        ({"narrowed": {"constraints": ["M <= N", "N < 9 * M"]}}, {"narrowed": {"constraints": ["M <= N"]}}),
        ({}, {"also": {"views": ["x"]}}),
    ],
)
def test_a_narrower_domain_is_a_regression_and_a_wider_one_is_not(less, more):
    assert any(each.worse for each in compare(judged_by(SOFTMAX, **less), judged_by(SOFTMAX, "failed", **more)))
    assert not any(each.worse for each in compare(judged_by(SOFTMAX, **more), judged_by(SOFTMAX, **less)))


@pytest.mark.sweep
def test_an_operator_is_verified_by_its_name_with_what_the_file_and_the_flags_state(repo, command):
    stated = 'views = ["x"]\ndomain = "dtype=float16"\nshapes = ["TOKENS=4,WIDTH=5000"]\n'
    (repo / "pyproject.toml").write_text((repo / "pyproject.toml").read_text() + stated)
    case = "TOKENS=2,WIDTH=8,dtype=float16"
    verdict = json.loads(command("verify", "l2_norm", "--case", case, "--empty", "TOKENS", "--json")[1])

    assert "passes at" in verdict["findings"][0]["message"]
    assert (verdict["entry"]["views"], verdict["entry"]["empty"]) == (["x"], ["TOKENS"])
    assert (verdict["narrowed"], verdict["domain"]["WIDTH"]["max"]) == ({"dtype": ["float16"]}, 5000)


@pytest.mark.sweep
def test_the_example_is_accepted_on_all_three_targets_and_its_baseline_sees_a_narrower_domain(repo, command):
    code, printed = command("verify", "--json")
    table = json.loads(printed)["operators"]
    assert (
        code == 0 and [[each["evidence"] for each in row.values()] for row in table.values()] == [["simulated"] * 3] * 2
    )

    assert command("eval", "--save", "baseline.json")[0] == 0
    file = repo / "pyproject.toml"
    file.write_text(
        file.read_text().replace('"contracts/soft_cap.py"', '"contracts/soft_cap.py"\ndomain = "WIDTH=256"')
    )
    code, printed = command("eval", "--baseline", "baseline.json", "--only", "soft_cap", "--target", "H100")
    assert code == 1 and "narrows: WIDTH" in printed


@pytest.mark.sweep
def test_forge_all_goes_on_where_the_relay_left_it_and_lists_the_port(repo, command):
    """The reply is the example's own port, which a model wrote."""
    port = (repo / "ports/ascend/soft_cap.py").read_text()
    shutil.rmtree(repo / "ports")
    file = repo / "pyproject.toml"
    file.write_text("".join(line for line in file.read_text().splitlines(True) if not line.startswith("ports")))
    words = "forge", "--all", "--only", "soft_*", "--target", "ascend", "--model", "relay:asked", "--relay-timeout", 1

    code, printed = command(*words)
    assert code == 3 and "not ported" in printed
    assert "_soft_cap_kernel" in Path("asked/soft_cap_ascend/001.request.md").read_text()

    from tilewright.kernels.export import own_part

    Path("asked/soft_cap_ascend/001.reply.md").write_text(f"```python\n{own_part(port)}```\n")
    assert command(*words)[0] == 0
    assert Project(file).operators["soft_cap"].ports == {"ascend": "ports/ascend/soft_cap.py"}
    assert "kernel-reference" in (repo / "ports/ascend/soft_cap.py").read_text()
