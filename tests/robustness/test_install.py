"""The last commit, installed from a wheel, an sdist and a git URL, and used far from the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
FOLDERS = ("agent", "contracts", "evals", "kernels", "knowledge", "verifier")
pytestmark = [pytest.mark.sweep, pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")]


def run(*words, code=0, **how):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, **how)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def needed(requirements, extras=("",), seen=None):
    """The distributions that pip would install for these requirements."""
    seen = set() if seen is None else seen
    for each in map(Requirement, requirements or ()):
        wanted = not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras)
        if wanted and (key := (canonicalize_name(each.name), frozenset(each.extras))) not in seen:
            seen.add(key)
            assert each.specifier.contains(metadata.version(each.name), prereleases=True), each
            needed(metadata.requires(each.name), ("", *each.extras), seen)
    return {name for name, _ in seen}


def install(source, folder):
    """A new environment borrows this one's libraries, and can import only those that Tilewright declares."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    alone = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed")
    run(folder / "bin/python", "-m", "pip", "install", *alone, source, cwd=folder)
    [ours] = metadata.distributions(name="tilewright", path=[str(packages)])
    declared = {"tilewright", *needed(ours.requires)}
    owners = metadata.packages_distributions().items()
    hidden = [name for name, found in owners if declared.isdisjoint(map(canonicalize_name, found))]
    hidden = [name for name in hidden if name.isidentifier() and not name.startswith("_")]
    (packages / "hidden.pth").write_text(f"import sys; sys.modules.update(dict.fromkeys({hidden}))\n")
    return {str(file) for file in ours.files if file.parts[0] == "tilewright"}


def evidence(library):
    return [cell["evidence"] for each in library for cell in each["targets"].values()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    run("git", "clone", "--quiet", ROOT, clone := folder / "clone")
    for kind in ("sdist", "wheel"):
        run(sys.executable, "-c", f"from setuptools import build_meta; build_meta.build_{kind}('..')", cwd=clone)
    library = json.loads(run(sys.executable, "-m", "tilewright", "kernels", "list", "--json", cwd=clone))
    sources = {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{clone.as_uri()}",
    }
    return sources | {"clone": clone, "evidence": evidence(library)}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_every_file_is_installed_and_the_commands_work(built, tmp_path, user, swiglu, kind):
    tracked = run(
        "git", "ls-tree", "-r", "--name-only", "HEAD", *FOLDERS, "tilewright", cwd=built["clone"]
    ).splitlines()
    wanted = {f"tilewright/{name.removeprefix('tilewright/')}" for name in tracked if not (ROOT / name).is_symlink()}
    assert install(built[kind], tmp_path / "my env") == {name for name in wanted if not name.endswith("ruff.toml")}

    command = tmp_path / "my env/bin/tilewright"
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # One store for the three, so that the index of the cards is built once.
    variables["TILEWRIGHT_HOME"] = str(built["clone"].parent / "store")

    def tilewright(*words, code=0):
        return json.loads(run(command, *words, "--json", code=code, cwd=user.folder, env=variables))

    library = tilewright("kernels", "list")
    assert all(each["path"].startswith(str(tmp_path)) for each in library)
    assert evidence(library) == built["evidence"] and any(evidence(library))
    assert tilewright("ask", "NameError after from __future__ import annotations")[0]["id"] == "postponed-annotations"

    replay = f"replay:{ROOT / 'tests/agent/recordings/swiglu_repaired.json'}"
    forged = tilewright("forge", "swiglu", "--target", "H100", "--model", replay, "--allow-narrowing", swiglu.narrowing)
    assert (forged["status"], forged["attempts"]) == ("accepted", 2)
    (wrong := tmp_path / "wrong.py").write_text(swiglu.wrong)
    assert tilewright("verify", wrong, "--contract", "swiglu", code=1)["findings"][0]["code"] == "wrong-value"

    async def serve():
        entry = StdioServerParameters(command=str(command), args=["mcp"], cwd=user.folder, env=variables)
        async with Client(entry) as client:
            asked = {"source": swiglu.wrong, "contract": "swiglu", "wait_seconds": 600}
            return await client.call_tool("verify_kernel", asked), await client.read_resource("tilewright://guide")

    verdict, guide = anyio.run(serve)
    assert verdict.structured_content["result"]["status"] == "rejected" and "T.Kernel" in guide.contents[0].text
    assert [each.name for each in user.folder.iterdir()] == ["forged"]
