"""What the manual names exists: commands, flags, links, files and Python names."""

import ast
import importlib
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

import tilewright
from tilewright.cli import app
from tilewright.contracts.catalogue import load_contract
from tilewright.contracts.targets import load_target

ROOT = Path(__file__).parents[2]
FOLDERS = ("agent", "benchmarks", "contracts", "evals", "examples", "kernels", "knowledge", "tests", "verifier")
CLI = typer.main.get_command(app)
# In these, --target may be a whole backend, or a plug-in's.
FILTERING = {"targets", "list", "sweep"}


def subcommand(words):
    command = CLI
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def flags(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}


def every_flag(command):
    return flags(command).union(*map(every_flag, getattr(command, "commands", {}).values()))


def parse(line):
    """As the real command would, short of doing anything."""
    command, words = subcommand(shlex.split(line)[1:])
    if hasattr(command, "commands"):
        assert not words or words[0].startswith("--"), f"There is no such command: {line}"
    # Giving --json takes standard output over.
    assert "--json" not in words or "--json" in flags(command)
    words = [word for word in words if word != "--json"]
    given = command.make_context(command.name, words, **command.context_settings).params
    targets = given.get("target") or ()
    for name in [targets] if isinstance(targets, str) else targets:
        assert command.name in FILTERING or load_target(name)
    if (contract := given.get("contract")) and ".py" not in contract:
        load_contract(contract)


def test_each_command_parses(page):
    in_workflows = [line for _, text in page.blocks for line in re.findall(r"- run: (.*)", text)]
    for line in (*(each.text for each in page.commands), *in_workflows):
        if line.startswith("tilewright "):
            parse(line)


@pytest.mark.parametrize(
    "line",
    [
        "tilewright verfy a.py",
        "tilewright kernels exprot gemm",
        "tilewright verify a.py --contrat gemm",
        "tilewright verify a.py --contract gem",
        "tilewright forge gemm --target abacus",
        "tilewright forge gemm --attempts many",
        "tilewright kernels export gemm",
    ],
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises(Exception, match=r"(?i)no such|there is no|valid int|missing"):
        parse(line)


def test_flags_in_the_prose_exist(page):
    known = every_flag(CLI)
    for span in page.spans:
        words = span.removeprefix("tilewright ").split()
        command, rest = subcommand(words)
        if span.startswith("tilewright "):
            assert command is not CLI or not rest[0].isalpha(), span
        # Those of pytest and of the mutation study are not the command's.
        named = {word for word in rest if re.fullmatch(r"--(?!tilewright-|phase)[a-z-]+", word)}
        if command is not CLI:
            assert named <= flags(command), span
        elif span.startswith("--"):
            assert named <= known, span


def test_links_resolve(page, pages):
    for link in page.links:
        if not link.startswith("https://"):
            name, _, anchor = link.partition("#")
            target = (page.path.parent / name).resolve() if name else page.path
            assert target.exists() and (not anchor or anchor in pages[target].anchors), link


def test_the_readme_leads_to_every_page(pages):
    assert {ROOT / link.partition("#")[0] for link in pages[ROOT / "README.md"].links} >= pages.keys() - {
        ROOT / "README.md"
    }


def test_named_files_exist(page):
    for span in page.spans:
        if re.fullmatch(rf"({'|'.join(FOLDERS)})/[a-z0-9_/.*-]*", span):
            assert any(ROOT.glob(span.rstrip("/"))), span


def test_pages_that_the_source_names_exist():
    sources = (file for folder in (*FOLDERS, "tilewright") for file in (ROOT / folder).rglob("*.py"))
    named = {name for file in sources for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert named and not [name for name in named if not (ROOT / name).exists()]


def test_blocks_are_well_formed(page):
    readers = {"python": ast.parse, "yaml": yaml.safe_load, "toml": tomllib.loads}
    for language, text in page.blocks:
        assert language in {*readers, "sh", "console", "text", "markdown"}, text
        readers.get(language, str)(text)


def test_python_names_exist(page):
    for node in (node for kind, text in page.blocks if kind == "python" for node in ast.walk(ast.parse(text))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tilewright"):
            assert {each.name for each in node.names} <= set(importlib.import_module(node.module).__all__)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "tilewright":
            assert node.attr in tilewright.__all__
