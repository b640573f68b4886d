"""Times an agent's steps against an instant model: llmfun's, and mini-swe-agent's for a baseline."""

import itertools
import json
import logging
import os
import secrets
import statistics
import subprocess
import time
from collections.abc import Iterable
from typing import Any

from llmfun.events import Replied, Result
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, Scripted, stream


def canned(delta: dict[str, Any]) -> Scripted:
    """A reply that costs the server nothing: it is sent without a look at the request."""
    return stream({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}, "[DONE]")


def canned_call(command: str) -> Scripted:
    function = {"name": "executeCommand", "arguments": json.dumps({"command": command})}
    return canned({"tool_calls": [{"index": 0, "id": secrets.token_hex(5), "function": function}]})


async def timed_steps(bench: Bench, script: Iterable[Scripted]) -> tuple[list[float], Result]:
    """Runs one turn. Returns the seconds between each two replies, and the result."""
    times: list[float] = []
    replies = iter([*script, canned({"content": "Done"})])

    def reply() -> Scripted:
        server.visits.clear()  # Keeping a long turn's requests takes 250 MB, and ever more time.
        return next(replies)

    with ModelServer([], pages={"/v1/chat/completions": reply}) as server:
        async with bench.use(server).app() as app, app.open_session(app.choose_session()) as runner:
            app.bus.subscribe(
                lambda event: times.append(time.perf_counter()) if isinstance(event, Replied) else None
            )
            result = await runner.run_turn("Go")
    assert result.status == "finished", result
    return _gaps(times), result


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
    return statistics.median(_gaps(times))


def _gaps(times: list[float]) -> list[float]:
    return [later - earlier for earlier, later in itertools.pairwise(times)]
