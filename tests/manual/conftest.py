"""Reads the manual. A test that takes `page` runs once for README.md and for each page under docs/."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LISTS = yaml.safe_load(Path(__file__).with_name("commands.yaml").read_text("utf-8"))
CUT = "…"

collect_ignore = ["files"]


@dataclass
class Command:
    text: str
    # The lines that the page shows it printing.
    shown: list[str] = field(default_factory=list)

    def printed(self, output):
        """Whether the page shows this output. Blank lines aside, it may be cut only at a mark."""
        pattern = "".join(
            r"(?:.*\n)*" if line == CUT else ".*".join(map(re.escape, line.split(CUT))) + "\n" for line in self.shown
        )
        lines = "".join(line.rstrip() + "\n" for line in output.splitlines() if line.strip())
        return not self.shown or bool(re.fullmatch(pattern, lines))


def _commands(language, text):
    if language == "sh":
        lines = re.sub(r"(?ms)(<<'(\w+)'[^\n]*)\n.*?^\2$", r"\1", text).splitlines()  # without here-documents
        return [Command(re.sub(r"\s+# .*", "", line)) for line in lines if line.strip()]
    if language == "console":
        parts = (list(filter(None, part.splitlines())) for part in re.split(r"(?m)^\$ ", text)[1:])
        return [Command(first, shown) for first, *shown in parts]
    return []


@cache
def read(path):
    tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    blocks = [(token.info.partition(" ")[0], token.content) for token in tokens if token.type == "fence"]
    headings = [tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open"]
    # A block whose first line is a comment with a file's name is that file.
    named = ((re.match(r"# (\S+\.\w+)\n", text), text) for _, text in blocks)
    return SimpleNamespace(
        path=path,
        blocks=blocks,
        files={found[1]: text for found, text in named if found},
        commands=[command for block in blocks for command in _commands(*block)],
        spans=[token.content for token in inline if token.type == "code_inline"],
        links=[token.attrs["href"] for token in inline if token.type == "link_open"],
        anchors={re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings},
    )


def pytest_generate_tests(metafunc):
    every = list(map(read, PAGES))
    runnable = [page for page in every if any(each.text in LISTS["run"] for each in page.commands)]
    for name, chosen in (("page", every), ("runnable_page", runnable)):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, chosen, ids=[page.path.stem for page in chosen])


@pytest.fixture
def pages():
    return {path: read(path) for path in PAGES}


@pytest.fixture(scope="session")
def listed():
    """commands.yaml: `run` gives exit codes, and `patterns` match the commands that cannot run in a test."""
    patterns = [pattern for each in LISTS["cannot run"].values() for pattern in each]
    return SimpleNamespace(
        run=LISTS["run"],
        patterns=patterns,
        excuses=lambda command: [pattern for pattern in patterns if fnmatchcase(command.text, pattern)],
    )
