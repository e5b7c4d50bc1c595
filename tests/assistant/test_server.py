"""The SDK's own client against the server over stdio, started as `mcp install` says."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters

from tilewright.assistant.install import install
from tilewright.assistant.project import Project
from tilewright.contracts.errors import UsageError
from tilewright.kernels.export import export
from tilewright.kernels.library import find

ROOT = Path(__file__).parents[2]
ENDLESS = "while True:\n    pass\n"
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def connected(root):
    install("claude-code", root)
    entry = json.loads((root / ".mcp.json").read_text())["mcpServers"]["tilewright"]
    async with Client(StdioServerParameters(**entry)) as client:
        yield client


async def call(client, tool, progress=None, **arguments):
    reply = await client.call_tool(tool, arguments, progress_callback=progress)
    assert not reply.is_error, reply.content[0].text
    return reply.structured_content


async def finished(client, tool, **arguments):
    reply = await call(client, tool, **arguments)
    while reply["state"] == "running":
        reply = await call(client, "job_result", job=reply["job"])
    return reply["result"]


async def refusal(client, tool, **arguments):
    reply = await client.call_tool(tool, arguments)
    assert reply.is_error
    return reply.content[0].text


def workers():
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("tilewright.assistant.worker" in child.cmdline())
    return found


async def test_look_ups_resources_and_the_prompt(tmp_path):
    async with connected(tmp_path) as client:
        assert all(tool.description and tool.output_schema for tool in (await client.list_tools()).tools)
        assert "gemm" in [each["name"] for each in (await call(client, "list_contracts", family="gemm"))["contracts"]]
        assert "TF32" in (await call(client, "get_contract", name="T.gemm"))["page"]
        assert "Did you mean rms_norm" in await refusal(client, "get_contract", name="rmsnorm")
        assert "def build" in (await call(client, "nearest_kernels", contract="softmax"))["kernels"][0]["source"]
        card = (await call(client, "search_cards", text="T.annotate_padding"))["cards"][0]
        assert card["sources"][0]["url"].startswith("https://")
        assert (await client.read_resource(f"tilewright://cards/{card['id']}")).contents[0].text == card["text"]
        page = (await client.read_resource("tilewright://contracts/swiglu")).contents[0].text
        assert page in (await client.get_prompt("write_kernel", {"contract": "swiglu"})).messages[0].content.text
        with pytest.raises(MCPError, match="Did you mean swiglu"):
            await client.get_prompt("write_kernel", {"contract": "swigloo"})
        assert not workers()


async def test_a_slow_job_blocks_no_look_up_and_ends_when_it_is_cancelled(tmp_path):
    async with connected(tmp_path) as client:
        reply = await call(client, "verify_kernel", contract="swiglu", source=ENDLESS, wait_seconds=0)
        assert reply["state"] == "running"
        assert (await call(client, "get_contract", name="gemm"))["name"] == "gemm"
        [worker] = workers()
        assert (await call(client, "cancel_job", job=reply["job"]))["state"] == "cancelled"
        assert not worker.is_running()

        request = asyncio.create_task(call(client, "verify_kernel", contract="swiglu", source=ENDLESS))
        while not (running := workers()):
            await asyncio.sleep(0.05)
        request.cancel()
        assert not (await asyncio.to_thread(psutil.wait_procs, running, 15))[1]

        await call(client, "verify_kernel", contract="swiglu", source=ENDLESS, wait_seconds=0.5)
        running = workers()
    assert not psutil.wait_procs(running, 15)[1]


SCALED = "def scaled(x, gain):\n    return x * gain\n"
KERNEL = """import tilelang.language as T

DYNAMIC = ["M"]


def build(M, N, dtype):
    @T.prim_func
    def kernel(x: T.Tensor((M, N), dtype), gain: T.Tensor((N,), dtype), y: T.Tensor((M, N), dtype)):
        with T.Kernel(M, T.ceildiv(N, 256), threads=128) as (row, piece):
            for j in T.Parallel(256):
                y[row, piece * 256 + j] = x[row, piece * 256 + j] * gain[piece * 256 + j]

    return kernel
"""


async def test_from_a_pytorch_function_to_an_exported_kernel(tmp_path):
    (tmp_path / "ops.py").write_text("print('loading')\n" + SCALED)
    steps = []

    async def progress(done, total, message):
        steps.append(message)

    async with connected(tmp_path) as client:
        asked = {"inputs": ["x[M,N]", "gain[N]"], "out": "scaled_contract.py", "shapes": ["M=512,N=1024"]}
        assert "FILE.py:FUNCTION" in await refusal(client, "new_contract", function=SCALED, **asked)
        made = await finished(client, "new_contract", function="ops.py:scaled", **asked)
        assert made["failed_checks"] == [] and "def build(M, N, dtype)" in made["outline"]

        wrong = KERNEL.replace("T.ceildiv(N, 256)", "max(N // 256, 1)")
        refused = await finished(client, "verify_kernel", contract=made["path"], source=wrong)
        assert (refused["status"], refused["findings"][0]["code"]) == ("rejected", "unwritten-output")
        assert "unwritten-output" in refused["cards"][0]["text"]

        accepted = await finished(client, "verify_kernel", contract=asked["out"], source=KERNEL, progress=progress)
        assert accepted["status"] == "accepted" and "tracing" in steps
        exported = await finished(client, "export_kernel", contract=asked["out"], path=accepted["kernel"], out="k.py")
        assert exported["call"] == "k.scaled(x, gain)" and "def scaled(x, gain" in (tmp_path / "k.py").read_text()

        (tmp_path / "ops.py").write_text(SCALED.replace("*", "+"))
        changed = await finished(client, "export_kernel", contract=asked["out"], path=accepted["kernel"], out="k.py")
        assert (changed["path"], changed["verdict"]["status"]) == (None, "rejected")


@pytest.mark.sweep
async def test_generated_source_tuning_and_a_refused_export(tmp_path):
    shutil.copy(ROOT / "examples/softmax_unmasked.py", tmp_path / "wrong.py")
    async with connected(tmp_path) as client:
        assert "__global__" in (await finished(client, "generated_source", contract="softmax"))["source"]
        assert "python-error at line 1" in await refusal(client, "generated_source", contract="gemm", source="1/0")
        tuned = await finished(client, "tune_kernel", contract="swiglu", target="sm_75")
        assert tuned["device"] is None and {each["origin"] for each in tuned["schedules"]} == {"file"}
        refused = await finished(client, "export_kernel", contract="softmax", path="wrong.py", out="out.py")
        assert (refused["path"], refused["verdict"]["status"]) == (None, "rejected")
        assert not (tmp_path / "out.py").exists()


async def test_a_contract_cannot_import_a_kernel_or_end_the_worker(tmp_path):
    (tmp_path / "kernel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n" + find("swiglu", "H100").read_text())
    export(tmp_path / "kernel.py", "swiglu", "H100", tmp_path / "exported.py")
    (tmp_path / "ops.py").write_text("import exported\n")
    (tmp_path / "leaves.py").write_text("raise SystemExit(2)\n")
    async with connected(tmp_path) as client:
        assert "is a kernel" in await refusal(client, "get_contract", name="ops.py:f")
        assert "leaves.py fails to load" in await refusal(client, "get_contract", name="leaves.py")
        with pytest.raises(MCPError, match="not a resource"):
            await client.read_resource("tilewright://contracts/exported.py:build")
    assert not (tmp_path / "ran").exists()


def test_text_never_becomes_trusted_code(tmp_path, monkeypatch):
    root = tmp_path / "project"
    monkeypatch.setenv("TILEWRIGHT_HOME", str(root / "store"))
    project = Project(root)
    draft = project.kernel("print('run')", None)
    export(find("swiglu", "sm_90a"), "swiglu", "sm_90a", root / "exported.py")
    (root / "ops.py").write_text("")
    (root / "link.py").symlink_to(ROOT / "examples/demo.py")

    for name in (
        str(draft),
        f"{draft}:build",
        f"{tmp_path}/o.py:f",
        "exported.py",
        "../outside.py",
        "link.py",
        "CONTRACT = 1\n# c.py",
    ):
        with pytest.raises(UsageError):
            project.contract(name)
    for name in ("ops.py", "torch.py", "__init__.py", "conftest.py", "../outside.py"):
        with pytest.raises(UsageError):
            project.export_place(name)
    with pytest.raises(UsageError):
        project.kernel(None, ".env")
    assert project.export_place("exported.py") == root / "exported.py"
    assert project.kernel(None, str(draft)) == draft
