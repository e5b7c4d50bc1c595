"""A server that has given 500 verdicts has not grown."""

import sys

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters

# The first half fills what is bounded, such as the last results and refusals.
VERDICTS, MOST_GROWTH_BYTES = 500, 8 << 20


def footprint(server):
    processes = [server, *server.children(recursive=True)]
    facts = [(each.num_fds(), each.num_threads(), each.memory_info().rss) for each in processes]
    return len(processes), *map(sum, zip(*facts, strict=True))


@pytest.mark.sweep
def test_after_500_verdicts(user, swiglu):
    variables = {"TILEWRIGHT_HOME": str(user.home), "TMPDIR": str(user.scratch)}
    entry = StdioServerParameters(
        command=sys.executable, args=["-m", "tilewright", "mcp"], cwd=user.folder, env=variables
    )
    kernels = [swiglu.right.replace("(M, N), dtype", "(N, M), dtype"), swiglu.right.replace("T.exp", "T.epx")] * 5
    kernels.append(swiglu.wrong)

    async def serve():
        marks = []
        async with Client(entry) as client:
            [server] = [each for each in psutil.Process().children() if each.cmdline()[-1:] == ["mcp"]]
            for number in range(1, VERDICTS + 1):
                asked = {"source": f"{kernels[number % len(kernels)]}# {number}\n", "contract": "swiglu"}
                reply = await client.call_tool("verify_kernel", asked | {"target": "H100", "wait_seconds": 600})
                assert reply.structured_content["result"]["status"] == "rejected"
                if number in (VERDICTS // 2, VERDICTS):
                    await anyio.sleep(2)
                    marks.append((*footprint(server), len(list(user.scratch.rglob("*")))))
        return marks

    print(marks := anyio.run(serve))
    processes, descriptors, threads, memory, files = (late - early for early, late in zip(*marks, strict=True))
    assert max(processes, descriptors, files) <= 0 and threads <= 2 and memory < MOST_GROWTH_BYTES
