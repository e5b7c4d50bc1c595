"""`tilewright eval`, end to end. The tests share one cache, so each kernel is verified once."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tilewright import testing
from tilewright.cli import app
from tilewright.contracts.errors import UsageError
from tilewright.evals.suites import cache
from tilewright.evals.suites.loading import load_suite
from tilewright.verifier import pipeline, workers
from tilewright.verifier.installation import installation

RIGHT = (Path(__file__).parents[1] / "tiny_swiglu.py").read_text()
BROKEN = RIGHT.replace("T.exp(-gate)))", "T.exp(gate)))  # <script>document.title = 'run'</script> \x1b")
WASTEFUL = RIGHT.replace("for j in T.Parallel(N):", "for _, j in T.grid(4, N):").replace("threads=32", "threads=1")
SUITE = "kernels:\n- {name: gate, file: swiglu.py, contract: swiglu, shapes: ['M=4,N=24,dtype=float16']}\n"


def evaluate(*words):
    return CliRunner().invoke(app, ["eval", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, with a baseline of the right kernel."""
    monkeypatch.chdir(tmp_path)
    Path("suite.yaml").write_text(SUITE)
    (kernel := Path("swiglu.py")).write_text(RIGHT)
    done = evaluate("suite.yaml", "--save", "base.json")
    assert (done.exit_code, "Saved the baseline" in done.stderr) == (0, True)
    return kernel


def test_unchanged_work_is_cached_and_raises_no_alarm(project, monkeypatch, tmp_path):
    monkeypatch.setattr(pipeline, "verify", None)
    saved = Path("base.json").read_text()
    done = evaluate("suite.yaml", "--baseline", "base.json", "--save", "base.json", "--json")

    report = json.loads(done.stdout)
    assert (done.exit_code, report["regressions"], report["changes"]) == (0, [], [])
    assert report["results"][0]["cached"]
    assert Path("base.json").read_text() == saved
    assert str(tmp_path) not in saved


def test_a_broken_kernel_is_named_in_every_output(project):
    project.write_text(BROKEN)
    saved = Path("base.json").read_text()
    done = evaluate(
        "suite.yaml", "--baseline", "base.json", "--save", "base.json", "--junit", "a.xml", "--html", "a.html"
    )

    assert done.exit_code == 1
    assert "REGRESSION: gate on cuda:sm_90a: passed before, and now rejected: wrong-value at line 13" in done.stdout
    assert Path("base.json").read_text() == saved
    suite = ElementTree.parse("a.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.find("testcase").get("name")) == ("1", "1", "gate")
    assert "tilewright verify swiglu.py --contract swiglu" in suite.find("testcase/failure").text
    assert "&lt;script&gt;" in Path("a.html").read_text()
    assert "<script>" not in Path("a.html").read_text()


def test_a_fault_in_an_imported_module_is_shown_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"__init__": "", "common": "def width(x):\n    return x.shap[1]\n"}
    files["act"] = "from .common import width\ndef swiglu(x):\n    return width(x)\n"
    Path("mine").mkdir()
    for name, text in files.items():
        Path(f"mine/{name}.py").write_text(text)
    Path("suite.yaml").write_text(SUITE.replace("swiglu.py", "'mine/act.py:swiglu'"))
    done = evaluate("suite.yaml", "--junit", "a.xml", "--html", "a.html", "--save", "base.json")
    with pytest.raises(AssertionError) as raised:
        testing.assert_passes(testing.cases("suite.yaml")[0])

    table, _, regression = done.stdout.partition("REGRESSION")
    for text in (regression, ElementTree.parse("a.xml").find("testsuite/testcase/failure").text, str(raised.value)):
        assert "python-error at line 2 of mine/common.py" in text
        assert "2 | return x.shap[1]" in text and "replay: tilewright verify mine/act.py:swiglu" in text
        assert text.count("has no attribute 'shap'") == 1
    assert "…" in table
    assert "1 of 1, gate-cuda:sm_90a: failed" in done.stderr
    page = Path("a.html").read_text()
    assert page.count('class="blamed"') == 1 and 'class="blamed">    return x.shap[1]' in page
    assert str(tmp_path) not in page + Path("base.json").read_text()


def test_a_failure_is_a_regression_unless_the_baseline_knows_it(project):
    project.write_text(BROKEN)
    first = evaluate("suite.yaml", "--save", "base.json", "--json")
    assert (first.exit_code, [each["name"] for each in json.loads(first.stdout)["regressions"]]) == (1, ["gate"])
    assert evaluate("suite.yaml", "--baseline", "base.json").exit_code == 0


@pytest.mark.sweep
def test_a_slowed_kernel_is_named_and_its_generated_source_compared(project):
    project.write_text(WASTEFUL)
    done = evaluate("suite.yaml", "--baseline", "base.json", "--json")

    report = json.loads(done.stdout)
    assert (done.exit_code, report["results"][0]["outcome"]) == (1, "passed")
    assert {each["name"] for each in report["regressions"]} == {"gate"}
    assert any("generated source differs" in each["reason"] and each["diff"] for each in report["changes"])


def test_a_case_that_is_gone_regresses_and_one_that_is_left_out_is_kept(project):
    Path("suite.yaml").write_text(SUITE.replace("name: gate", "name: other"))
    assert "gate on cuda:sm_90a: is in the baseline" in evaluate("suite.yaml", "--baseline", "base.json").stdout
    assert evaluate("suite.yaml", "--baseline", "base.json", "--only", "oth*", "--save", "base.json").exit_code == 0
    assert [each["name"] for each in json.loads(Path("base.json").read_text())["results"]] == ["gate", "other"]


def edit_baseline(edit):
    baseline = json.loads(Path("base.json").read_text())
    edit(baseline["results"])
    Path("base.json").write_text(json.dumps(baseline))


@pytest.mark.parametrize("words", [[], ["--target", "H100"]])
def test_a_case_that_took_its_own_target_along_is_gone_and_another_targets_is_left_out(project, words):
    Path("suite.yaml").write_text(SUITE + "- {name: own, file: swiglu.py, contract: swiglu, target: ascend}")
    others = [case.result("passed", "").model_dump() for case in load_suite("suite.yaml", ["A100"])]
    edit_baseline(lambda results: results.extend(others))
    Path("suite.yaml").write_text(SUITE)
    done = evaluate("suite.yaml", "--baseline", "base.json", *words)

    assert (done.exit_code, done.stdout.count("REGRESSION")) == (1, 1)
    assert "own on ascend: is in the baseline" in done.stdout and "gone 1" in done.stdout
    evaluate("suite.yaml", "--save", "base.json", *words)
    saved = json.loads(Path("base.json").read_text())["results"]
    assert [each["target"] for each in saved] == ["cuda:sm_80", "cuda:sm_90a"]
    assert evaluate("suite.yaml", "--baseline", "base.json", *words).exit_code == 0


def test_a_workload_that_is_gone_regresses_and_the_summary_says_so(project):
    edit_baseline(lambda results: results[0]["judged"][0]["measures"][0].update(shape="M=9", workload="prefill"))
    done = evaluate("suite.yaml", "--baseline", "base.json")

    assert (done.exit_code, done.stdout.splitlines()[1].split()[2]) == (1, "regressed")
    assert "passed 0 (was 1), regressed 1" in done.stdout and "no longer checked at prefill" in done.stdout


def test_the_cache_sees_what_changes_under_one_name(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "direct_url.json").touch()
    (nvcc := tmp_path / "bin/nvcc").parent.mkdir()
    nvcc.touch(0o755)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    keys = []
    for change in (
        (info / "RECORD").touch,
        lambda: (info / "RECORD").write_text("another commit"),
        lambda: nvcc.write_text("upgraded"),
        lambda: monkeypatch.setenv("OPENAI_BASE_URL", "another server"),
    ):
        change()
        keys.append(repr([installation.__wrapped__(), cache.author({"model": "openai:any"})]))
    assert len(set(keys)) == len(keys)


def test_a_verdict_on_a_file_that_changed_meanwhile_is_not_kept_for_the_old_text(project, monkeypatch):
    call = workers.call

    def after_an_edit(*arguments, **options):
        project.write_text("build = None\n")
        return call(*arguments, **options)

    monkeypatch.setattr(workers, "call", after_an_edit)
    for _ in range(2):
        project.write_text(RIGHT + "# not yet verified\n")
        assert not json.loads(evaluate("suite.yaml", "--json").stdout)["results"][0]["cached"]


def test_a_known_fault_has_to_be_caught(project):
    Path("broken.py").write_text(BROKEN)
    faults = [
        SUITE.replace("gate,", f"{name}, expect: wrong-value,").replace("swiglu.py", f"{name}.py")
        for name in ("swiglu", "broken")
    ]
    Path("suite.yaml").write_text(faults[0] + faults[1].removeprefix("kernels:\n"))
    report = json.loads(evaluate("suite.yaml", "--json").stdout)
    assert [each["outcome"] for each in report["results"]] == ["failed", "passed"]


@pytest.mark.sweep
def test_what_cannot_be_judged_is_no_pass(project):
    project.write_text(RIGHT.replace("T.exp(-gate)", 'T.call_extern("float32", "j0f", gate)'))
    assert evaluate("suite.yaml").exit_code == 3
    assert evaluate("suite.yaml", "--baseline", "base.json").exit_code == 1


@pytest.mark.sweep
def test_kernels_are_evaluated_without_what_search_the_agent_and_the_page_need(project):
    absent = "bm25s Stemmer chromadb onnxruntime langchain langchain_core langgraph jinja2 matplotlib tomlkit ray mcp"
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); from tilewright.cli import main; main()"
    words = ["eval", "suite.yaml", "--fresh", "--baseline", "base.json", "--junit", "a.xml"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, "no regressions" in done.stdout) == (0, True), done.stderr


def test_the_pytest_helper(project):
    [case] = testing.cases("suite.yaml")
    testing.assert_passes(case, baseline="base.json")
    project.write_text(BROKEN)
    with pytest.raises(AssertionError, match=r"(?s)wrong-value at line 13.*tilewright verify swiglu\.py"):
        testing.assert_accepted(project, "swiglu", shapes=["M=4,N=24,dtype=float16"])


def test_the_pytest_helper_does_not_compare_with_nothing_in_silence(project):
    with pytest.raises(UsageError, match="baseline is for cuda:sm_90a, and not for cuda:sm_80"):
        testing.assert_passes(*testing.cases("suite.yaml", "A100"), baseline="base.json")
    Path("suite.yaml").write_text(SUITE.replace("name: gate", "name: other"))
    with pytest.warns(UserWarning, match="other-cuda:sm_90a is not in the baseline"):
        testing.assert_passes(*testing.cases("suite.yaml"), baseline="base.json")


def test_a_suite_of_the_users_comes_before_a_built_in_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("retrieval").mkdir()
    Path("retrieval/helpers.py").write_text("TILE = 4")
    assert load_suite("retrieval", ["H100"])[0].kind == "question"
    Path("retrieval/swiglu.py").write_text(RIGHT)
    assert [load_suite(name, ["H100"])[0].kind for name in ("retrieval", "builtin:retrieval")] == ["kernel", "question"]


def test_a_task_may_start_from_a_function(tmp_path):
    (tmp_path / "ops.py").write_text(RIGHT)
    (suite := tmp_path / "suite.yaml").write_text("tasks: [{contract: swiglu, from: 'ops.py:gate'}]")
    assert load_suite(suite, ["H100"])[0].start == tmp_path / "ops.py:gate"


def test_a_folder_pairs_kernels_with_contracts(tmp_path):
    (tmp_path / "contracts").mkdir()
    shutil.copy(Path(__file__).parents[1] / "agent/subtract_max.py", tmp_path / "contracts")
    for name, text in {"swiglu": RIGHT, "subtract_max": RIGHT, "_draft": RIGHT, "helpers": "TILE = 4\n"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    cases = load_suite(tmp_path, ["H100", "A100"])

    assert [(case.contract.name, case.target.arch) for case in cases] == [
        (name, arch) for name in ("subtract_max", "swiglu") for arch in ("sm_90a", "sm_80")
    ]
    (tmp_path / "swiglu_v2.py").write_text(RIGHT)
    with pytest.raises(UsageError, match="no contract 'swiglu_v2'"):
        load_suite(tmp_path, ["H100"])


@pytest.mark.parametrize(
    ("suite", "kind", "least"),
    [("library", "kernel", 41), ("verifier", "kernel", 100), ("retrieval", "question", 50), ("agent", "task", 12)],
)
def test_our_own_suites_load(suite, kind, least, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])  # It has folders of some of those names.
    cases = load_suite(suite, ["H100"])
    assert {case.kind for case in cases} == {kind}
    assert len(cases) >= least


def test_questions_are_scored_and_a_lost_answer_regresses(tmp_path):
    suite, base = tmp_path / "questions.yaml", tmp_path / "base.json"
    suite.write_text("questions:\n- {text: How do I use T.alloc_var, answers: [alloc-var]}\n")
    assert json.loads(evaluate(suite, "--save", base, "--json").stdout)["metrics"]["recall@3"] == 1
    suite.write_text(suite.read_text().replace("[alloc-var]", "[installation]"))
    assert (evaluate(suite).exit_code, evaluate(suite, "--baseline", base).exit_code) == (0, 1)


@pytest.mark.parametrize(
    ("text", "words", "advice"),
    [
        (SUITE, ["--only", "nothing"], "matches no case"),
        (SUITE, ["--baseline", "missing.json"], "Cannot read the baseline"),
        (SUITE, ["--save", "swiglu.py"], "is not a baseline"),
        (SUITE, ["--baseline", "base.json", "--html", "base.json"], "file of their own"),
        (SUITE, ["--baseline", "base.json", "--target", "A100"], "baseline is for cuda:sm_90a"),
        (SUITE, ["--model", "relay:here"], "no task"),
        (SUITE, ["--effort", "most"], "no effort"),
        (SUITE + SUITE.removeprefix("kernels:\n"), [], "two cases called gate"),
        (SUITE.replace("swiglu.py", "gone.py"), [], "names gone.py"),
        ("tasks: [{contract: swiglu}]", [], "Give --model"),
        ("kernels: [{file: swiglu.py}]", [], "kernels.0.contract"),
        (SUITE.replace("shapes", "shape"), [], r"`kernels` \(contract, name, target, shapes"),
        ("kernels: [", [], "not YAML"),
        ("{}", [], "holds no case"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_work_is_refused(project, text, words, advice):
    Path("suite.yaml").write_text(text)
    with pytest.raises(UsageError, match=advice):
        evaluate("suite.yaml", *words)
    assert project.read_text() == RIGHT
