"""The HTML report, in a real browser."""

import shutil

import pytest

from tilewright.evals.suites.page import page as as_html
from tilewright.evals.suites.report import Difference, Judged, Measure, Report, Result
from tilewright.verifier.findings import Counterexample, Finding
from tilewright.verifier.verdict import Timing

CODE = "def build():\n    y = T.exp(gate)))  # <script>document.title = 'run'</script>" + " " * 200 + "#\n"


def report(times, *failures, **differences):
    def passed(name, time):
        measure = Measure(workload="w", shape="M=1", time=Timing(microseconds=time, spread=0.01), speedup=9 / time)
        judged = Judged(status="accepted", device="a card", measures=[measure])
        return Result(name=name, kind="kernel", outcome="passed", detail="accepted", judged=[judged])

    results = [*failures, *(passed(*each) for each in times.items())]
    return Report(suite="suite.yaml", setting={}, metrics={"cases": len(results)}, results=results, **differences)


@pytest.mark.sweep
def test_the_report_in_a_browser(tmp_path):
    browsers = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    example = Counterexample(dims={"M": 1, "N": 24}, dtype="float16", values="signed", got=1.0, want=2.0)
    finding = Finding(code="wrong-value", message="Far off.", line=2, counterexample=example)
    judged = Judged(status="rejected", findings=[finding], code=CODE)
    now = report(
        {"slow": 20, "fine": 10, "same": 10},
        Result(name="gate", kind="kernel", outcome="failed", detail="rejected", judged=[judged]),
        regressions=[Difference(name=name, target=None, reason="worse") for name in ("gate", "slow")],
        changes=[Difference(name="slow", target=None, reason="the generated source differs", diff="-a\n+b")],
    )
    (file := tmp_path / "report.html").write_text(as_html(now, report({"slow": 10, "fine": 10, "same": 10})), "utf-8")

    with browsers.sync_playwright() as driver:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page, fetched, logged = driver.chromium.launch(executable_path=chromium, args=offline).new_page(), [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: logged.append(message.text))
        page.goto(address := file.as_uri())

        assert (fetched, logged, page.title()) == ([address], [], "suite.yaml: Tilewright evaluation")
        assert "T.exp(gate)))  # <script>" in page.locator(".blamed").inner_text()
        assert "M=1,N=24" in page.locator(".counterexample").inner_text()
        passed, failed = (
            page.locator(f"svg.{tone} rect").first.bounding_box()["width"] for tone in ("passed", "failed")
        )
        assert passed == pytest.approx(2 * failed, rel=0.02)
        assert not page.locator(".added").first.is_visible()
        page.get_by_text("the generated source differs").click()
        assert page.locator(".added").first.is_visible()
        page.get_by_label("Only regressions").check()
        assert page.locator("td b:visible").all_inner_texts() == ["gate", "slow"]
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
