"""The sandbox against `docker exec`, on the same container, in one run.

A tool call is timed through the whole tool layer: argument checks, the workarea's check that it is at head,
the worker, masking, events and metrics. Its calls alternate in rounds with the `docker` program's, so that
both see the same load. Memory is this process's peak, read after a command has printed 1 GB.
"""

import asyncio
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from benchmarks.measure import duration, is_quick, median_seconds_async, medians, report, report_speedup
from llmfun.app import App
from llmfun.chat import SessionId, ToolCall
from llmfun.invocation import Invocation
from llmfun.sandbox.base import Command, Sandbox, WorkareaId
from llmfun.sandbox.docker.engine import Engine
from llmfun.workarea.base import Workarea

ROUNDS, CALLS_PER_ROUND = (3, 20) if is_quick() else (30, 50)
OUTPUT_BYTES = 50_000_000 if is_quick() else 1_000_000_000
STREAM_BYTES = 10_000_000 if is_quick() else 100_000_000
MEMORY_TARGET_MB = 150

Work = Callable[[], Awaitable[object]]


def tool_call(app: App, workarea: Workarea, name: str, **arguments: object) -> Work:
    context = app.tool_context(workarea, SessionId("20260101-000000-0000"))
    tools, call = {tool.name: tool for tool in app.tools}, ToolCall("1", name, json.dumps(arguments))

    async def work() -> None:
        result = (await app.dispatcher.dispatch(call, tools.__getitem__, context)).result
        if not result.ok:
            raise RuntimeError(result.text)

    return work


def docker(*arguments: str) -> Work:
    command = ["docker", *arguments]
    return lambda: asyncio.to_thread(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


async def compare(name: str, ours: Work, baseline: Work, at_least: float) -> None:
    await ours()
    rounds = [
        (await median_seconds_async(ours, CALLS_PER_ROUND), await median_seconds_async(baseline, 1))
        for _ in range(ROUNDS)
    ]
    our_time, their_time = medians(rounds)
    report_speedup(name, our_time, their_time, at_least)


async def endless_output(app: App, workarea: Workarea) -> None:
    printing = tool_call(app, workarea, "executeCommand", command=f"yes | head -c {OUTPUT_BYTES}")
    seconds = await median_seconds_async(printing, 1)
    peak = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )
    name = f"Host memory while a command prints {OUTPUT_BYTES / 1e6:,.0f} MB"
    figures = f"{peak:.0f} MB at the peak; it took {duration(seconds)}"
    report(name, figures, f"under {MEMORY_TARGET_MB} MB", peak < MEMORY_TARGET_MB)


async def bulk_output(sandbox: Sandbox, container: str) -> None:
    line, sizes = f"head -c {STREAM_BYTES} /dev/zero", list[int]()
    ours = await median_seconds_async(
        lambda: sandbox.run(Command(line), lambda _, data: sizes.append(len(data))), 3
    )
    if sum(sizes) != 3 * STREAM_BYTES:
        raise RuntimeError("Some of the stream was lost.")
    baseline = await median_seconds_async(docker("exec", container, "sh", "-c", line), 3)
    name = f"{STREAM_BYTES / 1e6:.0f} MB out through a channel, against `docker exec`"
    report(name, f"{duration(ours)} against {duration(baseline)}")


async def cold_start(app: App) -> None:
    environment, times = app.catalog.default, []
    for number in range(min(ROUNDS, 7)):
        started = time.perf_counter()
        sandbox = await app.launcher.open(environment, WorkareaId("bench", str(number), throwaway=True))
        await sandbox.run(Command("true"))
        times.append(time.perf_counter() - started)
        image = Engine().client.api.inspect_container(await container_of(sandbox))["Image"]
        await sandbox.close()
    baseline = await median_seconds_async(docker("run", "--rm", "--network=none", image, "true"), len(times))
    name = "New volumes, container and first command, against one `docker run --rm`"
    report(name, f"{duration(statistics.median(times))} against {duration(baseline)}")


async def container_of(sandbox: Sandbox) -> str:
    return (await sandbox.run(Command("cat /etc/hostname"))).stdout.strip()


async def measure(folder: Path) -> None:
    (project := folder / "project").mkdir()
    (project / "notes.txt").write_text("A line of an ordinary source file, of ordinary length.\n" * 100)
    invocation = Invocation.load(project, flags={"dataDir": str(folder / "data")})
    async with App(invocation) as app, app.throwaway() as workarea:
        sandbox = await workarea.sandbox()
        container = await container_of(sandbox)
        await compare(
            "executeCommand `true`, against `docker exec`",
            tool_call(app, workarea, "executeCommand", command="true"),
            docker("exec", container, "sh", "-c", "true"),
            at_least=25,
        )
        await compare(
            "readFile of 100 lines, against `docker exec cat`",
            tool_call(app, workarea, "readFile", path="notes.txt"),
            docker("exec", container, "cat", "notes.txt"),
            at_least=50,
        )
        await endless_output(app, workarea)
        await bulk_output(sandbox, container)
        await cold_start(app)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder)))


if __name__ == "__main__":
    main()
