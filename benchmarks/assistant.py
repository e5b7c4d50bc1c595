"""How soon the MCP server answers the SDK's client over stdio, beside the time that importing TileLang takes.

python benchmarks/assistant.py
"""

import asyncio
import statistics
import subprocess
import sys
import time

from mcp import Client, StdioServerParameters

ROUNDS, REPEATS = 3, 15
COMMAND = [sys.executable, "-m", "tilewright"]
LOOKUPS = {
    "get_contract": {"name": "attention_fwd"},
    "get_card": {"id": "online-softmax"},
    "nearest_kernels": {"contract": "softmax"},
    "search_cards": {"text": "my softmax is wrong when the length is not a multiple of the tile"},
}
PROCESSES = {
    "import tilelang": [sys.executable, "-c", "import tilelang"],
    "contracts list": [*COMMAND, "contracts", "list"],
    "contracts show": [*COMMAND, "contracts", "show", "attention_fwd"],
}


def process_seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


async def server_seconds():
    started = time.perf_counter()
    async with Client(StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp"])) as client:
        await client.list_tools()
        seconds = {"start and list the tools": time.perf_counter() - started}
        for tool, arguments in LOOKUPS.items():
            times = []
            for _ in range(1 + REPEATS):
                started = time.perf_counter()
                assert not (await client.call_tool(tool, arguments)).is_error
                times.append(time.perf_counter() - started)
            seconds[f"warm {tool}"] = statistics.median(times[1:])
    return seconds


if __name__ == "__main__":
    rounds = [
        {name: process_seconds(command) for name, command in PROCESSES.items()} | asyncio.run(server_seconds())
        for _ in range(ROUNDS)
    ]
    medians = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    for name, seconds in medians.items():
        print(f"{name:26} {seconds * 1e3:7.0f} ms {seconds / medians['import tilelang']:7.1%}")
