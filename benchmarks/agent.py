"""The agent as a whole, against an instant scripted model behind a real HTTP server.

- Step: the time between two model replies, when each reply runs `echo N > step.txt` in a container on the
  example project. Ours includes HTTP, the history and a checkpoint that finds the edit. mini-swe-agent
  runs the same commands on its Docker environment, in the same image, with its in-process scripted model.
- Launch: from starting the process until the server sees the first completion request, against importing the
  libraries that any such program needs. The runs alternate.
- Soak: the median step among the last and the first 300 of 2,000, in an 8k window with injected faults.
"""

import asyncio
import itertools
import json
import logging
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.measure import is_quick, median_seconds, report, report_ratio, report_speedup
from llmfun.config.resources import RESOURCES
from llmfun.events import Replied
from tests.support.model_server import ModelServer, Scripted, say, stream
from tests.support.project import Bench
from tests.support.soak import Soak

IMPORTS = "import asyncio, typer, docker, httpx, yaml, structlog; from pydantic import BaseModel"


@contextmanager
def example_project() -> Iterator[Bench]:
    example = next(path for path in sorted((RESOURCES / "examples").iterdir()) if path.is_dir())
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        shutil.copytree(example, bench.root, dirs_exist_ok=True)
        try:
            yield bench
        finally:
            bench.clean_up()


def median_gap(times: list[float]) -> float:
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times))


def canned(delta: dict[str, Any]) -> Scripted:
    """A reply that costs the server nothing: it is sent without a look at the request."""
    return stream({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}, "[DONE]")


def canned_call(command: str) -> Scripted:
    function = {"name": "executeCommand", "arguments": json.dumps({"command": command})}
    return canned({"tool_calls": [{"index": 0, "id": secrets.token_hex(5), "function": function}]})


async def our_step(commands: list[str]) -> tuple[float, str]:
    """Also gives the id of the image that it ran in."""
    times: list[float] = []
    replies = iter([*map(canned_call, commands), canned({"content": "Done"})])
    pages = {"/v1/chat/completions": lambda: next(replies)}
    with example_project() as bench, ModelServer([], pages=pages) as server:
        async with bench.use(server).app() as app, app.open_session(app.choose_session()) as runner:
            app.bus.subscribe(
                lambda event: times.append(time.perf_counter()) if isinstance(event, Replied) else None
            )
            result = await runner.run_turn("Go")
            assert result.changed_files == ("step.txt",), result
            image = app.launcher.backends["container"].ensure_image(app.catalog.default)
    return median_gap(times), image


def mini_swe_agent_step(commands: list[str], image: str) -> float:
    os.environ["MSWEA_SILENT_STARTUP"] = "1"
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.docker import DockerEnvironment
    from minisweagent.models.test_models import DeterministicModel, make_output

    logging.getLogger("minisweagent").setLevel(logging.WARNING)
    lines = [*commands, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    model = DeterministicModel(outputs=[make_output("", [{"command": line}]) for line in lines])
    environment = DockerEnvironment(image=image, cwd="/tmp")
    times: list[float] = []
    agent = DefaultAgent(
        model, environment, system_template="Work.", instance_template="{{task}}", cost_limit=0
    )
    step = agent.step

    def timed_step() -> Any:
        times.append(time.perf_counter())
        return step()

    agent.step = timed_step
    try:
        assert agent.run("Go")["exit_status"] == "Submitted"
    finally:
        subprocess.run(["docker", "rm", "-f", environment.container_id], check=True, capture_output=True)
        environment.container_id = None
    return median_gap(times)


def launch(runs: int) -> tuple[float, float]:
    arrivals: list[float] = []
    ours, baseline = [], []

    def reply(_: object) -> Scripted:
        arrivals.append(time.perf_counter())
        return say("Hi")

    with (
        example_project() as bench,
        ModelServer(reply) as server,
    ):
        bench.use(server).run("-p", "Warm the caches")
        for _ in range(runs):
            start = time.perf_counter()
            bench.run("-p", "Go", "--new")
            ours.append(arrivals[-1] - start)
            baseline.append(
                median_seconds(lambda: subprocess.run([sys.executable, "-c", IMPORTS], check=True), 1)
            )
    return statistics.median(ours), statistics.median(baseline)


async def soak(steps: int) -> None:
    run, sample = Soak(steps, seed=1), steps * 3 // 20
    with example_project() as bench:
        server, _ = await run.run(bench)
    first, last = (
        statistics.median(part) for part in (run.step_seconds[:sample], run.step_seconds[-sample:])
    )
    report_ratio(f"Last steps of {steps:,} against the first", last, first, 1.5)
    counts = ", ".join(f"{count:,} {name}" for name, count in run.counts.items())
    report(
        "Histories rejected in that run",
        f"{len(server.rejections)}, with {counts}",
        "0",
        not server.rejections,
    )


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed llmfun is compiled, as the libraries are.
    commands = [f"echo {number} > step.txt" for number in range(20 if is_quick() else 100)]
    ours, image = asyncio.run(our_step(commands))
    report_speedup("A whole step against mini-swe-agent's", ours, mini_swe_agent_step(commands, image), 8)
    report_ratio("Launch to first request against the imports", *launch(3 if is_quick() else 11), 2)
    asyncio.run(soak(100 if is_quick() else 2000))


if __name__ == "__main__":
    main()
