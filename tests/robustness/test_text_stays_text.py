"""What a kernel or a model wrote is shown, and never acted on."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from tilewright.cli import output
from tilewright.evals.suites.junit import junit
from tilewright.evals.suites.page import page
from tilewright.evals.suites.report import Difference, Judged, Report, Result
from tilewright.verifier.findings import Finding

MARKUP = "\"'></pre></title><script>x</script><!-- ]]> &amp; {{ 7 * 7 }} [/bold] [link=a]b :smile:"
TEXT = MARKUP + "\x1b]0;title\x07\x9b2J\r\0\u202e\uffff"
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def report(text):
    judged = Judged(status="rejected", findings=[Finding(code="python-error", message=text)], code=text, run=text)
    result = Result(name=text, kind="task", target=text, outcome="failed", detail=text, judged=[judged])
    change = Difference(name=text, target=text, reason=text, diff=text)
    return Report(
        suite=text, setting={text: text}, metrics={text: 1}, results=[result], regressions=[change], changes=[change]
    )


def parsed(html):
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, [name for name, _ in attributes]))
    parser.handle_data = texts.append
    parser.feed(html)
    return tags, "".join(texts)


def test_in_the_html_report():
    (tags, shown), (plain_tags, plain) = parsed(page(report(TEXT))), parsed(page(report("WORD")))
    assert tags == plain_tags and shown.count(MARKUP) == plain.count("WORD") > 10


def test_in_junit_xml():
    root, plain = (ElementTree.fromstring(junit(report(text)).encode()) for text in (TEXT, "WORD"))
    assert [each.tag for each in root.iter()] == [each.tag for each in plain.iter()]
    assert root.find(".//failure").text.count(MARKUP) == 2


def test_in_the_terminal(capsys):
    output.show(TEXT)
    output.complain(TEXT)
    output.show_table([TEXT], [[TEXT]])
    shown = "".join(capsys.readouterr())
    assert shown.count(MARKUP) == 4 and not ACTIVE.search(shown)
    output.show_json([TEXT])
    assert json.loads(shown := capsys.readouterr().out) == [TEXT] and not ACTIVE.search(shown)


def test_beside_the_spinner(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "COLUMNS": "300", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    with output.progress(TEXT) as say:
        say(TEXT)
    shown = capsys.readouterr().err
    assert MARKUP in shown and "\x1b]0" not in shown and "\x9b" not in shown
