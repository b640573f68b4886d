"""`true` through the SDK's client, the server, the tool layer and a checkpoint, against `docker exec`."""

import asyncio
import os
import subprocess
import sys

from mcp import Client, StdioServerParameters

from benchmarks.agent import example_project
from benchmarks.measure import is_quick, median_seconds, median_seconds_async, report_speedup
from tests.support.sandboxes import owned_by


async def measure(runs: int) -> None:
    with example_project() as bench:
        arguments = ["-m", "llmfun", "mcp", "--stdio", "-w", str(bench.root), "-c", str(bench.config_file)]
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:

            async def run_true() -> None:
                assert not (await client.call_tool("executeCommand", {"command": "true"})).is_error

            await run_true()
            ours = await median_seconds_async(run_true, runs * 10)
            [container], _ = owned_by(bench.data_dir)
            line = ["docker", "exec", container["Id"], "sh", "-c", "true"]
            baseline = median_seconds(lambda: subprocess.run(line, check=True), runs)
    report_speedup("A command through MCP against docker exec", ours, baseline, 10)


def main() -> None:
    asyncio.run(measure(5 if is_quick() else 30))


if __name__ == "__main__":
    main()
